/** State for each key: `keyedScan` for a running value, and `keyedProcess`, on which the other operators are built. */

import type { OperatorFunction } from 'rxjs';
import { ambient, expiryOf, NO_TIMERS, type StateOptions, type TurnScope, timeToLive } from './ambient.js';
import type { Operation } from './durable.js';
import { countWhile, inserted, isArray, itemAt, type List, replaced, toArray } from './list.js';
import { trackedOperator } from './tracked.js';

/**
 * `scan` with one state for each key, which survives swaps, rescales and restarts. Emits the new state for each record.
 * The reducer must return a new value and leave the old one as it is.
 *
 * @example
 * fixes$.pipe(keyedScan('top', (top, fix) => Math.max(top, fix.speed ?? 0), () => 0));
 */
export function keyedScan<In, State>(
  name: string,
  reducer: (state: NoInfer<State>, record: In) => NoInfer<State>,
  seed: (key: string) => State,
  options: StateOptions = {},
): OperatorFunction<In, State> {
  if (typeof seed !== 'function')
    throw new TypeError(`the seed of keyedScan('${name}') must be a function, like () => 0`);
  const ttl = timeToLive(options);
  return trackedOperator({ kind: 'keyedScan', name, shared: true }, (replica) => {
    replica.declareState(name, { timed: ttl < Infinity });
    return (op) => ({
      next(record, turn) {
        const cell = op.read();
        const value = reducer(cell ? (cell.value as State) : seed(op.key), record);
        op.write({ value, timers: NO_TIMERS, expires: expiryOf(turn, ttl) });
        op.next(value);
      },
    });
  });
}

/**
 * The general stateful operator: state and event-time timers for each key, and any number of outputs for each record.
 *
 * @example
 * // Counts each vehicle's fixes in the five minutes after its first.
 * keyedProcess<VehicleFix, number, number>('burst', {
 *   onRecord(fix, context) {
 *     if (context.state === undefined) context.setTimer(context.time + 300_000);
 *     context.state = (context.state ?? 0) + 1;
 *   },
 *   onTimer(context) {
 *     context.emit(context.state ?? 0);
 *     context.state = undefined;
 *   },
 * });
 */
export function keyedProcess<In, State, Out>(
  name: string,
  process: Process<In, State, Out>,
): OperatorFunction<In, Out> {
  const ttl = timeToLive(process);
  return trackedOperator({ kind: 'keyedProcess', name, shared: true }, (replica) => {
    replica.declareState(name, { timed: ttl < Infinity || process.onTimer !== undefined });
    return (op) => {
      const run = (
        record: In | typeof TIMER,
        turn: TurnScope,
        subkey?: string,
        ended = turn.horizon === Infinity,
      ): void => {
        const step = new Step(name, process, turn, op, record, subkey, ended);
        if (record === TIMER) process.onTimer?.(step);
        else process.onRecord(record, step);
        step.save(ttl);
      };
      // No more records can come, so its timers fire as they do at the end of a file.
      const fireAll = (turn: TurnScope): void => {
        const { time } = turn;
        for (let cell = op.read(); cell && cell.timers.length > 0 && !op.closed; cell = op.read()) {
          const timers = replaced(cell.timers, 0, 1);
          turn.time = itemAt(cell.timers, 0);
          op.write(cell.value === undefined && timers.length === 0 ? undefined : { ...cell, timers });
          run(TIMER, turn, undefined, true);
        }
        turn.time = time;
      };
      op.hooks.timer = (subkey) => run(TIMER, ambient.turn as TurnScope, subkey);
      return {
        next: (record, turn) => run(record, turn, process.subkey?.(record)),
        complete() {
          if (op.isPrivate) fireAll(ambient.turn as TurnScope);
          op.complete();
        },
      };
    };
  });
}

export interface ProcessContext<State, Out> {
  readonly key: string;
  /** The record's event time, or the timer's time. */
  readonly time: number;
  /** The name of the input that the record came from; empty for a timer. */
  readonly input: string;
  /** The fleet's clock, as far as data has moved it. A record behind it is late. */
  readonly watermark: number;
  /** For a timer, the time that timers are firing up to; for a record, the time that they have fired up to. */
  readonly horizon: number;
  /** How much of `horizon` data has earned. A later timer fires because the source is quiet, so records may yet come. */
  readonly earned: number;
  /** A record that is dated later than this is ahead of its time, as a rule because its sender's clock is wrong. */
  readonly present: number;
  /** How many milliseconds have passed between two event times, less those in which the senders could not be heard. */
  listened(from: number, to: number): number;
  /** The input has ended and every timer is firing. Timers that `onTimer` sets now are ignored. */
  readonly ended: boolean;
  /** Assign a new value to change it, or `undefined` to delete it. Never alter the old value. */
  state: State | undefined;
  /** This key's timers, ascending. */
  readonly timers: readonly number[];
  /** The first of `timers`, at a cost that does not grow with their number. */
  readonly nextTimer: number | undefined;
  setTimer(time: number): void;
  /** Left out: every timer of this state and key. */
  clearTimer(time?: number): void;
  /** `time` is the event time that later operators and services see. Left out: this context's. */
  emit(value: Out, time?: number): void;
  /** Counts a record that is dropped on purpose. */
  skip(reason: string): void;
  /** Tells the user something, in the log, the status and the report of a run. Each distinct message is told once. */
  warn(message: string): void;
  /** Sends a value to whatever reads `SERVICE.REASON`, or else to the dead letters. */
  divert(reason: string, value: unknown): void;
}

