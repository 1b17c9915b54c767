import { ContraflowError } from '../errors.js';
import type { CheckpointStore } from '../storage/contracts.js';
import type { Logger } from '../telemetry/logger.js';
import { Coordinator, type CoordinatorOptions } from './coordinator/coordinator.js';

const MAX_DEATHS_IN_PLACE = 3;

export interface SupervisorOptions extends Omit<CoordinatorOptions, 'checkpoint' | 'workerDied' | 'storageFailed'> {
  checkpoints: CheckpointStore;
  log: Logger;
  failed(error: Error): void;
}

/** Keeps a coordinator running: when a worker dies, a new one replays the journal from the checkpoint. */
export class Supervisor {
  coordinator!: Coordinator;
  recovering = false;
  private stopped = false;
  private deaths = 0;
  private furthest = 0;
  private recovery: Promise<void> | undefined;

  constructor(private readonly options: SupervisorOptions) {}

  async start(): Promise<void> {
    const { checkpoints, failed } = this.options;
    const checkpoint = await checkpoints.latest();
    if (this.stopped) return;
    const died = (error: Error): void => {
      if (this.coordinator === coordinator && !this.recovering && !this.stopped)
        this.recovery = this.recover(error).catch(failed);
    };
    const coordinator: Coordinator = new Coordinator({
      ...this.options,
      checkpoint,
      workerDied: (_worker, error) => died(error),
      storageFailed: failed,
    });
    this.coordinator = coordinator;
    this.recovering = false;
    coordinator.run().catch(died);
  }

  async stop(): Promise<void> {
    this.stopped = true;
    await this.recovery;
    await this.coordinator?.stop();
  }

  private async recover(error: Error): Promise<void> {
    this.recovering = true;
    const { seq } = this.coordinator.progress;
    this.deaths = seq > this.furthest ? 1 : this.deaths + 1;
    this.furthest = Math.max(this.furthest, seq);
    await this.coordinator.stop();
    if (error instanceof ContraflowError && error.code !== 'WORKER_FAILED') throw error;
    if (this.deaths >= MAX_DEATHS_IN_PLACE)
      throw new ContraflowError('WORKER_FAILED', `a worker keeps failing: ${error.message}`);
    this.options.log.warn({ problem: error.message }, 'A worker died; recovering from the checkpoint');
    await this.start();
    this.options.changed.notify();
  }
}
