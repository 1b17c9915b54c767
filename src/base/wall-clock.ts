/** Converts between epoch milliseconds and what the clocks of a time zone show. */

/** `wall` is given as if it were UTC. */
export type FromWallClock = (wall: number) => number;

export const DAY = 86_400_000;
export const HOUR = 3_600_000;
const QUARTER_HOUR = 900_000;
const CACHE_LIMIT = 10_000;

const asUtc: FromWallClock = (wall) => wall;

export function isTimeZone(timeZone: string): boolean {
  try {
    new Intl.DateTimeFormat('en', { timeZone });
    return true;
  } catch {
    return false;
  }
}

/**
 * Left out, the zone is UTC. A time that occurs twice as the clocks go back is the earlier one; a time that they skip is
 * read with the offset from before the change.
 */
export function wallClockReader(zone?: string): FromWallClock {
  if (zone === undefined) return asUtc;
  const offsetAt = offsetReader(zone);
  const offsetOfWall = byQuarterHour((wall) => {
    const candidates = [offsetAt(wall - DAY), offsetAt(wall + DAY)];
    return candidates.find((candidate) => offsetAt(wall - candidate) === candidate) ?? candidates[0];
  });
  return (wall) => wall - offsetOfWall(wall);
}

/** What the zone's clocks show at a time, as the time at which clocks in UTC show the same. Left out, the zone is UTC. */
export function wallClockOf(zone?: string): (time: number) => number {
  if (zone === undefined) return asUtc;
  const offsetAt = byQuarterHour(offsetReader(zone));
  return (time) => time + offsetAt(time);
}

/** How much later the zone's clocks show the same as at `time` once more. It is 0 unless they are about to go back. */
export function repeatReader(zone: string): (time: number) => number {
  const offsetAt = offsetReader(zone);
  return byQuarterHour((time) => {
    const [now, next] = [offsetAt(time), offsetAt(time + DAY)];
    return now > next && offsetAt(time + now - next) === next ? now - next : 0;
  });
}

/** Remembers answers, since Intl takes microseconds a call and clocks change only on the quarter hour. */
function byQuarterHour(compute: (time: number) => number): (time: number) => number {
  const known = new Map<number, number>();
  return (time) => {
    const quarter = Math.floor(time / QUARTER_HOUR);
    let answer = known.get(quarter);
    if (answer === undefined) {
      answer = compute(time);
      if (known.size >= CACHE_LIMIT) known.clear();
      known.set(quarter, answer);
    }
    return answer;
  };
}

function offsetReader(zone: string): (time: number) => number {
  const format = new Intl.DateTimeFormat('en-US', { timeZone: zone, timeZoneName: 'longOffset' });
  return (time) => {
    const [, sign, hours, minutes] = /GMT([+−-])(\d\d):(\d\d)/.exec(format.format(time)) ?? ['', '+', 0, 0];
    return (sign === '+' ? 1 : -1) * (Number(hours) * 60 + Number(minutes)) * 60_000;
  };
}
