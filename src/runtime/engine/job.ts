/** A job is one batch of input for one service. Its committed turns are laid out as an outcome. */

import { messageOf } from '../../base/errors.js';
import { hash52 } from '../../base/key-groups.js';
import { addressOfCell, splitSubkey } from '../subscription/graph.js';
import type { NodeTime } from '../time/node-time.js';
import { type Batch, hopBase, type PathNode, pathId, timerMark } from './batch.js';
import type { KeyEntry } from './cells.js';
import { type DeadLetter, MADE_BY_SERVICE } from './dead-letter.js';
import { END, START } from './key-turns.js';
import type { KeyedState } from './keyed-state.js';
import { addTally, countSkip, MAIN_OUTPUT, noteWarning, Outcome } from './outcome.js';
import { MaxKeysError, MigrationError, type Program } from './program.js';
import type { Firing, Turn } from './turn.js';
import { tracker, WatchdogError } from './turn-tracker.js';

export interface JobNode extends PathNode {
  /** The side outputs that something reads. Values for any other become dead letters. */
  sideOutputs: string[];
}

/** A keyed service's share of an epoch, or a chunk of a stateless one's. */
export interface Job {
  node: JobNode;
  input: Batch;
  time: NodeTime;
  /** The tick that ends the epoch. */
  tick?: { seq: number; time: NodeTime };
  /** No later job starts until this one is done, so `done` sees the state exactly as this job left it. */
  exclusive?: boolean;
  done(outcome: Outcome): void;
}

const LATE_ADVICE = 'to wait longer for such records, raise the source\'s "lateness" or a window\'s "allowedLateness"';

// Timers of one key take consecutive ranges of emission indexes.
const EMISSIONS_PER_TIMER = 2 ** 24;

/** Told of each turn once it is committed, with the place in the log of its record, or of its tick. */
export type TurnListener = (turn: Turn, seq: number) => void;

/** Lays committed turns' output out in path order: records in the order of their rows, then timers. */
export class OutcomeBuilder {
  private readonly outcome = new Outcome();
  private readonly main = this.outcome.output();
  private readonly hop: number;
  /** What timers gave, in the order of their firing, which is key by key. */
  private timed: Outcome | undefined;
  private readonly timedLetters: { path: number[]; letter: Outcome['letters'][number] }[] = [];

  constructor(
    private readonly job: Job,
    private readonly program: Program,
    private readonly onTurn?: TurnListener,
  ) {
    this.hop = hopBase(job.node);
  }

  addRecord(turn: Turn): void {
    this.outcome.tally.in++;
    let index = 0;
    if (turn.timersBefore)
      for (const timer of turn.timersBefore) index = this.add(this.outcome, timer, undefined, index);
    this.add(this.outcome, turn, undefined, index);
  }

  /** A tick may fire a great many, so each turn is taken apart as it commits, and none is kept. */
  addTimer(turn: Turn): void {
    const { node, tick } = this.job;
    const { orderTime, index } = turn.firing as Firing;
    const path = [tick?.seq ?? 0, timerMark(node), orderTime, hash52(turn.key), index * EMISSIONS_PER_TIMER];
    this.timed ??= new Outcome();
    this.add(this.timed, turn, path, 0);
    for (const letter of this.timed.letters.splice(0)) this.timedLetters.push({ path, letter });
  }

  /** Call it once, after the last record and timer. */
  finish(): Outcome {
    const { outcome, timed } = this;
    if (!timed) return outcome;
    for (const [name, batch] of timed.outputs) {
      const output = outcome.output(name);
      const rows = Array.from(batch.values.keys()).sort((a, b) => batch.compare(a, batch, b));
      for (const row of rows) output.copy(batch, row);
    }
    this.timedLetters.sort(({ path: a }, { path: b }) => a[2] - b[2] || a[3] - b[3] || a[4] - b[4]);
    for (const { letter } of this.timedLetters) outcome.letters.push(letter);
    addTally(outcome.tally, timed.tally);
    return outcome;
  }

