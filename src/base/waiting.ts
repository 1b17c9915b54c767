/** Ways for async code to wait: for a condition to hold, or for earlier work to finish. */

/** Lets async code wait for some state to hold. Whoever changes that state calls `notify`. */
export class Condition {
  private readonly waiters = new Set<() => void>();

  notify(): void {
    for (const waiter of this.waiters) waiter();
  }

  /** Resolves once `holds` is true, or after `limitMs`, and leaves no timer behind. */
  until(holds: () => boolean, limitMs = Number.POSITIVE_INFINITY): Promise<void> {
    if (holds()) return Promise.resolve();
    return new Promise((resolve) => {
      const finish = (): void => {
        clearTimeout(timer);
        this.waiters.delete(waiter);
        resolve();
      };
      const waiter = (): void => {
        if (holds()) finish();
      };
      const timer = Number.isFinite(limitMs) ? setTimeout(finish, Math.max(0, limitMs)) : undefined;
      this.waiters.add(waiter);
    });
  }

  /** Gives something to wait for that holds once the work has ended, well or not. */
  ended(work: Promise<unknown>): () => boolean {
    let ended = false;
    void Promise.allSettled([work]).then(() => {
      ended = true;
      this.notify();
    });
    return () => ended;
  }
}

/** Runs async work one piece at a time, in call order. A failure is its caller's alone. */
export class Mutex {
  private last: Promise<unknown> = Promise.resolve();

  run<T>(work: () => Promise<T>): Promise<T> {
    const result = this.last.then(work);
    this.last = result.catch(() => {});
    return result;
  }

  async idle(): Promise<void> {
    await this.last;
  }
}

/** A promise that is settled from outside. Nobody need be waiting when it rejects. */
export class Deferred {
  resolve!: () => void;
  reject!: (error: unknown) => void;
  readonly promise = new Promise<void>((resolve, reject) => {
    this.resolve = resolve;
    this.reject = reject;
  });

  constructor() {
    this.promise.catch(() => {});
  }
}

/** Waits for all of them even if one fails, so that nothing is left open, then throws the first failure. */
export async function finishAll(tasks: Promise<unknown>[]): Promise<void> {
  for (const result of await Promise.allSettled(tasks)) if (result.status === 'rejected') throw result.reason;
}

const pauses = new Map<number, Promise<void>>();

/**
 * Waits for that long at most. All who ask for the same time share one timer, and so one wake-up of the process, which
 * on a quiet gateway costs more than the work that it finds.
 */
export function sharedPause(milliseconds: number): Promise<void> {
  const pause =
    pauses.get(milliseconds) ??
    new Promise<void>((resolve) => setTimeout(() => resolve(void pauses.delete(milliseconds)), milliseconds));
  pauses.set(milliseconds, pause);
  return pause;
}

const intervals = new Map<number, { timer: NodeJS.Timeout; listeners: Set<() => void> }>();

/** The same for work that repeats. It does not keep the process alive. Returns the way to stop. */
export function sharedInterval(milliseconds: number, listener: () => void): () => void {
  const { timer, listeners } = intervals.get(milliseconds) ?? {
    listeners: new Set<() => void>(),
    timer: setInterval(() => {
      for (const each of listeners) each();
    }, milliseconds).unref(),
  };
  intervals.set(milliseconds, { timer, listeners: listeners.add(listener) });
  return () => {
    if (!listeners.delete(listener) || listeners.size > 0) return;
    clearInterval(timer);
    intervals.delete(milliseconds);
  };
}
