import { isDeepStrictEqual } from 'node:util';
import { groupOf } from '../../base/key-groups.js';
import { joinCensus } from '../../formats/codec.js';
import { callbacksOf } from '../subscription/graph.js';
import { MOST_OVERLAP } from '../subscription/nature.js';
import type { NodeTime } from '../time/node-time.js';
import type { Batch } from './batch.js';
import { BroadcastState } from './broadcast-state.js';
import { type Cell, dueOf, type KeyEntry } from './cells.js';
import { STAGED_INPUT, type StagedRecord } from './decode.js';
import { type Job, OpenJob, OutcomeBuilder, type TurnListener } from './job.js';
import { KeyQueues, type TurnRunner } from './key-queues.js';
import { END } from './key-turns.js';
import { KeyedState } from './keyed-state.js';
import { MaxKeysError, type Program, SOLE_KEY } from './program.js';
import { Replica, type ReplicaListener, type Untracked } from './replica.js';
import { SoleSubscription } from './sole-subscription.js';
import { firingAfter, Timers } from './timers.js';
import { type Firing, Turn, type TurnHost } from './turn.js';
import { tracker } from './turn-tracker.js';

const FLUSH_PATIENCE_MS = 5000;

/** The replicas of one service on one worker. It turns jobs into turns, and committed turns into outcomes. */
export class Runner implements TurnHost, TurnRunner {
  /** Whether this worker answers for broadcast records, which every worker of the pool receives. */
  leads = true;
  /** Whether this worker has the key of a service that has only one. */
  hasSoleKey = true;
  /** How far the first timer lay ahead of the clock at the last job. It may be less than that, but never more. */
  firstTimerMs = Infinity;
  readonly keySample = new KeySample();
  /** Told of each record of a keyed service before it runs. One with no key feeds a broadcast state. */
  recorder: { record(key: string | undefined, input: Batch, row: number, watermark: number): void } | undefined;
  onTurn: TurnListener | undefined;
  private readonly replicas: Replica[] = [];
  private active = 1;
  /** For each key group, the replica that owns it. Left out: the first. */
  private groups: ArrayLike<number> | undefined;
  private readonly queues: KeyQueues | undefined;
  private readonly broadcasts: BroadcastState;
  private readonly timers: Timers;
  private readonly kept: ReplicaListener['kept'] = new Map();
  private readonly sole: SoleSubscription | undefined;
  /** Every subscription has had its last turn, and no record has come since. */
  private hasEnded = false;
  private jobs: OpenJob[] = [];
  private advancing = false;
  private cpuMs = 0;
  private waitMs = 0;

  constructor(
    readonly program: Program,
    private readonly onUntracked: (untracked: Untracked) => void,
    readonly state: KeyedState = new KeyedState(),
  ) {
    this.resize(1);
    const [{ nature, states }] = this.replicas;
    if (!program.definition.key && nature.remembers) this.sole = new SoleSubscription(state, program, nature);
    program.keyed ||= nature.remembers;
    this.timers = new Timers(state, program, states);
    this.broadcasts = new BroadcastState(program, state);
    if (nature.isPrivate || program.ttl < Infinity || (program.keyed && this.concurrency > 0)) {
      this.queues = new KeyQueues(this, nature.isPrivate && program.keyed);
      this.queues.overlap = nature.overlap;
    }
  }

  get concurrency(): number {
    return this.replicas[0].concurrency;
  }

  get retries(): boolean {
    return this.replicas[0].retries;
  }

  get states(): string[] {
    return [...this.replicas[0].states, ...this.operators, ...this.program.broadcasts.map(([name]) => name)];
  }

  /** Those of its states that RxJS's operators keep. */
  get operators(): string[] {
    return this.replicas[0].nature.operators;
  }

  get callbacks(): Record<string, string> {
    return callbacksOf(this.replicas[0].graph);
  }

  /** A query may be given narrow records, once it has no missing field for which to suggest another. */
  get takesNarrow(): boolean {
    return !this.queues && !this.onTurn && this.replicas.some(({ fields }) => fields?.isSatisfied);
  }

  /** For new code. A stored version runs all the same, so that its workflow starts and its records become dead letters. */
  refuseHandMade(): this {
    const [{ problem }] = this.replicas;
    if (problem) throw new Error(problem);
    return this;
  }

