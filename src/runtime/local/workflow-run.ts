import { ContraflowError, messageOf } from '../../base/errors.js';
import { Condition, Turns } from '../../base/waiting.js';
import type { ConnectorContext, Connectors } from '../../connector/connector.js';
import type { Checkpoint } from '../../storage/contracts.js';
import type { DataDirectory, WorkflowStorage } from '../../storage/data-directory.js';
import { isDiskFull, unlessDiskFull } from '../../storage/disk.js';
import type { Tick } from '../../storage/entries.js';
import { workflowPath } from '../../storage/layout.js';
import type { Logger } from '../../telemetry/logger.js';
import type { Plan } from '../../workflow/plan.js';
import { missingFrom, refuseMissing } from '../../workflow/sealed-plan.js';
import { sourcesOf } from '../../workflow/source-revisions.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import { BundleStore } from '../changes/bundle-store.js';
import type { ChangeHost, NextPlan, Switched } from '../changes/change-host.js';
import { History } from '../changes/history.js';
import type { Coordinator, Tuning } from '../executor/coordinator.js';
import { PlanLog } from '../executor/plan-log.js';
import { type Summary, summaryOf } from '../executor/progress.js';
import { Budgets } from '../io/budgets.js';
import { Intake } from '../io/intake.js';
import { readJournalTail } from '../io/journal.js';
import { Sinks } from '../io/sinks.js';
import { EpochTelemetry } from '../observe/epoch-telemetry.js';
import { FindingsLog } from '../observe/findings.js';
import { Probes } from '../observe/probes.js';
import { StatusBoard } from '../observe/status.js';
import type { TrialReport } from '../public/changes.js';
import type { WorkflowStatus } from '../public/handles.js';
import type { Notice, Scaler, SchedulerCheck } from '../public/scaling.js';
import type { WorkerLimits } from '../workers/stall-watch.js';
import { drain } from './drain.js';
import { recycleWorkers } from './housekeeping.js';
import { openingPlan, storeOpeningPlan } from './opening-plan.js';
import { Rescaler } from './rescaler.js';
import { statusOf } from './run-status.js';
import { checkStoredParts } from './stored-parts.js';
import { supervisorOf } from './supervise.js';
import type { Supervisor } from './supervisor.js';
import { switchPlan } from './switch-plan.js';

const OBSERVE_MS = 500;
const DRAIN_MS = 30_000;
const DELIVER_MS = 10_000;
const SWITCHES_PER_WORKER = 50;

export interface RunEnvironment {
  directory: DataDirectory;
  connectors: Connectors;
  createScaler(notify: (notice: Notice) => void): Scaler;
  checkScheduler: SchedulerCheck;
  maxWorkers: number;
  limits: Partial<WorkerLimits>;
  tuning: Tuning;
  log: Logger;
}

