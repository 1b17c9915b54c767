import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../base/errors.js';
import { FindingsLog } from '../runtime/observe/findings.js';
import type { WorkflowStatus } from '../runtime/public/handles.js';
import type { WorkerLimits } from '../runtime/workers/stall-watch.js';
import type { TimingStatus } from '../telemetry/timing.js';
import type { Plan } from '../workflow/plan.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import { ClusterChanges } from './changes.js';
import { disconnect } from './connect.js';
import type { NodeContext } from './context.js';
import { Ingress } from './io/ingress.js';
import { Leader } from './leader.js';
import { Letters } from './observe/letters.js';
import { ClusterProbes } from './observe/probes.js';
import { ClusterStatus } from './observe/status.js';
import { BEAT_MS, type NodeReport, Peers } from './peers.js';
import { Roles } from './roles.js';
import { ClusterScaler, type ScalerSettings } from './scaling/cluster-scaler.js';
import { cutIntoStages } from './stages.js';
import { Workers } from './workers.js';

const REVIEW_MS = 250;
const GOODBYE_MS = 2000;

export interface NodeSettings {
  folder: string | undefined;
  workers: number;
  limits: Partial<WorkerLimits>;
  /** Rejects if the node cannot go on, and resolves if the scheduler releases it. */
  finished: Promise<void>;
  scaling: ScalerSettings;
}

/** One node's part in one workflow, from start to stop. */
export class ClusterNode {
  readonly peers: Peers;
  readonly probes: ClusterProbes;
  readonly changes: ClusterChanges;
  readonly ingress: Ingress;
  readonly letters: Letters;
  readonly scaler: ClusterScaler;
  private readonly workers: Workers;
  private readonly roles: Roles;
  private readonly board: ClusterStatus;
  private readonly findings: FindingsLog;
  private timer: NodeJS.Timeout | undefined;
  private lastBeat = { text: '', at: 0 };
  private stopping = false;
  private readTiming: (() => TimingStatus) | undefined;

  constructor(
    readonly name: string,
    readonly context: NodeContext,
    { folder, workers, limits, finished, scaling }: NodeSettings,
  ) {
    this.peers = new Peers(context, {
      answer: (question) => this.workers.answer(question),
      seen: (tapped) => this.probes.seen(tapped),
    });
    this.workers = new Workers(context, this.peers, workers, limits);
    this.probes = new ClusterProbes(context, this.peers, () => this.beat());
    this.changes = new ClusterChanges(context, {
      name,
      folder,
      finished,
      probes: this.probes,
      workerMemoryMb: limits.memoryMb,
      status: () => this.status(),
      stopping: () => this.stopping,
    });
    this.ingress = new Ingress(context);
    this.letters = new Letters(context, this.ingress);
    this.board = new ClusterStatus(context);
    this.findings = new FindingsLog(context.log);
    this.scaler = new ClusterScaler(this, scaling);
    const lead = (attempt: Parameters<Leader['run']>[1]): Promise<void> =>
      new Leader(context, this.changes, this.peers, this.letters, (read) => {
        this.readTiming = read;
      }).run(this.workers, attempt);
    this.roles = new Roles(context, this.workers, lead, () => this.beat());
  }

  /** The one that runs, or before any has, the newest. */
  get plan(): Plan {
    return this.context.runningPlan() ?? this.changes.plans.latest;
  }

  get leads(): boolean {
    return this.roles.leads;
  }

  async start(spec: WorkflowSpec): Promise<void> {
    await this.changes.found(spec);
    await this.peers.start();
    await this.roles.join();
    this.beat();
    this.timer = setInterval(() => this.review(), REVIEW_MS);
  }

  status(): WorkflowStatus {
    const own = this.report();
    const others = this.peers.nodes.filter(({ name }) => name !== own.name);
    const reports = [own, ...others].sort((a, b) => a.name.localeCompare(b.name));
    return this.scaler.addTo(this.board.status(this.plan, reports, this.stopping ? 'stopping' : 'running'));
  }

  async stop(): Promise<void> {
    this.stopping = true;
    this.context.changed.notify();
    await Promise.all([this.changes.idle(), this.scaler.close(), this.roles.leave()]);
    clearInterval(this.timer);
    const said = Promise.allSettled([this.ingress.saveCounts(), this.peers.send({ gone: this.context.identity.name })]);
    await Promise.race([said, sleep(GOODBYE_MS, undefined, { ref: false })]);
    await disconnect(this.context);
  }

  private review(): void {
    try {
      this.roles.review();
      this.workers.hurry();
      this.beat();
    } catch (error) {
      this.context.log.error({ problem: messageOf(error) }, "The cluster's state cannot be read");
    }
  }

  /** Tells the others at once of any change, and otherwise once a second. */
  private beat(): void {
    const [report, at] = [this.report(), performance.now()];
    const text = JSON.stringify({ ...report, timing: undefined });
    const due = at - this.lastBeat.at >= BEAT_MS - REVIEW_MS / 2;
    if (due || text !== this.lastBeat.text) void this.peers.send({ beat: report, sentAt: Date.now() });
    this.lastBeat = { text, at: due ? at : this.lastBeat.at };
    if (!due) return;
    this.board.sample();
    this.findings.review(this.status());
    this.ingress.saveCounts().catch(() => {});
    if (!this.stopping) this.scaler.observe();
  }

  private report(): NodeReport {
    const { context, roles, workers, plan } = this;
    const replicas = [...cutIntoStages(plan, context.spec.partitions).values()].flatMap((stage) =>
      stage.members.map(({ id }, at): [number, number] => [
        id,
        workers.replicasOf(plan, at === 0 ? stage : { ...stage, table: undefined, members: stage.members.slice(at) }),
      ]),
    );
    const { tasks, leads, problems, sources, sinkProblems } = roles;
    return {
      ...context.identity,
      leaving: this.stopping,
      workers: workers.count,
      maxWorkers: workers.most,
      tasks,
      leads,
      timing: leads ? this.readTiming?.() : undefined,
      problems,
      replicas: Object.fromEntries(replicas),
      recordBytes: { ...workers.recordBytes },
      sources: { ...sources },
      sinkProblems: { ...sinkProblems },
      watching: this.probes.watching,
    };
  }
}