  /** Spare replicas are kept, since they may have turns open. */
  resize(replicas: number, groups?: ArrayLike<number>): void {
    const waited = (ms: number): void => {
      this.waitMs += ms;
    };
    const limitOverlap = (turns: number): void => {
      // A stateless service has one queue for all of its replicas here.
      const limit = Math.min(turns, MOST_OVERLAP) * (this.program.keyed ? 1 : this.active);
      if (this.queues) this.queues.overlap = this.program.keyed ? Math.min(this.queues.overlap, limit) : limit;
    };
    const listener = { untracked: this.onUntracked, waited, limitOverlap, kept: this.kept };
    while (this.replicas.length < replicas) this.replicas.push(new Replica(this.program, listener));
    this.active = replicas;
    // A key may have been away, and have changed there.
    if (!isDeepStrictEqual(groups, this.groups)) this.kept.clear();
    this.groups = groups;
  }

  /** A keyed service finishes jobs in order; a stateless one in any order. */
  submit(job: Job): void {
    this.jobs.push(new OpenJob(job, new OutcomeBuilder(job, this.program, this.onTurn), this.state));
    this.advance();
  }

  /** At the end of the input, with no job open: lets stock operators give up what they hold. */
  async flush(): Promise<void> {
    let timer: NodeJS.Timeout | undefined;
    await Promise.race([
      Promise.all(this.replicas.map((replica) => new Promise<void>((done) => replica.flush(done)))),
      new Promise((giveUp) => {
        timer = setTimeout(giveUp, FLUSH_PATIENCE_MS);
      }),
    ]);
    clearTimeout(timer);
  }

  dispose(): void {
    for (const replica of this.replicas) replica.dispose();
  }

  touching(turn: Turn, name: string): void {
    this.queues?.touching(turn, name);
  }

  broadcastValue(cells: readonly Cell[], name: string): unknown {
    return this.broadcasts.value(cells, name);
  }

  resume(turn: Turn, step: () => void): void {
    const began = performance.now();
    this.run(turn, step);
    if (this.queues) this.queues.stepped(turn);
    else this.settle(turn);
    tracker.leave();
    this.cpuMs += performance.now() - began;
    if ((turn.owner as OpenJob).open === 0 || turn.firing) this.advance();
  }

  run(turn: Turn, step?: () => void): void {
    const ruledOut = (turn.owner as OpenJob).announce(turn);
    if (ruledOut) turn.failure = { error: ruledOut };
    else turn.replica?.run(turn, step);
  }

  hasTimerBefore({ firing, key, startTime, present }: Turn): boolean {
    const timer = firing || !this.program.keyed ? undefined : this.state.get(key)?.firstTimer;
    return timer !== undefined && dueOf(timer) < Math.min(startTime, present);
  }

  timerBefore(record: Turn): Turn {
    const [open, entry] = [record.owner as OpenJob, this.state.get(record.key) as KeyEntry];
    const firing = this.timers.takeOff(entry, entry.firstTimer as Cell, undefined);
    const turn = new Turn(this, open, firing.time, open.job.time);
    Object.assign(turn, { key: record.key, row: record.row, firing, precedes: record });
    this.open(turn, open);
    turn.broadcastCells = record.broadcastCells;
    record.timersBefore ??= [];
    record.timersBefore.push(turn);
    return turn;
  }

  private advance(): void {
    // A finished job's `done` may submit the next.
    if (this.advancing) return;
    this.advancing = true;
    for (let finished = this.work(); finished; finished = this.work()) {
      const began = performance.now();
      const { job, builder, records } = finished;
      for (const turn of records) builder.addRecord(turn);
      const outcome = builder.finish();
      outcome.tally.cpuMs = this.cpuMs + performance.now() - began;
      outcome.tally.waitMs = this.waitMs;
      for (const { fields } of this.replicas) {
        const census = fields?.census();
        if (census) outcome.tally.census = joinCensus(outcome.tally.census, census);
      }
      this.cpuMs = this.waitMs = 0;
      this.firstTimerMs = this.untilFirstTimer(job.tick?.time ?? job.time);
      this.jobs = this.jobs.filter((open) => open !== finished);
      job.done(outcome);
    }
    this.advancing = false;
  }

  private untilFirstTimer(time: NodeTime): number {
    const due = this.replicas[0].usesTimers ? this.state.firstDue : Infinity;
    return due === Infinity ? due : Math.max(0, due - (this.sole?.clock(time) ?? time).horizon);
  }

