/** One workflow on one machine, from start to stop. It makes the parts, and says which hears of what. */

import type { Readable } from 'node:stream';
import { messageOf } from '../../base/errors.js';
import type { Connectors } from '../../connector/connect.js';
import type { ConnectorContext } from '../../connector/define.js';
import { backupStream } from '../../storage/backup.js';
import type { DataDirectory } from '../../storage/data-directory.js';
import { unlessDiskFull } from '../../storage/disk.js';
import type { RawMessage, Tick } from '../../storage/entries.js';
import type { Outbox } from '../../storage/outbox.js';
import type { TableStore } from '../../storage/table-store.js';
import type { Logger } from '../../telemetry/logger.js';
import { TRUNK, withServicesOf } from '../../workflow/branches.js';
import { isFiniteSource } from '../../workflow/connectors.js';
import { type Plan, tablesOf } from '../../workflow/plan.js';
import { sourcesOf } from '../../workflow/source-revisions.js';
import type { WorkflowSpec } from '../../workflow/spec.js';
import type { HostedWorkflow } from '../changes/handle.js';
import type { History } from '../changes/history.js';
import { Regrouping } from '../changes/regroup.js';
import { AutoRollback } from '../changes/rollback.js';
import type { Coordinator } from '../executor/coordinator.js';
import { DEAD_LETTERS, summaryOf, sumOfTotals } from '../executor/progress.js';
import { EpochTelemetry } from '../executor/sequencer.js';
import { Budgets } from '../io/budgets.js';
import { Intake } from '../io/intake.js';
import { type JournalTail, readJournalTail } from '../io/journal.js';
import { Sinks } from '../io/sinks.js';
import { TableLoaders, tableStatuses } from '../io/tables.js';
import { Views } from '../io/views.js';
import type { BundleStore } from '../modules/bundle.js';
import { type BranchReading, BranchWatch } from '../observe/branches.js';
import { DeadLetters, letterCounts, OutboxLetters } from '../observe/dead-letters.js';
import { withHealth } from '../observe/health.js';
import { Lifecycle } from '../observe/lifecycle.js';
import { LocalProbes } from '../observe/probes.js';
import { FindingsLog, StatusBoard, verdictOf } from '../observe/status.js';
import type { RequestKey, WorkflowStatus } from '../public/handles.js';
import type { MeasuredModel, SchedulerCheck } from '../public/scaling.js';
import type { WorkerLimits } from '../workers/stall-watch.js';
import { DiskSkips } from '../workers/watchdog.js';
import { workersOnThreads } from '../workers/worker-thread.js';
import { DiskHistory } from './disk-history.js';
import { Heartbeat } from './heartbeat.js';
import { HistoryKeeper } from './history-keeper.js';
import { BEHIND_MS, Parts } from './parts.js';
import { DiskPlanStore } from './plan-store.js';
import { Rescaler, type ScalingSettings } from './rescaler.js';
import { StoredWorkflow } from './stored-workflow.js';
import type { Supervisor, SupervisorOptions } from './supervisor.js';

const DRAIN_MS = 30_000;
const DELIVER_MS = 10_000;
/** How long live sources wait at a start for fresh rows, before the stored ones do. */
const FRESH_ROWS_MS = 3000;

export interface RunEnvironment extends ScalingSettings {
  directory: DataDirectory;
  connectors: Connectors;
  checkScheduler: SchedulerCheck;
  limits: Partial<WorkerLimits>;
}

/** Opens what is stored and brings its plan up to date. Nothing runs until `start`. */
export async function openRun(
  spec: WorkflowSpec,
  folder: string | undefined,
  environment: RunEnvironment,
): Promise<HostedWorkflow> {
  const { directory, connectors, checkScheduler } = environment;
  connectors.check?.(spec);
  const log = environment.log.child({ workflow: spec.name });
  const lifecycle = new Lifecycle(`The workflow "${spec.name}"`, log);
  if (spec.cluster) log.warn({}, 'This runs on one machine, apart from its cluster; `contraflow node` joins that');
  const stored = await StoredWorkflow.open(directory, spec, folder, { log, checkScheduler, failed: lifecycle.fail });
  const { storage, checkpoints } = stored;
  const tail = await readJournalTail(storage, checkpoints.trunk);
  const skips = await DiskSkips.open(storage.plans, storage.space);
  return new WorkflowRun(spec, { ...environment, log }, lifecycle, stored, tail, skips);
}

