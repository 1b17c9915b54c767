/** Which failed calls of `mapAsync` are tried again, and when. */

import { backoffDelay } from '../base/backoff.js';
import { type Duration, toMilliseconds } from '../base/quantities.js';

export interface RetryOptions {
  /** How many more times a call is tried. Left out: no limit. */
  count?: number;
  /** For how long it is tried. Left out: no limit. */
  for?: Duration;
  /** The pause before each try. Left out: it doubles from 100 ms to 5 s. */
  delay?: Duration;
  /** Whether this error may pass. Left out: any may, but a fault in the code and a request that HTTP calls bad. */
  when?(error: unknown): boolean;
}

/** `true` has no limit. A number is a `count`, as in RxJS's `retry`, and text such as `10m` is a `for`. */
export type Retry = boolean | number | string | RetryOptions;

/** Gives the pause before the next try, or nothing if the error stands. */
export type RetryPolicy = (error: unknown, failures: number, waitedMs: number) => number | undefined;

const BACKOFF = { firstMs: 100, longestMs: 5000 };
const OPTIONS = ['count', 'for', 'delay', 'when'];
/** Of the statuses from 400 to 499, those that tell of the server or its access, and not of the record. */
const PASSING_STATUSES = [401, 403, 407, 408, 425, 429];

export function retryPolicy(retry: Retry = false): RetryPolicy | undefined {
  if (retry === false) return undefined;
  const options: RetryOptions =
    typeof retry === 'number'
      ? { count: retry }
      : typeof retry === 'string'
        ? { for: retry }
        : { ...(retry as object) };
  const unknown = Object.keys(options).find((name) => !OPTIONS.includes(name));
  if (unknown) throw new TypeError(`the retry of mapAsync has no "${unknown}"; it takes ${OPTIONS.join(', ')}`);
  const { count = Infinity, when = mayPass } = options;
  if (!(count >= 0)) throw new RangeError(`the retry of mapAsync must be a count from 0, not ${count}`);
  const limitMs = toMilliseconds(options.for ?? Infinity);
  const delayMs = options.delay === undefined ? undefined : toMilliseconds(options.delay);
  return (error, failures, waitedMs) => {
    try {
      if (failures > count || waitedMs >= limitMs || !when(error)) return undefined;
    } catch {
      // The call's own error says more than that of a `when` which did not expect it.
      return undefined;
    }
    return delayMs ?? backoffDelay(BACKOFF, failures);
  };
}

/** A record that can never succeed must not hold up those behind it for ever. */
function mayPass(error: unknown): boolean {
  const { cause, code, status, statusCode, response } = Object(error) as Record<string, { status?: unknown }>;
  const answer = Number(status ?? statusCode ?? response?.status);
  if (answer >= 400 && answer < 500) return PASSING_STATUSES.includes(answer);
  // `fetch` throws a TypeError when the network fails, but that one has a cause.
  const isBug = error instanceof TypeError || error instanceof ReferenceError || error instanceof RangeError;
  return !isBug || cause !== undefined || (code !== undefined && !String(code).startsWith('ERR_'));
}
