import { ContraflowError, formatPlace, messageOf } from '../errors.js';
import type { CheckpointStore } from '../storage/contracts.js';
import type { Plan } from '../workflow/plan.js';
import { Coordinator, type CoordinatorOptions } from './coordinator/coordinator.js';
import type { Death } from './coordinator/worker-thread.js';
import { Phase } from './engine/beacon.js';
import { locateError, scriptName } from './modules/locate.js';
import type { Accusation, Verdicts } from './watchdog/verdicts.js';

const MAX_UNEXPLAINED = 5;

type Supplied = 'checkpoint' | 'workerDied' | 'storageFailed' | 'skipsFor' | 'singly';

export interface SupervisorOptions extends Omit<CoordinatorOptions, Supplied> {
  checkpoints: CheckpointStore;
  verdicts: Verdicts;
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
  private troubled = { from: 0, through: 0 };
  private replacement: Promise<void> | undefined;

  constructor(private readonly options: SupervisorOptions) {}

  async start(singly?: CoordinatorOptions['singly']): Promise<void> {
    const { checkpoints, verdicts, failed } = this.options;
    const checkpoint = await checkpoints.latest();
    if (this.stopped) return;
    const died = (death: Death): void => {
      if (this.coordinator === coordinator) this.replace(() => this.recover(death));
    };
    const coordinator: Coordinator = new Coordinator({
      ...this.options,
      checkpoint,
      singly,
      skipsFor: (plan) => verdicts.of(plan),
      workerDied: died,
      storageFailed: failed,
    });
    this.coordinator = coordinator;
    this.recovering = false;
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
    const unfinished = coordinator.progress.seq + 1;
    if (unfinished > this.troubled.through) {
      this.deaths = 0;
      this.troubled = { from: unfinished, through: Math.max(unfinished, coordinator.position - 1) };
    }
    this.deaths++;

    const plan = coordinator.setup?.plan;
    const accusation = plan && (await this.accuse(plan, death, unfinished));
    if (plan && accusation) {
      const verdict = await this.options.verdicts.convict(plan, accusation, unfinished, coordinator.checkpointSeq + 1);
      this.options.recovered(`service ${accusation.service}: ${verdict}`, accusation.why);
      if (this.options.verdicts.quarantineOf(plan, accusation.service) === undefined) this.deaths = 0;
    } else this.options.recovered('a worker was replaced', messageOf(error));
    if (this.deaths > MAX_UNEXPLAINED) {
      throw new ContraflowError('WORKER_FAILED', `a worker keeps failing: ${messageOf(error)}`);
    }
    // Only one record at a time shows which of them kills a worker after its turn.
    await this.start(this.deaths >= 2 && !accusation ? this.troubled : undefined);
  }

  private async accuse(plan: Plan, death: Death, unfinished: number): Promise<Accusation | undefined> {
    const { error, sighting, stack } = death;
    const turn = sighting?.turn;
    const services = Object.keys(plan.deployments);
    const ranLast = services.find((name) => plan.ids[name] === turn?.node);
    const bundles = await Promise.all(services.map((name) => this.options.bundle(plan.deployments[name].bundle)));
    const onStack = services.filter((_, index) => stack?.includes(scriptName(bundles[index])));
    const service = onStack.length === 0 || onStack.includes(ranLast ?? '') ? ranLast : onStack[0];
    if (service === undefined) return undefined;

    const place = locateError({ stack }, bundles[services.indexOf(service)]);
    const why = `${place ? `${formatPlace(place)}: ` : ''}${messageOf(error)}`;
    const record = turn && service === ranLast && turn.seq >= unfinished ? { seq: turn.seq, id: turn.id } : undefined;
    // A stall within a turn is that record's doing. A crash may be chance, so it must happen twice.
    const caught = sighting?.phase === Phase.inTurn && (death.stalled || this.deaths >= 2);
    if (caught || this.deaths >= 3) return { service, record, why };
    return undefined;
  }
}