class WorkflowRun implements HostedWorkflow {
  readonly name: string;
  readonly log: Logger;
  readonly connectors: Connectors;
  readonly checkScheduler: SchedulerCheck;
  readonly workerMemoryMb: number | undefined;
  readonly bundleStore: BundleStore;
  readonly history: History;
  readonly tables: TableStore;
  readonly plans: DiskPlanStore;
  readonly probes: LocalProbes;
  readonly letters: DeadLetters;
  readonly views: Views;
  readonly journalHistory: HistoryKeeper;
  /** The plan whose sources run. During a change it is ahead of the workers'. */
  plan: Plan;
  private readonly kept: DiskHistory;
  private readonly budgets: Budgets;
  private readonly intake: Intake;
  private readonly loaders: TableLoaders;
  private readonly sinks: Sinks;
  private readonly telemetry: EpochTelemetry;
  private readonly parts: Parts;
  /** The trunk's. */
  private readonly supervisor: Supervisor;
  private readonly rescaler: Rescaler;
  private readonly board = new StatusBoard();
  private readonly findings: FindingsLog;
  private readonly autoRollback = new AutoRollback(this, async (service) =>
    this.parts.coordinators.map(({ progress }) => progress.lastFailureOf(service)).findLast(Boolean),
  );
  /** By part, the coordinator whose totals that has seen. */
  private readonly reviewed = new WeakMap<Supervisor, Coordinator>();
  private readonly watch: BranchWatch;
  private readonly regrouping: Regrouping;
  private readonly totalsAtStart: Parts['counts']['totals'];
  /** The trunk's versions of the tables at some entry. No earlier ones are needed once every part has passed it. */
  private tablesAt: { seq: number; versions: Record<string, number> } | undefined;
  private beat: Heartbeat | undefined;

