/**
 * A durable operator keeps its variables, timers and inner subscriptions in cells that the runtime saves. A key's
 * subscription can therefore be dropped at any time, and built again by running each operator's `run` on those cells.
 * `run` must do nothing new when its cells say that it has begun.
 */

import { Observable, type OperatorFunction } from 'rxjs';
import { ambient, type ReplicaScope, type StateCell } from './ambient.js';
import type { Call } from './calls.js';

/** What the runtime must know of one applied operator or creation function. */
export interface Recipe<Out = unknown> {
  traits: Traits;
  /** With its place among those of its kind, it names the operator's cells. */
  kind: string;
  /** A name that its user gave it, which takes the place of that. */
  name?: string;
  /** What it was called with, by which the next version recognises it. */
  args?: unknown[];
  inputs: Observable<unknown>[];
  run(op: Operation<Out>): void;
  /** RxJS's own version, for a subscription that is not part of a tracked pipeline. */
  stock?(): Observable<Out>;
  /** The replica that it belongs to, if it works in no other way. */
  replica?: ReplicaScope;
  /** The one upstream that all of its subscribers share. */
  provider?: Recipe<Out>;
}

export interface Traits {
  /** It only turns each value into others, so one subscription can serve all keys. */
  pointwise?: boolean;
  /** It keeps nothing from one record to the next. */
  stateless?: boolean;
  /** Its state stays when its subscription ends. */
  lasting?: boolean;
  /** It subscribes to what a callback returns, to this many at once. */
  flattens?: number;
  /** It may emit when its input completes, even if it holds nothing. */
  concludes?: boolean;
  /** It runs on without a subscriber for as long as its streams have listeners. */
  outlives?: boolean;
  /** It stands for a call that had begun before it was subscribed to. */
  awaits?: boolean;
  /** It is a source of values that needs no record. */
  ticks?: boolean;
}

export const PASSING: Traits = { pointwise: true, stateless: true };

/** An error or a completion with no handler is passed on. */
export interface Handlers<T> {
  next(value: T): void;
  error?(error: unknown): void;
  complete?(): void;
}

export interface Variable<T> {
  readonly isSet: boolean;
  get(): T;
  /** The initial value takes no room. */
  set(value: T): void;
  clear(): void;
}

/** Each member has a cell of its own, so a checkpoint writes only those that changed. */
export interface Table<T> {
  get(member: string): T | undefined;
  set(member: string, value: T): void;
  delete(member: string): void;
  /** Oldest first. */
  members(): string[];
}

export interface Input {
  readonly ended: boolean;
  /** Subscribes, unless it has ended. */
  start(): void;
  stop(): void;
  /** Subscribes afresh. */
  restart(): void;
}

export interface Inner<V> {
  readonly id: string;
  readonly value: V;
  readonly index: number;
}

export interface InnerHandlers<V, T> {
  /** At most one is open at a time. */
  single?: boolean;
  /** It is called again whenever the inner subscription is rebuilt. */
  project(value: V, index: number): Observable<T>;
  next(value: T, inner: Inner<V>): void;
  error?(error: unknown): void;
  complete?(inner: Inner<V>): void;
}

export interface Inners<V> {
  readonly size: number;
  open(value: V, index?: number): void;
  /** Left out: all of them. */
  close(id?: string): void;
}

export interface Timers {
  has(id?: string): boolean;
  set(delayMs: number, id?: string): void;
  /** Sets the one that is firing again. As with `setInterval`, it keeps its place among timers of one time. */
  repeat(delayMs: number): void;
  clear(id?: string): void;
}

/** A stream that an operator hands out, such as a group or a window. It is plain data, so it can be stored. */
export interface StreamRef {
  operator: string;
  id: string;
  /** The operator's table, and the member of it that holds this id while the stream is open. */
  table: string;
  member: string;
  key?: unknown;
}

export interface Emitter<T> {
  next(value: T): void;
  error(error: unknown): void;
  complete(): void;
}

/** What the runtime may call on a running operator. */
export interface Hooks {
  /** A timer in the operator's own cell, or in that of a subkey, has fired. */
  timer?(subkey: string | undefined): void;
  /** A provider has gained a listener, or has lost its last one. Left out: it ends with its last one. */
  joined?(listener: Operation<unknown>, isNew: boolean): void;
  deserted?(): void;
  /** Its subscription has really ended, and was not merely dropped. */
  closed?(): void;
  /** A promise upstream may take this long. */
  callLimit?: { ms: number; expire(): void };
}