  /** Does all that can be done now, up to the first job that finishes. */
  private work(): OpenJob | undefined {
    const began = performance.now();
    let finished: OpenJob | undefined;
    for (const open of this.jobs) {
      const tick = this.tickOf(open.job);
      if (open.stage === 'waiting' && !this.showTables(open)) break;
      if (open.stage === 'waiting') this.startRecords(open);
      const mayFinish = open === this.jobs[0] || !this.program.keyed;
      if (mayFinish && tick && (open.open === 0 || open.stage === 'timers')) this.fireTimers(open, tick.time);
      if (mayFinish && open.open === 0) finished = open;
      if (finished || tick || open.job.exclusive) break;
    }
    tracker.leave();
    this.cpuMs += performance.now() - began;
    return finished;
  }

  /** Other rows are shown only once every job that reads the present ones has ended. */
  private showTables(open: OpenJob): boolean {
    const [{ tables }, { tables: versions }] = [this.program, open.job.time];
    if (!versions || tables.shows(versions)) return true;
    if (open === this.jobs[0]) tables.show(versions);
    return open === this.jobs[0];
  }

  /** A version in quarantine leaves its timers for the next one. */
  private tickOf({ node, tick }: Job): Job['tick'] {
    return tick && this.replicas[0].usesTimers && !tracker.isQuarantined(node.id, tick.seq) ? tick : undefined;
  }

  private startRecords(open: OpenJob): void {
    const { input, time } = open.job;
    open.stage = 'records';
    if (input.length > 0) this.hasEnded = false;
    const { takesNarrow } = this;
    for (let row = 0; row < input.length; row++) {
      const turn = new Turn(this, open, input.time(row), time);
      turn.row = row;
      turn.value = takesNarrow ? input.narrowValue(row) : input.value(row);
      turn.input = input.inputOf(row);
      if (this.admit(turn, open)) this.start(turn, open);
      // A record that was refused for its key came to this worker alone.
      else if (!this.leads && !(turn.failure?.error instanceof MaxKeysError)) continue;
      if (open.open > 0 || open.records.length > 0) open.records.push(turn);
      else open.builder.addRecord(turn);
    }
  }

  /** Finds the record's key. False if it is not for the pipeline: it fed a broadcast state, or has no key or no room. */
  private admit(turn: Turn, open: OpenJob): boolean {
    const { program } = this;
    const { value, input } = turn;
    if (input === STAGED_INPUT) {
      ({ record: turn.value, input: turn.input, stage: turn.stage, key: turn.key } = value as StagedRecord);
    }
    try {
      const ruledOut = open.announce(turn);
      if (ruledOut) throw ruledOut;
      if (!program.keyed) return true;
      const broadcast = program.broadcastOf(value, input);
      if (!broadcast) turn.key = program.keyOf(value, input);
      if (!turn.stage)
        this.recorder?.record(broadcast ? undefined : turn.key, open.job.input, turn.row, turn.watermark);
      if (broadcast) this.broadcasts.feed(broadcast, turn.value, turn.input, turn.time);
      else {
        this.keySample.note(turn.key);
        if (this.sole?.beginsAgainAt(turn.time)) this.kept.clear();
        if (!this.state.hasRoomFor(turn.key, program.maxKeys)) throw new MaxKeysError(program.maxKeys);
      }
      return !broadcast;
    } catch (error) {
      turn.failure = { error };
      this.makeWhole(turn);
      return false;
    }
  }

  private fireTimers(open: OpenJob, time: NodeTime): void {
    const next = this.sole?.clock(time) ?? time;
    const { horizon, watermark } = next;
    if (open.stage === 'records') this.gatherDue(open, time, horizon);
    open.stage = 'timers';
    for (let due = open.due.pop(); due; due = open.due.pop()) {
      const [entry, previous] = due;
      const firing = this.nextFiring(open, entry, next, previous);
      if (!firing) continue;
      // At the end of the input, the timers that its last records had reached fire as at any other tick.
      const ended = horizon === Infinity && firing.orderTime > watermark;
      const earned = ended ? Infinity : watermark;
      // The clock stands just before the timer, so that what it emits is not late for the operators after it.
      const standing = Math.min(earned, Math.max(open.job.time.watermark, firing.orderTime - 1));
      const turn = new Turn(this, open, firing.time, next, standing);
      turn.key = entry.key;
      turn.firing = firing;
      turn.earned = earned;
      turn.fired = Math.max(open.job.time.horizon, standing);
      turn.horizon = horizon === Infinity ? earned : horizon;
      this.start(turn, open);
    }
  }