  constructor(
    private readonly file: WorkflowSpec,
    private readonly environment: RunEnvironment,
    readonly lifecycle: Lifecycle,
    private readonly stored: StoredWorkflow,
    tail: JournalTail,
    private readonly skips: DiskSkips,
  ) {
    const { log, connectors } = environment;
    const { storage, plans, outboxes } = stored;
    const { journal } = storage;
    this.name = file.name;
    this.log = log;
    this.connectors = connectors;
    this.checkScheduler = environment.checkScheduler;
    this.workerMemoryMb = environment.limits.memoryMb;
    this.bundleStore = stored.bundleStore;
    this.history = stored.history;
    this.tables = stored.tables;
    this.plan = plans.latest;
    this.findings = new FindingsLog(log);
    this.watch = new BranchWatch(log, () => this.probes.delays());
    this.regrouping = new Regrouping(this, BEHIND_MS, environment.tuning.speedUp);
    this.totalsAtStart = sumOfTotals([
      summaryOf(stored.checkpoints.trunk).totals,
      ...stored.checkpoints.totalsWithout(new Set()),
    ]);
    this.telemetry = new EpochTelemetry(file.name);

    const retried = { numbers: () => intake.retried, stored: () => journal.sync() };
    const reviewed = (): void => {
      intake.progressed();
      lifecycle.changed.notify();
    };
    const budgets = new Budgets({ storage, plans, outboxes, retried, log, reviewed, failed: lifecycle.fail });
    const context = (name: string): ConnectorContext => this.connectorContext(name);
    const intake: Intake = new Intake({
      ...tail,
      journal,
      connectors,
      context,
      budgets,
      unprocessed: () => journal.appended - this.supervisor.coordinator.progress.seq,
      needsTickInMs: () => this.parts.needsTickInMs,
      traced: (traceparent, source) => this.telemetry.journalled(journal.appended, traceparent, source),
      onFailure: lifecycle.fail,
    });
    this.budgets = budgets;
    this.intake = intake;
    const changed = (): void => {
      intake.setTables(stored.tables.newest(tablesOf(this.plan)));
      lifecycle.changed.notify();
    };
    this.loaders = new TableLoaders({ store: stored.tables, connectors, context, changed, failed: lifecycle.fail });
    this.views = new Views(storage.views);
    this.sinks = new Sinks(storage, outboxes, connectors, (name, id) => ({
      ...context(name),
      writeView: this.views.writer(id),
    }));
    const letters = outboxes.get(DEAD_LETTERS) as Outbox;
    const letterStore = new OutboxLetters(letters, retried.numbers, (entries, numbers) =>
      intake.retry(entries, numbers),
    );
    this.letters = new DeadLetters(letterStore, () => plans.latest);

    this.probes = new LocalProbes(() => this.parts, log);
    this.parts = new Parts(stored, lifecycle, (part) => this.supervision(part));
    this.supervisor = this.parts.trunk;
    this.rescaler = new Rescaler(this.parts, environment, (id) => this.arrived(id));
    this.kept = new DiskHistory(stored, environment.directory.keys, log);
    this.journalHistory = new HistoryKeeper(this.kept, this.parts, skips);
    this.plans = new DiskPlanStore({
      stored,
      lifecycle,
      history: this.kept,
      intake,
      supervisor: this.supervisor,
      branches: this.parts,
      rescaler: this.rescaler,
      startSources: (plan, positions) => this.startSources(plan, positions),
      switched: (plan) => {
        budgets.review();
        this.views.adopt(plan);
        this.sinks.deliver(plan);
      },
    });
  }

  async start(): Promise<void> {
    const { parts, rescaler, plans, lifecycle } = this;
    const sizing = await rescaler.prepare(plans.latest);
    this.stored.storage.journal.onProgress(() => {
      this.beat?.stir();
      lifecycle.changed.notify();
    });
    this.budgets.review();
    this.loaders.follow(tablesOf(plans.latest));
    await this.journalHistory.start();
    await parts.start();
    // What a file gives must not depend on how quickly a table answers.
    const limitMs = Object.values(plans.latest.spec.sources).some(isFiniteSource) ? Infinity : FRESH_ROWS_MS;
    const tried = lifecycle.changed.ended(this.loaders.tried());
    await lifecycle.changed.until(() => tried() || lifecycle.ending, limitMs);
    await this.startSources(plans.latest);
    this.views.adopt(plans.latest);
    this.sinks.deliver(plans.latest);
    void this.history.started(plans.latest, this.stored.planBefore);
    rescaler.record(sizing);
    this.board.sample(parts.counts);
    this.beat = new Heartbeat(this.environment.tuning.speedUp ?? 1, {
      isLight: () => rescaler.loadIsLight() && !parts.recovering && !this.budgets.gate.problem,
      observe: (reviews) => this.observe(reviews),
      woken: () => this.board.forget(),
    });
    this.intake.ended.then(() => this.finish()).catch(lifecycle.fail);
  }

  async stop(): Promise<void> {
    const { parts, supervisor, lifecycle } = this;
    const healthy = lifecycle.state !== 'failed' && this.beat !== undefined;
    this.beat?.stop();
    lifecycle.stop();
    this.stored.storage.space.giveUp();
    try {
      await this.rescaler.close();
      await supervisor.idle();
      await this.loaders.stop();
      await this.intake.stop().catch(unlessDiskFull);
      await this.journalHistory.stop();
      if (healthy) await parts.drain(DRAIN_MS, true);
      if (healthy) this.findings.review(this.status());
    } finally {
      await Promise.all([parts.stop(), this.loaders.stop()]);
      await this.sinks.stop(DELIVER_MS);
      await this.history.flush();
    }
  }

