/** A node's worker threads, which start and stop with its tasks. */

import {
  type Bundle,
  type Death,
  dated,
  type EpochEvent,
  type EpochReport,
  type LongTurn,
  type NodeOutput,
  type Question,
  type Remote,
  TableFeed,
  versionsAt,
  Watchdog,
  type Worker,
  type WorkerListener,
} from '../../runtime/index.js';
import { reportVisits } from '../../telemetry/tracing.js';
import { abandonedServices, overtakenPlan, TRUNK } from '../../workflow/branches.js';
import { bundlesOf, type Plan, tablesOf } from '../../workflow/plan.js';
import { replacedServices } from '../../workflow/plan-next.js';
import { type Attempt, Superseded } from '../attempt.js';
import type { NodeContext } from '../context.js';
import { markedTimes } from '../formats.js';
import type { Peers } from '../peers.js';
import { ScalingStore } from '../scaling/scaling-store.js';
import type { Stage } from '../stages.js';
import type { StageReport, StageRunner, StageWork } from './stage-runner.js';

/** A worker holds on to the timers and sockets of every version that it ever ran. */
const PLANS_A_WORKER = 50;
const MOST_INCIDENTS = 100;

export type ClusterWorker = Remote<Worker & StageRunner> & { longTurn?(): LongTurn | undefined; stop(): Promise<void> };

/** A task's or the sequencer's use of a worker. If the worker is lost, the attempt fails. */
export interface WorkerLease {
  thread: ClusterWorker;
  /** With the versions that had overtaken its branch when the worker started. Undefined until this node has read them. */
  planOf(revision: number): Plan | undefined;
  takePlan(plan: Plan): void;
  /** The listener hears the worker's executor from then on. */
  startDecoding(listener: (event: EpochEvent) => void): Promise<void>;
  watched(): NodeOutput[];
  runStage(plan: Plan, stage: Stage, holder: string, epochs: StageWork['epochs']): Promise<StageReport[]>;
}

interface Member {
  thread: ClusterWorker;
  /** The trunk or the branch that it serves, and the revision up to which that was overtaken when it started. */
  part: number;
  overtaken: number;
  overtakenPlan?: Plan;
  /** With the zone of each task. */
  attempts: Map<Attempt, string | undefined>;
  plan?: Plan;
  plans: number;
  tables: TableFeed;
  /** The calls in progress of stages that read tables. */
  reading: Set<{ nodes: number[]; epochs: StageWork['epochs'] }>;
  /** The version of the control table that its skips are from. */
  skipsAt: number;
  /** The newest revision that it has been told of. */
  hurriedFor?: number;
  sequencer?: (event: EpochEvent) => void;
}

export class Workers {
  readonly recordBytes: Record<number, number> = {};
  private workers: Member[] = [];
  private readonly watchdog: Watchdog;
  /** By the record that was running. */
  private readonly deaths = new Map<string, number>();
  private readonly scaling: ScalingStore;

  constructor(
    private readonly context: NodeContext,
    private readonly peers: Peers,
    readonly most: number,
    private readonly startThread: (listener: WorkerListener) => ClusterWorker,
  ) {
    this.watchdog = new Watchdog(context.control, async (hash) => context.control.bundle(hash) as Bundle);
    this.scaling = new ScalingStore(context.control.table);
  }

  get count(): number {
    return this.workers.length;
  }

  get longTurns(): LongTurn[] {
    return this.workers.flatMap(({ thread }) => thread.longTurn?.() ?? []);
  }

