/**
 * The loop of one machine, for the trunk or for one branch. Every epoch runs under exactly one plan. At a change, the epochs in flight finish, the
 * workers take the new plan, and the next epoch starts at the stored position. Replay after a crash is the same loop.
 */

import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import type { Condition } from '../../base/waiting.js';
import type { Checkpoint, CheckpointChanges } from '../../storage/contracts.js';
import { abandonedServices, findBranch, handsOver } from '../../workflow/branches.js';
import type { Branch, Plan } from '../../workflow/plan.js';
import { replacedServices } from '../../workflow/plan-next.js';
import { isRepeatable, type TopologyNode, tableOf, topologyOf } from '../../workflow/topology.js';
import type { Tuning } from '../public/handles.js';
import type { Layout } from '../public/scaling.js';
import { Clock } from '../time/clock.js';
import type { BranchCutter } from './branch-log.js';
import { CheckpointTiming } from './checkpoint-timing.js';
import { Committer, type CommitterOptions } from './committer.js';
import { type Cut, type Cutter, EpochCutter, surveyEntries } from './epochs.js';
import type { EpochEvent, EpochReport, NodeOutput } from './exchange.js';
import { Gathering, gatheringMs, Pacer } from './pacer.js';
import type { Schedule } from './plan-log.js';
import { Progress, summaryOf } from './progress.js';
import { assign, onlyResizesQueues, stepTowards } from './routing.js';
import type { EpochTelemetry } from './sequencer.js';
import { type EpochInFlight, Sequencer } from './sequencer.js';
import { awaitsTables, versionsAt } from './table-feed.js';
import {
  type Death,
  type Setup,
  tableReaders,
  WorkerGroup,
  type WorkerGroupOptions,
  workersOfReaders,
} from './worker-group.js';

const MAX_EPOCHS = 64;
/** A worker decodes all that it is given before it hears of a tick, and records that wait outlive the young generation. */
const WAITING_TICKS_PER_DECODER = 2;
const HOLD_BACK_MS = 5;
/** Packing so many takes about 15 ms. */
const KEYS_AT_ONCE = 4000;

interface Staged {
  setup: Setup;
  layout: Layout;
}

export interface EpochObserver {
  /** The outputs of which the next epoch is to bring back a copy. */
  watched(setup: Setup): NodeOutput[] | undefined;
  landed(epoch: EpochInFlight): void;
}

export interface CoordinatorOptions extends Omit<WorkerGroupOptions, 'listener'>, CommitterOptions {
  /** Its messages come by the clock, so they may gather for the plan's latency. */
  live?: boolean;
  plans: Schedule;
  /** The trunk, or a branch's id. Left out: it runs the whole plan. */
  part?: number;
  /** What a branch reads in place of the journal. */
  input?: BranchCutter;
  /** Whether it may take the plan for this entry. Other parts may still have nodes that the plan gives it. */
  mayTake?(seq: number): boolean;
  mayCheckpoint?(): boolean;
  checkpoint?: Checkpoint;
  /** Notified by the owner when the journal or the plans change, and by the coordinator when it gets further. */
  changed: Condition;
  tuning: Tuning;
  /** Why no epoch may be handed out, and the last entry that a full journal gives up. */
  budgets?: { readonly epochProblem: string | undefined; readonly dropThrough: number };
  observer?: EpochObserver;
  telemetry?: EpochTelemetry;
  /** Entries to run one at a time, to find the one that kills a worker. */
  singly?: { from: number; through: number };
  layoutFor(plan: Plan, current: Layout | undefined): Layout;
  progressed?(): void;
  checkpointed?(seq: number): void;
  workerDied(death: Death): void;
}

