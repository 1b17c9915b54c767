/** One node's part in a workflow, from start to stop. It makes the node's parts, and tells the others how it does. */

import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, messageOf } from '../base/errors.js';
import type { Connectors } from '../connector/connect.js';
import type { ConnectorContext } from '../connector/define.js';
import {
  BranchWatch,
  type BundleStore,
  changeAtStart,
  DeadLetters,
  describeAtStart,
  FindingsLog,
  History,
  type HostedWorkflow,
  type Lifecycle,
  type MeasuredModel,
  type NextPlan,
  Overtaken,
  type RequestKey,
  type ShadowStore,
  StatusBoard,
  type Views,
  type WorkerLimits,
  WorkerThread,
  type WorkflowStatus,
  withHealth,
} from '../runtime/index.js';
import { checkScheduler } from '../scaler/open-scheduler.js';
import type { RawMessage } from '../storage/entries.js';
import type { TableStore } from '../storage/table-store.js';
import type { Logger } from '../telemetry/logger.js';
import { isPosted } from '../workflow/connectors.js';
import type { Plan } from '../workflow/plan.js';
import { revisionOf } from '../workflow/source-revisions.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import type { Attempt } from './attempt.js';
import { disconnect, type NodeContext } from './context.js';
import { KafkaHistory } from './history/reader.js';
import { Ingress } from './io/journal.js';
import { TopicLetters } from './io/letters.js';
import { ViewCopies } from './io/views.js';
import { Leader } from './leader.js';
import { branchReadings } from './parts.js';
import { BEAT_MS, ClusterProbes, type NodeReport, Peers } from './peers.js';
import { KafkaPlanStore } from './plan-store.js';
import { Roles } from './roles.js';
import { ClusterScaler, type ScalerSettings } from './scaling/cluster-scaler.js';
import { allStages, type Stage, soleTaskOf } from './stages.js';
import { clusterStatus } from './status.js';
import type { StageRunner } from './tasks/stage-runner.js';
import { Workers } from './tasks/workers.js';

const REVIEW_MS = 250;
const GOODBYE_MS = 2000;

interface NodeSettings {
  /** This node's workflow file, and its folder. */
  file: WorkflowSpec;
  folder: string | undefined;
  workers: number;
  limits: Partial<WorkerLimits>;
  scaling: ScalerSettings;
  /** Where it keeps its copies of the views. */
  viewFolder: string;
}

export class ClusterNode implements HostedWorkflow {
  readonly name: string;
  readonly log: Logger;
  readonly lifecycle: Lifecycle;
  readonly connectors: Connectors;
  readonly checkScheduler = checkScheduler;
  readonly workerMemoryMb: number | undefined;
  readonly plans: KafkaPlanStore;
  readonly bundleStore: BundleStore;
  readonly history: History;
  readonly journalHistory: KafkaHistory;
  readonly shadows: ShadowStore;
  readonly peers: Peers;
  readonly probes: ClusterProbes;
  readonly letters: DeadLetters;
  private readonly letterStore: TopicLetters;
  private readonly copies: ViewCopies;
  private readonly ingress: Ingress;
  private readonly scaler: ClusterScaler;
  private readonly workers: Workers;
  private readonly leader: Leader;
  private readonly roles: Roles;
  private readonly watch: BranchWatch;
  private readonly board = new StatusBoard();
  private readonly findings: FindingsLog;
  private timer: NodeJS.Timeout | undefined;
  private lastBeat = { text: '', at: 0 };

  constructor(
    readonly context: NodeContext,
    private readonly settings: NodeSettings,
  ) {
    const { log, control } = context;
    this.name = settings.file.name;
    this.log = log;
    this.lifecycle = context.lifecycle;
    this.connectors = context.connectors;
    this.workerMemoryMb = settings.limits.memoryMb;
    this.plans = new KafkaPlanStore(context);
    this.bundleStore = this.plans.bundleStore;
    this.history = new History(control.history, log);
    this.journalHistory = new KafkaHistory(context);
    this.shadows = control.shadows;
    this.peers = new Peers(context, {
      answer: (question) => this.workers.answer(question),
      seen: (copies) => this.probes.show(copies),
    });
    this.workers = new Workers(
      context,
      this.peers,
      settings.workers,
      (listener) => new WorkerThread<StageRunner>(0, listener, settings.limits),
    );
    this.probes = new ClusterProbes(context, this.peers, { plan: () => this.plan, announce: () => this.beat() });
    this.ingress = new Ingress(context);
    this.letterStore = new TopicLetters(context, this.ingress);
    this.letters = new DeadLetters(this.letterStore, () => this.plan);
    this.copies = new ViewCopies(context, settings.viewFolder);
    this.findings = new FindingsLog(log);
    this.scaler = new ClusterScaler(this, settings.scaling);
    this.watch = new BranchWatch(log, () => this.probes.delays());
    this.leader = new Leader(context, this);
    const lead = (part: number) => (attempt: Attempt) => this.leader.run(this.workers, part, attempt);
    this.roles = new Roles(context, this.workers, lead, () => this.beat());
  }

  /** The one that runs, or before any has, the newest. */
  get plan(): Plan {
    return this.context.runningPlan() ?? this.plans.latest;
  }

  get views(): Views {
    this.copies.review();
    return this.copies.views;
  }

  get tables(): TableStore {
    return this.context.tables().store;
  }

  connectorContext(name: string): ConnectorContext {
    return this.context.connectorContext(name);
  }

  get leads(): boolean {
    return this.roles.leads;
  }

