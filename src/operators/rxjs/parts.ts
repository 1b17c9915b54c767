/** What the durable versions of RxJS's operators are made of. */

import {
  ArgumentOutOfRangeError,
  EmptyError,
  isObservable,
  NotFoundError,
  type Observable,
  type ObservableInput,
  type OperatorFunction,
  SequenceError,
  from as stockFrom,
  TimeoutError,
} from 'rxjs';
import { inDigits, MAX_BUFFERED, MAX_MEMBERS } from '../../base/limits.js';
import { DEFAULT_CALL_MS } from '../calls.js';
import { durable, type InnerHandlers, type Inners, type Operation, type StreamRef, type Traits } from '../durable.js';
import { EMPTY_LIST, inserted, itemAt, type List, replaced, toArray } from '../list.js';

export type Source = Observable<unknown>;
export type Operator = OperatorFunction<unknown, unknown>;
export type Op = Operation<unknown>;
export type Project = (value: unknown, index: number) => ObservableInput<unknown>;
export type Predicate = (value: unknown, index: number, source: Source) => unknown;
export type Callback = (...values: unknown[]) => unknown;

export const ignore = (): void => {};

/** Its kind is the name that it is exported under. */
export function creation(traits: Traits, inputs: unknown[], run: (op: Op) => void, kind = 'source'): Source {
  return durable({ kind, traits, inputs: inputs.map(from), run, stock: undefined });
}

/** Its source is input 0, and the others follow. */
export function operator(traits: Traits, run: (op: Op, source: Source) => void, ...others: unknown[]): Operator {
  return (source) => creation(traits, [source, ...others], (op) => run(op, source), 'operator');
}

/** For one that only reacts to the values of its source, and perhaps to its end. */
export function reacting(
  traits: Traits,
  handlers: (op: Op, source: Source) => ((value: unknown) => void) | { next(value: unknown): void; complete(): void },
): Operator {
  return operator(traits, (op, source) => {
    const given = handlers(op, source);
    op.input(0, typeof given === 'function' ? { next: given } : given).start();
  });
}

/** A promise is awaited within its record's turn, and so takes no event time. */
export function from(input: unknown): Source {
  if (isObservable(input)) return input;
  const source = input as Partial<PromiseLike<unknown> & AsyncIterable<unknown>> | undefined;
  const stock = (): Source => stockFrom(input as ObservableInput<unknown>);
  const awaiting = (run: (op: Op) => void): Source =>
    durable({ kind: 'promise', traits: { awaits: true }, inputs: [], run, stock });
  if (typeof source?.then === 'function') {
    // A callback that is called again to rebuild its subscription makes a promise that nothing awaits.
    const promise = Promise.resolve(source);
    promise.catch(ignore);
    return awaiting((op) => settle(op, () => promise, emitLast(op)));
  }
  if (typeof source?.[Symbol.asyncIterator] !== 'function') return stock();
  return awaiting((op) => {
    const iterator = (source as AsyncIterable<unknown>)[Symbol.asyncIterator]();
    const take = ({ done, value }: IteratorResult<unknown>): void => {
      if (done) op.complete();
      else op.next(value);
      if (!op.closed) settle(op, () => iterator.next(), take);
    };
    op.hooks.closed = () => void iterator.return?.().catch(ignore);
    settle(op, () => iterator.next(), take);
  });
}

function settle<T>(op: Op, start: () => PromiseLike<T>, take: (result: T) => void): void {
  op.call({ what: 'a promise', timeoutMs: DEFAULT_CALL_MS, start }, (_, failed, result) =>
    failed ? op.error(result) : take(result as T),
  );
}

export function emitLast(op: Op): (value: unknown) => void {
  return (value) => {
    op.next(value);
    op.complete();
  };
}

/** Counts only for a callback that takes an index, so that others take no room. */
export function indexer(op: Op, callback: { length: number } | undefined, position = 1): () => number {
  return callback && callback.length > position ? counter(op, 'index') : () => 0;
}

/** Gives 0, then 1, and so on. */
export function counter(op: Op, name: string): () => number {
  const count = op.variable(name, 0);
  return () => {
    const before = count.get();
    count.set(before + 1);
    return before;
  };
}

/** True at the first call in a subscription's life, and false when it is rebuilt. */
export function isBeginning(op: Op): boolean {
  const begun = op.variable('begun', false);
  if (begun.isSet) return false;
  begun.set(true);
  return true;
}

export function appended<T>(op: Op, list: List<T>, item: T): List<T> {
  if (list.length >= MAX_BUFFERED) {
    op.refuse(
      `${op.address} holds the limit of ${inDigits(MAX_BUFFERED)} values for this key; ` +
        'give it a size or a time at which it lets them go',
    );
  }
  return inserted(list, list.length, item);
}

export function checkMembers(op: Op, count: number, what: string, remedy: string): void {
  if (count >= MAX_MEMBERS) {
    op.refuse(`${op.address} holds the limit of ${inDigits(MAX_MEMBERS)} ${what} for this key; ${remedy}`);
  }
}

