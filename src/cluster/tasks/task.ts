/** The rule: a task's changed state, its output and its place in its inbox are committed in one transaction. */
import { randomUUID } from 'node:crypto';
import type { KafkaMessage } from '../../kafka/library.js';
import type { Transactor } from '../../kafka/writers.js';
import type { Plan } from '../../workflow/plan.js';
import type { NodeContext } from '../context.js';
import type { Shift } from '../duty.js';
import { type Marker, ParcelReader, type TaskSummary } from '../formats.js';
import { taskKey } from '../progress.js';
import { cutIntoStages, type Stage, type Stages, taskName } from '../stages.js';
import { takeOver } from '../take-over.js';
import type { StageResult } from '../worker/protocol.js';
import type { Seat, Workers } from '../workers.js';
import { Dispatch } from './dispatch.js';
import { Inbox } from './inbox.js';
import { sinkMessages } from './sink-output.js';
import { restoreTable, stateMessages } from './state-topic.js';

const MAX_EPOCHS_A_CALL = 64;

/** One stage's way through the epochs. */
interface Lane {
  stage: Stage;
  next: number;
  /** Oldest first. */
  calls: { through: number; result?: StageResult }[];
}

export async function runTask(
  context: NodeContext,
  workers: Workers,
  zone: string,
  partition: number,
  shift: Shift,
): Promise<void> {
  const transactor = await takeOver(context, `task.${taskName(zone, partition)}`, shift);
  await new Task(context, workers.seat(shift, zone), transactor, zone, partition, shift).run();
}

class Task {
  private readonly name: string;
  private readonly holder = randomUUID();
  private readonly summary: TaskSummary;
  private readonly inbox: Inbox;
  private readonly parcels = new ParcelReader();
  private readThrough: number;
  private plan: Plan | undefined;
  private stages: Stages = new Map();
  private lanes: Lane[] = [];

  constructor(
    private readonly context: NodeContext,
    private readonly seat: Seat,
    private readonly transactor: Transactor,
    private readonly zone: string,
    private readonly partition: number,
    private readonly shift: Shift,
  ) {
    this.name = taskName(zone, partition);
    const fresh = { offset: 0, revision: 0, stages: {}, through: -1, totals: {}, keys: {} };
    this.summary = structuredClone(context.progress.task(this.name)) ?? fresh;
    this.inbox = new Inbox(this.summary.through);
    this.readThrough = this.summary.offset - 1;
  }

  async run(): Promise<void> {
    const { shift, context, inbox, partition } = this;
    // What a task has read is always recent: only a few epochs are in flight, and it commits after each.
    const from = { topic: context.topics.inbox(this.zone), partition, offset: this.summary.offset };
    shift.defer(context.follower.follow(from, (message) => this.read(message), shift.fail).stop);
    shift.defer(() => this.seat.thread.tell('dropTask', [this.holder]));
    const outdated = (): boolean => inbox.oldest !== undefined && inbox.oldest.revision !== this.plan?.revision;
    const finished = (): boolean => this.lanes.some(({ calls }) => calls[0]?.result);
    const over = (): boolean => shift.ending && this.lanes.every(({ calls }) => calls.length === 0);
    while (!over()) {
      await shift.until(() => outdated() || finished() || over());
      if (finished()) await this.commit();
      else if (outdated() && !over()) await this.adopt(inbox.oldest as Marker);
    }
  }

  private read(message: KafkaMessage): void {
    this.readThrough = message.offset;
    const whole = this.parcels.add(message);
    if (!whole) return;
    this.inbox.add(whole.sender, whole.offset, whole.parcel);
    this.startReady();
    this.context.changed.notify();
  }

