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
