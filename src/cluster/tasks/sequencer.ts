/**
 * One node at a time runs the sequencers: the trunk's, and one for each branch. Each has its input decoded in rounds of a
 * few epochs, and commits each round's batches with a marker for each epoch. So a cluster's results are those of one machine.
 */

import { NumberSet } from '../../base/number-set.js';
import type { Outgoing, Transactor } from '../../kafka/writers.js';
import {
  type Assignment,
  awaitsTables,
  Clock,
  type EpochInFlight,
  EpochTelemetry,
  type NextPlan,
  Sequencer,
} from '../../runtime/index.js';
import type { TimingStatus } from '../../telemetry/timing.js';
import { findBranch, TRUNK, withServicesOf } from '../../workflow/branches.js';
import type { Plan } from '../../workflow/plan.js';
import { topologyOf } from '../../workflow/topology.js';
import { type Attempt, takeOver } from '../attempt.js';
import type { NodeContext } from '../context.js';
import type { Marker, SequencerSummary, Switch } from '../formats.js';
import { isHeld } from '../history/handover.js';
import { checkpointRows, isCheckpointDue, keepsHistory, planKey } from '../history/kept.js';
import { isHandedOver } from '../parts.js';
import { sequencerKey } from '../progress.js';
import { cutIntoStages, type Stages, tasksOf } from '../stages.js';
import { Transaction } from './exchange.js';
import { BranchInput, journalInput, type SequencerInput } from './inputs.js';
import type { StageReport } from './stage-runner.js';
import { Window } from './window.js';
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
  /** All of the part's epochs under the plan are finished, and the next plan follows. */
  drained(plan: Plan): void;
  /** Gives the node a way to read the trunk's lag and latency, for as long as it has the sequencer. */
  timed(read: () => TimingStatus): void;
}

export async function runSequencer(
  context: NodeContext,
  workers: Workers,
  hooks: SequencerHooks,
  attempt: Attempt,
  part = TRUNK,
): Promise<void> {
  const { progress, control } = context;
  const transactor = await takeOver(context, sequencerKey(part), attempt);
  await attempt.unlessEnding(control.table.catchUp());
  const summary = structuredClone(progress.sequencerOf(part)) ?? firstSummary(progress.sequencer, part);
  if (!summary.branch?.ended) {
    const lease = workers.lease(attempt, part);
    await attempt.unlessEnding(attempt.until(() => lease.planOf(summary.revision) !== undefined));
    await new ClusterSequencer(context, part, summary, lease, transactor, hooks, attempt).run();
  }
  // A branch's role goes once this node has read that it has ended.
  await attempt.until(() => attempt.ending);
}

/** A branch begins where the trunk took the first plan that has it. */
function firstSummary(trunk: SequencerSummary | undefined, part: number): SequencerSummary {
  const first = trunk?.switches?.find(({ branches }) => branches.includes(part));
  const { revision = 1, since = 1 } = first ?? {};
  const input = { offset: 0, skip: 0, seq: since, epoch: 0 };
  const plan = { revision, follows: 0, since, sinceEpoch: 0, pausedMs: 0, tasks: [] };
  const branch = first && { branch: { through: since - 1, epoch: first.sinceEpoch, logs: {} } };
  return { ...input, ...plan, sources: {}, wall: 0, totals: {}, retried: [], rounds: [], ...branch };
}

class ClusterSequencer {
  private readonly sequencer: Sequencer;
  private readonly input: SequencerInput;
  private readonly window = new Window(() => this.hooks.appetite(withServicesOf(this.plan, this.part)));
  private readonly telemetry: EpochTelemetry;
  /** The epochs of the round that are decoded. */
  private readonly decoded: EpochInFlight[] = [];
  /** By epoch, the `keep` of its marker. */
  private readonly keeps = new Map<number, number>();
  private keptAt = 0;
  private plan!: Plan;
  private stages!: Stages;

