/**
 * A task runs one partition of a zone's stages. Its changed state, its output and its place in its inbox are committed
 * in one transaction.
 */
import { randomUUID } from 'node:crypto';
import { BROADCAST_GROUP } from '../../base/key-groups.js';
import { counted } from '../../base/quantities.js';
import type { Deleted } from '../../kafka/follower.js';
import type { KafkaMessage, Position } from '../../kafka/session.js';
import type { Outgoing } from '../../kafka/writers.js';
import { HUNG_MS, type TableRows, withTrailer } from '../../runtime/index.js';
import { TRUNK } from '../../workflow/branches.js';
import type { Plan } from '../../workflow/plan.js';
import type { TopologyNode } from '../../workflow/topology.js';
import { type Attempt, takeOver } from '../attempt.js';
import type { NodeContext } from '../context.js';
import {
  type Marker,
  markedTimes,
  ParcelReader,
  piecesOf,
  type SequencerSummary,
  type TaskSummary,
} from '../formats.js';
import { reportGap } from '../gaps.js';
import { stateMessages } from '../history/kept.js';
import { logMessages, sinkMessages } from '../outputs.js';
import { cutIntoStages, type Stage, type Stages, taskName } from '../stages.js';
import { TaskInbox, Transaction } from './exchange.js';
import type { StageReport, StageWork } from './stage-runner.js';
import { KafkaStateStore } from './state-store.js';
import type { WorkerLease, Workers } from './workers.js';

const MAX_EPOCHS_A_CALL = 64;
const EVERY_GROUP = Array.from({ length: BROADCAST_GROUP + 1 }, (_, group) => group);
const OVERDUE_MS = 10_000;
const OVERTAKEN = "Kafka's retention has overtaken its reading";

/** One partition of one zone of the trunk or of a branch. */
export interface TaskPlace {
  part: number;
  /** As `zoneIn` gives it. */
  zone: string;
  partition: number;
}

export async function runTask(
  context: NodeContext,
  workers: Workers,
  { part, zone, partition }: TaskPlace,
  attempt: Attempt,
): Promise<void> {
  const transactor = await takeOver(context, `task.${taskName(zone, partition)}`, attempt);
  const store = new KafkaStateStore(context, { name: taskName(zone, partition), partition }, transactor, attempt);
  const stored = await store.latest();
  const fresh = {
    offset: 0,
    revision: 0,
    stages: {},
    through: -1,
    totals: {},
    keys: {},
    ...(part !== TRUNK && { part }),
  };
  const summary: TaskSummary = stored ? JSON.parse(stored.summary) : fresh;
  await new Task(context, workers.lease(attempt, part, zone), store, summary, zone, partition, attempt).run();
}

class Task {
  private readonly name: string;
  private readonly holder = randomUUID();
  private readonly inbox: TaskInbox;
  private readonly parcels = new ParcelReader();
  private readThrough: number;
  private heardItselfAt = -1;
  private plan: Plan | undefined;
  private stages: Stages = new Map();
  private own: StageCalls[] = [];
  /** By sink id, what its outbox was given while the sink was in another part. */
  private earlier = new Map<number, number>();

  constructor(
    private readonly context: NodeContext,
    private readonly lease: WorkerLease,
    private readonly store: KafkaStateStore,
    private readonly summary: TaskSummary,
    private readonly zone: string,
    private readonly partition: number,
    private readonly attempt: Attempt,
  ) {
    this.name = taskName(zone, partition);
    this.inbox = new TaskInbox(this.summary.through);
    this.readThrough = this.summary.offset - 1;
  }

  async run(): Promise<void> {
    const { attempt, context, inbox } = this;
    attempt.defer(() => this.lease.thread.tell('dropTask', [this.holder]));
    const { sequencer } = this;
    const owes = sequencer !== undefined && this.owesEpochs(sequencer);
    // A new task's inbox may not be served yet.
    const begun = owes || this.summary.offset > 0;
    const deleted = begun && (await attempt.unlessEnding(context.follower.deletedFrom(this.unread)));
    if (deleted) this.readThrough = deleted.last;
    attempt.defer(context.follower.follow(this.unread, (message) => this.read(message), attempt.fail).stop);
    // A gap alone is no sign of a loss, since a task that had no stages may have read nothing for long.
    if (deleted && owes) await this.passOverLost(deleted, sequencer);
    const outdated = (): boolean => inbox.oldest !== undefined && inbox.oldest.revision !== this.plan?.revision;
    const finished = (): boolean => this.own.some((calls) => calls.hasFinished);
    const over = (): boolean => attempt.ending && this.own.every((calls) => calls.isIdle);
    while (!over()) {
      const { ending } = attempt;
      const due = (): boolean => outdated() || finished() || over() || attempt.ending !== ending;
      await attempt.until(due, ending ? HUNG_MS : OVERDUE_MS);
      // The next holder of the task runs its open epochs again.
      if (ending && !due()) return;
      if (!due()) await this.checkOverdue();
      else if (finished()) await this.commit();
      else if (outdated() && !over()) await this.adopt(inbox.oldest as Marker);
    }
  }

