import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../base/errors.js';
import type { WorkflowStatus } from '../runtime/handles.js';
import { FindingsLog } from '../runtime/observe/findings-log.js';
import type { WorkerLimits } from '../runtime/workers/stall-watch.js';
import type { TimingStatus } from '../telemetry/timing.js';
import type { Plan } from '../workflow/plan.js';
import type { WorkflowSpec } from '../workflow/spec.js';
import { ClusterChanges } from './changes.js';
import { disconnect } from './connect.js';
import type { NodeContext } from './context.js';
import { FrontDoor } from './edge/front-door.js';
import { Letters } from './inspection/letters.js';
import { ClusterProbes } from './inspection/probes.js';
import { ClusterStatus } from './inspection/status.js';
import { Leader } from './leader.js';
import { Roster } from './roster.js';
import { ClusterScaler, type ScalerSettings } from './scaling/cluster-scaler.js';
import { cutIntoStages } from './stages.js';
import { BEAT_MS, type NodeReport, Talk } from './talk.js';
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
  readonly talk: Talk;
  readonly probes: ClusterProbes;
  readonly changes: ClusterChanges;
  readonly door: FrontDoor;
  readonly letters: Letters;
  readonly scaler: ClusterScaler;
  private readonly workers: Workers;
  private readonly roster: Roster;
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
    this.talk = new Talk(context, {
      answer: (question) => this.workers.answer(question),
      seen: (sightings) => this.probes.seen(sightings),
    });
    this.workers = new Workers(context, this.talk, workers, limits);
    this.probes = new ClusterProbes(context, this.talk, () => this.beat());
    this.changes = new ClusterChanges(context, {
      name,
      folder,
      finished,
      probes: this.probes,
      workerMemoryMb: limits.memoryMb,
      status: () => this.status(),
      stopping: () => this.stopping,
    });
    this.door = new FrontDoor(context);
    this.letters = new Letters(context, this.door);
    this.board = new ClusterStatus(context);
    this.findings = new FindingsLog(context.log);
    this.scaler = new ClusterScaler(this, scaling);
    const lead = (shift: Parameters<Leader['run']>[1]): Promise<void> =>
      new Leader(context, this.changes, this.talk, this.letters, (read) => {
        this.readTiming = read;
      }).run(this.workers, shift);
    this.roster = new Roster(context, this.workers, lead, () => this.beat());
  }

  /** The one that runs, or before any has, the newest. */
  get plan(): Plan {
    return this.context.runningPlan() ?? this.changes.plans.latest;
  }

  get leads(): boolean {
    return this.roster.leads;
  }

  async start(spec: WorkflowSpec): Promise<void> {
    await this.changes.found(spec);
    await this.talk.start();
    await this.roster.join();
    this.beat();
    this.timer = setInterval(() => this.review(), REVIEW_MS);
  }

  status(): WorkflowStatus {
    const own = this.report();
    const others = this.talk.nodes.filter(({ name }) => name !== own.name);
    const reports = [own, ...others].sort((a, b) => a.name.localeCompare(b.name));
    return this.scaler.addTo(this.board.status(this.plan, reports, this.stopping ? 'stopping' : 'running'));
  }

  async stop(): Promise<void> {
    this.stopping = true;
    this.context.changed.notify();
    await Promise.all([this.changes.idle(), this.scaler.close(), this.roster.leave()]);
    clearInterval(this.timer);
    const said = Promise.allSettled([this.door.saveCounts(), this.talk.say({ gone: this.context.identity.name })]);
    await Promise.race([said, sleep(GOODBYE_MS, undefined, { ref: false })]);
    await disconnect(this.context);
  }

  private review(): void {
    try {
      this.roster.review();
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
    if (due || text !== this.lastBeat.text) void this.talk.say({ beat: report, sentAt: Date.now() });
    this.lastBeat = { text, at: due ? at : this.lastBeat.at };
    if (!due) return;
    this.board.sample();
    this.findings.review(this.status());
    this.door.saveCounts().catch(() => {});
    if (!this.stopping) this.scaler.observe();
  }

  private report(): NodeReport {
    const { context, roster, workers, plan } = this;
    const replicas = [...cutIntoStages(plan, context.spec.partitions).values()].flatMap((stage) =>
      stage.members.map(({ id }, at): [number, number] => [
        id,
        workers.replicasOf(plan, at === 0 ? stage : { ...stage, table: undefined, members: stage.members.slice(at) }),
      ]),
    );
    const { tasks, leads, problems, sources, sinkProblems } = roster;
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
