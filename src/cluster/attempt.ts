/**
 * A role is work that a node holds while Kafka assigns it. Nothing is ever repaired: an attempt that fails is dropped,
 * and the next starts from what Kafka holds.
 */

import { messageOf } from '../base/errors.js';
import type { Condition } from '../base/waiting.js';
import type { Transactor } from '../kafka/writers.js';
import type { Logger } from '../telemetry/logger.js';
import type { NodeContext } from './context.js';

/** Long enough for a node that was fenced to learn that the work is no longer its own. */
const RETRY_MS = 1500;
const RENEW_MS = 200;

/** Ends an attempt for no fault of its own, so the next follows at once. */
export class Superseded extends Error {}

/** One attempt at a role. */
export class Attempt {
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

  /** They run when the attempt is over, last first. */
  defer(cleanup: () => unknown): void {
    this.cleanups.push(cleanup);
  }

  async until(holds: () => boolean, limitMs?: number): Promise<void> {
    await this.changed.until(() => this.cancelled || this.error !== undefined || holds(), limitMs);
    if (this.error !== undefined) throw this.error;
    if (this.cancelled) throw new Error('cancelled');
  }

  /** Waits for the work, unless the attempt is over first. */
  async during<T>(work: Promise<T>, isMoot = (): boolean => false): Promise<T> {
    const ended = this.changed.ended(work);
    await this.until(() => ended() || isMoot());
    if (!ended()) throw new Error('cancelled');
    return work;
  }

  /** For work that only prepares: an attempt that is ending has nothing of it to finish. */
  unlessEnding<T>(work: Promise<T>): Promise<T> {
    return this.during(work, () => this.ending);
  }

  async cleanUp(): Promise<void> {
    this.cancelled = true;
    this.changed.notify();
    for (const cleanup of this.cleanups.reverse()) await Promise.allSettled([(async () => cleanup())()]);
  }
}

/** Makes one attempt after another at a task, the sequencer, a zone's sources or a sink, until it is stopped. */
export class Role {
  /** Why it last failed, until it has run for a while. */
  private failure: { problem: string; at: number } | undefined;
  private attempt: Attempt | undefined;
  private stopped = false;
  private readonly running: Promise<void>;

  /** `after` is the end of an earlier role for the same work. */
  constructor(
    readonly name: string,
    private readonly work: (attempt: Attempt) => Promise<void>,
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
    const { attempt } = this;
    const cancel = (): void => {
      if (attempt) attempt.cancelled = true;
      this.changed.notify();
    };
    if (attempt) attempt.ending = true;
    this.changed.notify();
    const timer = setTimeout(cancel, graceMs);
    await this.running;
    clearTimeout(timer);
  }

  private async run(): Promise<void> {
    while (!this.stopped) {
      const attempt = new Attempt(this.changed);
      this.attempt = attempt;
      let pauseMs = RETRY_MS;
      await this.work(attempt).catch((error) => {
        if (error instanceof Superseded) pauseMs = 0;
        if (this.stopped || error instanceof Superseded) return;
        const problem = messageOf(error);
        if (problem !== this.problem) this.log.warn({ problem }, `The ${this.name} starts again from Kafka`);
        this.failure = { problem, at: performance.now() };
      });
      await attempt.cleanUp();
      await this.changed.until(() => this.stopped, pauseMs);
    }
  }
}

/** Fences whoever last did this work. Afterwards the progress table holds the last thing that they committed. */
export async function takeOver(
  { openTransactor, topics, progress }: NodeContext,
  work: string,
  attempt: Attempt,
): Promise<Transactor> {
  const transactor = openTransactor(topics.name(work), () => attempt.ending || attempt.cancelled);
  attempt.defer(() => transactor.close());
  await attempt.unlessEnding(transactor.fence());
  await attempt.unlessEnding(progress.table.catchUp());
  return transactor;
}

/**
 * Kafka cannot fence a write to somewhere else. So a node that stood still for long enough to be replaced gives such
 * work up as it wakes, before it has heard so. The function that is returned throws from then on.
 */
export function holdLease(attempt: Pick<Attempt, 'fail' | 'defer'>, limitMs: number): () => void {
  let renewedAt = performance.now();
  let lapsed: Error | undefined;
  const renew = (): void => {
    const now = performance.now();
    if (now - renewedAt > limitMs) lapsed ??= new Error('this node stood still, and another may have taken over');
    renewedAt = now;
    if (lapsed) attempt.fail(lapsed);
  };
  const timer = setInterval(renew, RENEW_MS);
  attempt.defer(() => clearInterval(timer));
  return () => {
    renew();
    if (lapsed) throw lapsed;
  };
}