/** One workflow from start to stop: it owns the storage, the connectors and the supervisor, and joins them. */
export class WorkflowRun implements ChangeHost {
  /** Settles once finite sources are processed and delivered, or the workflow fails. */
  readonly finished: Promise<void>;
  readonly log: Logger;
  readonly rescaler: Rescaler;
  readonly telemetry: EpochTelemetry;
  readonly changed = new Condition();
  readonly probes = new Probes(
    () => this.coordinator,
    (error) => this.log.warn({ problem: messageOf(error) }, 'A tap failed'),
  );
  storage!: WorkflowStorage;
  plans!: PlanLog;
  bundleStore!: BundleStore;
  history!: History;
  intake!: Intake;
  sinks!: Sinks;
  /** The plan whose sources run. During a change it is ahead of the workers'. */
  connected!: Plan;
  /** It has failed, or met a full disk while stopping. Either way, nothing more will be stored. */
  broken = false;
  totalsAtStart: Summary['totals'] = {};
  private kafka: WorkflowSpec['cluster'];
  private budgets!: Budgets;
  private supervisor!: Supervisor;
  private phase: 'running' | 'stopping' | 'finished' | 'failed' = 'running';
  private settle!: { resolve(): void; reject(error: Error): void };
  private arrivedBefore = new Map<number, number>();
  private readonly board = new StatusBoard();
  private readonly findings: FindingsLog;
  private readonly turns = new Turns();
  private queued = 0;
  private switches = 0;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    readonly name: string,
    readonly environment: RunEnvironment,
  ) {
    this.log = environment.log.child({ workflow: name });
    this.findings = new FindingsLog(this.log);
    this.telemetry = new EpochTelemetry(name);
    this.rescaler = new Rescaler(this);
    this.finished = new Promise((resolve, reject) => {
      this.settle = { resolve, reject };
    });
    this.finished.catch(() => {});
  }

  get coordinator(): Coordinator {
    return this.supervisor.coordinator;
  }

  get workerMemoryMb(): number | undefined {
    return this.environment.limits.memoryMb;
  }

  get checkScheduler(): SchedulerCheck {
    return this.environment.checkScheduler;
  }

  get connectors(): Connectors {
    return this.environment.connectors;
  }

  get recovering(): boolean {
    return this.supervisor.recovering;
  }

  get ending(): boolean {
    return this.phase === 'failed' || this.phase === 'stopping';
  }

  /** The first entry that a new plan may handle: none whose output is stored, and none before a stored plan's. */
  get earliestChange(): number {
    const stored = [...this.sinks.outboxes.values()].map((outbox) => outbox.through + 1);
    return Math.max(this.plans.last?.seq ?? 1, ...stored);
  }

  async start(spec: WorkflowSpec, folder: string | undefined): Promise<void> {
    const { connectors } = this.environment;
    connectors.check?.(spec);
    const { checkpoint, before } = await this.openStorage(spec, folder);
    const { storage } = this;
    const { journal } = storage;
    const failed = (error: Error): void => this.fail(error);
    const reviewed = (): void => {
      this.intake.progressed();
      this.changed.notify();
    };
    const { plans, sinks, log } = this;
    const budgets = new Budgets({ storage, plans, outboxes: sinks.outboxes, log, reviewed, failed });
    this.budgets = budgets;

    const { lastTick, arrived, retried, notes } = await readJournalTail(storage, checkpoint);
    this.arrivedBefore = arrived;
    this.totalsAtStart = summaryOf(checkpoint).totals;
    const unprocessed = (): number => journal.appended - this.coordinator.progress.seq;
    const context = (name: string): ConnectorContext => this.contextOf(name);
    this.intake = new Intake({
      journal,
      connectors,
      context,
      lastTick,
      retried,
      notes,
      unprocessed,
      budgets,
      traced: (traceparent, source) => this.telemetry.journalled(journal.appended, traceparent, source),
      onFailure: failed,
    });
    const sizing = await this.rescaler.prepare(plans.latest);
    this.supervisor = await supervisorOf(this, budgets, this.rescaler);
    journal.onSynced(() => this.changed.notify());
    await this.supervisor.start();
    budgets.review();
    await this.until(() => this.coordinator.setup !== undefined);
    await this.startSources(this.plans.latest);
    this.sinks.deliver(this.plans.latest);
    this.history.started(this.plans.latest, before);
    this.rescaler.record(sizing);
    this.board.sample(this.coordinator.progress);
    this.timer = setInterval(() => this.observe(), OBSERVE_MS / (this.environment.tuning.speedUp ?? 1));
    this.intake.ended.then(() => this.finish()).catch(failed);
  }

  status(): WorkflowStatus {
    const state = this.phase === 'running' && this.supervisor.recovering ? 'recovering' : this.phase;
    return statusOf(this, state, this.board, this.budgets);
  }

  refuseIfDiskFull(outcome: string): void {
    const { problem } = this.storage.space;
    if (!problem) return;
    throw new ContraflowError('STORAGE_FAILED', { message: `${outcome}: ${problem}`, hint: 'Free some space first.' });
  }

  /** Changes, rescales and housekeeping take turns. */
  exclusively<T>(work: () => Promise<T>): Promise<T> {
    this.queued++;
    return this.turns.run(() => work().finally(() => this.queued--));
  }

  /** Waits for a state of the running workflow, and rejects if the workflow fails or stops first. */
  async until(holds: () => boolean, hint?: string): Promise<void> {
    await this.changed.until(() => this.ending || (!this.supervisor.recovering && holds()));
    if (this.phase === 'failed') await this.finished;
    if (this.ending)
      throw new ContraflowError('UNAVAILABLE', { message: `The workflow "${this.name}" is stopping.`, hint });
  }

  /** Stores a plan at the next position not yet handed out, and resolves once the workers run it. */
  async switchTo(next: NextPlan, trials?: TrialReport[]): Promise<Switched> {
    const sizing = await this.rescaler.prepare(next.plan, trials);
    await this.makeRoomFor(next.plan);
    const seq = await switchPlan(this, next);
    this.budgets.review();
    this.sinks.deliver(next.plan);
    if (++this.switches % SWITCHES_PER_WORKER === 0)
      this.exclusively(() => recycleWorkers(this, this.supervisor)).catch(() => {});
    this.rescaler.record(sizing);
    return { seq, pausedMs: Math.round(this.coordinator.pausedMs * 10) / 10, sizing: sizing.summary };
  }

  /** `positions` are for the sources that the last tick does not list. */
  startSources(plan: Plan, positions: Tick['sources'] = {}): Promise<void> {
    this.connected = plan;
    return this.intake.setSources(sourcesOf(plan).map((source) => ({ ...source, resume: positions[source.id] })));
  }

  /** Hands out nothing new until the work is done or has stored a plan. Call it within `exclusively`. */
  async paused<T>(work: () => Promise<T>): Promise<T> {
    this.plans.hold(Math.max(this.coordinator.position, this.earliestChange));
    try {
      return await work();
    } finally {
      this.plans.release();
      this.changed.notify();
    }
  }

  async stop(): Promise<void> {
    const healthy = this.phase !== 'failed' && this.timer !== undefined;
    if (this.phase === 'running') this.phase = 'stopping';
    clearInterval(this.timer);
    this.storage?.space.giveUp();
    this.changed.notify();
    try {
      await this.rescaler.close();
      await this.turns.idle();
      await this.intake?.stop().catch(unlessDiskFull);
      if (healthy) await drain(this, DRAIN_MS, () => this.coordinator.held);
      if (healthy) this.findings.review(this.status());
    } finally {
      await this.supervisor?.stop();
      await this.turns.idle();
      await this.sinks?.stop(DELIVER_MS);
      await this.history?.flush();
    }
  }

  /** How many of a source's messages were journalled and not dropped. */
  arrived(id: number): number {
    return (this.arrivedBefore.get(id) ?? 0) + this.intake.arrived(id) - (this.coordinator.progress.dropped[id] ?? 0);
  }

  /** Opens what is stored, and stores the plan that the file now asks for. `before` is the one that the last run ended with. */
  private async openStorage(
    spec: WorkflowSpec,
    folder: string | undefined,
  ): Promise<{ checkpoint?: Checkpoint; before?: Plan }> {
    const { directory, connectors } = this.environment;
    const storage = await directory.workflow(this.name, (error) => this.fail(error));
    this.storage = storage;
    this.kafka = spec.cluster;
    if (spec.cluster)
      this.log.warn({}, 'This runs on one machine, apart from its cluster; `contraflow node` joins that');
    this.plans = await PlanLog.open(storage.plans, directory.keys, spec);
    const before = this.plans.last?.plan;
    this.history = await History.open(storage, this.log);
    this.bundleStore = new BundleStore(storage.bundles);
    this.sinks = new Sinks(storage, connectors, (name) => this.contextOf(name));
    const [checkpoint, opening] = await Promise.all([
      storage.checkpoints.latest(),
      openingPlan(spec, folder, this.plans.last, this),
    ]);
    const toRun = [...this.plans.stored, ...(opening ? [opening] : [])].map(({ plan }) => plan);
    refuseMissing('WORKFLOW_INVALID', missingFrom(toRun));
    await checkStoredParts(workflowPath(directory.path, this.name), storage, this.plans.stored, checkpoint);
    for (const { plan } of this.plans.stored) await this.sinks.open(plan);
    if (opening) {
      await this.makeRoomFor(opening.plan);
      await storeOpeningPlan(this, opening, Math.max(this.earliestChange, (checkpoint?.seq ?? 0) + 1));
    }
    this.connected = this.plans.latest;
    await this.bundleStore.measure(this.plans.latest);
    return { checkpoint, before };
  }

  private contextOf(name: string): ConnectorContext {
    const { instanceId, path: dataDir } = this.environment.directory;
    const currentSpec = (): WorkflowSpec => this.connected.spec;
    const { broker } = currentSpec();
    const log = this.log.child({ node: name });
    return { workflow: this.name, name, instanceId, broker, dataDir, currentSpec, kafka: this.kafka, log };
  }

  private async makeRoomFor(plan: Plan): Promise<void> {
    plan.retiredSinks = plan.retiredSinks.filter(({ id }) => this.sinks.outboxes.has(id));
    await Promise.all([this.bundleStore.store(plan), this.sinks.open(plan)]);
  }

  private observe(): void {
    this.board.sample(this.coordinator.progress);
    this.budgets.review(this.coordinator);
    void this.budgets.measureDisk();
    this.rescaler.observe(this.queued === 0);
    // In a recovery the totals fall back for a while, and what was logged would be logged again.
    if (!this.recovering) this.findings.review(this.status());
  }

  private async finish(): Promise<void> {
    await drain(this, Infinity);
    await this.sinks.drained();
    if (this.phase === 'running') this.phase = 'finished';
    this.settle.resolve();
  }

  fail(error: Error): void {
    if (this.phase === 'failed') return;
    if (this.phase === 'stopping' && isDiskFull(error)) {
      if (!this.broken) this.log.warn({ problem: error.message }, 'The disk is full; the next start finishes the work');
    } else {
      this.phase = 'failed';
      this.settle.reject(error);
    }
    this.broken = true;
    this.changed.notify();
  }
}
