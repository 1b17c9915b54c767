import type { OperatorFunction } from 'rxjs';
import { type Duration, toMilliseconds } from '../base/quantities.js';
import { type CallContext, CallQueue, DEFAULT_CALL_MS } from './calls.js';
import { type Retry, retryPolicy } from './retry-policy.js';
import { trackedOperator } from './tracked.js';

/**
 * `map` for a function that awaits. Results keep their input order, their key and their place in the journal.
 *
 * @example
 * fixes$.pipe(mapAsync((fix, { signal }) => addressOf(fix, signal), { concurrency: 8 }));
 */
export function mapAsync<In, Out>(
  project: (value: In, context: CallContext) => PromiseLike<Out> | Out,
  { concurrency = 1, timeout = DEFAULT_CALL_MS, retry }: MapAsyncOptions = {},
): OperatorFunction<In, Out> {
  if (!Number.isInteger(concurrency) || concurrency < 1) {
    throw new RangeError(`the concurrency of mapAsync must be a whole number from 1, not ${concurrency}`);
  }
  const [timeoutMs, policy] = [toMilliseconds(timeout), retryPolicy(retry)];

  return trackedOperator({ kind: 'mapAsync', stateless: true, shared: true }, (replica) => {
    // Inside a callback, its calls take their place among those of the other inner subscriptions.
    const queue = replica.isBuilt ? undefined : new CallQueue(replica, concurrency);
    replica.declareConcurrency(concurrency, policy !== undefined);
    return (op) => {
      let [calls, ended] = [0, false];
      return {
        next(value) {
          const start = (context: CallContext): PromiseLike<Out> | Out => project(value, context);
          calls++;
          op.call({ what: 'mapAsync', timeoutMs, start, queue, retry: policy }, (current, failed, result) => {
            if (failed) current.error(result);
            else current.next(result as Out);
            if (--calls === 0 && ended) op.complete();
          });
        },
        complete() {
          ended = true;
          if (calls === 0 || !op.isPrivate) op.complete();
        },
      };
    };
  });
}

export interface MapAsyncOptions {
  /** Calls in progress at once, in each replica. Left out: 1. */
  concurrency?: number;
  /** A call that takes longer is aborted, and its record becomes a dead letter. Left out: 30 s. */
  timeout?: Duration;
  /** Tries a call again that fails or times out, while the records behind it wait on disk. Left out: never. */
  retry?: Retry;
}
