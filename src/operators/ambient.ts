/**
 * What an operator sees of the replica that runs it. An operator touches state or awaits only within a turn, which is
 * one record's or one timer's way through a pipeline. The replica sets the turn before it calls in, so plain values can
 * flow through the pipe.
 */

import type { Subscriber } from 'rxjs';
import { type Duration, toMilliseconds } from '../base/quantities.js';
import type { List } from './list.js';

/** One named state of one key. It is replaced, never altered, which is what makes a turn undoable. */
export interface StateCell {
  readonly value: unknown;
  /** Ascending event times. */
  readonly timers: List<number>;
  /** The event time at which the cell is deleted. */
  readonly expires: number;
  /** Set for a part of an RxJS subscription. It orders the key's members, and its timers of one time. */
  readonly order?: number;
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
  broadcast(name: string): unknown;
  skip(reason: string): void;
  warn(message: string): void;
  /** `from` names the state whose operator was given this very value, so that a retry can give it again. */
  divert(reason: string, value: unknown, from?: string): void;
  /** Makes the value a dead letter, and the turn goes on. */
  reject(value: unknown, error: unknown): void;
}

export interface Hold {
  /** False once the turn has failed or been undone. */
  readonly live: boolean;
  /** Runs `step` in the turn again. Call it once, and never from within another turn. */
  resume(step: () => void): void;
}

/** A call that has begun and not settled. */
export interface OpenCall {
  /** On the monotonic clock. */
  readonly began: number;
  /** How often it has failed and been tried again, and with what the last time. */
  failures: number;
  error?: unknown;
}

/** What a service waits for, and how long a change that waits for the records in flight lets a call run. */
export interface CallPatience {
  /** Those that have been open for a while. */
  readonly slowCalls: Set<OpenCall>;
  /** A change waits to replace or remove this very service. */
  readonly isReplaced: boolean;
  answered(tookMs: number): void;
  /** Infinity if no change is waiting. */
  limitMs(afterTimeout: boolean): number;
}

/** Where an observable is being subscribed to, in a key's subscription. The next durable operator upstream claims it. */
export interface Slot {
  /** RxJS's operators are to be its own here. */
  readonly untracked: boolean;
  claim(recipe: object, subscriber: Subscriber<never>): void;
}

/** What operators tell the replica as they are applied, and what they ask of it. */
export interface ReplicaScope {
  /** The pipeline is complete, so whatever is applied now is inside a callback. */
  readonly isBuilt: boolean;
  readonly concurrency: number;
  /** Of the operators that have been applied so far. */
  readonly usesTimers: boolean;
  /** Each key has a subscription of its own. It is unset until the pipeline is complete. */
  readonly isPrivate: boolean;
  readonly patience: CallPatience;
  declareState(name: string, options: { timed: boolean }): void;
  declareBroadcast(name: string): void;
  /** Its `census` tells which of the fields that the pipeline reads no record has had. */
  declareFields(watch: { census(): unknown }): void;
  /** No code of the user's makes its state, so that need not be checked at each write. */
  declarePlainState(): void;
  declareConcurrency(concurrency: number, retries: boolean): void;
  waited(replicaMs: number): void;
  /** For a subscription that one of RxJS's own operators makes when it pleases. */
  looseSlot(): Slot;
}

interface Ambient {
  turn: TurnScope | undefined;
  slot: Slot | undefined;
  /** These two are set while a pipeline, or a callback that returns an observable, applies its operators. */
  building: ReplicaScope | undefined;
  providers: object[] | undefined;
}

// Global, so that a program that holds two copies of this package still has one context.
const AMBIENT: unique symbol = Symbol.for('contraflow.ambient');
const globals = globalThis as { [AMBIENT]?: Ambient };
globals[AMBIENT] ??= { turn: undefined, slot: undefined, building: undefined, providers: undefined };

export const ambient: Ambient = globals[AMBIENT];

export const NO_TIMERS: readonly number[] = Object.freeze([]);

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
