/** The rule: nothing is repaired. Work that fails is dropped, and starts again from what Kafka holds. */
import { messageOf } from '../base/errors.js';
import type { Condition } from '../base/waiting.js';
import type { Logger } from '../telemetry/logger.js';

/** Long enough for a node that was fenced to learn that the work is no longer its own. */
const RETRY_MS = 1500;

/** One attempt at a duty. */
export class Shift {
  /** It should finish what it has begun, and return. */
  ending = false;
  /** It should return as soon as it can. */
  cancelled = false;
  private error: unknown;
  private readonly cleanups: (() => unknown)[] = [];

  constructor(private readonly changed: Condition) {}

  /** For work in the background: the next `until` throws it. */
  readonly fail = (error: unknown): void => {
    this.error ??= error;
    this.changed.notify();
  };

  /** They run when the shift is over, last first. */
  defer(cleanup: () => unknown): void {
    this.cleanups.push(cleanup);
  }

  async until(holds: () => boolean, limitMs?: number): Promise<void> {
    await this.changed.until(() => this.cancelled || this.error !== undefined || holds(), limitMs);
    if (this.error !== undefined) throw this.error;
    if (this.cancelled) throw new Error('cancelled');
  }

  /** Waits for the work, unless the shift is over first. */
  async during<T>(work: Promise<T>, isMoot = (): boolean => false): Promise<T> {
    let settled = false;
    void Promise.allSettled([work]).then(() => {
      settled = true;
      this.changed.notify();
    });
    await this.until(() => settled || isMoot());
    if (!settled) throw new Error('cancelled');
    return work;
  }

  /** For work that only prepares: a shift that is ending has nothing of it to finish. */
  unlessEnding<T>(work: Promise<T>): Promise<T> {
    return this.during(work, () => this.ending);
  }

  async cleanUp(): Promise<void> {
    this.cancelled = true;
    this.changed.notify();
    for (const cleanup of this.cleanups.reverse()) await Promise.allSettled([(async () => cleanup())()]);
  }
}

/** Work that a node holds for as long as Kafka assigns it: a task, the sequencer, sources or a sink. */
export class Duty {
  /** Why it last failed, until it has run for a while. */
  private failure: { problem: string; at: number } | undefined;
  private shift: Shift | undefined;
  private stopped = false;
  private readonly running: Promise<void>;

  /** `after` is the end of an earlier duty for the same work. */
  constructor(
    readonly name: string,
    private readonly work: (shift: Shift) => Promise<void>,
    private readonly changed: Condition,
    private readonly log: Logger,
    after?: Promise<void>,
  ) {
    this.running = Promise.resolve(after).then(() => this.run());
  }

  get problem(): string | undefined {
    return this.failure && performance.now() - this.failure.at < 10 * RETRY_MS ? this.failure.problem : undefined;
  }

  async stop(graceMs: number): Promise<void> {
    this.stopped = true;
    const { shift } = this;
    const cancel = (): void => {
      if (shift) shift.cancelled = true;
      this.changed.notify();
    };
    if (shift) shift.ending = true;
    this.changed.notify();
    const timer = setTimeout(cancel, graceMs);
    await this.running;
    clearTimeout(timer);
  }

  private async run(): Promise<void> {
    while (!this.stopped) {
      const shift = new Shift(this.changed);
      this.shift = shift;
      await this.work(shift).catch((error) => {
        if (this.stopped) return;
        const problem = messageOf(error);
        if (problem !== this.problem) this.log.warn({ problem }, `The ${this.name} starts again from Kafka`);
        this.failure = { problem, at: performance.now() };
      });
      await shift.cleanUp();
      await this.changed.until(() => this.stopped, RETRY_MS);
    }
  }
}
