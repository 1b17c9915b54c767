import { ContraflowError, formatPlace, messageOf } from '../../base/errors.js';
import type { StateStore } from '../../storage/contracts.js';
import type { Plan } from '../../workflow/plan.js';
import { isOnProbation } from '../changes/rollback.js';
import { Phase } from '../engine/turn-tracker.js';
import { Coordinator, type CoordinatorOptions } from '../executor/coordinator.js';
import { locateError, SCRIPT_PREFIX, scriptName } from '../modules/locate.js';
import type { Accusation, Verdicts } from '../workers/watchdog.js';
import type { Death } from '../workers/worker-thread.js';

const MAX_UNEXPLAINED = 5;

type Supplied = 'checkpoint' | 'workerDied' | 'storageFailed' | 'skipsFor' | 'singly';

export interface SupervisorOptions extends Omit<CoordinatorOptions, Supplied> {
  checkpoints: StateStore;
  verdicts: Verdicts;
  /** A worker was lost, and this is what was done about it. */
  recovered(summary: string, cause: string): void;
  failed(error: Error): void;
}

interface Suspect extends Accusation {
  /** `proven` convicts at once. `likely` counts against the version, and convicts it if that keeps happening. */
  evidence: 'proven' | 'likely' | 'weak';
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

  constructor(private readonly options: SupervisorOptions) {}

  async start(singly?: CoordinatorOptions['singly']): Promise<void> {
    const { checkpoints, verdicts, failed } = this.options;
    const checkpoint = await checkpoints.latest();
    if (this.stopped) return;
    this.replayedFrom = checkpoint?.seq ?? 0;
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
      progressed: () => {
        // A leak or a timer may kill the replay too, so it keeps whatever ground it gains.
        if (coordinator.checkpointSeq < this.passed) coordinator.requestCheckpoint();
        this.options.progressed();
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
    const { verdicts, store, recovered } = this.options;
    this.passed = Math.max(this.passed, coordinator.progress.seq, ...store.outputMarks());
    const unfinished = this.passed + 1;
    const replayed = coordinator.checkpointSeq + 1;
    const gainedGround = replayed < unfinished && coordinator.checkpointSeq > this.replayedFrom;
    if (unfinished > this.troubled.through) {
      this.deaths = 0;
      this.troubled = { from: unfinished, through: Math.max(unfinished, coordinator.position - 1) };
    } else if (gainedGround && coordinator.progress.seq < this.passed) this.deaths = 0;
    if (this.deaths++ === 0) this.incident++;

    const plan = coordinator.setup?.plan;
    const suspect = plan && (await this.suspect(plan, death, unfinished));
    const accused = plan && suspect && this.accuses(plan, suspect);
    if (accused) {
      const verdict = await verdicts.convict(plan, suspect, { incident: this.incident, unfinished, replayed });
      recovered(`service ${suspect.service}: ${verdict}`, suspect.why);
      if (verdicts.quarantineOf(plan, suspect.service) === undefined) this.deaths = 0;
    } else recovered('a worker was replaced', suspect?.why ?? messageOf(error));
    if (this.deaths > MAX_UNEXPLAINED) {
      throw new ContraflowError('WORKER_FAILED', `a worker keeps failing: ${messageOf(error)}`);
    }
    // Only one record at a time shows which of them kills a worker after its turn.
    await this.start(this.deaths >= 2 && !accused ? this.troubled : undefined);
  }

  private accuses(plan: Plan, { service, evidence }: Suspect): boolean {
    const { verdicts } = this.options;
    if (evidence !== 'likely') return evidence === 'proven';
    return !verdicts.quarantineOf(plan, service) && verdicts.strike(plan, service, this.incident);
  }

  private async suspect(plan: Plan, death: Death, unfinished: number): Promise<Suspect | undefined> {
    const { error, reading, stack } = death;
    const turn = reading?.turn;
    const services = Object.keys(plan.deployments);
    const ranLast = services.find((name) => plan.ids[name] === turn?.node);
    const bundles = await Promise.all(services.map((name) => this.options.bundle(plan.deployments[name].bundle)));
    const onStack = services.filter((_, index) => stack?.includes(scriptName(bundles[index])));
    // A timer of a version that has since been replaced, which ends with its worker.
    if (onStack.length === 0 && stack?.includes(SCRIPT_PREFIX) && reading?.phase !== Phase.inTurn) return undefined;
    const service = onStack.length === 0 || onStack.includes(ranLast ?? '') ? ranLast : onStack[0];
    if (service === undefined) return undefined;

    const place = locateError({ stack }, bundles[services.indexOf(service)]);
    const why = `${place ? `${formatPlace(place)}: ` : ''}${messageOf(error)}`;
    const record = turn && service === ranLast && turn.seq >= unfinished ? { seq: turn.seq, id: turn.id } : undefined;
    const inTurn = reading?.phase === Phase.inTurn;
    // A stall within a turn is that record's doing. A crash or a growth in memory may be chance, so it must happen twice.
    const caught = inTurn && (death.stalled === 'time' || (this.deaths >= 2 && record !== undefined));
    if (caught || this.deaths >= 3) return { service, record, why, evidence: 'proven' };
    // A loop in a timer, or a leak across records, never strikes at the same record twice.
    const deployment = plan.deployments[service];
    const leaks = !death.stalled && inTurn && deployment.previous !== undefined && isOnProbation(deployment);
    const loops = death.stalled === 'time' && onStack.length > 0;
    return { service, why, evidence: leaks || loops ? 'likely' : 'weak' };
  }
}
