/** Whether a workflow still runs, for those who wait on it: every wait ends when it stops or fails. */

import { ContraflowError, messageOf } from '../../base/errors.js';
import { Condition, Deferred } from '../../base/waiting.js';
import { isDiskFull } from '../../storage/disk.js';
import type { Logger } from '../../telemetry/logger.js';

export class Lifecycle {
  /** Whoever changes something that may be waited for notifies this. */
  readonly changed = new Condition();
  private readonly outcome = new Deferred();
  /** Resolves when the workflow has nothing left to do, and rejects if it cannot go on. */
  readonly finished: Promise<void> = this.outcome.promise;
  state: 'running' | 'stopping' | 'finished' | 'failed' = 'running';
  /** Why it has failed. */
  failure: string | undefined;
  stopping = false;
  /** It has failed, or met a full disk while stopping. Either way, nothing more will be stored. */
  broken = false;

  /** `subject` opens the message of a wait that a stop ends. */
  constructor(
    private readonly subject: string,
    private readonly log: Logger,
  ) {}

  get ending(): boolean {
    return this.stopping || this.state === 'failed';
  }

  /** Rejects if the workflow fails or stops first. */
  async until(holds: () => boolean, hint?: string): Promise<void> {
    await this.changed.until(() => this.ending || holds());
    if (this.ending) await this.refuseIfEnding(hint);
  }

  async refuseIfEnding(hint?: string): Promise<void> {
    if (this.state === 'failed') await this.finished;
    if (this.ending) throw new ContraflowError('UNAVAILABLE', { message: `${this.subject} is stopping.`, hint });
  }

  /** A stop waits for the change in progress, so a change must not wait for a worker that may be blocked. */
  async unlessStopped<T>(work: Promise<T>): Promise<T> {
    await this.until(this.changed.ended(work));
    return work;
  }

  stop(): void {
    if (this.state === 'running') this.state = 'stopping';
    this.stopping = true;
    this.changed.notify();
  }

  finish(): void {
    if (this.state === 'running') this.state = 'finished';
    this.outcome.resolve();
  }

  readonly fail = (error: unknown): void => {
    if (this.state === 'failed') return;
    if (!this.stopping || !isDiskFull(error)) {
      this.state = 'failed';
      this.failure = messageOf(error);
      this.outcome.reject(error);
    } else if (!this.broken) {
      this.log.warn({ problem: messageOf(error) }, 'The disk is full; the next start finishes the work');
    }
    this.broken = true;
    this.changed.notify();
  };
}
