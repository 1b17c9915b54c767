/**
 * One node at a time runs the cluster's sequencer. It has the journal decoded in rounds of a few epochs, and commits
 * each round's batches with a marker for each epoch. So a cluster's results are those of one machine.
 */

import { NumberSet } from '../../base/number-set.js';
import type { Outgoing, Transactor } from '../../kafka/writers.js';
import {
  type Assignment,
  Clock,
  EpochCutter,
  type EpochInFlight,
  EpochTelemetry,
  type NextPlan,
  Sequencer,
} from '../../runtime/index.js';
import type { TimingStatus } from '../../telemetry/timing.js';
import type { Plan } from '../../workflow/plan.js';
import { topologyOf } from '../../workflow/topology.js';
import { type Attempt, takeOver } from '../attempt.js';
import type { NodeContext } from '../context.js';
import type { Marker, SequencerSummary } from '../formats.js';
import { SEQUENCER } from '../progress.js';
import { cutIntoStages, type Stages, tasksOf } from '../stages.js';
import { Transaction } from './exchange.js';
import { KafkaLogReader, recountAfterGaps, TickMerger } from './journal-reader.js';
import type { StageReport } from './stage-runner.js';
import type { WorkerLease, Workers } from './workers.js';

/** Every round costs each task a transaction for each stage, so rounds are not made as short as they could be. */
const ROUND_MS = 100;
const MAX_ROUND_BYTES = 4_000_000;
/** The sequencer's one executor only decodes. */
const DECODING: Assignment = { workers: [0], decoders: [0], pools: {} };

export interface SequencerHooks {
  /** Nothing new is sent while this holds. */
  held(): boolean;
  /** How many messages the cluster's replicas could work on at once. */
  appetite(plan: Plan): number;
  /** All epochs under the plan are finished, and the next plan follows. */
  drained(plan: Plan): void;
  /** Gives the node a way to read lag and latency, for as long as it has the sequencer. */
  timed(read: () => TimingStatus): void;
}

export async function runSequencer(
  context: NodeContext,
  workers: Workers,
  hooks: SequencerHooks,
  attempt: Attempt,
): Promise<void> {
  const transactor = await takeOver(context, SEQUENCER, attempt);
  await attempt.unlessEnding(context.control.table.catchUp());
  await new ClusterSequencer(context, workers.lease(attempt), transactor, hooks, attempt).run();
}

function firstSummary(): SequencerSummary {
  const journal = { offset: 0, skip: 0, seq: 1, epoch: 0 };
  const plan = { revision: 1, follows: 0, since: 1, sinceEpoch: 0, pausedMs: 0, tasks: [] };
  return { ...journal, ...plan, sources: {}, wall: 0, totals: {}, retried: [], rounds: [] };
}

class ClusterSequencer {
  private readonly summary: SequencerSummary;
  private readonly sequencer: Sequencer;
  private readonly log: KafkaLogReader;
  private readonly cutter: EpochCutter;
  private readonly ticks: TickMerger;
  private readonly window = new Window(() => this.hooks.appetite(this.plan));
  private readonly telemetry: EpochTelemetry;
  /** The epochs of the round that are decoded. */
  private readonly decoded: EpochInFlight[] = [];
  private plan!: Plan;
  private stages!: Stages;

  constructor(
    private readonly context: NodeContext,
    private readonly lease: WorkerLease,
    private readonly transactor: Pick<Transactor, 'commit'>,
    private readonly hooks: SequencerHooks,
    private readonly attempt: Attempt,
  ) {
    const summary = structuredClone(context.progress.sequencer) ?? firstSummary();
    const clock = new Clock(structuredClone(summary.clock));
    this.summary = summary;
    this.sequencer = new Sequencer(
      () => lease.thread,
      clock,
      summary.epoch,
      (epoch) => this.decoded.push(epoch),
    );
    this.telemetry = new EpochTelemetry(context.spec.prefix);
    this.log = new KafkaLogReader(context, attempt, summary, (...entry) => this.telemetry.journalled(...entry));
    this.cutter = new EpochCutter(this.log, summary.seq);
    this.ticks = new TickMerger(summary);
  }