  constructor(
    private readonly context: NodeContext,
    private readonly part: number,
    private readonly summary: SequencerSummary,
    private readonly lease: WorkerLease,
    private readonly transactor: Pick<Transactor, 'commit'>,
    private readonly hooks: SequencerHooks,
    private readonly attempt: Attempt,
  ) {
    const clock = new Clock(structuredClone(summary.clock));
    this.sequencer = new Sequencer(
      () => lease.thread,
      clock,
      summary.epoch,
      (epoch) => this.decoded.push(epoch),
    );
    this.telemetry = new EpochTelemetry(context.spec.prefix);
    this.input =
      part === TRUNK
        ? journalInput(context, attempt, summary, this.telemetry)
        : new BranchInput(context, attempt, summary, part);
  }

  async run(): Promise<void> {
    const { context, attempt, summary, window, input, hooks, part } = this;
    const { timing } = this.telemetry;
    this.follow();
    await this.startDecoding();
    if (part === TRUNK) hooks.timed(() => timing.status(input.hasEntries && (window.room === 0 || hooks.held())));
    const isFirst = part === TRUNK && summary.seq === 1 && keepsHistory(this.plan);
    await this.commit([], isFirst);
    // What the last holder left in flight is of unknown size.
    await attempt.until(() => attempt.ending || this.drained);

    const nextPlan = (): NextPlan | undefined => {
      const next = context.control.plan(summary.revision + 1);
      return next && input.isDue(next.plan) ? next : undefined;
    };
    const mayCut = (): boolean => {
      this.finished(context.progress.through(summary.tasks));
      return (
        input.hasEntries && window.room > 0 && !hooks.held() && !this.awaitsTables && summary.held !== summary.revision
      );
    };
    while (!attempt.ending && !summary.branch?.ended) {
      await attempt.until(() => attempt.ending || isHandedOver(context, this.plan, part));
      await attempt.until(() => attempt.ending || nextPlan() !== undefined || this.owesHold || mayCut());
      const [began, next] = [performance.now(), nextPlan()];
      if (attempt.ending) return;
      if (next) await this.switchTo(next);
      else if (this.owesHold) await this.hold();
      else if (!(await this.runRound())) continue;
      await attempt.until(() => attempt.ending, began + ROUND_MS - performance.now());
    }
  }

  private get owesHold(): boolean {
    const { context, summary, part } = this;
    return part === TRUNK && summary.held !== summary.revision && isHeld(context, summary.revision);
  }

  private hold(): Promise<void> {
    this.summary.held = this.summary.revision;
    return this.commit();
  }

