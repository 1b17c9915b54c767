class Batch {
  resolve!: () => void;
  reject!: (error: Error) => void;
  readonly done = new Promise<void>((resolve, reject) => {
    this.resolve = resolve;
    this.reject = reject;
  });

  constructor() {
    // Nobody need be waiting: a failure also goes to `onFailure`.
    this.done.catch(() => {});
  }
}

/** Decides when to commit: one at a time, never within the caller's synchronous run, and never after a failure. */
export class GroupCommit {
  failure: Error | undefined;
  private waiting: Batch | undefined;
  private running: Batch | undefined;
  private urgent = false;
  private timer: NodeJS.Timeout | undefined;
  private lastStart = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly commit: () => Promise<void>,
    private readonly onCommitted: () => void,
    private readonly onFailure: (error: Error) => void,
    /** A sync costs about 0.4 ms of CPU whatever it carries, so under load they start at least this far apart. */
    public spacingMs: number,
  ) {}

  /** Asks for a commit that starts after now. */
  request(): void {
    if (this.waiting || this.failure) return;
    this.waiting = new Batch();
    if (!this.running) this.schedule();
  }

  /** Lets the requested commit start as soon as it can. */
  hurry(): void {
    if (!this.waiting) return;
    this.urgent = true;
    if (!this.timer) return;
    clearTimeout(this.timer);
    this.timer = undefined;
    this.schedule();
  }

  /** Resolves once every commit requested so far is done. */
  settled(): Promise<void> {
    if (this.failure) return Promise.reject(this.failure);
    return (this.waiting ?? this.running)?.done ?? Promise.resolve();
  }

  private schedule(): void {
    const wait = this.urgent ? 0 : this.lastStart + this.spacingMs - performance.now();
    if (wait > 0) this.timer = setTimeout(() => this.start(), Math.ceil(wait));
    else setImmediate(() => this.start());
  }

  private start(): void {
    this.running = this.waiting;
    this.waiting = undefined;
    this.timer = undefined;
    this.urgent = false;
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
