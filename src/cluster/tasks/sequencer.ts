/**
 * The rule: one node at a time cuts the journal into epochs, and gives each its plan and its watermarks. All that
 * follows is ordered by those, so a cluster's results are those of one machine.
 */
import type { Outgoing, Transactor } from '../../kafka/writers.js';
import type { Cut } from '../../runtime/executor/epochs.js';
import type { NextPlan } from '../../runtime/executor/plan-log.js';
import { hasEarly } from '../../runtime/time/senders.js';
import { Timing, type TimingStatus } from '../../telemetry/timing.js';
import type { Plan } from '../../workflow/plan.js';
import { type Attempt, takeOver } from '../attempt.js';
import type { NodeContext } from '../context.js';
import type { SequencerSummary } from '../formats.js';
import { SEQUENCER } from '../progress.js';
import { cutIntoStages, type Stages, tasksOf } from '../stages.js';
import type { Seat, Workers } from '../workers.js';
import { Dispatch } from './dispatch.js';
import { JournalFeed } from './journal-feed.js';
import { firstSummary, Marking } from './marking.js';
import { recountAfterGaps } from './recount.js';
import { Window } from './window.js';

/** Every round costs each task a transaction for each stage, so rounds are not made as short as they could be. */
const ROUND_MS = 100;
const MAX_ROUND_BYTES = 4_000_000;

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
  await new Sequencer(context, workers.seat(attempt), transactor, hooks, attempt).run();
}

class Sequencer {
  private readonly summary: SequencerSummary;
  private readonly marking: Marking;
  private readonly window = new Window(() => this.hooks.appetite(this.plan));
  private readonly timing = new Timing();
  private plan!: Plan;
  private stages!: Stages;

  constructor(
    private readonly context: NodeContext,
    private readonly seat: Seat,
    private readonly transactor: Transactor,
    private readonly hooks: SequencerHooks,
    private readonly attempt: Attempt,
  ) {
    this.summary = structuredClone(context.progress.sequencer) ?? firstSummary();
    this.marking = new Marking(this.summary);
    this.follow(context.control.plan(this.summary.revision) as NextPlan);
  }

  async run(): Promise<void> {
    const { context, attempt, summary, window } = this;
    recountAfterGaps(context, summary.totals, attempt).catch(attempt.fail);
    const feed = new JournalFeed(context, attempt, summary);
    this.hooks.timed(() => this.timing.status(feed.hasEntries && (window.room === 0 || this.hooks.held())));
    await this.commit(this.dispatch());
    // What the last holder left in flight is of unknown size.
    await attempt.until(() => attempt.ending || this.drained);
    const nextPlan = (): NextPlan | undefined => context.control.plan(summary.revision + 1);
    const mayCut = (): boolean => {
      const through = context.progress.through(this.summary.tasks);
      window.finished(through, performance.now());
      this.timing.completed(through);
      return feed.hasEntries && window.room > 0 && !this.hooks.held();
    };
    while (!attempt.ending) {
      await attempt.until(() => attempt.ending || nextPlan() !== undefined || mayCut());
      const [began, next] = [performance.now(), nextPlan()];
      if (attempt.ending) return;
      if (next) await this.switchTo(next);
      else await this.send(this.cutRound(feed), feed.takeReports());
      await attempt.until(() => attempt.ending, began + ROUND_MS - performance.now());
    }
  }

  private get drained(): boolean {
    const { epoch, sinceEpoch } = this.summary;
    return epoch === sinceEpoch || this.context.progress.through(this.summary.tasks) >= epoch - 1;
  }

  private follow({ plan }: NextPlan): void {
    this.plan = plan;
    this.stages = cutIntoStages(plan, this.context.spec.partitions);
    this.summary.tasks = tasksOf(this.stages.values());
    this.marking.follow(plan);
    this.seat.takePlan(plan);
  }

  private cutRound(feed: JournalFeed): Cut[] {
    const { summary, window } = this;
    const cuts: Cut[] = [];
    for (let bytes = 0, { room } = window; feed.hasEntries && room > 0 && !window.isFull && bytes < MAX_ROUND_BYTES; ) {
      const cut = feed.cut(summary.seq, room);
      room -= cut.messages;
      window.sent(summary.epoch + cuts.length, cut.messages, feed.hasEntries, performance.now());
      this.timing.started(summary.epoch + cuts.length, cut);
      summary.seq = cut.last + 1;
      bytes += cut.entries.length;
      cuts.push(cut);
    }
    return cuts;
  }

  private async send(cuts: Cut[], reports: Outgoing[] = []): Promise<void> {
    const { summary } = this;
    this.marking.raiseArrivals(cuts);
    const epochs = cuts.map(({ first, entries, traced }, at) => ({
      epoch: summary.epoch + at,
      first,
      entries,
      traced,
    }));
    let decoded = await this.attempt.during(this.seat.decode(epochs));
    const marked = cuts.map((cut, at) => this.marking.mark(cut, decoded.eventTimes[at]));
    const markers = marked.map(({ marker }) => marker);
    if (decoded.eventTimes.some(hasEarly)) {
      const judged = epochs.map((epoch, at) => ({ ...epoch, refused: marked[at].refused }));
      decoded = await this.attempt.during(this.seat.decode(judged));
    }
    const dispatch = this.dispatch();
    dispatch.add(decoded, this.plan);
    dispatch.store(reports);
    const finished = this.context.progress.through(summary.tasks);
    const tallies = Object.entries(decoded.tallies).map(([id, tally]) => [id, { in: tally.in, out: tally.out }]);
    summary.rounds = summary.rounds.filter(({ through }) => through > finished);
    summary.rounds.push({ through: summary.epoch - 1, tallies: Object.fromEntries(tallies) });
    for (const parcel of dispatch.parcelsFor([...this.stages.values()])) parcel.markers = markers;
    await this.commit(dispatch);
  }

  private async switchTo(next: NextPlan): Promise<void> {
    const { summary, attempt } = this;
    const began = performance.now();
    if (next.flush?.length) {
      await this.send([
        { first: summary.seq, last: summary.seq - 1, messages: 0, entries: new Uint8Array(0), flush: next.flush },
      ]);
    }
    await attempt.until(() => attempt.ending || this.drained);
    if (!this.drained) return;
    this.hooks.drained(this.plan);
    this.window.finished(Infinity, performance.now());
    this.timing.completed(Infinity);
    // A revision that ran no epoch was never seen by the tasks.
    const follows = summary.epoch === summary.sinceEpoch ? summary.follows : summary.revision;
    const pausedMs = Math.round(performance.now() - began);
    Object.assign(summary, {
      revision: next.plan.revision,
      follows,
      since: summary.seq,
      sinceEpoch: summary.epoch,
      pausedMs,
    });
    summary.rounds = [];
    this.follow(next);
    await this.commit(this.dispatch());
  }

  private dispatch(): Dispatch {
    return new Dispatch(SEQUENCER, this.context.topics, this.stages, this.summary.totals);
  }

  private commit(dispatch: Dispatch): Promise<void> {
    this.marking.save();
    return this.transactor.commit([...dispatch.all(), this.context.progress.table.message(SEQUENCER, this.summary)]);
  }
}
