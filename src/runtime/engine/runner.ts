import { groupOf } from '../../base/key-groups.js';
import { itemAt, replaced } from '../../operators/list.js';
import type { NodeTime } from '../time/node-time.js';
import type { Batch } from './batch.js';
import { BroadcastState } from './broadcast-state.js';
import { STAGED_INPUT, type StagedRecord } from './decode.js';
import { type Job, OpenJob, OutcomeBuilder, type TurnListener } from './job.js';
import { KeyQueues } from './key-queues.js';
import { type Cell, dueOf, type KeyEntry, KeyedState } from './keyed-state.js';
import { MaxKeysError, type Program } from './program.js';
import { Replica, type Untracked } from './replica.js';
import { type Firing, Turn, type TurnHost } from './turn.js';
import { tracker } from './turn-tracker.js';

const FLUSH_PATIENCE_MS = 5000;

/** The replicas of one service on one worker. It turns jobs into turns, and committed turns into outcomes. */
export class Runner implements TurnHost {
  /** Whether this worker answers for broadcast records, which every worker of the pool receives. */
  leads = true;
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
  private readonly stateOrder: string[];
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
    this.stateOrder = [...this.replicas[0].states.keys()];
    this.broadcasts = new BroadcastState(program, state);
    if (program.keyed && this.concurrency > 0) this.queues = new KeyQueues((turn) => this.run(turn));
  }

  get concurrency(): number {
    return this.replicas[0].concurrency;
  }

  get states(): string[] {
    return [...this.stateOrder, ...this.program.broadcasts.map(([name]) => name)];
  }

  /** Spare replicas are kept, since they may have turns open. */
  resize(replicas: number, groups?: ArrayLike<number>): void {
    const waited = (ms: number): void => {
      this.waitMs += ms;
    };
    const listener = { untracked: this.onUntracked, waited };
    while (this.replicas.length < replicas) this.replicas.push(new Replica(this.program, listener));
    this.active = replicas;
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
      this.cpuMs = this.waitMs = 0;
      this.jobs = this.jobs.filter((open) => open !== finished);
      job.done(outcome);
    }
    this.advancing = false;
  }

  /** Does all that can be done now, up to the first job that finishes. */
  private work(): OpenJob | undefined {
    const began = performance.now();
    let finished: OpenJob | undefined;
    for (const open of this.jobs) {
      const tick = this.tickOf(open.job);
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

  /** A version in quarantine leaves its timers for the next one. */
  private tickOf({ node, tick }: Job): Job['tick'] {
    return tick && this.replicas[0].usesTimers && !tracker.isQuarantined(node.id, tick.seq) ? tick : undefined;
  }

  private run(turn: Turn, step?: () => void): void {
    const ruledOut = (turn.owner as OpenJob).announce(turn);
    if (ruledOut) turn.failure = { error: ruledOut };
    else turn.replica?.run(turn, step);
  }

  private startRecords(open: OpenJob): void {
    const { input, time } = open.job;
    open.stage = 'records';
    for (let row = 0; row < input.length; row++) {
      const turn = new Turn(this, open, input.time(row), time);
      turn.row = row;
      turn.value = input.values[row];
      turn.input = input.inputOf(row);
      if (this.admit(turn, open)) this.start(turn, open);
      // A record that was refused for its key came to this worker alone.
      else if (!this.leads && !(turn.failure?.error instanceof MaxKeysError)) continue;
      if (this.concurrency > 0) open.records.push(turn);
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
        if (!this.state.hasRoomFor(turn.key, program.maxKeys)) throw new MaxKeysError(program.maxKeys);
      }
      return !broadcast;
    } catch (error) {
      turn.failure = { error };
      return false;
    }
  }

  private fireTimers(open: OpenJob, next: NodeTime): void {
    const { horizon, watermark } = next;
    if (open.stage === 'records') for (const entry of this.state.takeDue(horizon)) open.due.push([entry, undefined]);
    open.stage = 'timers';
    for (let due = open.due.pop(); due; due = open.due.pop()) {
      const [entry, previous] = due;
      const firing = takeTimer(this.state, entry, horizon, this.stateOrder, previous, this.program);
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

  private start(turn: Turn, open: OpenJob): void {
    const replica = this.replicaFor(turn);
    turn.replica = replica;
    turn.broadcastCells = this.state.broadcast.cells;
    replica.openTurns++;
    open.open++;
    if (this.queues) this.queues.add(turn);
    else {
      // A record was announced when it was admitted.
      if (turn.firing) this.run(turn);
      else replica.run(turn);
      this.settle(turn);
    }
  }

  private settle(turn: Turn): void {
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

/**
 * Removes and returns the key's next timer up to the watermark, deleting expired state on the way. Timers of one time
 * go in pipeline order. The removal is no part of the timer's turn: a timer that throws must not fire again.
 */
export function takeTimer(
  state: KeyedState,
  entry: KeyEntry,
  watermark: number,
  stateOrder: string[],
  previous: Firing | undefined,
  program: Pick<Program, 'isWithdrawn'>,
): Firing | undefined {
  for (;;) {
    let first: Cell | undefined;
    let time = Infinity;
    for (const cell of entry.cells) {
      // The end of the input fires every timer but expires nothing, since a file may yet grow.
      const due = watermark === Infinity ? (itemAt(cell.timers, 0) ?? Infinity) : dueOf(cell);
      const tied = first && due === time && stateOrder.indexOf(cell.name) < stateOrder.indexOf(first.name);
      if (due < time || tied) {
        first = cell;
        time = due;
      }
    }
    if (!first || time > watermark) {
      state.schedule(entry, entry.due);
      return undefined;
    }
    if (itemAt(first.timers, 0) !== time || program.isWithdrawn(first)) {
      state.set(entry, first.name, undefined);
      continue;
    }
    const timers = replaced(first.timers, 0, 1);
    state.set(entry, first.name, first.value === undefined && timers.length === 0 ? undefined : { ...first, timers });
    const orderTime = Math.max(time, previous?.orderTime ?? time);
    return { state: first.name, time, orderTime, index: previous ? previous.index + 1 : 0 };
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