  private get part(): number {
    return this.summary.part ?? TRUNK;
  }

  private get sequencer(): SequencerSummary | undefined {
    return this.context.progress.sequencerOf(this.part);
  }

  private get unread(): Required<Position> {
    return { topic: this.context.topics.inbox(this.zone), partition: this.partition, offset: this.readThrough + 1 };
  }

  private owesEpochs({ tasks, epoch, sinceEpoch }: SequencerSummary): boolean {
    return tasks.includes(this.name) && epoch > Math.max(sinceEpoch, this.summary.through + 1);
  }

  /** Passes over the epochs whose markers Kafka deleted. Batches come after their marker, so any other epoch is whole. */
  private async passOverLost(deleted: Deleted, sequencer: SequencerSummary): Promise<void> {
    const { context, attempt, summary, inbox, name } = this;
    const { topic, partition } = deleted;
    // Once an empty parcel of its own has come back, it has read every marker that is left.
    const { high } = await attempt.unlessEnding(context.follower.range(topic, partition));
    await this.save([...piecesOf({ markers: [], batches: [], done: [] }, name, topic, partition)]);
    const planOf = (): Plan | undefined => context.control.plan(sequencer.revision)?.plan;
    await attempt.until(() => this.heardItselfAt >= high && planOf() !== undefined);
    const through = (inbox.oldest?.epoch ?? sequencer.epoch) - 1;
    if (through < Math.max(sequencer.sinceEpoch, summary.through + 1)) return;
    const plan = planOf() as Plan;
    const stages = cutIntoStages(plan, context.spec.partitions, this.part);
    const transaction = new Transaction(name, context.topics, stages, summary.totals);
    const held = `this task's part of the work on at most ${counted(messagesIn(sequencer, summary.through), 'message')}, and on timers`;
    if (summary.revision !== plan.revision) Object.assign(summary, { revision: plan.revision, keys: {}, stages: {} });
    for (const { id } of this.ownOf(stages)) {
      summary.stages[id] = Math.max(summary.stages[id] ?? -1, through);
      transaction.complete(id, summary.stages[id]);
    }
    summary.through = Math.min(...Object.values(summary.stages));
    summary.offset = deleted.last + 1;
    inbox.finish(summary.through);
    await this.save([...transaction.all(), ...reportGap(context, { ...deleted, node: `task ${name}`, held })]);
  }

  /** With nothing after a gap, no message would show it. */
  private async checkOverdue(): Promise<void> {
    if (!this.sequencer || !this.owesEpochs(this.sequencer)) return;
    const deleted = await this.context.follower.deletedFrom(this.unread).catch(() => undefined);
    // The offset after a parcel is its transaction's mark.
    if (deleted && deleted.last > this.unread.offset) throw new Error(OVERTAKEN);
  }

  private read(message: KafkaMessage): void {
    if (this.context.follower.deletedBefore(message, this.readThrough + 1)) throw new Error(OVERTAKEN);
    this.readThrough = message.offset;
    const whole = this.parcels.add(message);
    if (!whole) return;
    if (whole.sender === this.name) this.heardItselfAt = whole.offset;
    this.inbox.add(whole.sender, whole.offset, whole.parcel);
    this.startReady();
    this.context.changed.notify();
  }

  /** Every epoch before the marker's is finished and committed, on all tasks. */
  private async adopt({ revision, follows, epoch }: Marker): Promise<void> {
    const { context, attempt, lease, summary, zone, partition } = this;
    await attempt.until(() => lease.planOf(revision) !== undefined);
    const plan = lease.planOf(revision) as Plan;
    // While it had no stages, its tables may have run elsewhere.
    const held = this.plan?.revision === follows ? this.own : [];
    if (held.length === 0) lease.thread.tell('dropTask', [this.holder]);
    const stages = cutIntoStages(plan, context.spec.partitions, this.part);
    const own = this.ownOf(stages);
    const missing = own
      .flatMap(({ table }) => table ?? [])
      .filter((table) => !held.some(({ stage }) => stage.table === table));
    const state = await Promise.all(
      missing.map(async (table) => ({ table, rows: await this.store.rows(table, EVERY_GROUP) })),
    );
    // A sink moves between tasks as branches come and go, and its records must be numbered on from theirs.
    const sinks = plan.nextBranchId === undefined ? [] : own.filter(({ members }) => members[0].kind === 'sink');
    if (sinks.length > 0) await attempt.during(context.progress.table.catchUp());
    this.earlier = new Map(sinks.map(({ id }) => [id, context.progress.givenByOthers(id, this.name)]));
    lease.takePlan(plan);
    await attempt.during(lease.thread.call('takeTask', [this.holder, zone, partition, state]));

    if (summary.revision !== revision) {
      Object.assign(summary, { revision, keys: {}, stages: Object.fromEntries(own.map(({ id }) => [id, epoch - 1])) });
    }
    this.plan = plan;
    this.stages = stages;
    this.own = own.map((stage) => new StageCalls(stage, summary.stages[stage.id] + 1));
    this.startReady();
  }