/** Runs a workflow from a checkpoint until it is stopped. After a worker's death it is replaced, not repaired. */
export class Coordinator {
  readonly progress: Progress;
  readonly workers: WorkerGroup;
  /** Unset until the workers first have a plan. */
  setup: Setup | undefined;
  layout: Layout | undefined;
  /** How long the last change left the workers with nothing to do. */
  pausedMs = 0;
  checkpointSeq: number;
  /** State is on its way between workers. */
  installing = false;
  private readonly cutter: Cutter;
  private readonly sequencer: Sequencer;
  readonly clock: Clock;
  private readonly pacer = new Pacer();
  readonly gathering = new Gathering(() => this.options.changed.notify());
  private readonly timing: CheckpointTiming;
  private readonly committer: Committer;
  private staged: Staged | undefined;
  private wished: Layout | undefined;
  private awaited: Plan | undefined;
  private repeatable = false;
  private readers: TopologyNode[] = [];
  private drainedAt = 0;
  /** Between two steps of a rescale, the entries up to this one have their turn. */
  private movesAfter = 0;
  private checkpointing: Promise<void> | 'in flight' | undefined;
  private checkpointWanted = false;
  /** How far the first timer lay ahead of the clock at the last epoch. */
  private firstTimerMs = 0;
  /** New code, or a value that belongs to no record, waits for a tick. */
  private tickWanted = true;
  /** A gap's checkpoint is not yet stored. */
  private dropping = false;
  private stopped = false;

  constructor(private readonly options: CoordinatorOptions) {
    const { log, checkpoint } = options;
    this.progress = new Progress(checkpoint);
    this.checkpointSeq = this.progress.seq;
    this.timing = new CheckpointTiming(options.tuning.checkpointMs);
    this.cutter = options.input ?? new EpochCutter(log, this.progress.seq + 1);
    this.clock = new Clock(summaryOf(checkpoint).clock);
    this.committer = new Committer(options, () => {
      this.sequencer.finishReady();
      options.changed.notify();
    });
    const listener = { event: (event: EpochEvent): void => this.hear(event), died: options.workerDied };
    this.workers = new WorkerGroup({ ...options, listener });
    this.sequencer = new Sequencer(
      (at) => this.workers.thread(at),
      this.clock,
      0,
      (epoch) => this.land(epoch),
      (epoch) => !this.stopped && this.committer.mayLand(epoch),
    );
  }

  /** The first entry not yet handed out. */
  get position(): number {
    return this.cutter.next;
  }

  /** A plan or layout is on its way in. */
  get busy(): boolean {
    return this.staged !== undefined || this.setup?.plan !== this.options.plans.latest;
  }

  /** There is no room for more output, or a table has yet to be loaded. */
  get held(): boolean {
    const { tables, plans } = this.options;
    const readers = this.readers.map(({ name }) => name);
    if (tables && readers.length > 0 && awaitsTables(tables, (this.setup as Setup).plan, plans.latest, readers))
      return true;
    return !this.committed && this.options.budgets?.epochProblem !== undefined;
  }

  /** For how long a tick that only tells the time could bring nothing about. */
  get needsTickInMs(): number {
    const isWatched = this.setup && this.options.observer?.watched(this.setup);
    return this.tickWanted || this.busy || this.timing.isOwed || isWatched ? 0 : this.firstTimerMs;
  }

  /** Resolves when stopped, and rejects if the journal cannot be read or the workers cannot take a plan. */
  async run(): Promise<void> {
    while (!this.stopped) {
      const step = this.nextStep();
      await (step ? step() : this.options.changed.until(() => this.stopped || this.nextStep() !== undefined));
    }
  }

  /** Starts the threads and sends the code that a plan will need, while the present one runs. Not while `busy`. */
  async prepare(plan: Plan, layout = this.options.layoutFor(plan, this.layout)): Promise<void> {
    const { part } = this.options;
    const topology = topologyOf(plan, part);
    const setup = { plan, part, topology, assignment: assign(topology, layout, this.setup?.assignment) };
    if (!this.setup) this.workers.restore(setup);
    await this.workers.prepare(this.stepTo(setup));
    this.staged = { setup, layout };
  }

