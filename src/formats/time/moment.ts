/** Reads a moment as a user gives it to `since` or `until`: a duration back from now, or a time. */

import { ContraflowError } from '../../base/errors.js';
import { toMilliseconds } from '../../base/quantities.js';
import { timestampReader } from './timestamp.js';

/** Such as `6h`, `2026-01-31T12:00:00Z`, or epoch milliseconds. */
export type Moment = string | number | Date;

/** A smaller number is no time since 1973, in any unit, and is likely a duration that lacks its unit. */
const EARLIEST_EPOCH = 1e8;

/** Undefined unless it is a duration with a unit. */
export function durationIn(moment: Moment): number | undefined {
  try {
    return typeof moment === 'string' && /[a-z]/i.test(moment) ? toMilliseconds(moment) : undefined;
  } catch {
    return undefined;
  }
}

/** Gives epoch milliseconds. `name` is that of the option, and `timezone` is for a time that names none. */
export function timeOfMoment(name: string, moment: Moment, now = Date.now(), timezone?: string): number {
  const ago = durationIn(moment);
  if (ago !== undefined) return now - ago;
  const time = Number(moment) < EARLIEST_EPOCH ? undefined : timestampReader(timezone)(moment);
  if (time !== undefined) return time;
  throw new ContraflowError('BAD_REQUEST', {
    message: `${name}: ${JSON.stringify(moment)} is neither a duration nor a time`,
    hint: 'Write it like 90m, 6h or 2026-01-31T12:00:00Z.',
  });
}
