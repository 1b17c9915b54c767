/**
 * Keeps the coordinator of the trunk, or of one branch, running on one machine. When a worker is lost, it finds the cause, and a new coordinator replays
 * from the checkpoint. Waits, pauses and drains go through here, so that they outlast such a recovery.
 */

import { ContraflowError, messageOf } from '../../base/errors.js';
import { Mutex } from '../../base/waiting.js';
import { TRUNK } from '../../workflow/branches.js';
import type { Regression } from '../changes/rollback.js';
import { Coordinator, type CoordinatorOptions } from '../executor/coordinator.js';
import type { Death } from '../executor/worker-group.js';
import type { Lifecycle } from '../observe/lifecycle.js';
import { type SkipStore, Watchdog } from '../workers/watchdog.js';
import type { StoredWorkflow } from './stored-workflow.js';

const MAX_UNEXPLAINED = 5;
const LAST_CHECKPOINT_MS = 5000;
/** A stop leaves records whose calls bring no progress for this long. They run again at the next start. */
export const HUNG_MS = 5000;

type Chosen = 'startWorker' | 'tuning' | 'budgets' | 'observer' | 'telemetry' | 'layoutFor' | 'checkpointed';

export interface SupervisorOptions extends Pick<CoordinatorOptions, Chosen> {
  skips: SkipStore;
  progressed(): void;
  /** Rolls a version back. */
  reject(regression: Regression): Promise<void>;
  /** A worker was lost, and this is what was done about it. */
  recovered(summary: string, cause: string): void;
}

/** What sets a branch apart from the trunk. */
export interface PartInput extends Pick<CoordinatorOptions, 'state' | 'mayTake' | 'mayCheckpoint'> {
  /** What a coordinator needs to start from the part's last checkpoint. */
  open(): Pick<CoordinatorOptions, 'checkpoint' | 'plans' | 'input' | 'outboxes'>;
  /** The last entry that its input has. */
  end(): number;
}

export class Supervisor {
  coordinator!: Coordinator;
  recovering = false;
  private stopped = false;
  /** Deaths since the workflow last got past the entries that were in flight at one. */
  private deaths = 0;
  private incident = 0;
  /** The last entry whose output was stored when a worker was lost. */
  private passed = 0;
  private replayedFrom = 0;
  private troubled = { from: 0, through: 0 };
  private replacement: Promise<void> | undefined;

  private readonly watchdog: Watchdog;
  private readonly turns = new Mutex();
  private queued = 0;

  constructor(
    readonly part: number,
    readonly stored: StoredWorkflow,
    readonly lifecycle: Lifecycle,
    private readonly options: SupervisorOptions & PartInput,
  ) {
    this.watchdog = new Watchdog(options.skips, (hash) => stored.bundleStore.get(hash));
  }

  /** No exclusive work is waiting or under way. */
  get free(): boolean {
    return this.queued === 0;
  }

  /** The last entry whose output it has stored. */
  get storedThrough(): number {
    return this.stored.storedThrough(
      this.part === TRUNK ? undefined : [...(this.coordinator.setup?.topology.keys() ?? [])],
    );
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
      await this.restart();
      await this.until(() => !this.coordinator.busy);
    });
  }

  /** Starts again from the checkpoint, once the work `between` is done. A recovery that is under way does as well. */
  async restart(between?: () => Promise<void>): Promise<void> {
    this.replace(async () => {
      await this.coordinator.stop();
      await between?.();
      this.launch();
    });
    await this.replacement;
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
    const drained = (): boolean => this.stopped || this.coordinator.progress.seq >= this.options.end() || cutShort();
    this.coordinator.gathering.release();
    if (limitMs < Infinity && (await this.hangs(drained, deadline))) return;
    await wait(drained);
    const { coordinator } = this;
    const { seq } = coordinator.progress;
    if (coordinator.checkpointSeq < seq) coordinator.requestCheckpoint();
    await wait(() => this.stopped || coordinator !== this.coordinator || coordinator.checkpointSeq >= seq);
  }

  idle(): Promise<void> {
    return this.turns.idle();
  }

  async stop(): Promise<void> {
    this.stopped = true;
    await this.replacement;
    await this.coordinator?.stop();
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

  /** Starts a coordinator from the last checkpoint. */
  launch(singly?: CoordinatorOptions['singly']): void {
    const { stored, lifecycle, options, part } = this;
    if (this.stopped) return;
    const opened = options.open();
    this.replayedFrom = opened.checkpoint?.seq ?? 0;
    const died = (death: Death): void => {
      if (this.coordinator === coordinator) this.replace(() => this.recover(death));
    };
    const coordinator: Coordinator = new Coordinator({
      ...options,
      ...opened,
      part,
      singly,
      log: stored.storage.journal,
      tables: stored.tables,
      live: part === TRUNK,
      changed: lifecycle.changed,
      bundle: (hash) => stored.bundleStore.get(hash),
      skipsFor: (plan) => options.skips.skipsFor(plan),
      workerDied: died,
      storageFailed: lifecycle.fail,
      progressed: () => {
        // A leak or a timer may kill the replay too, so it keeps whatever ground it gains.
        if (coordinator.checkpointSeq < this.passed) coordinator.requestCheckpoint();
        options.progressed();
      },
    });
    this.coordinator = coordinator;
    this.recovering = false;
    if (coordinator.checkpointSeq < this.passed) coordinator.requestCheckpoint();
    coordinator.run().catch((error) => died({ error }));
  }

  private replace(work: () => Promise<void>): void {
    if (this.recovering || this.stopped) return;
    this.recovering = true;
    this.replacement = work().then(() => this.lifecycle.changed.notify(), this.lifecycle.fail);
  }

  private async recover(death: Death): Promise<void> {
    const { coordinator } = this;
    const { error } = death;
    await coordinator.stop();
    if (error instanceof ContraflowError && error.code !== 'WORKER_FAILED') throw error;
    // A skip names an entry by its number, which a crash could otherwise give to another.
    await this.stored.storage.journal.sync();
    this.passed = Math.max(this.passed, coordinator.progress.seq, this.storedThrough);
    const unfinished = this.passed + 1;
    const replayed = coordinator.checkpointSeq + 1;
    const gainedGround = replayed < unfinished && coordinator.checkpointSeq > this.replayedFrom;
    if (unfinished > this.troubled.through) {
      this.deaths = 0;
      this.troubled = { from: unfinished, through: Math.max(unfinished, coordinator.position - 1) };
    } else if (gainedGround && coordinator.progress.seq < this.passed) this.deaths = 0;
    if (this.deaths++ === 0) this.incident++;

    const incident = { id: this.incident, deaths: this.deaths, unfinished, replayed };
    const { summary, reason, convicted, quarantined } = await this.watchdog.judge(
      coordinator.setup?.plan,
      death,
      incident,
    );
    this.options.recovered(summary, reason);
    if (convicted && !quarantined) this.deaths = 0;
    if (this.deaths > MAX_UNEXPLAINED) {
      throw new ContraflowError('WORKER_FAILED', `a worker keeps failing: ${messageOf(error)}`);
    }
    // Only one record at a time shows which of them kills a worker after its turn.
    this.launch(this.deaths >= 2 && !convicted ? this.troubled : undefined);
  }
}