/** Values that wait, oldest first. */
export class Queue {
  private readonly list;

  constructor(
    private readonly op: Op,
    name = '',
  ) {
    this.list = op.variable<List<unknown>>(name, EMPTY_LIST);
  }

  get length(): number {
    return this.list.get().length;
  }

  push(value: unknown): void {
    this.list.set(appended(this.op, this.list.get(), value));
  }

  shift(count = 1): unknown {
    const list = this.list.get();
    this.list.set(count >= list.length ? EMPTY_LIST : replaced(list, 0, count));
    return itemAt(list, 0);
  }

  values(): unknown[] {
    return toArray(this.list.get());
  }
}

/** Text that stands for a value which RxJS would keep in a Set or a Map. */
export function memberOf(op: Op, key: unknown): string {
  if (typeof key === 'string') return JSON.stringify(key);
  if (key !== Object(key) && typeof key !== 'symbol') return typeof key === 'bigint' ? `${key}n` : String(key);
  op.refuse(`${op.address} tells objects apart by their identity, which cannot be stored; select a text or a number`);
  return '';
}

const STREAM: unique symbol = Symbol.for('contraflow.stream');

/** A group or a window, as the pipeline sees it. */
export function streamOf(ref: StreamRef): Source {
  const stream$ = creation({ stateless: true }, [], (op) => op.listen(ref), 'listener');
  return Object.assign(stream$, { [STREAM]: ref }, 'key' in ref && { key: ref.key });
}

/** A value from which an inner subscription can be built again. Streams and errors are not plain data. */
export type Saved = { value: unknown } | { stream: StreamRef } | { error: Record<string, unknown> };

const ERRORS = [TypeError, RangeError, SyntaxError, ReferenceError, URIError, EvalError, AggregateError];
const RXJS_ERRORS = { TimeoutError, EmptyError, SequenceError, NotFoundError, ArgumentOutOfRangeError };
const ERROR_KINDS: Record<string, { prototype: object }> = {
  ...Object.fromEntries(ERRORS.map((kind) => [kind.name, kind])),
  ...RXJS_ERRORS,
};
/** The errors of the present turn, so that only a rebuilt subscription gets a copy. */
const originals = new WeakMap<object, unknown>();

export function saved(value: unknown): Saved {
  const stream = (value as { [STREAM]?: StreamRef } | undefined)?.[STREAM];
  if (stream) return { stream };
  if (!(value instanceof Error)) return { value };
  const fields = Object.entries(value).filter(([name, field]) => field !== Object(field) && name !== 'stack');
  const kind = Object.keys(ERROR_KINDS).find((name) => Object.getPrototypeOf(value) === ERROR_KINDS[name].prototype);
  const error = { ...Object.fromEntries(fields), name: value.name, message: value.message, kind };
  originals.set(error, value);
  return { error };
}

export function restored(stored: Saved): unknown {
  if ('value' in stored) return stored.value;
  if ('stream' in stored) return streamOf(stored.stream);
  const { kind, ...fields } = stored.error;
  const { prototype } = ERROR_KINDS[kind as string] ?? Error;
  return originals.get(stored.error) ?? Object.assign(Object.setPrototypeOf(new Error(), prototype), fields);
}

export interface Subscriptions extends Omit<Inners<Saved>, 'open'> {
  open(value?: unknown, index?: number): void;
}

/** Subscriptions to what a user's callback returns. */
export function inners(
  op: Op,
  project: Project,
  handlers: Omit<InnerHandlers<Saved, unknown>, 'project'>,
): Subscriptions {
  const all = op.inners<Saved, unknown>({
    ...handlers,
    project: (stored, index) => from(project(restored(stored), index)),
  });
  return {
    get size() {
      return all.size;
    },
    open: (value, index) => all.open(saved(value), index),
    close: (id) => all.close(id),
  };
}

/** One subscription at a time, which ends at its first value. */
export function notifier(op: Op, project: Project, notified: () => void, complete?: () => void): Subscriptions {
  const one = inners(op, project, {
    single: true,
    next() {
      one.close();
      notified();
    },
    complete,
  });
  return one;
}

export function isScheduler(value: unknown): boolean {
  return typeof (value as { schedule?: unknown } | undefined)?.schedule === 'function';
}

/** Event time takes the place of any scheduler. */
export function withoutScheduler(args: unknown[]): unknown[] {
  return isScheduler(args.at(-1)) ? args.slice(0, -1) : args;
}

/** The sources of a function that takes them in a list or one by one, and the function that may follow them. */
export function sourcesOf(args: unknown[]): [sources: unknown[], selector: Callback | undefined] {
  const rest = [...withoutScheduler(args)];
  const selector = typeof rest.at(-1) === 'function' ? (rest.pop() as Callback) : undefined;
  return [rest.length === 1 && Array.isArray(rest[0]) ? rest[0] : rest, selector];
}