export interface Subkeyed<In> {
  /**
   * Divides a key's state further, and then stands for the key. The steps of a query that group by different columns
   * use it. It works only in a subscription that all keys share.
   * @internal
   */
  subkey?(record: In): string;
}

export interface Process<In, State, Out> extends StateOptions, Subkeyed<In> {
  /** What `onRecord` emits, other than its record, comes of earlier records. If it fails further on, it fails alone. */
  emitsHeld?: boolean;
  onRecord(record: In, context: ProcessContext<State, Out>): void;
  /** Called when the watermark reaches a timer, in order of time for each key. */
  onTimer?(context: ProcessContext<State, Out>): void;
}

/** When to look again at what is kept since a provisional timer at `since`. The waits double, so a long silence is cheap. */
export function recheckTime({ horizon }: Pick<ProcessContext<unknown, unknown>, 'horizon'>, since: number): number {
  return horizon + Math.max(1000, horizon - since);
}

/** Stands in for the record in a timer's step. */
const TIMER = Symbol('timer');

class Step<State, Out> implements ProcessContext<State, Out> {
  readonly time: number;
  state: State | undefined;
  private times: List<number>;
  private readonly stateBefore: unknown;
  private readonly timesBefore: List<number>;

  constructor(
    private readonly name: string,
    private readonly process: Process<never, State, Out>,
    private readonly turn: TurnScope,
    private readonly op: Operation<Out>,
    private readonly record: unknown,
    private readonly subkey: string | undefined,
    readonly ended: boolean,
  ) {
    const cell = op.read(subkey);
    this.time = turn.time;
    this.stateBefore = this.state = cell?.value as State | undefined;
    this.timesBefore = this.times = cell?.timers ?? NO_TIMERS;
  }

  get key(): string {
    return this.subkey ?? this.op.key;
  }

  get input(): string {
    return this.turn.input;
  }

  get watermark(): number {
    return this.turn.watermark;
  }

  get horizon(): number {
    // A record that an earlier operator's timer emits comes part of the way through the tick.
    if (this.record !== TIMER) return this.turn.fired;
    return this.ended ? Infinity : this.turn.horizon;
  }

  get earned(): number {
    return this.ended && this.record === TIMER ? Infinity : this.turn.earned;
  }

  get present(): number {
    return this.turn.present;
  }

  listened(from: number, to: number): number {
    return this.turn.listened(from, to);
  }

  get timers(): readonly number[] {
    return isArray(this.times) ? this.times : toArray(this.times);
  }

  get nextTimer(): number | undefined {
    return itemAt(this.times, 0);
  }

  setTimer(time: number): void {
    if (!Number.isFinite(time)) throw new RangeError(`a timer of '${this.name}' needs epoch milliseconds, not ${time}`);
    if (!this.process.onTimer) throw new Error(`'${this.name}' sets a timer but has no onTimer`);
    if (this.record === TIMER) {
      // Either would fire for ever.
      if (this.ended) return;
      if (time <= this.time) throw new RangeError(`onTimer of '${this.name}' must set a later time than its own`);
    }
    const at = countWhile(this.times, (other) => other < time);
    if (itemAt(this.times, at) !== time) this.times = inserted(this.times, at, time);
  }

  clearTimer(time?: number): void {
    if (time === undefined) this.times = NO_TIMERS;
    else {
      const at = countWhile(this.times, (other) => other < time);
      this.times = replaced(this.times, at, itemAt(this.times, at) === time ? at + 1 : at);
    }
  }

  emit(value: Out, time: number = this.time): void {
    if (!Number.isFinite(time)) throw new RangeError(`'${this.name}' emitted the event time ${time}`);
    this.turn.time = time;
    const wasHeld = this.record === TIMER || (this.process.emitsHeld && value !== this.record);
    if (wasHeld) this.op.release(value);
    else this.op.next(value);
    this.turn.time = this.time;
  }

  skip(reason: string): void {
    this.turn.skip(reason);
  }

  warn(message: string): void {
    this.turn.warn(message);
  }

  divert(reason: string, value: unknown): void {
    this.turn.divert(reason, value, value === this.record ? this.op.stage : undefined);
  }

  save(ttl: number): void {
    const { state: value, times: timers, turn } = this;
    if (value === this.stateBefore && timers === this.timesBefore) return;
    const empty = value === undefined && timers.length === 0;
    this.op.write(empty ? undefined : { value, timers, expires: expiryOf(turn, ttl) }, this.subkey);
  }
}