  lease(attempt: Attempt, part: number, zone?: string): WorkerLease {
    this.review();
    const own = this.workers.filter((worker) => worker.part === part);
    const tasks = ({ attempts }: Member): number => [...attempts.values()].filter(Boolean).length;
    const [idlest] = own.toSorted((a, b) => tasks(a) - tasks(b));
    const mayAdd = own.length < Math.min(this.most, this.context.identity.slots);
    const worker = !idlest || (mayAdd && zone && tasks(idlest) > 0) ? this.start(part) : idlest;
    worker.attempts.set(attempt, zone);
    attempt.defer(() => worker.attempts.delete(attempt) && worker.attempts.size === 0 && this.remove(worker));
    const { thread } = worker;
    return {
      thread,
      planOf: (revision) => this.planOf(worker, revision),
      takePlan: (plan) => this.takePlan(worker, plan),
      startDecoding: async (listener) => {
        // What the thread said before its answer belongs to an earlier attempt.
        worker.sequencer = undefined;
        await thread.call('startDecoding', []);
        worker.sequencer = listener;
      },
      watched: () => this.watched,
      runStage: (plan, stage, holder, epochs) => {
        this.sendSkips(worker, plan);
        const replicas = this.replicasOn(worker, plan, stage);
        const work = { holder, revision: plan.revision, stage: stage.id, replicas, watched: this.watched, epochs };
        const run = (): Promise<StageReport[]> =>
          thread.call('runStage', [work]).then((reports) => this.share(worker, reports));
        const nodes = stage.members.flatMap(({ id, kind, name }) =>
          kind === 'service' && plan.spec.services[name].tables ? id : [],
        );
        if (nodes.length === 0) return run();
        const call = { nodes, epochs };
        worker.reading.add(call);
        return this.provideTables(worker, attempt)
          .then(run)
          .finally(() => worker.reading.delete(call));
      },
    };
  }

  /** How many replicas of the stage's first service this node runs. */
  replicasOf(plan: Plan, stage: Stage): number {
    return this.workers.reduce((sum, worker) => {
      const tasks = tasksIn(worker, stage.zone);
      return sum + this.replicasOn(worker, plan, stage) * (stage.table === undefined ? Math.sign(tasks) : tasks);
    }, 0);
  }

  /** Tells the workers of a plan that waits for their records, and replaces those whose branch is overtaken. */
  review(): void {
    for (const worker of this.workers) {
      if (worker.overtaken === this.context.progress.overtaken(worker.part)) this.hurry(worker);
      else this.fail(worker, new Superseded());
    }
  }

  answer({ call, args }: Question): Promise<unknown[]> {
    const busy = this.workers.filter(({ plan }) => plan);
    return Promise.all(busy.map(({ thread }) => thread.call(call, args)));
  }

  private get watched(): NodeOutput[] {
    return this.peers.nodes.flatMap(({ watching }) => watching);
  }

  /** For a keyed stage, those of one task; for a stateless one, those that the worker's tasks share. */
  private replicasOn(
    worker: Member,
    { spec, deployments }: Plan,
    { zone, table, members: [{ kind, name }] }: Stage,
  ): number {
    // Computing goes no faster with more replicas on a thread.
    if (kind !== 'service' || deployments[name].concurrency === 0 || deployments[name].sole) return 1;
    const { identity, spec: cluster } = this.context;
    const hosts = this.workers.filter((other) => tasksIn(other, zone) > 0);
    const tasks = hosts.reduce((sum, host) => sum + tasksIn(host, zone), 0);
    const most = Math.min(spec.services[name].replicas?.max ?? Infinity, this.scaling.ceilingOf(name));
    const onNode = Math.min(identity.slots, Math.ceil((most * tasks) / cluster.partitions));
    const share =
      table === undefined ? Math.ceil((onNode - hosts.indexOf(worker)) / hosts.length) : Math.floor(onNode / tasks);
    return share >= 1 && share < Infinity ? share : 1;
  }

  /** The tasks of a worker may be at different epochs, so it holds the versions of all its calls. */
  private async provideTables({ reading, tables }: Member, attempt: Attempt): Promise<void> {
    const { store } = this.context.tables();
    const times = [...reading].flatMap(({ epochs }) => epochs.map(({ marker }) => markedTimes(marker.watermarks)));
    const needed = versionsAt(
      [...reading].flatMap(({ nodes }) => nodes),
      times,
    );
    const isHere = (): boolean => [...needed].every(([id, [, to]]) => store.latest(id) >= to);
    // This node's copy may be behind that of the sequencer's.
    if (!isHere()) await attempt.during(this.context.tables().topic.catchUp(isHere));
    await tables.provide(store, needed);
  }

  private planOf(worker: Member, revision: number): Plan | undefined {
    const { control } = this.context;
    const { part, overtaken } = worker;
    const plan = control.plan(revision)?.plan;
    if (!plan || overtaken <= revision) return plan;
    const plans = control.plans.map(({ plan }) => plan);
    if (worker.overtakenPlan?.revision !== revision)
      worker.overtakenPlan = control.plan(overtaken) && overtakenPlan(plan, plans, part, overtaken);
    return worker.overtakenPlan;
  }