  /** Resolves once the workers are ready; the layout is in force when `busy` is over. */
  async relayout(layout: Layout): Promise<void> {
    const before = this.setup as Setup;
    const after = { ...before, assignment: assign(before.topology, layout, before.assignment) };
    await this.workers.prepare(after);
    const keepsTables = isDeepStrictEqual(workersOfReaders(before), workersOfReaders(after));
    if (!keepsTables || !onlyResizesQueues(before.assignment, after.assignment)) this.staged = { setup: after, layout };
    else {
      await this.workers.extend(before, after, { times: this.sequencer.times, nextEpoch: 0 });
      this.adopt(after, layout, false);
    }
    this.options.changed.notify();
  }

  /** The same for a branch, whose changes of plan come at any time. It is done between two of its epochs. */
  wish(layout: Layout): void {
    this.wished = isDeepStrictEqual(layout, this.staged?.layout ?? this.layout) ? undefined : layout;
    if (this.wished) this.options.changed.notify();
  }

  /** Calls that hang are given up while this plan, or a stored one, waits for the records in flight. */
  hurryFor(awaited: Plan | undefined): void {
    this.awaited = awaited;
    const { input, plans } = this.options;
    // No change waits for a branch.
    const hurried = input ? abandonedServices : replacedServices;
    if (this.setup) this.workers.hurry(hurried(this.setup.plan, awaited ?? plans.latest));
  }

  /** Takes back a `prepare` whose plan could not be stored. */
  abandon(): void {
    if (this.setup && this.layout) this.staged = { setup: this.setup, layout: this.layout };
  }

  requestCheckpoint(): void {
    if (this.checkpointWanted) return;
    this.checkpointWanted = true;
    this.options.changed.notify();
  }

  async stop(): Promise<void> {
    this.stopped = true;
    this.options.changed.notify();
    await Promise.all([this.workers.stop(), this.checkpointing]);
  }

  private nextStep(): (() => Promise<void> | void) | undefined {
    const { cutter, sequencer, setup } = this;
    const plan = this.options.plans.at(cutter.next);
    if (this.wished && plan === setup?.plan && !this.staged) return () => this.takeWish();
    const moves = this.staged?.setup.plan === plan;
    const step = plan !== setup?.plan || (moves && cutter.next > this.movesAfter) ? undefined : this.nextEpoch(setup);
    const installs = plan !== setup?.plan || moves;
    if (step || !installs || sequencer.size > 0) return step;
    const { part, mayTake } = this.options;
    if (plan === setup?.plan) return () => this.install(plan);
    // The next holder of a node takes its state from the checkpoint.
    if (setup && part !== undefined && this.checkpointSeq < cutter.next - 1 && handsOver(setup.plan, plan, part))
      return this.mayCheckpoint ? () => this.launch(0, true) : undefined;
    return mayTake?.(cutter.next) === false ? undefined : () => this.install(plan);
  }

  private takeWish(): Promise<void> {
    const layout = this.wished as Layout;
    this.wished = undefined;
    return this.relayout(layout);
  }

  private nextEpoch(setup: Setup): (() => Promise<void> | void) | undefined {
    const { cutter, sequencer } = this;
    const { plans, budgets, log } = this.options;
    if (this.dropping || sequencer.size >= (this.singly ? 1 : MAX_EPOCHS)) return undefined;
    if (this.mayDrop && budgets && budgets.dropThrough >= cutter.next) return () => this.drop(budgets.dropThrough);
    const gathers = !cutter.loaded && this.gathering.holdsBack(log.readable - cutter.next);
    if (cutter.hasEntries && !gathers && cutter.next < plans.heldFrom && !this.held) {
      if (sequencer.messages >= this.pacer.limit) return undefined;
      if (sequencer.waitingTicks >= WAITING_TICKS_PER_DECODER * setup.assignment.decoders.length) return undefined;
      return cutter.loaded ? () => this.launch() : () => this.load();
    }
    return this.checkpointWanted && this.mayCheckpoint ? () => this.launch(0) : undefined;
  }

  private get mayCheckpoint(): boolean {
    return !this.checkpointing && this.options.mayCheckpoint?.() !== false;
  }