  async run(): Promise<void> {
    const { context, attempt, summary, window, cutter, hooks } = this;
    const { timing } = this.telemetry;
    this.follow(context.control.plan(summary.revision) as NextPlan);
    await this.startDecoding();
    recountAfterGaps(context, summary.totals, attempt).catch(attempt.fail);
    hooks.timed(() => timing.status(cutter.hasEntries && (window.room === 0 || hooks.held())));
    await this.commit();
    // What the last holder left in flight is of unknown size.
    await attempt.until(() => attempt.ending || this.drained);

    const nextPlan = (): NextPlan | undefined => context.control.plan(summary.revision + 1);
    const mayCut = (): boolean => {
      this.finished(context.progress.through(summary.tasks));
      return cutter.hasEntries && window.room > 0 && !hooks.held();
    };
    while (!attempt.ending) {
      await attempt.until(() => attempt.ending || nextPlan() !== undefined || mayCut());
      const [began, next] = [performance.now(), nextPlan()];
      if (attempt.ending) return;
      await (next ? this.switchTo(next) : this.runRound());
      await attempt.until(() => attempt.ending, began + ROUND_MS - performance.now());
    }
  }

  private get drained(): boolean {
    const { epoch, sinceEpoch, tasks } = this.summary;
    return epoch === sinceEpoch || this.context.progress.through(tasks) >= epoch - 1;
  }

  /** Every task has finished the epochs up to this one. */
  private finished(through: number): void {
    this.window.finished(through, performance.now());
    this.telemetry.timing.completed(through);
  }

  private follow({ plan }: NextPlan): void {
    this.plan = plan;
    this.stages = cutIntoStages(plan, this.context.spec.partitions);
    this.summary.tasks = tasksOf(this.stages.values());
    this.sequencer.follow(plan, topologyOf(plan));
  }

  private async startDecoding(): Promise<void> {
    this.lease.takePlan(this.plan);
    await this.attempt.during(this.lease.startDecoding((event) => this.sequencer.hear(event)));
  }

  private async runRound(): Promise<void> {
    const { window, cutter, sequencer } = this;
    for (
      let bytes = 0, { room } = window;
      cutter.hasEntries && room > 0 && !window.isFull && bytes < MAX_ROUND_BYTES;
    ) {
      if (!cutter.loaded) await cutter.load();
      const cut = cutter.cut(room, Infinity);
      room -= cut.messages;
      bytes += cut.entries.length;
      window.sent(sequencer.nextEpoch, cut.messages, cutter.hasEntries, performance.now());
      cut.traced = this.telemetry.launched(sequencer.nextEpoch, cut);
      this.ticks.merge(cut, this.plan);
      sequencer.launch(cut, false, DECODING, this.lease.watched());
    }
    await this.commitRound();
  }

  private async commitRound(): Promise<void> {
    const { summary, sequencer } = this;
    await this.attempt.until(() => sequencer.size === 0);
    const epochs = this.decoded.splice(0);
    const transaction = new Transaction(SEQUENCER, this.context.topics, this.stages, summary.totals);
    const tallies: SequencerSummary['rounds'][number]['tallies'] = {};
    for (const report of epochs.flatMap(({ reports }) => reports as StageReport[])) {
      transaction.add(report, this.plan);
      for (const id in report.tallies) {
        const [sofar, tally] = [tallies[id] ?? { in: 0, out: 0 }, report.tallies[id]];
        tallies[id] = { in: sofar.in + tally.in, out: sofar.out + tally.out };
      }
    }
    transaction.mark(epochs.map((epoch) => this.markerOf(epoch)));
    transaction.store(this.log.passTo(this.cutter.next));

    const letters = epochs.flatMap(({ retries }) => retries?.letters ?? []);
    if (letters.length > 0) summary.retried = new NumberSet(summary.retried).with(letters).runs;
    const finished = this.context.progress.through(summary.tasks);
    summary.epoch = sequencer.nextEpoch;
    summary.rounds = [
      ...summary.rounds.filter(({ through }) => through > finished),
      { through: summary.epoch - 1, tallies },
    ];
    await this.commit(transaction.all());
  }

  private markerOf({ epoch, first, last, flush, traced, times = {}, nextTimes }: EpochInFlight): Marker {
    const { revision, follows } = this.summary;
    const optional = {
      ...(nextTimes && { nextWatermarks: nextTimes }),
      ...(flush && { flush: true }),
      ...(traced && { traced }),
    };
    return { epoch, first, last, revision, follows, watermarks: times, ...optional };
  }

