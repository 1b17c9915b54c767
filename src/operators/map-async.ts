import type { OperatorFunction } from 'rxjs';
import { type Duration, toMilliseconds } from '../base/quantities.js';
import type { Hold } from './ambient.js';
import { trackedOperator } from './ambient.js';

/**
 * `map` for a function that awaits. Results keep their input order, their key and their place in the journal.
 *
 * @example
 * fixes$.pipe(mapAsync((fix, { signal }) => addressOf(fix, signal), { concurrency: 8 }));
 */
export function mapAsync<In, Out>(
  project: (value: In, context: CallContext) => PromiseLike<Out> | Out,
  { concurrency = 1, timeout = 30_000 }: MapAsyncOptions = {},
): OperatorFunction<In, Out> {
  if (!Number.isInteger(concurrency) || concurrency < 1) {
    throw new RangeError(`the concurrency of mapAsync must be a whole number from 1, not ${concurrency}`);
  }
  const timeoutMs = toMilliseconds(timeout);

  return trackedOperator('mapAsync', (downstream, replica) => {
    replica.declareConcurrency(concurrency);
    const { patience } = replica;
    let oldest: Call<In> | undefined;
    let waiting: Call<In> | undefined;
    let newest: Call<In> | undefined;
    let running = 0;
    let timeoutsInARow = 0;

    // Were each queued record to wait out its timeout, the deployment that ends an outage could wait for hours.
    function attempt(value: In, context: CallContext): PromiseLike<Out> | Out {
      if (timeoutsInARow < TIMEOUTS_OF_AN_OUTAGE || patience.limitMs(true) === Infinity) return project(value, context);
      throw timeoutError('mapAsync gave up: its calls were timing out, and a change was waiting');
    }

    function start(call: Call<In>): void {
      const context = new LazySignal();
      const began = performance.now();
      const settle = (failed: boolean, result: unknown): void => {
        if (call.outcome) return;
        clearTimeout(timer);
        call.outcome = () => (failed ? downstream.error(result) : downstream.next(result as Out));
        running--;
        const tookMs = performance.now() - began;
        if (!failed) patience.answered(tookMs);
        replica.waited(tookMs / concurrency);
        startWaiting();
        emitSettled();
      };
      const review = (ranMs: number): void => {
        if (ranMs < Math.min(timeoutMs, patience.limitMs(timeoutsInARow > 0))) {
          const nextMs = Math.min(ranMs + REVIEW_MS, timeoutMs);
          timer = setTimeout(review, nextMs - ranMs, nextMs);
          return;
        }
        const error = timeoutError(
          ranMs < timeoutMs
            ? `mapAsync gave up after ${ranMs} ms: its call hung, and a change was waiting`
            : `mapAsync timed out after ${timeoutMs} ms`,
        );
        timeoutsInARow++;
        context.abort(error);
        settle(true, error);
      };
      const firstMs = Math.min(REVIEW_MS, timeoutMs);
      let timer = setTimeout(review, firstMs, firstMs);
      running++;
      new Promise<Out>((resolve) => resolve(call.hold.live ? attempt(call.value, context) : (undefined as Out))).then(
        (result) => {
          if (!call.outcome && call.hold.live) timeoutsInARow = 0;
          settle(false, result);
        },
        (error) => settle(true, error),
      );
    }

    function startWaiting(): void {
      while (waiting && running < concurrency) {
        const call = waiting;
        waiting = call.next;
        start(call);
      }
    }

    function emitSettled(): void {
      while (oldest?.outcome) {
        const { hold, outcome } = oldest;
        oldest = oldest.next;
        if (!oldest) newest = undefined;
        hold.resume(outcome);
      }
    }

    return (value, turn) => {
      const call: Call<In> = { value, hold: turn.hold(), next: undefined, outcome: undefined };
      if (newest) newest.next = call;
      newest = call;
      oldest ??= call;
      waiting ??= call;
      startWaiting();
    };
  });
}

export interface MapAsyncOptions {
  /** Calls in progress at once, in each replica. Left out: 1. */
  concurrency?: number;
  /** A call that takes longer is aborted, and its record becomes a dead letter. Left out: 30 s. */
  timeout?: Duration;
}

export interface CallContext {
  /** Aborted at the timeout, or when the call hangs while a change is waiting. */
  readonly signal: AbortSignal;
}

/** How often a call in progress looks whether a change is waiting for it. */
const REVIEW_MS = 250;
const TIMEOUTS_OF_AN_OUTAGE = 3;

function timeoutError(message: string): Error {
  return Object.assign(new Error(message), { name: 'TimeoutError' });
}

/** One value on its way through. They form a list in input order. */
interface Call<In> {
  readonly value: In;
  readonly hold: Hold;
  next?: Call<In>;
  /** Set once it has settled: passes on its result or its error. */
  outcome?: () => void;
}

// An AbortController costs more than the rest of a call, so it is made only for those who ask.
class LazySignal implements CallContext {
  private controller: AbortController | undefined;

  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    return this.controller.signal;
  }

  abort(reason: Error): void {
    this.controller ??= new AbortController();
    this.controller.abort(reason);
  }
}