  /** Every epoch before the marker's is finished and committed, on all tasks. */
  private async adopt({ revision, follows, epoch }: Marker): Promise<void> {
    const { context, shift, seat, summary, zone, partition } = this;
    await shift.until(() => context.control.plan(revision) !== undefined);
    const { plan } = context.control.plan(revision) as { plan: Plan };
    // While it had no stages, its tables may have run elsewhere.
    const held = this.plan?.revision === follows ? this.lanes.map(({ stage }) => stage.table) : [];
    if (held.length === 0) seat.thread.tell('dropTask', [this.holder]);
    const stages = cutIntoStages(plan, context.spec.partitions);
    const own = [...stages.values()].filter((stage) => stage.zone === zone && stage.partitions.includes(partition));
    const missing = own.flatMap(({ table }) => (table === undefined || held.includes(table) ? [] : [table]));
    const state = await Promise.all(
      missing.map(async (table) => ({ table, rows: await restoreTable(context, table, partition, shift) })),
    );
    seat.takePlan(plan);
    await shift.during(seat.thread.call('takeTask', [this.holder, zone, partition, state]));

    if (summary.revision !== revision) {
      Object.assign(summary, { revision, keys: {}, stages: Object.fromEntries(own.map(({ id }) => [id, epoch - 1])) });
    }
    this.plan = plan;
    this.stages = stages;
    this.lanes = own.map((stage) => ({ stage, next: summary.stages[stage.id] + 1, calls: [] }));
    this.startReady();
  }

  private startReady(): void {
    const { plan, inbox, seat, shift, holder } = this;
    if (!plan || shift.ending || shift.cancelled) return;
    for (const lane of this.lanes) {
      const { stage, calls } = lane;
      // A keyed stage's changes are taken between calls.
      if (stage.table !== undefined && calls.some((call) => !call.result)) continue;
      const epochs = [];
      while (epochs.length < MAX_EPOCHS_A_CALL && inbox.isReady(stage, this.stages, lane.next, plan.revision)) {
        epochs.push(inbox.take(stage, lane.next++));
      }
      if (epochs.length === 0) continue;
      const call: Lane['calls'][number] = { through: lane.next - 1 };
      calls.push(call);
      seat.runStage(plan, stage, holder, epochs).then((result) => {
        call.result = result;
        this.startReady();
        this.context.changed.notify();
      }, shift.fail);
    }
  }

  private async commit(): Promise<void> {
    const { context, summary, inbox, stages } = this;
    const { topics, progress } = context;
    const dispatch = new Dispatch(this.name, topics, stages, summary.totals);
    for (const { stage, calls } of this.lanes) {
      const open = calls.findIndex((call) => !call.result);
      const finished = calls.splice(0, open < 0 ? calls.length : open);
      if (finished.length === 0) continue;
      const results = finished.map((call) => call.result as StageResult);
      for (const result of results) dispatch.add(result);
      const { through } = finished[finished.length - 1];
      summary.stages[stage.id] = through;
      const readers = [...stages.values()].filter(({ upstream }) => upstream.includes(stage.id));
      for (const parcel of dispatch.parcelsFor(readers)) parcel.done.push([stage.id, through]);
      for (const message of this.storedBy(stage, results)) dispatch.messages.push(message);
    }
    summary.through = Math.min(...Object.values(summary.stages));
    inbox.finish(summary.through);
    summary.offset = Math.min(inbox.oldestOffset, this.parcels.oldestOffset, this.readThrough + 1);
    await this.transactor.commit([...dispatch.all(), progress.table.message(taskKey(this.name), summary)]);
  }

  private storedBy({ id, table, members }: Stage, results: StageResult[]): ReturnType<typeof stateMessages> {
    const { topics } = this.context;
    if (members[0].kind === 'sink') {
      const records = results.flatMap((result) => result.records);
      return sinkMessages(topics, this.plan as Plan, members[0].name, records, this.summary.totals[id]);
    }
    if (table === undefined) return [];
    this.summary.keys[id] = results[results.length - 1].keys as number;
    return stateMessages(
      topics.state(table),
      this.partition,
      results.flatMap(({ changes }) => changes ?? []),
    );
  }
}
