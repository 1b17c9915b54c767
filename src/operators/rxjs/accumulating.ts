/** Operators that fold values, or compare each with those before it. */

import { EmptyError, identity, NotFoundError, SequenceError, filter as stockFilter, map as stockMap } from 'rxjs';
import type { Input } from '../durable.js';
import {
  type Callback,
  checkMembers,
  counter,
  emitLast,
  from,
  ignore,
  indexer,
  memberOf,
  type Op,
  type Operator,
  operator,
  type Predicate,
  Queue,
  reacting,
  type Source,
} from './parts.js';

/** A seed is written once for the whole pipeline, and no two keys may share it. */
export function ownCopy(seed: unknown): unknown {
  return typeof seed === 'object' && seed !== null ? structuredClone(seed) : seed;
}

function folding(op: Op, reducer: Callback, seed: unknown[]): (value: unknown) => unknown {
  const index = indexer(op, reducer, 2);
  const state = op.variable<unknown>('', undefined);
  return (value) => {
    const [cell, at] = [op.read(), index()];
    const next = cell ? reducer(cell.value, value, at) : seed.length > 0 ? reducer(ownCopy(seed[0]), value, at) : value;
    state.set(next);
    return next;
  };
}

export function scan(reducer: Callback, ...seed: unknown[]): Operator {
  return reacting({ pointwise: true }, (op) => {
    const fold = folding(op, reducer, seed);
    return (value) => op.next(fold(value));
  });
}

export function reduce(reducer: Callback, ...seed: unknown[]): Operator {
  return reacting({ concludes: true }, (op) => ({
    next: folding(op, reducer, seed),
    complete() {
      const cell = op.read();
      if (cell || seed.length > 0) op.release(cell ? cell.value : ownCopy(seed[0]));
      op.complete();
    },
  }));
}

export function count(predicate?: Callback): Operator {
  const add = (total: unknown, value: unknown, index?: unknown): number =>
    (total as number) + (!predicate || predicate(value, index) ? 1 : 0);
  return reduce(predicate && predicate.length > 1 ? add : (total, value) => add(total, value), 0);
}

type Comparer = (a: unknown, b: unknown) => number;

export function max(comparer?: Comparer): Operator {
  return reduce((a, b) => ((comparer ? comparer(a, b) > 0 : (a as number) > (b as number)) ? a : b));
}

export function min(comparer?: Comparer): Operator {
  return reduce((a, b) => ((comparer ? comparer(a, b) < 0 : (a as number) < (b as number)) ? a : b));
}

export function toArray(): Operator {
  return reacting({ concludes: true }, (op) => {
    const values = new Queue(op);
    return {
      next: (value) => values.push(value),
      complete() {
        op.release(values.values());
        op.complete();
      },
    };
  });
}

type Mapped = Source & { [MAPPING]?: { source: Source; project: Callback } };

const MAPPING = Symbol('mapping');

/** The source and the callback of a `map`, so that `map(...), mergeAll()` can store a value in place of an observable. */
export function mappingOf(observables$: Mapped): { source: Source; project: Callback } {
  return observables$[MAPPING] ?? { source: observables$, project: identity };
}

function mapWithIndex(project: Callback): Operator {
  return reacting({ pointwise: true }, (op) => {
    const index = counter(op, 'index');
    return (value) => op.next(project(value, index()));
  });
}

/** RxJS's own, unless the callback takes an index. */
export function map(given: Callback, thisArg?: unknown): Operator {
  const project = thisArg === undefined ? given : given.bind(thisArg);
  return (source) => {
    const mapped$: Mapped = (project?.length > 1 ? mapWithIndex(project) : stockMap(project))(source);
    mapped$[MAPPING] = { source, project };
    return mapped$;
  };
}

export function filter(predicate: Callback, thisArg?: unknown): Operator {
  if (!(predicate?.length > 1)) return stockFilter(predicate as () => boolean, thisArg);
  return reacting({ pointwise: true }, (op) => {
    const index = counter(op, 'index');
    return (value) => predicate.call(thisArg, value, index()) && op.next(value);
  });
}

export function partition(source: unknown, predicate: Callback, thisArg?: unknown): [Source, Source] {
  const fails = (value: unknown, index?: unknown): boolean => !predicate.call(thisArg, value, index);
  const opposite: Callback = predicate.length > 1 ? fails : (value) => fails(value);
  return [filter(predicate, thisArg)(from(source)), filter(opposite)(from(source))];
}

