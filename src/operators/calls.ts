/** Calls that a turn awaits. They settle in the order in which they were made, so that a replay gives the same results. */

import { ambient, type Hold, type OpenCall, type ReplicaScope } from './ambient.js';
import type { RetryPolicy } from './retry-policy.js';

export interface CallContext {
  /** Aborted at the timeout, or when the call hangs while a change is waiting. */
  readonly signal: AbortSignal;
}

export interface Call<T> {
  /** What its errors call it. */
  what: string;
  timeoutMs: number;
  start(context: CallContext): PromiseLike<T> | T;
  /** Left out: the replica's own, which has no limit. */
  queue?: CallQueue;
  retry?: RetryPolicy;
}

export const DEFAULT_CALL_MS = 30_000;
/** How often a call in progress looks whether a change is waiting for it. */
const REVIEW_MS = 250;
const TIMEOUTS_OF_AN_OUTAGE = 3;

class CallTimeout extends Error {
  override readonly name = 'TimeoutError';

  constructor(
    message: string,
    /** It had all of its time, and was not cut short for a change. */
    readonly expired = false,
  ) {
    super(message);
  }
}

export function hasExpired(error: unknown): boolean {
  return error instanceof Error && (error as Partial<CallTimeout>).expired === true;
}

/** They form a list in the order in which they were made. */
interface Pending {
  readonly call: Call<unknown>;
  readonly hold: Hold;
  readonly settled: (failed: boolean, result: unknown) => void;
  next: Pending | undefined;
  /** Set once it has settled. */
  outcome: (() => void) | undefined;
}

export class CallQueue {
  private oldest: Pending | undefined;
  private waiting: Pending | undefined;
  private newest: Pending | undefined;
  private running = 0;
  private timeoutsInARow = 0;

  constructor(
    private readonly replica: Pick<ReplicaScope, 'patience' | 'waited' | 'concurrency'>,
    private readonly concurrency = Infinity,
  ) {}

  add(call: Call<unknown>, hold: Hold, settled: Pending['settled']): void {
    const pending: Pending = { call, hold, settled, next: undefined, outcome: undefined };
    if (this.newest) this.newest.next = pending;
    this.newest = pending;
    this.oldest ??= pending;
    this.waiting ??= pending;
    this.startWaiting();
  }

  // Were each queued record to wait out its timeout, the deployment that ends an outage could wait for hours.
  private invoke(call: Call<unknown>, context: CallContext): unknown {
    const { what, start } = call;
    if (this.timeoutsInARow >= TIMEOUTS_OF_AN_OUTAGE && this.limitMs(call, true) < Infinity) {
      throw new CallTimeout(`${what} gave up: its calls were timing out, and a change was waiting`);
    }
    // What the call subscribes to by hand is its own affair, and runs on the wall clock.
    const { slot } = ambient;
    ambient.slot = undefined;
    try {
      return start(context);
    } finally {
      ambient.slot = slot;
    }
  }

  /** A call that may be tried again is cut short only for a change that replaces its own service. */
  private limitMs({ retry }: Call<unknown>, afterTimeout: boolean): number {
    const { patience } = this.replica;
    return retry && !patience.isReplaced ? Infinity : patience.limitMs(afterTimeout);
  }

  /** The call keeps its place among those that run, so an outage meets no more calls than `concurrency` allows. */
  private attempt(pending: Pending, open: OpenCall): void {
    const { replica, concurrency } = this;
    const { patience } = replica;
    const { call, hold } = pending;
    const { what, timeoutMs } = call;
    const context = new LazySignal();
    const began = performance.now();
    let [ended, isSlow] = [false, open.failures > 0];
    const end = (failed: boolean, result: unknown): void => {
      if (ended) return;
      ended = true;
      clearTimeout(timer);
      const mayRetry = failed && hold.live && !patience.isReplaced;
      const delayMs = mayRetry ? call.retry?.(result, open.failures + 1, performance.now() - open.began) : undefined;
      if (delayMs !== undefined) {
        patience.slowCalls.add(Object.assign(open, { failures: open.failures + 1, error: result }));
        setTimeout(() => this.attempt(pending, open), delayMs);
        return;
      }
      if (isSlow) patience.slowCalls.delete(open);
      pending.outcome = () => pending.settled(failed, result);
      this.running--;
      // Of the last attempt alone, since more replicas would not end an outage.
      const tookMs = performance.now() - began;
      if (!failed) patience.answered(tookMs);
      replica.waited(tookMs / (concurrency < Infinity ? concurrency : Math.max(1, replica.concurrency)));
      this.startWaiting();
      this.resumeSettled();
    };
    const review = (ranMs: number): void => {
      isSlow = true;
      patience.slowCalls.add(open);
      if (ranMs < Math.min(timeoutMs, this.limitMs(call, this.timeoutsInARow > 0))) {
        const nextMs = Math.min(ranMs + REVIEW_MS, timeoutMs);
        timer = setTimeout(review, nextMs - ranMs, nextMs);
        return;
      }
      const error =
        ranMs < timeoutMs
          ? new CallTimeout(`${what} gave up after ${ranMs} ms: its call hung, and a change was waiting`)
          : new CallTimeout(`${what} timed out after ${timeoutMs} ms`, true);
      this.timeoutsInARow++;
      context.abort(error);
      end(true, error);
    };
    const firstMs = Math.min(REVIEW_MS, timeoutMs);
    let timer = setTimeout(review, firstMs, firstMs);
    new Promise((resolve) => resolve(hold.live ? this.invoke(call, context) : undefined)).then(
      (result) => {
        if (!ended && hold.live) this.timeoutsInARow = 0;
        end(false, result);
      },
      (error) => end(true, error),
    );
  }

  private startWaiting(): void {
    while (this.waiting && this.running < this.concurrency) {
      const pending = this.waiting;
      this.waiting = pending.next;
      this.running++;
      this.attempt(pending, { began: performance.now(), failures: 0 });
    }
  }

  private resumeSettled(): void {
    while (this.oldest?.outcome) {
      const { hold, outcome, next } = this.oldest;
      this.oldest = next;
      if (!next) this.newest = undefined;
      hold.resume(outcome);
    }
  }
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
