const DAY = 86_400_000;
const QUARTER_HOUR = 900_000;
const CACHE_LIMIT = 10_000;

/**
 * Turns a wall-clock time in `zone`, given as if it were UTC, into epoch milliseconds. A time that occurs twice as
 * the clocks go back is the earlier one; a time that they skip is read with the offset from before the change.
 */
export function wallClockReader(zone: string): (wall: number) => number {
  const format = new Intl.DateTimeFormat('en-US', { timeZone: zone, timeZoneName: 'longOffset' });
  const offsetAt = (time: number): number => {
    const [, sign, hours, minutes] = /GMT([+−-])(\d\d):(\d\d)/.exec(format.format(time)) ?? ['', '+', 0, 0];
    return (sign === '+' ? 1 : -1) * (Number(hours) * 60 + Number(minutes)) * 60_000;
  };
  // Intl takes microseconds a call, and clocks change only on the quarter hour.
  const offsets = new Map<number, number>();
  return (wall) => {
    const quarter = Math.floor(wall / QUARTER_HOUR);
    let offset = offsets.get(quarter);
    if (offset === undefined) {
      const candidates = [offsetAt(wall - DAY), offsetAt(wall + DAY)];
      offset = candidates.find((candidate) => offsetAt(wall - candidate) === candidate) ?? candidates[0];
      if (offsets.size >= CACHE_LIMIT) offsets.clear();
      offsets.set(quarter, offset);
    }
    return wall - offset;
  };
}