  private takePlan(worker: Member, plan: Plan): void {
    const held = worker.plan?.revision ?? 0;
    if (held === plan.revision) return;
    // It is ahead of an attempt that was fenced and has yet to hear of it.
    if (held > plan.revision || worker.plans++ >= PLANS_A_WORKER) {
      const error = new Error('its worker is replaced with a fresh one');
      this.fail(worker, error);
      throw error;
    }
    const { control, spec } = this.context;
    const bundles = Object.fromEntries(bundlesOf(plan).map((hash) => [hash, control.bundle(hash) as Bundle]));
    worker.thread.tell('takeClusterPlan', [plan, worker.part, spec.partitions, bundles]);
    worker.tables.keepOnly(tablesOf(plan).map(({ id }) => id));
    Object.assign(worker, { plan, skipsAt: -1, hurriedFor: 0 });
    this.hurry(worker);
  }

  private hurry(worker: Member): void {
    const latest = this.context.control.last?.plan;
    if (!worker.plan || !latest || worker.hurriedFor === latest.revision) return;
    worker.hurriedFor = latest.revision;
    // No change waits for a branch.
    const hurried = worker.part === TRUNK ? replacedServices : abandonedServices;
    worker.thread.tell('hurry', [hurried(worker.plan, latest)]);
  }

  private sendSkips(worker: Member, plan: Plan): void {
    const { control } = this.context;
    if (worker.skipsAt === control.table.version) return;
    worker.skipsAt = control.table.version;
    worker.thread.tell('setSkips', [control.skipsFor(plan)]);
  }

  /** Passes on what the reports hold for taps and traces, which any node may be waiting for. */
  private share<Report extends EpochReport>(worker: Member, reports: Report[]): Report[] {
    const seen = reports.flatMap(({ tapped }) => tapped ?? []);
    if (seen.length > 0) void this.peers.send({ seen });
    const where = { 'contraflow.cluster.node': this.context.identity.name };
    const traced = reportVisits(
      worker.plan?.spec.name ?? '',
      reports.flatMap(({ visits }) => visits ?? []),
      where,
    );
    if (traced.length > 0) void this.peers.send({ traced });
    for (const { node, bytes } of reports.flatMap(({ samples }) => samples ?? []))
      if (bytes) this.recordBytes[node] = bytes;
    return reports;
  }

  private start(part: number): Member {
    const thread = this.startThread({
      event: (event) => {
        if (event.type === 'finished') this.share(worker, [event.report]);
        worker.sequencer?.(event);
        this.context.changed.notify();
      },
      died: (death) => {
        this.fail(worker, death.error);
        // If Kafka is away and the ruling is lost, the record strikes again.
        this.judge(worker.plan, death).catch(() => {});
      },
    });
    const overtaken = this.context.progress.overtaken(part);
    const worker: Member = {
      thread,
      part,
      overtaken,
      tables: new TableFeed((...change) => thread.call('addTableVersions', change)),
      reading: new Set(),
      attempts: new Map(),
      plans: 0,
      skipsAt: -1,
    };
    this.workers.push(worker);
    return worker;
  }

  /** Resolves once every node can know what to leave out. */
  private async judge(plan: Plan | undefined, death: Death): Promise<void> {
    const { control, identity, log } = this.context;
    const id = JSON.stringify(death.reading?.turn ?? {});
    const deaths = (this.deaths.get(id) ?? 0) + 1;
    if (this.deaths.size >= MOST_INCIDENTS) this.deaths.clear();
    this.deaths.set(id, deaths);
    // Committed epochs never run again, so a skip may cover the journal from its start.
    const ruling = await this.watchdog.judge(plan, death, { id, deaths, unfinished: 0, replayed: 0 });
    const summary = ruling.convicted ? ruling.summary : `a worker of ${identity.name} was replaced`;
    log.warn({ reason: ruling.reason }, `Watchdog: ${summary}`);
    await control.record(dated({ action: 'watchdog', outcome: 'applied', summary: [summary], reason: ruling.reason }));
    await control.table.catchUp();
  }

  private fail(worker: Member, error: Error): void {
    for (const attempt of worker.attempts.keys()) attempt.fail(error);
    void this.remove(worker);
  }

  private remove(worker: Member): Promise<void> {
    this.workers = this.workers.filter((other) => other !== worker);
    return worker.thread.stop();
  }
}

function tasksIn({ attempts }: Member, zone: string): number {
  return [...attempts.values()].filter((other) => other === zone).length;
}
