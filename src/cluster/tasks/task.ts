/** The rule: a task's changed state, its output and its place in its inbox are committed in one transaction. */
import { randomUUID } from 'node:crypto';
import type { Deleted } from '../../kafka/follower.js';
import type { KafkaMessage, Position } from '../../kafka/library.js';
import type { Transactor } from '../../kafka/writers.js';
import { HUNG_MS } from '../../runtime/local/execution.js';
import type { Plan } from '../../workflow/plan.js';
import type { Attempt } from '../attempt.js';
import { takeOver } from '../attempt.js';
import type { NodeContext } from '../context.js';
import { type Marker, ParcelReader, piecesOf, type SequencerSummary, type TaskSummary } from '../formats.js';
import { taskKey } from '../progress.js';
import { cutIntoStages, type Stages, taskName } from '../stages.js';
import type { Seat, Workers } from '../workers.js';
import { Dispatch } from './dispatch.js';
import { Inbox } from './inbox.js';
import { Lane } from './lane.js';
import { passOver } from './lost-epochs.js';
import { StateLog } from './state-log.js';
import { restoreTable } from './state-topic.js';

const OVERDUE_MS = 10_000;
const OVERTAKEN = "Kafka's retention has overtaken its reading";

export async function runTask(
  context: NodeContext,
  workers: Workers,
  zone: string,
  partition: number,
  attempt: Attempt,
): Promise<void> {
  const transactor = await takeOver(context, `task.${taskName(zone, partition)}`, attempt);
  await new Task(context, workers.seat(attempt, zone), transactor, zone, partition, attempt).run();
}

class Task {
  private readonly name: string;
  private readonly holder = randomUUID();
  private readonly summary: TaskSummary;
  private readonly inbox: Inbox;
  private readonly parcels = new ParcelReader();
  private readThrough: number;
  private heardItselfAt = -1;
  private plan: Plan | undefined;
  private stages: Stages = new Map();
  private lanes: Lane[] = [];

  constructor(
    private readonly context: NodeContext,
    private readonly seat: Seat,
    private readonly transactor: Transactor,
    private readonly zone: string,
    private readonly partition: number,
    private readonly attempt: Attempt,
  ) {
    this.name = taskName(zone, partition);
    const fresh = { offset: 0, revision: 0, stages: {}, through: -1, totals: {}, keys: {} };
    this.summary = structuredClone(context.progress.task(this.name)) ?? fresh;
    this.inbox = new Inbox(this.summary.through);
    this.readThrough = this.summary.offset - 1;
  }