/** One subscription of one operator, for one key. Once it is closed, it emits and stores nothing. */
export interface Operation<Out> extends Emitter<Out> {
  readonly closed: boolean;
  readonly key: string;
  /** The key's event time. */
  readonly now: number;
  /** Set if a retried dead letter can enter the pipeline here. */
  readonly stage: string | undefined;
  /** The subscription is its key's alone. */
  readonly isPrivate: boolean;
  readonly hooks: Hooks;
  /** Emits a value that it held. If that fails further on, it alone becomes a dead letter. */
  release(value: Out): void;
  /** Emits an inner subscription's value, which counts as held unless a record has just caused it. */
  pass(value: Out): void;
  /** The same as `release` for a value that has waited to be taken in. */
  admit(value: unknown, take: () => void): void;
  /** Fails the record, past any `catchError`. */
  refuse(problem: string): void;
  /** Ends it without a word to its subscribers. */
  close(): void;
  /** A provider is to be rebuilt even with no listener. */
  keep(): void;
  /** Whether something that could go on for ever may go on once more. After the input's end, that is limited. */
  mayRepeat(): boolean;
  newId(): string;

  /** Its own cell, which `migrate` converts. The variable with no name is that cell's value. */
  read(subkey?: string): StateCell | undefined;
  write(cell: StateCell | undefined, subkey?: string): void;
  variable<T>(name: string, initial: T): Variable<T>;
  table<T>(name: string): Table<T>;
  timers(fire: (id: string) => void): Timers;

  input<T>(index: number, handlers: Handlers<T>): Input;
  inners<V extends object, T>(handlers: InnerHandlers<V, T>): Inners<V>;
  /** Keeps the turn open until the call has settled, and then runs `settled` in it. */
  call<T>(call: Call<T>, settled: (op: Operation<Out>, failed: boolean, result: unknown) => void): void;

  /** Emits what the stream does: a group or a window, the service's records, or a provider. */
  listen(stream: StreamRef | 'records'): void;
  join(provider: Recipe<Out>): void;
  /** The sending end of one of its own streams. With no id, it is a provider's output. */
  stream<T>(id?: string): Emitter<T>;
  readonly address: string;
}

// Registered, so that a program that holds two copies of this package knows the other's operators.
const RECIPE: unique symbol = Symbol.for('contraflow.recipe');

export function recipeOf(observable: unknown): Recipe | undefined {
  return (observable as { [RECIPE]?: Recipe })[RECIPE];
}

/** The nearest observable upstream that is not one of RxJS's own operators. */
export function behindStock(observable: Observable<unknown>): Observable<unknown> {
  let upstream = observable;
  while (upstream.source && !recipeOf(upstream)) upstream = upstream.source;
  return upstream;
}

export function durable<Out>(recipe: Recipe<Out>): Observable<Out> {
  let stock$: Observable<Out> | undefined;
  const observable: Observable<Out> & { [RECIPE]?: Recipe<Out> } = new Observable((subscriber) => {
    const { slot } = ambient;
    if (recipe.stock && (!slot || slot.untracked)) {
      stock$ ??= recipe.stock();
      return stock$.subscribe(subscriber);
    }
    const claimant = slot ?? recipe.replica?.looseSlot();
    if (!claimant) throw new Error(`${recipe.kind} was subscribed to by hand; return it from the pipeline instead`);
    return claimant.claim(recipe, subscriber);
  });
  observable[RECIPE] = recipe;
  return observable;
}

/** Gives every subscriber the values of one subscription to the provider. */
export function shared<Out>(provider: Recipe<Out>): Observable<Out> {
  ambient.providers?.push(provider);
  const { replica } = provider;
  const run = (op: Operation<Out>): void => op.join(provider);
  return durable({ kind: 'listener', traits: PASSING, inputs: [], provider, replica, run });
}

/**
 * Names an RxJS operator's state, so that it is found wherever the operator moves, and so that `migrate` can convert it.
 *
 * @example
 * legs$.pipe(named('total', scan((metres, leg) => metres + leg.metres, 0)));
 */
export function named<In, Out>(name: string, operator: OperatorFunction<In, Out>): OperatorFunction<In, Out> {
  if (typeof name !== 'string' || !/^[\w-]+$/.test(name)) {
    throw new TypeError(`named() takes a name of letters, digits, - and _ first, not ${JSON.stringify(name)}`);
  }
  return (source) => {
    const output$ = operator(source);
    const recipe = recipeOf(behindStock(output$));
    if (recipe && recipe !== recipeOf(behindStock(source))) (recipe.provider ?? recipe).name = name;
    return output$;
  };
}