  /** The next entry is already behind stored output or a stored plan, so it must run whatever the budgets say. */
  private get committed(): boolean {
    const { next } = this.cutter;
    const { input, plans } = this.options;
    return !input && (next < (plans.stored.at(-1)?.seq ?? 0) || this.committer.isAnswered(next));
  }

  private get mayDrop(): boolean {
    return !this.checkpointing && !this.committed && this.options.plans.heldFrom === Infinity;
  }

  private async load(): Promise<void> {
    const { live, plans } = this.options;
    if ((await this.cutter.load()) && live) this.gathering.caughtUp(gatheringMs(plans.latest));
  }

  private async drop(through: number): Promise<void> {
    const gap = await surveyEntries(this.options.log, this.cutter.next, through);
    // A change may have claimed this position meanwhile.
    if (this.stopped || !this.mayDrop || this.busy) return;
    (this.cutter as EpochCutter).skipTo(through + 1);
    this.dropping = true;
    this.checkpointing = 'in flight';
    this.handOut({ ...this.cutter.cut(0, through), gap }, true);
  }

  private get singly(): boolean {
    const { singly } = this.options;
    return singly !== undefined && this.cutter.next >= singly.from && this.progress.seq < singly.through;
  }

  private async install(plan: Plan): Promise<void> {
    const began = Math.max(this.drainedAt, this.setup?.plan === plan ? performance.now() : this.options.plans.heldAt);
    this.installing = true;
    if (this.staged?.setup.plan !== plan) await this.prepare(plan);
    const { setup: target, layout } = this.staged as Staged;
    const setup = this.stepTo(target);
    if (setup !== target) await this.workers.prepare(setup);
    const { input, part } = this.options;
    input?.follow(findBranch(plan, part as number) as Branch);
    // The trunk's clock also serves the branches.
    this.sequencer.follow(plan, plan.branches ? topologyOf(plan) : setup.topology);
    await this.workers.install(this.setup, setup, { times: this.sequencer.times, nextEpoch: this.sequencer.nextEpoch });
    this.installing = false;
    if (plan !== this.setup?.plan) this.wished = undefined;
    this.pausedMs = Math.max(this.movesAfter > 0 ? this.pausedMs : 0, performance.now() - began);
    if (setup === target) this.staged = undefined;
    this.movesAfter = this.staged ? Math.min(this.options.log.readable, this.cutter.next + this.pacer.limit) : 0;
    const newCode = !isDeepStrictEqual(this.setup?.plan.deployments, plan.deployments);
    this.adopt(setup, this.staged ? (this.layout as Layout) : layout, newCode);
  }

  /** Key groups change workers a few at a time, so that output never stops for long. */
  private stepTo(target: Setup): Setup {
    const { setup, progress } = this;
    if (!setup) return target;
    const keysOf = (id: number): number => {
      const [old, now] = [setup, target].map(({ plan, topology }) => tableOf(plan, topology.get(id) as TopologyNode));
      return old === now ? (progress.keys[id] ?? 0) : 0;
    };
    const assignment = stepTowards(setup.assignment, target.assignment, keysOf, this.keysAtOnce);
    return assignment === target.assignment ? target : { ...target, assignment };
  }

  private get keysAtOnce(): number {
    return this.options.tuning.keysAtOnce ?? KEYS_AT_ONCE;
  }

  private adopt(setup: Setup, layout: Layout, newCode: boolean): void {
    // The plan before, its code and its removed sinks are kept until a checkpoint has passed them.
    if (this.setup?.plan !== setup.plan && this.options.plans.stored.length > 1) this.timing.owe();
    if (this.setup?.plan !== setup.plan) this.gathering.release();
    this.tickWanted = true;
    this.setup = setup;
    this.layout = layout;
    this.repeatable = isRepeatable(setup.plan, setup.topology);
    this.readers = tableReaders(setup);
    this.pacer.follow(setup.plan, setup.topology, setup.assignment, newCode);
    this.hurryFor(this.awaited);
    this.options.progressed?.();
    this.options.changed.notify();
  }

