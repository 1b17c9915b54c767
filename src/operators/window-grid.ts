/** Where tumbling and hopping windows start and end, in UTC or by the clocks of a time zone. */

import { HOUR, isTimeZone, wallClockOf, wallClockReader } from '../base/wall-clock.js';

export interface WindowGrid {
  /** The last start that is no later than `time`. */
  startAt(time: number): number;
  endOf(start: number): number;
}

/** Each record is added to every window that covers it, so a hop in the wrong unit would stall the service. */
const MOST_OVERLAP = 1000;

export function gridProblem(size: number, hop: number, timezone?: string): string | undefined {
  if (hop > size) return 'hop is longer than size, so records would fall between windows';
  if (size > hop * MOST_OVERLAP) return `a hop of ${hop} ms puts each record in over ${MOST_OVERLAP} windows`;
  if (timezone === undefined) return undefined;
  if (!isTimeZone(timezone)) return `"${timezone}" is not a time zone; write one such as Europe/Helsinki`;
  if (HOUR % hop === 0 || (hop % HOUR === 0 && size % HOUR === 0)) return undefined;
  return 'in a time zone, windows must divide an hour or be whole hours, since its clocks may change by one';
}

export function windowGrid(size: number, hop: number, timezone?: string): WindowGrid {
  const endOf = (start: number): number => start + size;
  if (timezone === undefined) return { startAt: (time) => Math.floor(time / hop) * hop, endOf };
  const [toWall, fromWall] = [wallClockOf(timezone), wallClockReader(timezone)];
  const onWall = (time: number): number => Math.floor(toWall(time) / hop) * hop;
  // An hour that the clocks repeat has its own windows both times.
  if (HOUR % hop === 0) return { startAt: (time) => time - (toWall(time) - onWall(time)), endOf };

  const wallStartAt = (time: number): number => {
    // After the clocks have gone back, the next start on the wall may lie in the past.
    let wall = onWall(time) + hop;
    while (fromWall(wall) > time) wall -= hop;
    return wall;
  };
  return { startAt: (time) => fromWall(wallStartAt(time)), endOf: (start) => fromWall(wallStartAt(start) + size) };
}