  /** A change takes effect here, once every task has finished and committed its epochs. */
  private async switchTo(next: NextPlan): Promise<void> {
    const { summary, attempt } = this;
    const began = performance.now();
    if (next.flush?.length) {
      this.sequencer.launch(
        { ...this.cutter.cut(0, Infinity), flush: next.flush },
        false,
        DECODING,
        this.lease.watched(),
      );
      await this.commitRound();
    }
    await attempt.until(() => attempt.ending || this.drained);
    if (!this.drained) return;
    this.hooks.drained(this.plan);
    this.finished(Infinity);
    // A revision that ran no epoch was never seen by the tasks.
    const follows = summary.epoch === summary.sinceEpoch ? summary.follows : summary.revision;
    const pausedMs = Math.round(performance.now() - began);
    Object.assign(summary, {
      revision: next.plan.revision,
      follows,
      since: summary.seq,
      sinceEpoch: summary.epoch,
      pausedMs,
      rounds: [],
    });
    this.follow(next);
    // Tasks share the worker. If this sequencer has been fenced, its successor may yet send them epochs of the old plan.
    await this.commit();
    await this.startDecoding();
  }

  private commit(messages: Outgoing[] = []): Promise<void> {
    this.summary.clock = this.sequencer.clock.snapshot();
    return this.transactor.commit([...messages, this.context.progress.table.message(SEQUENCER, this.summary)]);
  }
}

const TARGET_MS = 1000;
const MAX_MESSAGES = 100_000;
const MAX_EPOCHS = 256;
/** A window that left in one round would also finish in one, and the replicas would idle until the next came. */
const ROUNDS_A_WINDOW = 4;

/**
 * Keeps about a second of work in flight, and enough to feed every replica. The rest waits in the journal. It goes by
 * how long epochs take, since most of that time is Kafka's, and no service's cost shows it.
 */
export class Window {
  private limit = 0;
  private messages = 0;
  private readonly epochs: { epoch: number; messages: number; crowded: boolean; sentAt: number; inFlight: number }[] =
    [];
  /** The quickest that an epoch with messages has been lately: what hops and one record cost with no queue. */
  private baseMs = Infinity;
  /** The late epoch that last made the window smaller. */
  private cut = { at: 0, tookMs: Infinity, inFlight: 0, inVain: false };

  /** `floor` is how many messages the replicas could work on at once. */
  constructor(private readonly floor: () => number) {}

  /** How many messages the next round may hold. */
  get room(): number {
    const limit = Math.max(this.limit, 2 * this.floor());
    if (this.isFull) return 0;
    return Math.max(0, Math.min(limit - this.messages, Math.ceil(limit / ROUNDS_A_WINDOW)));
  }

  get isFull(): boolean {
    return this.epochs.length >= MAX_EPOCHS;
  }

  /** `crowded`: more was waiting, so a larger window would be used. */
  sent(epoch: number, messages: number, crowded: boolean, now: number): void {
    this.messages += messages;
    this.epochs.push({ epoch, messages, crowded, sentAt: now, inFlight: this.messages });
  }

  finished(through: number, now: number): void {
    while (this.epochs.length > 0 && this.epochs[0].epoch <= through) {
      const { messages, crowded, sentAt, inFlight } = this.epochs.shift() as Window['epochs'][number];
      this.messages -= messages;
      if (messages === 0) continue;
      const tookMs = now - sentAt;
      this.baseMs = Math.min(this.baseMs, tookMs);
      if (tookMs <= this.baseMs + Math.max(TARGET_MS, this.baseMs)) {
        if (sentAt > this.cut.at) this.cut.inFlight = 0;
        if (crowded) this.limit = Math.min(MAX_MESSAGES, Math.max(this.limit, 2 * this.floor()) + messages);
      } else if (sentAt > this.cut.at) {
        // If two cuts in a row made it no quicker, the delay is not a queue's: a hop or a service has become slower for good.
        const inVain = inFlight <= 0.8 * this.cut.inFlight && tookMs >= 0.95 * this.cut.tookMs;
        if (inVain) this.baseMs *= 1.25;
        if ((inVain && this.cut.inVain) || inFlight <= 2 * this.floor())
          this.baseMs = Math.max(this.baseMs, tookMs - TARGET_MS / 2);
        this.limit = Math.floor(this.limit * 0.7);
        this.cut = { at: now, tookMs, inFlight, inVain };
      }
    }
  }
}