  private launch(most = Infinity, checkpointWanted = this.checkpointWanted): Promise<void> | void {
    const { plans, tuning, singly } = this.options;
    const { next } = this.cutter;
    const marks = [...this.committer.replayMarks, plans.nextChangeAfter(next) - 1, (singly?.from ?? 0) - 1];
    const size = this.singly
      ? 1
      : (tuning.epochSize?.(this.options.input && this.options.part) ?? this.pacer.epochSize);
    if (size === 0) return sleep(HOLD_BACK_MS);
    const cut = this.cutter.cut(
      Math.min(size, most),
      Math.min(plans.heldFrom - 1, ...marks.filter((mark) => mark >= next)),
    );
    if (cut.last >= cut.first) cut.flush = plans.flushAfter(cut.last);
    if (cut.messages > 0 && !this.repeatable) this.timing.owe();
    const checkpoint = this.mayCheckpoint && (checkpointWanted || this.timing.isDue(cut.messages > 0));
    if (checkpoint) {
      this.checkpointing = 'in flight';
      this.checkpointWanted = false;
      this.timing.launched();
    }
    const providing = cut.last >= cut.first && this.readers.length > 0 && this.provideTables(cut);
    return providing ? providing.then(() => this.handOut(cut, checkpoint)) : this.handOut(cut, checkpoint);
  }

  private provideTables({ tick, logged }: Cut): Promise<unknown> | undefined {
    const { sequencer, readers } = this;
    const times = [...sequencer.timesInFlight, ...(logged ? [logged.times, logged.nextTimes] : [sequencer.times])];
    const needed = versionsAt(
      readers.map(({ id }) => id),
      times,
    );
    for (const [id, range] of needed) range[1] = Math.max(range[1], tick?.tables?.[id] ?? 0);
    return this.workers.provideTables(this.setup as Setup, needed);
  }

  private handOut(cut: Cut, checkpoint: boolean): void {
    const { observer, telemetry } = this.options;
    const setup = this.setup as Setup;
    if (cut.tick || cut.logged?.nextTimes) this.tickWanted = false;
    this.workers.expectWork(true);
    cut.mostKeys = this.keysAtOnce;
    cut.traced = telemetry?.launched(this.sequencer.nextEpoch, cut);
    this.sequencer.launch(cut, checkpoint, setup.assignment, observer?.watched(setup));
  }

  private hear(event: EpochEvent): void {
    if (event.type === 'untracked') this.tickWanted = true;
    this.sequencer.hear(event);
    this.options.changed.notify();
  }

  private land(epoch: EpochInFlight): void {
    const { storageFailed, observer, telemetry } = this.options;
    telemetry?.landed(epoch);
    const { commit, tallies } = this.progress.take(epoch, this.setup as Setup);
    this.pacer.observe(epoch.messages, tallies);
    if (!epoch.checkpoint) this.timing.landed(epoch.last + 1 - epoch.first, tallies);
    // A branch knows the time only from its logs.
    if (!epoch.logged || epoch.logged.times)
      this.firstTimerMs = Math.min(...epoch.reports.map(({ firstTimerMs = Infinity }) => firstTimerMs));
    this.committer.storeOutput(commit, this.repeatable);
    if (commit.checkpoint)
      this.checkpointing = this.storeCheckpoint(commit.checkpoint, epoch.reports).catch(storageFailed);
    if (this.sequencer.size === 0) {
      this.drainedAt = performance.now();
      this.workers.expectWork(false);
    }
    this.options.progressed?.();
    observer?.landed(epoch);
  }

  private async storeCheckpoint(checkpoint: CheckpointChanges, reports: EpochReport[]): Promise<void> {
    const { seq } = checkpoint;
    const owes = reports.some(({ owesChanges }) => owesChanges);
    const owed = owes ? this.workers.collectChanges(this.keysAtOnce) : Promise.resolve([]);
    if (!(await this.committer.storeCheckpoint(checkpoint, owed))) return;
    this.checkpointing = undefined;
    this.dropping = false;
    this.timing.stored();
    this.checkpointSeq = seq;
    this.options.checkpointed?.(seq);
    this.options.changed.notify();
  }
}
