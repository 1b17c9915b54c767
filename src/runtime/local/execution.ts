/** Waiting for, pausing and draining the workers of one machine, across the recoveries that replace their coordinator. */

import { Mutex } from '../../base/waiting.js';
import type { Coordinator } from '../executor/coordinator.js';
import type { Lifecycle } from '../observe/lifecycle.js';
import type { StoredWorkflow } from './stored-workflow.js';
import type { Supervisor } from './supervisor.js';

const LAST_CHECKPOINT_MS = 5000;
/** A stop leaves records whose calls bring no progress for this long. They run again at the next start. */
export const HUNG_MS = 5000;

export class Execution {
  private readonly turns = new Mutex();
  private queued = 0;

  constructor(
    private readonly supervisor: Supervisor,
    private readonly stored: Pick<StoredWorkflow, 'storage' | 'plans' | 'earliestChange'>,
    private readonly lifecycle: Lifecycle,
  ) {}

  get coordinator(): Coordinator {
    return this.supervisor.coordinator;
  }

  get recovering(): boolean {
    return this.supervisor.recovering;
  }

  /** No exclusive work is waiting or under way. */
  get free(): boolean {
    return this.queued === 0;
  }

  /** Resolves once the workers have their plan. */
  async start(): Promise<void> {
    await this.supervisor.start();
    await this.until(() => this.coordinator.setup !== undefined);
  }

  /** Waits for a state outside a recovery, and rejects if the workflow fails or stops first. */
  until(holds: () => boolean, hint?: string): Promise<void> {
    return this.lifecycle.until(() => !this.recovering && holds(), hint);
  }

  /** Changes, rescales, backups and housekeeping take turns. */
  exclusively<T>(work: () => Promise<T>): Promise<T> {
    this.queued++;
    return this.turns.run(() => work().finally(() => this.queued--));
  }

  /** Takes a turn, and hands out nothing new until the work is done or has stored a plan. */
  paused<T>(work: () => Promise<T>): Promise<T> {
    const { plans } = this.stored;
    return this.exclusively(async () => {
      plans.hold(Math.max(this.coordinator.position, this.stored.earliestChange));
      try {
        return await work();
      } finally {
        plans.release();
        this.lifecycle.changed.notify();
      }
    });
  }

  /** Replaces the workers at a checkpoint, so that nothing is replayed. */
  recycleWorkers(): Promise<void> {
    return this.paused(async () => {
      const { coordinator } = this;
      coordinator.requestCheckpoint();
      await this.until(() => coordinator !== this.coordinator || coordinator.checkpointSeq >= coordinator.position - 1);
      await this.supervisor.recycle();
      await this.until(() => !this.coordinator.busy);
    });
  }

  /** Processes the journal and checkpoints. What is left at the time limit, or once `cutShort`, waits for the next start. */
  async drain(limitMs: number, cutShort: () => boolean = () => false): Promise<void> {
    const { lifecycle } = this;
    const deadline = performance.now() + limitMs;
    const wait = (holds: () => boolean): Promise<void> =>
      lifecycle.changed.until(
        () => lifecycle.broken || (!this.recovering && holds()),
        Math.max(deadline - performance.now(), LAST_CHECKPOINT_MS),
      );
    const drained = (): boolean => this.coordinator.progress.seq >= this.stored.storage.journal.synced || cutShort();
    if (limitMs < Infinity && (await this.hangs(drained, deadline))) return;
    await wait(drained);
    const { coordinator } = this;
    const { seq } = coordinator.progress;
    if (coordinator.checkpointSeq < seq) coordinator.requestCheckpoint();
    await wait(() => coordinator !== this.coordinator || coordinator.checkpointSeq >= seq);
  }

  idle(): Promise<void> {
    return this.turns.idle();
  }

  async stop(): Promise<void> {
    await this.supervisor.stop();
    await this.idle();
  }

  /** Waits for as long as a workflow that awaits calls gets further, and says whether it has stopped doing so. */
  private async hangs(drained: () => boolean, deadline: number): Promise<boolean> {
    const { lifecycle } = this;
    const over = (): boolean => lifecycle.broken || this.recovering || drained() || performance.now() >= deadline;
    const plan = this.coordinator.setup?.plan;
    const awaits = Object.values(plan?.deployments ?? {}).some(({ concurrency }) => concurrency > 0);
    while (awaits && !over()) {
      const { seq } = this.coordinator.progress;
      const moved = (): boolean => over() || this.coordinator.progress.seq !== seq;
      await lifecycle.changed.until(moved, HUNG_MS);
      if (!moved()) return true;
    }
    return false;
  }
}