  /** `timerPath` is that of a timer's first emission. It numbers the emissions from `first`, and gives the next number. */
  private add(outcome: Outcome, turn: Turn, timerPath: number[] | undefined, first: number): number {
    const { program, job } = this;
    this.onTurn?.(turn, timerPath ? timerPath[0] : job.input.seq(turn.row));
    let index = first;
    if (turn.failure)
      outcome.reject(failureLetter(turn, turn.failure.error, this.idOf(turn, timerPath, index++), program));
    if (!turn.emissions) return index;
    for (const { name, kind, value, time, error: cause, stage } of turn.emissions) {
      if (kind === 'skip') countSkip(outcome.tally, name);
      else if (kind === 'warning') noteWarning(outcome.tally, name);
      else if (kind === 'failure') {
        const letter = failureLetter(turn, cause, this.idOf(turn, timerPath, index++), program);
        outcome.reject({ ...letter, time, record: value, stage, noRetry: stage ? undefined : MADE_BY_SERVICE });
      } else if (name === MAIN_OUTPUT || job.node.sideOutputs.includes(name)) {
        const output = name === MAIN_OUTPUT && !timerPath ? this.main : outcome.output(name);
        if (timerPath) for (const element of emissionOf(timerPath, index++)) output.step(element);
        else output.follow(job.input, turn.row).step(this.hop + index++);
        output.push(value, time);
        if (name === MAIN_OUTPUT) outcome.tally.out++;
      } else {
        const unread = `the record is ${name}, and nothing reads ${program.name}.${name}`;
        const error = name === 'late' ? `${unread}; ${LATE_ADVICE}` : unread;
        const letter = letterOf(turn, this.idOf(turn, timerPath, index++), program);
        const made = value !== turn.value && (stage ? { stage } : { noRetry: MADE_BY_SERVICE });
        outcome.reject({ ...letter, reason: name, error, time, record: value, ...made });
      }
    }
    return index;
  }

  private idOf(turn: Turn, timerPath: number[] | undefined, index: number): string {
    const { input, node } = this.job;
    return timerPath ? pathId(emissionOf(timerPath, index)) : `${input.id(turn.row)}-${node.id}.${index}`;
  }
}

function emissionOf(timerPath: number[], index: number): number[] {
  return timerPath.with(4, timerPath[4] + index);
}

function letterOf(turn: Turn, id: string, program: Program): Omit<DeadLetter, 'reason' | 'error'> {
  const { name: node, version, definition } = program;
  const { startTime: time, input, key, stage } = turn;
  return { id, node, version, time, input, key: definition.key || stage ? key : undefined, stage };
}

function reasonOf(error: unknown): string {
  if (error instanceof MigrationError) return 'migration';
  if (error instanceof MaxKeysError) return 'max-keys';
  if (error instanceof WatchdogError) return 'watchdog';
  return error instanceof Error && error.name === 'TimeoutError' ? 'timeout' : 'error';
}

function occasionOf({ state, timer }: Firing): string {
  if (state === START || state === END) return `at the ${state === END ? 'end of the input' : 'start of the service'}`;
  return `in a timer of '${!timer ? splitSubkey(state)[0] : addressOfCell(state).replace(/\/\d+\//g, '/')}'`;
}

export function failureLetter(turn: Turn, error: unknown, id: string, program: Program): DeadLetter {
  return {
    ...letterOf(turn, id, program),
    reason: reasonOf(error),
    error: turn.firing ? `${occasionOf(turn.firing)}: ${messageOf(error)}` : messageOf(error),
    place: program.locate(error),
    record: turn.value,
    ...(turn.firing && { noRetry: 'it came from a timer, not from a record' }),
  };
}

/** A job that a runner has taken and not finished. */
export class OpenJob {
  /** Those that may await. Others are collected at once, so that they die young. */
  readonly records: Turn[] = [];
  /** Turns not yet committed. */
  open = 0;
  stage: 'waiting' | 'records' | 'timers' = 'waiting';
  /** The input has just ended, so each key's subscription has its last turn. */
  endsInput = false;
  /** Keys that may have a timer left to fire, with the one fired last. */
  readonly due: [KeyEntry, Firing | undefined][] = [];

  constructor(
    readonly job: Job,
    readonly builder: OutcomeBuilder,
    private readonly state: KeyedState,
  ) {}

  /** Tells the watchdog whose turn it is. Gives an error if the watchdog has ruled that turn out. */
  announce({ firing, key, row }: Turn): WatchdogError | undefined {
    const { node, input, tick } = this.job;
    if (!firing || row >= 0) return tracker.enterRecord(node.id, input, row);
    return tracker.enterTimer(node.id, [tick?.seq ?? 0, timerMark(node), firing.orderTime, hash52(key), firing.index]);
  }

  committed(turn: Turn): void {
    turn.commit();
    this.open--;
    if (turn.replica) turn.replica.openTurns--;
    if (!turn.firing || turn.precedes) return;
    this.builder.addTimer(turn);
    this.due.push([this.state.get(turn.key) as KeyEntry, turn.firing]);
  }
}
