import { ContraflowError, messageOf } from '../../base/errors.js';
import { Coordinator, type CoordinatorOptions } from '../executor/coordinator.js';
import type { Death } from '../executor/worker-group.js';
import { type SkipStore, Watchdog } from '../workers/watchdog.js';

const MAX_UNEXPLAINED = 5;

type Supplied = 'checkpoint' | 'workerDied' | 'storageFailed' | 'skipsFor' | 'singly';

export interface SupervisorOptions extends Omit<CoordinatorOptions, Supplied> {
  skips: SkipStore;
  /** A worker was lost, and this is what was done about it. */
  recovered(summary: string, cause: string): void;
  failed(error: Error): void;
}

/** Keeps a coordinator running: when a worker is lost, it finds the cause, and a new one replays from the checkpoint. */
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

  constructor(private readonly options: SupervisorOptions) {
    this.watchdog = new Watchdog(options.skips, options.bundle);
  }

  async start(singly?: CoordinatorOptions['singly']): Promise<void> {
    const { state, skips, failed } = this.options;
    const checkpoint = await state.latest();
    if (this.stopped) return;
    this.replayedFrom = checkpoint?.seq ?? 0;
    const died = (death: Death): void => {
      if (this.coordinator === coordinator) this.replace(() => this.recover(death));
    };
    const coordinator: Coordinator = new Coordinator({
      ...this.options,
      checkpoint,
      singly,
      skipsFor: (plan) => skips.skipsFor(plan),
      workerDied: died,
      storageFailed: failed,
      progressed: () => {
        // A leak or a timer may kill the replay too, so it keeps whatever ground it gains.
        if (coordinator.checkpointSeq < this.passed) coordinator.requestCheckpoint();
        this.options.progressed?.();
      },
    });
    this.coordinator = coordinator;
    this.recovering = false;
    if (coordinator.checkpointSeq < this.passed) coordinator.requestCheckpoint();
    coordinator.run().catch((error) => died({ error }));
  }

  /** Replaces healthy workers, which hold on to the timers and sockets of every version that they ever ran. */
  recycle(): Promise<void> | undefined {
    this.replace(async () => {
      await this.coordinator.stop();
      await this.start();
    });
    return this.replacement;
  }

  async stop(): Promise<void> {
    this.stopped = true;
    await this.replacement;
    await this.coordinator?.stop();
  }

  private replace(work: () => Promise<void>): void {
    if (this.recovering || this.stopped) return;
    this.recovering = true;
    this.replacement = work().then(() => this.options.changed.notify(), this.options.failed);
  }

  private async recover(death: Death): Promise<void> {
    const { coordinator } = this;
    const { error } = death;
    await coordinator.stop();
    if (error instanceof ContraflowError && error.code !== 'WORKER_FAILED') throw error;
    const stored = [...this.options.outboxes.values()].map((outbox) => outbox.through);
    this.passed = Math.max(this.passed, coordinator.progress.seq, ...stored);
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
    await this.start(this.deaths >= 2 && !convicted ? this.troubled : undefined);
  }
}
