/**
 * What an operator sees of the replica that runs it. An operator touches state or awaits only within a turn, which is
 * one record's or one timer's way through a pipeline. The replica sets the turn before it calls in, so plain values can
 * flow through the pipe.
 */

import { Observable, type OperatorFunction, type Subscriber, share } from 'rxjs';
import { type Duration, toMilliseconds } from '../base/quantities.js';
import type { List } from './list.js';

/** One named state of one key. It is replaced, never altered, which is what makes a turn undoable. */
export interface StateCell {
  readonly value: unknown;
  /** Ascending event times. */
  readonly timers: List<number>;
  /** The event time at which the cell is deleted. */
  readonly expires: number;
}

export interface TurnScope {
  readonly key: string;
  readonly input: string;
  readonly watermark: number;
  /** In a timer's turn, the time that the tick fires timers up to. Infinity: the input has ended. */
  readonly horizon: number;
  /** Every timer up to here has fired, if only provisionally. */
  readonly fired: number;
  /** The part of the horizon that is not provisional. */
  readonly earned: number;
  readonly present: number;
  listened(from: number, to: number): number;
  /** The event time of the value now in the pipe. */
  time: number;
  read(name: string): StateCell | undefined;
  write(name: string, cell: StateCell | undefined): void;
  broadcast(name: string): unknown;
  skip(reason: string): void;
  warn(message: string): void;
  /** `from` names the state whose operator was given this very value, so that a retry can give it again. */
  divert(reason: string, value: unknown, from?: string): void;
  /** Passes on a value that the named state held. If it fails further on, it alone becomes a dead letter. */
  release<Value>(state: string, value: Value, downstream: { next(value: Value): void }): void;
  /** Makes the value a dead letter, and the turn goes on. */
  reject(value: unknown, error: unknown): void;
  /** Keeps the turn open until the hold is resumed. */
  hold(): Hold;
}

export interface Hold {
  /** False once the turn has failed or been undone. */
  readonly live: boolean;
  /** Runs `step` in the turn again. Call it once, and never from within another turn. */
  resume(step: () => void): void;
}

/** How long a change that waits for the records in flight lets a call run. */
export interface CallPatience {
  answered(tookMs: number): void;
  /** Infinity if no change is waiting. */
  limitMs(afterTimeout: boolean): number;
}

/** The ways into the operator that keeps a state, other than down the pipe. */
export interface StateOperator {
  onTimer?(time: number): void;
  /** These two take a retried dead letter: as the operator's input, or as its output. */
  before?(value: unknown): void;
  after?(value: unknown): void;
}

/** What operators tell the replica while its pipeline is built. */
export interface ReplicaScope {
  declareState(name: string, options: StateOperator & { expires: boolean }): void;
  declareBroadcast(name: string): void;
  declareConcurrency(concurrency: number): void;
  waited(replicaMs: number): void;
  readonly patience: CallPatience;
  /** A value reached the operator outside any turn. */
  outsideTurn(operator: string, value: unknown): void;
}

interface Ambient {
  turn: TurnScope | undefined;
  building: ReplicaScope | undefined;
}

// Global, so that a program that holds two copies of this package still has one context.
const slot: unique symbol = Symbol.for('contraflow.ambient');
const globals = globalThis as { [slot]?: Ambient };
globals[slot] ??= { turn: undefined, building: undefined };

export const ambient: Ambient = globals[slot];

export const NO_TIMERS: readonly number[] = Object.freeze([]);

function buildingReplica(operator: string): ReplicaScope {
  if (ambient.building) return ambient.building;
  throw new Error(
    `${operator} must be applied in a service's pipeline itself, not inside mergeMap, defer or another callback`,
  );
}

/** Reaches whoever is subscribed now, so that it outlives the resubscription that follows an error. */
export interface Downstream<Out> {
  next(value: Out): void;
  error(error: unknown): void;
}

/** The base of every operator that needs the turn. `attach` runs once for each replica. */
export function trackedOperator<In, Out>(
  operator: string,
  attach: (downstream: Downstream<Out>, replica: ReplicaScope) => (value: In, turn: TurnScope) => void,
): OperatorFunction<In, Out> {
  return (source) => {
    const replica = buildingReplica(operator);
    let current: Subscriber<Out> | undefined;
    const onValue = attach({ next: (value) => current?.next(value), error: (error) => current?.error(error) }, replica);
    return new Observable<Out>((subscriber) => {
      current = subscriber;
      return source.subscribe({
        next(value) {
          if (!ambient.turn) return replica.outsideTurn(operator, value);
          try {
            onValue(value, ambient.turn);
          } catch (error) {
            subscriber.error(error);
          }
        },
        error: (error) => subscriber.error(error),
        complete: () => subscriber.complete(),
      });
      // Shared, so that two branches of a pipeline do not apply one record to the state twice.
    }).pipe(share());
  };
}

export interface StateOptions {
  /** Forgets a key's state this long, in event time, after it was last written. Left out: never. */
  ttl?: Duration;
}

export function timeToLive({ ttl }: StateOptions): number {
  return ttl === undefined ? Infinity : toMilliseconds(ttl);
}

export function expiryOf(turn: TurnScope, ttl: number): number {
  return Math.max(turn.time, turn.fired) + ttl;
}