  async run(): Promise<void> {
    const { attempt, context, inbox } = this;
    attempt.defer(() => this.seat.thread.tell('dropTask', [this.holder]));
    const { sequencer } = context.progress;
    const owes = sequencer !== undefined && this.owesEpochs(sequencer);
    // A new task's inbox may not be served yet.
    const begun = owes || this.summary.offset > 0;
    const deleted = begun && (await attempt.unlessEnding(context.follower.deletedFrom(this.unread)));
    if (deleted) this.readThrough = deleted.last;
    attempt.defer(context.follower.follow(this.unread, (message) => this.read(message), attempt.fail).stop);
    // A gap alone is no sign of a loss, since a task that had no stages may have read nothing for long.
    if (deleted && owes) await this.passOverLost(deleted, sequencer);
    const outdated = (): boolean => inbox.oldest !== undefined && inbox.oldest.revision !== this.plan?.revision;
    const finished = (): boolean => this.lanes.some((lane) => lane.hasFinished);
    const over = (): boolean => attempt.ending && this.lanes.every((lane) => lane.isIdle);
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

  private get unread(): Required<Position> {
    return { topic: this.context.topics.inbox(this.zone), partition: this.partition, offset: this.readThrough + 1 };
  }

  private owesEpochs({ tasks, epoch, sinceEpoch }: SequencerSummary): boolean {
    return tasks.includes(this.name) && epoch > Math.max(sinceEpoch, this.summary.through + 1);
  }

  private async passOverLost(deleted: Deleted, sequencer: SequencerSummary): Promise<void> {
    const { context, attempt, summary, inbox, name, zone } = this;
    const { topic, partition } = deleted;
    // Once an empty parcel of its own has come back, it has read every marker that is left.
    const { high } = await attempt.unlessEnding(context.follower.range(topic, partition));
    await this.transactor.commit(piecesOf({ markers: [], batches: [], done: [] }, name, topic, partition));
    const planOf = (): Plan | undefined => context.control.plan(sequencer.revision)?.plan;
    await attempt.until(() => this.heardItselfAt >= high && planOf() !== undefined);
    const through = (inbox.oldest?.epoch ?? sequencer.epoch) - 1;
    if (through < Math.max(sequencer.sinceEpoch, summary.through + 1)) return;
    const messages = passOver(context, summary, { zone, deleted, sequencer, plan: planOf() as Plan, through });
    inbox.finish(summary.through);
    await this.transactor.commit([...messages, context.progress.table.message(taskKey(name), summary)]);
  }

  /** With nothing after a gap, no message would show it. */
  private async checkOverdue(): Promise<void> {
    const { follower, progress } = this.context;
    if (!progress.sequencer || !this.owesEpochs(progress.sequencer)) return;
    const deleted = await follower.deletedFrom(this.unread).catch(() => undefined);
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
    const { context, attempt, seat, summary, zone, partition } = this;
    await attempt.until(() => context.control.plan(revision) !== undefined);
    const { plan } = context.control.plan(revision) as { plan: Plan };
    // While it had no stages, its tables may have run elsewhere.
    const held = this.plan?.revision === follows ? this.lanes : [];
    if (held.length === 0) seat.thread.tell('dropTask', [this.holder]);
    const stages = cutIntoStages(plan, context.spec.partitions);
    const own = [...stages.values()].filter((stage) => stage.zone === zone && stage.partitions.includes(partition));
    const restoring: Promise<{ table: number; rows: Uint8Array }>[] = [];
    const logs = own.map(({ table }) => {
      const kept = held.find(({ stage }) => stage.table === table)?.log;
      if (kept || table === undefined) return kept;
      const log = new StateLog(context.topics.state(table), partition);
      restoring.push(restoreTable(context, log, attempt).then((rows) => ({ table, rows })));
      return log;
    });
    const state = await Promise.all(restoring);
    seat.takePlan(plan);
    await attempt.during(seat.thread.call('takeTask', [this.holder, zone, partition, state]));

    if (summary.revision !== revision) {
      Object.assign(summary, { revision, keys: {}, stages: Object.fromEntries(own.map(({ id }) => [id, epoch - 1])) });
    }
    this.plan = plan;
    this.stages = stages;
    this.lanes = own.map((stage, at) => new Lane(stage, summary.stages[stage.id] + 1, logs[at]));
    this.startReady();
  }

  private startReady(): void {
    const { plan, inbox, seat, attempt, holder } = this;
    if (!plan || attempt.ending || attempt.cancelled) return;
    for (const lane of this.lanes) {
      const epochs = lane.takeReady(inbox, this.stages, plan.revision);
      if (epochs.length === 0) continue;
      lane.track(seat.runStage(plan, lane.stage, holder, epochs)).then(() => {
        this.startReady();
        this.context.changed.notify();
      }, attempt.fail);
    }
  }

  private async commit(): Promise<void> {
    const { context, summary, inbox, stages } = this;
    const { topics, progress } = context;
    const dispatch = new Dispatch(this.name, topics, stages, summary.totals);
    for (const lane of this.lanes) lane.handOver(dispatch, summary, { topics, stages, plan: this.plan as Plan });
    summary.through = Math.min(...Object.values(summary.stages));
    inbox.finish(summary.through);
    summary.offset = Math.min(inbox.oldestOffset, this.parcels.oldestOffset, this.readThrough + 1);
    await this.transactor.commit([...dispatch.all(), progress.table.message(taskKey(this.name), summary)]);
  }
}
