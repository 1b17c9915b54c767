/** Calls that a turn awaits. They settle in the order in which they were made, so that a replay gives the same results. */

import { ambient, type Hold, type ReplicaScope } from './ambient.js';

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
  private attempt({ what, start }: Call<unknown>, context: CallContext): unknown {
    if (this.timeoutsInARow >= TIMEOUTS_OF_AN_OUTAGE && this.replica.patience.limitMs(true) < Infinity) {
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

  private start(pending: Pending): void {
    const { replica, concurrency } = this;
    const { call, hold } = pending;
    const { what, timeoutMs } = call;
    const context = new LazySignal();
    const began = performance.now();
    const settle = (failed: boolean, result: unknown): void => {
      if (pending.outcome) return;
      clearTimeout(timer);
      pending.outcome = () => pending.settled(failed, result);
      this.running--;
      const tookMs = performance.now() - began;
      if (!failed) replica.patience.answered(tookMs);
      replica.waited(tookMs / (concurrency < Infinity ? concurrency : Math.max(1, replica.concurrency)));
      this.startWaiting();
      this.resumeSettled();
    };
    const review = (ranMs: number): void => {
      if (ranMs < Math.min(timeoutMs, replica.patience.limitMs(this.timeoutsInARow > 0))) {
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
      settle(true, error);
    };
    const firstMs = Math.min(REVIEW_MS, timeoutMs);
    let timer = setTimeout(review, firstMs, firstMs);
    this.running++;
    new Promise((resolve) => resolve(hold.live ? this.attempt(call, context) : undefined)).then(
      (result) => {
        if (!pending.outcome && hold.live) this.timeoutsInARow = 0;
        settle(false, result);
      },
      (error) => settle(true, error),
    );
  }

  private startWaiting(): void {
    while (this.waiting && this.running < this.concurrency) {
      const pending = this.waiting;
      this.waiting = pending.next;
      this.start(pending);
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
