/** Decides when a log commits: one commit at a time, never within the caller's synchronous run, and never after a failure. */

import { Deferred } from '../base/waiting.js';

export class GroupCommit {
  failure: Error | undefined;
  private waiting: Deferred | undefined;
  private running: Deferred | undefined;
  /** When the waiting commit is to start, on the monotonic clock. */
  private dueAt = Infinity;
  private timer: NodeJS.Timeout | undefined;
  private lastStart = -Infinity;

  constructor(
    private readonly commit: () => Promise<void>,
    private readonly onCommitted: () => void,
    private readonly onFailure: (error: Error) => void,
    /** A sync costs a page of flash and about 0.4 ms of CPU whatever it carries, so unhurried ones start this far apart. */
    public syncInterval: number,
  ) {}

  /** Asks for a commit that starts after now. */
  request(): void {
    if (this.waiting || this.failure) return;
    this.waiting = new Deferred();
    this.dueAt = this.lastStart + this.syncInterval;
    if (!this.running) this.schedule();
  }

  /** Lets the requested commit start within so many milliseconds. */
  hurry(withinMs: number): void {
    const dueAt = performance.now() + withinMs;
    if (!this.waiting || dueAt >= this.dueAt) return;
    this.dueAt = dueAt;
    if (!this.timer) return;
    clearTimeout(this.timer);
    this.schedule();
  }

  /** Resolves once every commit requested so far is done. */
  settled(): Promise<void> {
    if (this.failure) return Promise.reject(this.failure);
    return (this.waiting ?? this.running)?.promise ?? Promise.resolve();
  }

  private schedule(): void {
    const wait = Math.floor(this.dueAt - performance.now());
    this.timer = wait > 0 ? setTimeout(() => this.start(), wait) : undefined;
    if (!this.timer) setImmediate(() => this.start());
  }

  private start(): void {
    this.running = this.waiting;
    this.waiting = undefined;
    this.timer = undefined;
    this.lastStart = performance.now();
    this.commit().then(
      () => this.finish(),
      (error: Error) => this.fail(error),
    );
  }

  private finish(): void {
    this.running?.resolve();
    this.running = undefined;
    if (this.waiting) this.schedule();
    this.onCommitted();
  }

  /** After a failed sync the kernel may have dropped the pages, so a retry could report success for lost data. */
  private fail(error: Error): void {
    this.failure = error;
    this.running?.reject(error);
    this.waiting?.reject(error);
    this.running = undefined;
    this.waiting = undefined;
    this.onFailure(error);
  }
}