  private gatherDue(open: OpenJob, time: NodeTime, horizon: number): void {
    const { state } = this;
    const begins = this.hasSoleKey && this.sole?.begin(time);
    open.endsInput = horizon === Infinity && !this.hasEnded && this.replicas[0].isPrivate;
    this.hasEnded = horizon === Infinity;
    const due = state.takeDue(horizon);
    const entries = open.endsInput ? [...state.keys()].map((key) => state.get(key) as KeyEntry) : due;
    // Even an empty input has an end.
    const first = begins && open.endsInput ? firingAfter(undefined, END, 0) : undefined;
    for (const entry of entries) open.due.push([entry, entry.key === SOLE_KEY ? first : undefined]);
  }

  /** At the end of the input, a subscription first catches up with the last records, and then has its last turn. */
  private nextFiring(open: OpenJob, entry: KeyEntry, next: NodeTime, previous: Firing | undefined): Firing | undefined {
    const isSubscribed = open.endsInput && !previous?.afterEnd && (previous?.state === END || entry.lastOrder > 0);
    if (!isSubscribed) return this.timers.take(entry, next.horizon, previous);
    // A timer of the last record's own time comes after the end, as it would after a record.
    const reached = Math.max(next.watermark, open.job.time.horizon, (next.lastRecord ?? -Infinity) - 1);
    const ending = (): Firing => ({ ...firingAfter(previous, END, Math.max(reached + 1, 0)), afterEnd: true });
    return this.timers.take(entry, reached, previous, false) ?? ending();
  }

  private open(turn: Turn, open: OpenJob): void {
    const replica = this.replicaFor(turn);
    turn.replica = replica;
    turn.broadcastCells = this.state.broadcast.cells;
    replica.openTurns++;
    open.open++;
  }

  private start(turn: Turn, open: OpenJob): void {
    this.open(turn, open);
    if (this.queues) this.queues.add(turn);
    else {
      // A record was announced when it was admitted.
      if (turn.firing) this.run(turn);
      else turn.replica?.run(turn);
      this.settle(turn);
    }
  }

  /** False unless the turn had a narrow record. */
  private makeWhole(turn: Turn): boolean {
    if (turn.row < 0 || turn.firing || turn.stage) return false;
    const whole = (turn.owner as OpenJob).job.input.value(turn.row);
    if (Object.is(whole, turn.value)) return false;
    turn.value = whole;
    return true;
  }

  private settle(turn: Turn): void {
    // A dead letter or a side output may hold the record, or a row made of it. A query gives the same again.
    if (turn.setsAside && this.makeWhole(turn)) {
      turn.undo();
      turn.forgetFailures();
      this.run(turn);
    }
    if (turn.failure) turn.undo();
    while (turn.spareRest()) {
      this.run(turn);
      if (turn.failure) turn.undo();
    }
    if (turn.holds === 0) turn.owner.committed(turn);
  }

  private replicaFor(turn: Turn): Replica {
    const { replicas, active, groups } = this;
    if (active === 1) return replicas[0];
    if (groups) return replicas[groups[groupOf(turn.key)]];
    let idlest = replicas[0];
    for (let at = 1; at < active && idlest.openTurns > 0; at++) {
      if (replicas[at].openTurns < idlest.openTurns) idlest = replicas[at];
    }
    return idlest;
  }
}

const MOST = 8;

/** A few of the keys that passed since it was last emptied, each record having had the same chance. */
export class KeySample {
  private keys: string[] = [];
  private seen = 0;
  private random = 1;

  note(key: string): void {
    if (this.seen++ < MOST) {
      this.keys.push(key);
      return;
    }
    // A generator of its own, since a service's tests may count on the sequence of a mocked `Math.random`.
    this.random = (Math.imul(this.random, 1664525) + 1013904223) | 0;
    const place = ((this.random >>> 8) / 2 ** 24) * this.seen;
    if (place < MOST) this.keys[Math.floor(place)] = key;
  }

  take(): string[] | undefined {
    if (this.seen === 0) return undefined;
    const { keys } = this;
    this.keys = [];
    this.seen = 0;
    return keys;
  }
}