  private startReady(): void {
    const { plan, inbox, lease, attempt, holder } = this;
    if (!plan || attempt.ending || attempt.cancelled) return;
    for (const calls of this.own) {
      const epochs = calls.takeReady(inbox, this.stages, plan.revision);
      if (epochs.length === 0) continue;
      calls.track(epochs, lease.runStage(plan, calls.stage, holder, epochs)).then(() => {
        this.startReady();
        this.context.changed.notify();
      }, attempt.fail);
    }
  }

  /** Commits what is finished: output, state, and word of it for the stages that follow. */
  private async commit(): Promise<void> {
    const { context, summary, inbox, stages } = this;
    const plan = this.plan as Plan;
    const transaction = new Transaction(this.name, context.topics, stages, summary.totals);
    const changes: TableRows[] = [];
    for (const calls of this.own) {
      const [reports, [head]] = [calls.takeFinished(), calls.stage.members];
      const { id, kind, keyed, name } = head;
      const last = reports.at(-1);
      if (!last) continue;
      for (const report of reports) transaction.add(report, plan);
      transaction.complete(id, last.epoch);
      summary.stages[id] = last.epoch;
      if (keyed) summary.keys[id] = last.keys[id];
      changes.push(...reports.flatMap((report) => report.changes));
      for (const { kept, marker } of reports) {
        const state = { table: calls.stage.table as number, seq: marker.keep, sender: this.partition };
        if (kept) transaction.store([...stateMessages(context.topics.historyState, state, kept)]);
      }
      const records = reports.flatMap(({ outputs }) => outputs[id] ?? []);
      if (kind === 'sink')
        transaction.store(sinkMessages(context.topics, plan, name, records, summary.totals[id], this.earlier.get(id)));
      if (kind === 'log') transaction.store(this.toLog(head, reports));
    }
    summary.through = Math.min(...Object.values(summary.stages));
    inbox.finish(summary.through);
    summary.offset = Math.min(inbox.oldestOffset, this.parcels.oldestOffset, this.readThrough + 1);
    await this.save(transaction.all(), changes);
  }

  private toLog(log: TopologyNode, reports: MarkedReport[]): Outgoing[] {
    const { summary, context } = this;
    const epochs = reports.map(
      ({ outputs, marker: { epoch, revision, keep, watermarks, nextWatermarks, ...rest } }) => {
        const times = { times: markedTimes(watermarks), nextTimes: nextWatermarks && markedTimes(nextWatermarks) };
        const logged = { ...rest, ...times, marker: { epoch, revision, ...(keep !== undefined && { keep }) } };
        return withTrailer(outputs[log.id], logged, log.serves ?? [], context.clock.now());
      },
    );
    summary.logged ??= {};
    return logMessages(context.topics, log, epochs, summary.totals[log.id], summary.logged);
  }

  private save(messages: Outgoing[], changes: TableRows[] = []): Promise<void> {
    const { summary } = this;
    const tables = this.own.flatMap(({ stage }) => stage.table ?? []);
    return this.store.commit({ seq: summary.through, summary: JSON.stringify(summary), changes, tables }, messages);
  }

  private ownOf(stages: Stages): Stage[] {
    return [...stages.values()].filter(
      ({ zone, partitions }) => zone === this.zone && partitions.includes(this.partition),
    );
  }
}

type MarkedReport = StageReport & { marker: Marker };

/** One stage's calls to its worker. They may end in any order, and are committed in that of their epochs. */
class StageCalls {
  /** Oldest first. */
  private readonly calls: { reports?: MarkedReport[] }[] = [];

  constructor(
    readonly stage: Stage,
    private next: number,
  ) {}

  get hasFinished(): boolean {
    return this.calls[0]?.reports !== undefined;
  }

  get isIdle(): boolean {
    return this.calls.length === 0;
  }

  takeReady(inbox: TaskInbox, stages: Stages, revision: number): StageWork['epochs'] {
    // A keyed stage's changes are taken at the end of a call, so it has one at a time.
    if (this.stage.table !== undefined && this.calls.some((call) => !call.reports)) return [];
    const epochs = [];
    while (epochs.length < MAX_EPOCHS_A_CALL && inbox.isReady(this.stage, stages, this.next, revision)) {
      epochs.push(inbox.take(this.stage, this.next++));
      // State can be read only between calls.
      if (epochs[epochs.length - 1].marker.keep !== undefined) break;
    }
    return epochs;
  }

  async track(epochs: StageWork['epochs'], running: Promise<StageReport[]>): Promise<void> {
    const call: { reports?: MarkedReport[] } = {};
    this.calls.push(call);
    call.reports = (await running).map((report, at) => ({ ...report, marker: epochs[at].marker }));
  }

  takeFinished(): MarkedReport[] {
    const open = this.calls.findIndex((call) => !call.reports);
    return this.calls.splice(0, open < 0 ? this.calls.length : open).flatMap((call) => call.reports ?? []);
  }
}

function messagesIn({ rounds }: SequencerSummary, after: number): number {
  const tallies = rounds.flatMap(({ through, tallies }) => (through > after ? Object.values(tallies) : []));
  return tallies.reduce((sum, tally) => sum + tally.in, 0);
}