  status(): WorkflowStatus {
    const { stored } = this;
    const flow = this.flow();
    const verdict =
      flow.state === 'finished' && verdictOf(stored.plans.latest, this.parts.counts.totals, this.totalsAtStart);
    const status = {
      ...this.rescaler.addTo({ ...flow, storage: this.views.addTo(flow.storage) }),
      ...(this.plan.spec.tables && { tables: tableStatuses(this.plan, this.loaders.readings, Date.now()) }),
      ...(verdict && { verdict }),
    };
    return withHealth(status, this.lifecycle.failure);
  }

  model(): MeasuredModel {
    return this.rescaler.model();
  }

  ingest(source: string, messages: RawMessage[], key?: RequestKey): Promise<void> {
    return this.intake.ingest(this.plan.ids[source], messages, key);
  }

  async backupStream(): Promise<Readable> {
    const stream = await this.supervisor.exclusively(() => backupStream(this.environment.directory, this.name));
    return stream.on('error', (error) => this.log.error({ problem: messageOf(error) }, 'A backup failed'));
  }

  /** The part of the status that says what has passed through the graph. */
  private flow(): Omit<WorkflowStatus, 'scheduling'> {
    const { trunk, readings } = this.read();
    return this.watch.addTo(trunk, readings);
  }

  /** The backlog and the lag of the status are the trunk's alone. */
  private read(): { trunk: Omit<WorkflowStatus, 'scheduling'>; readings: BranchReading[] } {
    const { parts, intake, sinks, stored, lifecycle, budgets } = this;
    const { counts, coordinators } = parts;
    const [{ progress, position }] = coordinators;
    const plan = stored.plans.latest;
    const state = lifecycle.state === 'running' && parts.recovering ? 'recovering' : lifecycle.state;
    const dropped = Object.values(progress.dropped).reduce((sum, count) => sum + count, 0);
    const assignments = coordinators.flatMap(({ setup }) => setup?.assignment ?? []);
    const status = this.board.status(state, {
      plan,
      intake,
      sinks,
      progress: counts,
      storage: budgets.status(dropped, stored.bundleStore.bytesOf(plan)),
      arrived: (id) => this.arrived(id),
      workers: assignments.reduce((sum, { workers }) => sum + workers.length, 0),
      placement: (id) => assignments.find(({ pools }) => id in pools)?.pools[id].replicas ?? [],
      outbox: (id) => stored.outboxes.get(id),
      letters: letterCounts(intake.retried, (stored.outboxes.get(DEAD_LETTERS) as Outbox).cursor.delivered),
      longTurns: coordinators.flatMap(({ workers }) => workers.longTurns()),
      longCallOf: this.watch.longCallOf,
      skips: this.skips.skipsFor(plan),
    });
    const timing = this.telemetry.timing.status(status.backlog > 0 && position <= stored.storage.journal.readable);
    return { trunk: { ...status, ...timing }, readings: parts.readings(counts, (part) => budgets.problemOf(part)) };
  }

  private supervision(part: number): SupervisorOptions {
    const { budgets, skips, lifecycle, environment } = this;
    const ofBranch = {
      get epochProblem(): string | undefined {
        return budgets.problemOf(part);
      },
      dropThrough: 0,
    };
    return {
      skips,
      budgets: part === TRUNK ? budgets : ofBranch,
      startWorker: workersOnThreads(environment.limits),
      tuning: environment.tuning,
      telemetry: part === TRUNK ? this.telemetry : new EpochTelemetry(this.name),
      observer: this.probes.observer(),
      layoutFor: (plan, current) => this.rescaler.layoutFor(plan, current),
      progressed: () => {
        budgets.review(this.supervisor.coordinator);
        this.reviewProbation(part);
      },
      reject: (regression) => this.autoRollback.reject(regression),
      recovered: (summary, reason) => {
        this.log.warn({ reason }, `Watchdog: ${summary}`);
        this.history.add({ action: 'watchdog', outcome: 'applied', summary: [summary], reason });
      },
      checkpointed: () => {
        budgets.review();
        this.supervisor.exclusively(() => this.tidy().catch(unlessDiskFull)).catch(lifecycle.fail);
      },
    };
  }