export function pairwise(): Operator {
  return reacting({ pointwise: true }, (op) => {
    const previous = op.variable<unknown>('', undefined);
    return (value) => {
      const cell = op.read();
      previous.set(value);
      // Were the record undone, a bad previous value would fail every later one.
      if (cell) op.release([cell.value, value]);
    };
  });
}

export function distinctUntilChanged(comparator?: Callback, keyOf: Callback = (value) => value): Operator {
  return reacting({ pointwise: true }, (op) => {
    const previous = op.variable<unknown>('', undefined);
    return (value) => {
      const [cell, key] = [op.read(), keyOf(value)];
      if (cell && (comparator ? comparator(cell.value, key) : cell.value === key)) return;
      previous.set(key);
      op.next(value);
    };
  });
}

export function distinctUntilKeyChanged(field: string, comparator?: Callback): Operator {
  return distinctUntilChanged(comparator, (value) => (value as Record<string, unknown>)[field]);
}

export function distinct(keyOf?: Callback, flushes?: unknown): Operator {
  const run = (op: Op): void => {
    const [seen, size] = [op.table<true>('seen'), op.variable('', 0)];
    const next = (value: unknown): void => {
      const member = memberOf(op, keyOf ? keyOf(value) : value);
      if (seen.get(member)) return;
      checkMembers(op, size.get(), 'values', 'give it a second argument that flushes them, or use dedupe');
      size.set(size.get() + 1);
      seen.set(member, true);
      op.next(value);
    };
    const flush = (): void => {
      for (const member of seen.members()) seen.delete(member);
      size.clear();
    };
    op.input(0, { next }).start();
    if (flushes) op.input(1, { next: flush, complete: ignore }).start();
  };
  return flushes ? operator({}, run, flushes) : operator({}, run);
}

export function every(predicate: Predicate, thisArg?: unknown): Operator {
  return reacting({ concludes: true }, (op, source) => {
    const index = indexer(op, predicate);
    return {
      next: (value) => predicate.call(thisArg, value, index(), source) || emitLast(op)(false),
      complete: () => emitLast(op)(true),
    };
  });
}

export function isEmpty(): Operator {
  return reacting({ concludes: true }, (op) => ({
    next: () => emitLast(op)(false),
    complete: () => emitLast(op)(true),
  }));
}

function ifEmpty(empty: (op: Op) => void): Operator {
  return reacting({ concludes: true }, (op) => {
    const seen = op.variable('', false);
    return {
      next(value) {
        seen.set(true);
        op.next(value);
      },
      complete: () => (seen.get() ? op.complete() : empty(op)),
    };
  });
}

export function defaultIfEmpty(value: unknown): Operator {
  return ifEmpty((op) => emitLast(op)(value));
}

export function throwIfEmpty(errorOf: () => unknown = () => new EmptyError()): Operator {
  return ifEmpty((op) => op.error(errorOf()));
}

export function single(predicate?: Predicate): Operator {
  return reacting({ concludes: true }, (op, source) => {
    const [found, seen] = [op.variable<unknown>('', undefined), op.variable('seen', false)];
    const index = indexer(op, predicate);
    return {
      next(value) {
        seen.set(true);
        if (predicate && !predicate(value, index(), source)) return;
        if (found.isSet) op.error(new SequenceError('Too many matching values'));
        found.set(value);
      },
      complete() {
        if (found.isSet) emitLast(op)(found.get());
        else op.error(seen.get() ? new NotFoundError('No matching values') : new EmptyError());
      },
    };
  });
}

export function sequenceEqual(other: unknown, comparator: Callback = (a, b) => a === b): Operator {
  const run = (op: Op): void => {
    const queues = [new Queue(op, 'first'), new Queue(op, 'second')];
    const sides: Input[] = [0, 1].map((side) => {
      const [own, waiting] = [queues[side], queues[1 - side]];
      return op.input(side, {
        next(value) {
          const differs = waiting.length > 0 ? !comparator(value, waiting.shift()) : sides[1 - side].ended || undefined;
          if (differs === undefined) own.push(value);
          else if (differs) emitLast(op)(false);
        },
        complete: () => sides[1 - side].ended && emitLast(op)(waiting.length === 0),
      });
    });
    for (const side of sides) side.start();
  };
  return operator({ concludes: true }, run, other);
}