  private get awaitsTables(): boolean {
    const { context, plan, part } = this;
    if (!plan.tableIds) return false;
    return awaitsTables(context.tables().store, withServicesOf(plan, part), context.control.last?.plan ?? plan);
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

  private follow(): void {
    const { context, summary, part } = this;
    const plan = this.lease.planOf(summary.revision) as Plan;
    this.plan = plan;
    this.stages = cutIntoStages(plan, context.spec.partitions, part);
    summary.tasks = tasksOf(this.stages.values());
    this.input.follow(plan);
    this.sequencer.follow(plan, topologyOf(plan));
    if (part !== TRUNK || summary.switches?.at(-1)?.revision === plan.revision) return;
    const { revision, since, sinceEpoch, switches = [] } = summary;
    const taken: Switch = { revision, since, sinceEpoch, branches: plan.branches?.map(({ id }) => id) ?? [] };
    summary.switches = [...switches.filter((old) => old.revision >= context.progress.oldestRevision), taken];
  }

  private async startDecoding(): Promise<void> {
    this.lease.takePlan(this.plan);
    await this.attempt.during(this.lease.startDecoding((event) => this.sequencer.hear(event)));
  }

  /** Says whether there was an epoch to cut. What a branch loads may be too little for one. */
  private async runRound(): Promise<boolean> {
    const { window, input, sequencer, keeps } = this;
    const isDue = this.part === TRUNK && isCheckpointDue(this.context, this.plan, this.keptAt);
    for (
      let bytes = 0, { room } = window;
      input.hasEntries && room > 0 && !window.isFull && bytes < MAX_ROUND_BYTES && keeps.size === 0;
    ) {
      if (!input.loaded) await input.load();
      if (!input.loaded) continue;
      const cut = input.cut(room);
      // At a tick, the summary has all that the next tick is worked out from.
      const keep = isDue && cut.tick ? cut.last : cut.keep;
      if (keep !== undefined) keeps.set(sequencer.nextEpoch, keep);
      room -= cut.messages;
      bytes += cut.entries.length;
      window.sent(sequencer.nextEpoch, cut.messages, input.hasEntries, performance.now());
      cut.traced = this.telemetry.launched(sequencer.nextEpoch, cut);
      sequencer.launch(cut, false, DECODING, this.lease.watched());
    }
    if (sequencer.nextEpoch === this.summary.epoch) return false;
    await this.commitRound();
    return true;
  }

  private async commitRound(): Promise<void> {
    const { summary, sequencer } = this;
    await this.attempt.until(() => sequencer.size === 0);
    const epochs = this.decoded.splice(0);
    const transaction = new Transaction(sequencerKey(this.part), this.context.topics, this.stages, summary.totals);
    const tallies: SequencerSummary['rounds'][number]['tallies'] = {};
    for (const report of epochs.flatMap(({ reports }) => reports as StageReport[])) {
      transaction.add(report, this.plan);
      for (const id in report.tallies) {
        const [sofar, tally] = [tallies[id] ?? { in: 0, out: 0 }, report.tallies[id]];
        tallies[id] = { in: sofar.in + tally.in, out: sofar.out + tally.out };
      }
    }
    transaction.mark(epochs.map((epoch) => this.markerOf(epoch)));
    transaction.store(this.input.pass());

    const letters = epochs.flatMap(({ retries }) => retries?.letters ?? []);
    if (letters.length > 0) summary.retried = new NumberSet(summary.retried).with(letters).runs;
    const finished = this.context.progress.through(summary.tasks);
    summary.epoch = sequencer.nextEpoch;
    summary.rounds = [
      ...summary.rounds.filter(({ through }) => through > finished),
      { through: summary.epoch - 1, at: epochs[0].logged?.at, tallies },
    ];
    await this.commit(transaction.all(), this.part === TRUNK && this.keeps.size > 0);
    this.keeps.clear();
    this.input.committed?.();
  }

  private markerOf({ epoch, first, last, flush, traced, times = {}, nextTimes }: EpochInFlight): Marker {
    const { revision, follows } = this.summary;
    const optional = {
      ...(nextTimes && { nextWatermarks: nextTimes }),
      ...(flush && { flush: true }),
      ...(traced && { traced }),
      ...(this.keeps.has(epoch) && { keep: this.keeps.get(epoch) }),
    };
    return { epoch, first, last, revision, follows, watermarks: times, ...optional };
  }

  /** A change takes effect here, once every task has finished and committed its epochs. */
  private async switchTo(next: NextPlan): Promise<void> {
    const { summary, attempt } = this;
    const began = performance.now();
    const flush = this.input.flush(next);
    if (flush) {
      this.sequencer.launch(flush, false, DECODING, this.lease.watched());
      await this.commitRound();
    }
    await attempt.until(() => attempt.ending || this.drained);
    if (!this.drained) return;
    this.hooks.drained(withServicesOf(this.plan, this.part));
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
    if (summary.branch && !findBranch(next.plan, this.part)) {
      summary.branch.ended = true;
      return this.commit();
    }
    this.follow();
    // Tasks share the worker. If this sequencer has been fenced, its successor may yet send them epochs of the old plan.
    const placed = this.part === TRUNK && keepsHistory(next.plan);
    await this.commit(placed ? [this.context.progress.table.message(planKey(summary.revision), summary.since)] : []);
    await this.startDecoding();
  }

  private async commit(messages: Outgoing[] = [], keepsCheckpoint = false): Promise<void> {
    if (this.part === TRUNK) this.summary.clock = this.sequencer.clock.snapshot();
    if (keepsCheckpoint) this.keptAt = this.context.clock.now();
    return this.transactor.commit([
      ...messages,
      ...(keepsCheckpoint ? await checkpointRows(this.context, this.plan, this.summary) : []),
      this.context.progress.table.message(sequencerKey(this.part), this.summary),
    ]);
  }
}