  /** Each part may run another plan. Left out: all parts. */
  private reviewProbation(only?: number): void {
    for (const supervisor of this.parts.all) {
      const { coordinator, part } = supervisor;
      const { setup, progress } = coordinator;
      if ((this.reviewed.get(supervisor) ?? coordinator) !== coordinator) this.autoRollback.forgetTotals();
      this.reviewed.set(supervisor, coordinator);
      if (!setup || part !== (only ?? part)) continue;
      const plan = withServicesOf(setup.plan, part);
      this.autoRollback.observe(plan, this.parts.counts.totals, progress.retrying, this.skips.skipsFor(plan));
    }
  }

  private startSources(plan: Plan, positions: Tick['sources'] = {}): Promise<void> {
    this.plan = plan;
    this.loaders.follow(tablesOf(plan));
    this.intake.setTables(this.tables.newest(tablesOf(plan)));
    return this.intake.setSources(sourcesOf(plan).map((source) => ({ ...source, resume: positions[source.id] })));
  }

  connectorContext(name: string): ConnectorContext {
    const { instanceId, path: dataDir } = this.environment.directory;
    const currentSpec = (): WorkflowSpec => this.plan.spec;
    const { broker } = currentSpec();
    const log = this.log.child({ node: name });
    return { workflow: this.name, name, instanceId, broker, dataDir, currentSpec, kafka: this.file.cluster, log };
  }

  /** How many of a source's messages were journalled and not dropped. */
  private arrived(id: number): number {
    return this.intake.arrived(id) - (this.supervisor.coordinator.progress.dropped[id] ?? 0);
  }

  private observe(reviews: boolean): void {
    const { parts } = this;
    const { coordinator } = this.supervisor;
    this.board.sample(parts.counts);
    parts.review();
    this.rescaler.observe(reviews);
    if (!reviews) return;
    this.budgets.review(coordinator);
    void this.budgets.measureDisk();
    // In a recovery the totals fall back for a while, and what was logged would be logged again.
    if (parts.recovering) return;
    const { trunk, readings } = this.read();
    this.findings.review(trunk);
    this.watch.review(this.watch.addTo(trunk, readings), this.plans.latest);
    if (!this.lifecycle.ending) this.regrouping.observe(parts.counts.totals, trunk.lagMs ?? 0, readings);
    // A probation can end with no epoch.
    this.reviewProbation();
  }

  /** Deletes what no replay from the checkpoints can need. */
  private async tidy(): Promise<void> {
    const { stored } = this;
    const { checkpointSeq } = this.parts;
    const keptPlans = this.kept.plans.map(({ plan }) => plan);
    await stored.plans.prune(checkpointSeq);
    if (stored.plans.latest.nextBranchId !== undefined) await stored.dropLogs();
    const plans = stored.plans.stored.map(({ plan }) => plan);
    await stored.bundleStore.keepOnly(plans);
    await this.skips.prune(
      Math.min(checkpointSeq, this.kept.checkpoints[0]?.seq ?? Infinity),
      this.kept.isOpen ? keptPlans : plans,
    );
    await this.sinks.dropRetired(plans[0]);
    const { trunk } = stored.checkpoints;
    this.tablesAt ??= { seq: trunk?.seq ?? 0, versions: summaryOf(trunk).clock?.tables ?? {} };
    const passed = this.tablesAt.seq <= checkpointSeq ? this.tablesAt.versions : undefined;
    await this.tables.prune(
      plans.flatMap(tablesOf).map(({ id }) => id),
      passed ?? {},
    );
    if (passed) this.tablesAt = undefined;
  }

  private async finish(): Promise<void> {
    await this.parts.drain(Infinity);
    await this.sinks.drained();
    this.lifecycle.finish();
  }
}
