import type { NodeOutput } from '../runtime/executor/exchange.js';
import type { Bundle } from '../runtime/modules/bundle.js';
import type { WorkerLimits } from '../runtime/workers/stall-watch.js';
import type { ThreadCalls } from '../runtime/workers/thread.js';
import { type Death, WorkerThread } from '../runtime/workers/worker-thread.js';
import { reportVisits } from '../telemetry/tracing.js';
import { bundlesOf, type Plan } from '../workflow/plan.js';
import { replacedServices } from '../workflow/plan-next.js';
import type { Attempt } from './attempt.js';
import type { NodeContext } from './context.js';
import type { Peers, Question } from './peers.js';
import { ScalingStore } from './scaling/scaling-store.js';
import type { Stage } from './stages.js';
import { Watchdog } from './watchdog.js';
import type { DecodeResult, DecodeWork, StageCalls, StageResult, StageWork, Yield } from './worker/protocol.js';

/** A worker holds on to the timers and sockets of every version that it ever ran. */
const PLANS_A_WORKER = 50;

type Thread = WorkerThread<ThreadCalls & StageCalls>;

/** A task's or the sequencer's use of a worker. If the worker is lost, the attempt fails. */
export interface Seat {
  thread: Thread;
  takePlan(plan: Plan): void;
  decode(epochs: DecodeWork['epochs']): Promise<DecodeResult>;
  runStage(plan: Plan, stage: Stage, holder: string, epochs: StageWork['epochs']): Promise<StageResult>;
}

interface Worker {
  thread: Thread;
  /** With the zone of each task. */
  shifts: Map<Attempt, string | undefined>;
  plan?: Plan;
  plans: number;
  /** The version of the control table that its skips are from. */
  skipsAt: number;
  /** The newest revision that it has been told of. */
  hurriedFor?: number;
}

/** A node's worker threads, which start and stop with its tasks. */
export class Workers {
  readonly recordBytes: Record<number, number> = {};
  private workers: Worker[] = [];
  private readonly watchdog: Watchdog;
  private readonly scaling: ScalingStore;

  constructor(
    private readonly context: NodeContext,
    private readonly peers: Peers,
    readonly most: number,
    private readonly limits: Partial<WorkerLimits>,
  ) {
    this.watchdog = new Watchdog(context);
    this.scaling = new ScalingStore(context.control.table);
  }

  get count(): number {
    return this.workers.length;
  }

  seat(attempt: Attempt, zone?: string): Seat {
    const tasks = ({ shifts }: Worker): number => [...shifts.values()].filter(Boolean).length;
    const [idlest] = this.workers.toSorted((a, b) => tasks(a) - tasks(b));
    const mayAdd = this.count < Math.min(this.most, this.context.identity.slots);
    const worker = !idlest || (mayAdd && zone && tasks(idlest) > 0) ? this.start() : idlest;
    worker.shifts.set(attempt, zone);
    attempt.defer(() => worker.shifts.delete(attempt) && worker.shifts.size === 0 && this.remove(worker));
    const { thread } = worker;
    const shown = <T extends Yield>(result: T): T => {
      if (result.tapped.length > 0) void this.peers.send({ seen: result.tapped });
      const where = { 'contraflow.cluster.node': this.context.identity.name };
      const traced = reportVisits(worker.plan?.spec.name ?? '', result.visits, where);
      // The sink may run on any node.
      if (traced.length > 0) void this.peers.send({ traced });
      Object.assign(this.recordBytes, result.recordBytes);
      return result;
    };
    return {
      thread,
      takePlan: (plan) => this.takePlan(worker, plan),
      decode: (epochs) => thread.call('decode', [{ epochs, watched: this.watched }]).then(shown),
      runStage: (plan, stage, holder, epochs) => {
        this.sendSkips(worker, plan);
        const replicas = this.replicasOn(worker, plan, stage);
        const work = { holder, revision: plan.revision, stage: stage.id, replicas, watched: this.watched, epochs };
        return thread.call('runStage', [work]).then(shown);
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

  /** Tells the workers of a plan that waits for their records, so that they give up calls that hang. */
  hurry(): void {
    for (const worker of this.workers) this.hurryOne(worker);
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
    worker: Worker,
    { spec, deployments }: Plan,
    { zone, table, members: [{ kind, name }] }: Stage,
  ): number {
    // Computing goes no faster with more replicas on a thread.
    if (kind !== 'service' || deployments[name].concurrency === 0) return 1;
    const { identity, spec: cluster } = this.context;
    const hosts = this.workers.filter((other) => tasksIn(other, zone) > 0);
    const tasks = hosts.reduce((sum, host) => sum + tasksIn(host, zone), 0);
    const most = Math.min(spec.services[name].replicas?.max ?? Infinity, this.scaling.ceilingOf(name));
    const onNode = Math.min(identity.slots, Math.ceil((most * tasks) / cluster.partitions));
    const share =
      table === undefined ? Math.ceil((onNode - hosts.indexOf(worker)) / hosts.length) : Math.floor(onNode / tasks);
    return share >= 1 && share < Infinity ? share : 1;
  }

  private takePlan(worker: Worker, plan: Plan): void {
    const held = worker.plan?.revision ?? 0;
    if (held === plan.revision) return;
    // It is ahead if a switch was begun and never committed.
    if (held > plan.revision || worker.plans++ >= PLANS_A_WORKER) {
      const error = new Error('its worker is replaced with a fresh one');
      this.fail(worker, error);
      throw error;
    }
    const { control, spec } = this.context;
    const bundles = Object.fromEntries(bundlesOf(plan).map((hash) => [hash, control.bundle(hash) as Bundle]));
    worker.thread.tell('takePlan', [plan, spec.partitions, bundles]);
    Object.assign(worker, { plan, skipsAt: -1, hurriedFor: 0 });
    this.hurryOne(worker);
  }

  private hurryOne(worker: Worker): void {
    const latest = this.context.control.last?.plan;
    if (!worker.plan || !latest || worker.hurriedFor === latest.revision) return;
    worker.hurriedFor = latest.revision;
    worker.thread.tell('hurry', [replacedServices(worker.plan, latest)]);
  }

  private sendSkips(worker: Worker, plan: Plan): void {
    const { control } = this.context;
    if (worker.skipsAt === control.table.version) return;
    worker.skipsAt = control.table.version;
    worker.thread.tell('setSkips', [control.skipsFor(plan)]);
  }

  private start(): Worker {
    const died = (death: Death): void => {
      this.fail(worker, death.error);
      // If Kafka is away and the verdict is lost, the record strikes again.
      this.watchdog.judge(worker.plan, death).catch(() => {});
    };
    const thread: Thread = new WorkerThread(0, { message() {}, died }, this.limits);
    const worker: Worker = { thread, shifts: new Map(), plans: 0, skipsAt: -1 };
    this.workers.push(worker);
    return worker;
  }

  private fail(worker: Worker, error: Error): void {
    for (const attempt of worker.shifts.keys()) attempt.fail(error);
    void this.remove(worker);
  }

  private remove(worker: Worker): Promise<void> {
    this.workers = this.workers.filter((other) => other !== worker);
    return worker.thread.stop();
  }
}

function tasksIn({ shifts }: Worker, zone: string): number {
  return [...shifts.values()].filter((other) => other === zone).length;
}