  async start(): Promise<void> {
    // A later node runs what the cluster runs, so a stale file undoes nothing.
    if (this.plans.last)
      this.log.info({}, "This node runs the cluster's plan; `contraflow apply` changes it to that of a file");
    await this.settlePlan();
    await this.peers.start();
    await this.roles.join();
    this.beat();
    this.timer = setInterval(() => this.review(), REVIEW_MS);
    const { name, site, slots } = this.context.identity;
    this.log.info({ name, site, slots }, 'This node has joined its cluster');
  }

  model(): MeasuredModel {
    return this.scaler.model();
  }

  async ingest(source: string, messages: RawMessage[], key?: RequestKey): Promise<void> {
    const { plan } = this;
    if (!isPosted(plan.spec.sources[source]))
      throw new ContraflowError('NOT_FOUND', `"${source}" is not an HTTP source.`);
    const revision = revisionOf(plan, plan.ids[source]);
    const stamped = messages.map((message) => ({ ...message, revision }));
    await this.ingress.ingest(plan.ids[source], source, stamped, key);
  }

  async backupStream(): Promise<never> {
    const hint = `Back up or mirror the topics whose names start with ${this.context.topics.name('')}`;
    const message = 'a cluster keeps everything in Kafka, and nothing on its nodes';
    throw new ContraflowError('BAD_REQUEST', { message, hint });
  }

  status(): WorkflowStatus {
    return withHealth(this.flow(), this.lifecycle.failure);
  }

  /** Its lag is that of processing alone. */
  private flow(): WorkflowStatus {
    const own = this.report();
    const others = this.peers.nodes.filter(({ name }) => name !== own.name);
    const reports = [own, ...others].sort((a, b) => a.name.localeCompare(b.name));
    const state = this.lifecycle.stopping ? 'stopping' : 'running';
    const known = { letters: this.letterStore.counts(), longCallOf: this.watch.longCallOf };
    const status = clusterStatus(this.context, this.board, this.plan, reports, state, known);
    const storage = this.views.addTo(status.storage);
    return this.scaler.addTo(this.watch.addTo({ ...status, storage }, branchReadings(this.context)));
  }

  async stop(): Promise<void> {
    this.lifecycle.stop();
    await Promise.all([this.plans.idle(), this.scaler.close(), this.roles.leave(), this.copies.stop()]);
    clearInterval(this.timer);
    const said = Promise.allSettled([this.ingress.saveCounts(), this.peers.send({ gone: this.context.identity.name })]);
    await Promise.race([said, sleep(GOODBYE_MS, undefined, { ref: false })]);
    await disconnect(this.context);
  }

  /** The first node's file becomes the plan, or an earlier release's plan is described again. Only one node's result counts. */
  private async settlePlan(): Promise<void> {
    const { log, bundleStore, settings } = this;
    const { last } = this.plans;
    const store = (next: NextPlan): Promise<void> =>
      this.plans.publish(next).then(() => (last ? undefined : this.history.started(next.plan)));
    const host = { log, bundleStore, checkScheduler, plans: { last, store } };
    await (last ? describeAtStart(host) : changeAtStart(host, settings.file, settings.folder)).catch((error) => {
      if (!(error instanceof Overtaken)) throw error;
    });
  }

  private review(): void {
    try {
      // So that this node has the rows when a trial or a task asks for them.
      if (this.plan.spec.tables) this.context.tables();
      this.roles.review();
      this.workers.review();
      this.copies.review();
      this.beat();
    } catch (error) {
      this.context.log.error({ problem: messageOf(error) }, "The cluster's state cannot be read");
    }
  }

  /** Tells the others at once of any change, and otherwise once a second. */
  private beat(): void {
    const [report, at] = [this.report(), performance.now()];
    const text = JSON.stringify({ ...report, timing: undefined, tables: undefined, longTurns: undefined });
    const due = at - this.lastBeat.at >= BEAT_MS - REVIEW_MS / 2;
    if (due || text !== this.lastBeat.text) void this.peers.send({ beat: report, sentAt: Date.now() });
    this.lastBeat = { text, at: due ? at : this.lastBeat.at };
    if (!due) return;
    this.board.sample(this.context.progress);
    const status = this.flow();
    this.findings.review(status);
    this.watch.review(status, this.plan);
    this.ingress.saveCounts().catch(() => {});
    if (!this.lifecycle.stopping) this.scaler.observe();
  }

  private report(): NodeReport {
    const { context, roles, workers, plan } = this;
    const { tasks, leads, problems, sources, sinkProblems } = roles;
    const replicasIn = (stage: Stage, at: number): number => {
      if (at > 0) return workers.replicasOf(plan, { ...stage, table: undefined, members: stage.members.slice(at) });
      const [{ kind, name }] = stage.members;
      const isSole = kind === 'service' && plan.deployments[name].sole;
      return isSole ? Number(tasks.includes(soleTaskOf(stage))) : workers.replicasOf(plan, stage);
    };
    const replicas = allStages(plan, context.spec.partitions).flatMap((stage) =>
      stage.members.map(({ id }, at): [number, number] => [id, replicasIn(stage, at)]),
    );
    return {
      ...context.identity,
      leaving: this.lifecycle.stopping,
      workers: workers.count,
      maxWorkers: workers.most,
      tasks,
      leads,
      timing: leads ? this.leader.timing : undefined,
      problems,
      replicas: Object.fromEntries(replicas),
      recordBytes: { ...workers.recordBytes },
      sources: { ...sources },
      tables: [...roles.tables.values()].flat(),
      sinkProblems: { ...sinkProblems },
      longTurns: workers.longTurns,
      watching: this.probes.watching,
    };
  }
}
