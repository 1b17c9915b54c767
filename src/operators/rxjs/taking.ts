/** Operators that take or skip values by their number, by a test, or until something happens. */

import { ArgumentOutOfRangeError, EmptyError, identity } from 'rxjs';
import {
  counter,
  emitLast,
  ignore,
  indexer,
  type Op,
  type Operator,
  operator,
  type Predicate,
  Queue,
  reacting,
} from './parts.js';

export const nothing: Operator = operator({}, (op) => op.complete());

export function take(count: number): Operator {
  if (count <= 0) return nothing;
  return reacting({}, (op) => {
    const seen = counter(op, '');
    return (value) => {
      const taken = seen() + 1;
      if (taken <= count) op.next(value);
      if (taken >= count) op.complete();
    };
  });
}

export function takeWhile(predicate: Predicate, inclusive = false): Operator {
  return reacting({}, (op, source) => {
    const index = indexer(op, predicate);
    return (value) => {
      const goesOn = predicate(value, index(), source);
      if (goesOn || inclusive) op.next(value);
      if (!goesOn) op.complete();
    };
  });
}

export function takeUntil(notifier: unknown): Operator {
  const run = (op: Op): void => {
    op.input(1, { next: () => op.complete(), complete: ignore }).start();
    op.input(0, { next: (value) => op.next(value) }).start();
  };
  return operator({}, run, notifier);
}

export function takeLast(count: number): Operator {
  if (count <= 0) return nothing;
  return reacting({}, (op) => {
    const values = new Queue(op);
    return {
      next(value) {
        if (values.length >= count) values.shift();
        values.push(value);
      },
      complete() {
        for (const value of values.values()) op.release(value);
        op.complete();
      },
    };
  });
}

export function skip(count: number): Operator {
  return reacting({ pointwise: true }, (op) => {
    const skipped = op.variable('', 0);
    return (value) => (skipped.get() >= count ? op.next(value) : skipped.set(skipped.get() + 1));
  });
}

export function skipWhile(predicate: Predicate): Operator {
  return reacting({ pointwise: true }, (op, source) => {
    const [taking, index] = [op.variable('', false), indexer(op, predicate)];
    return (value) => {
      if (!taking.get() && predicate(value, index(), source)) return;
      taking.set(true);
      op.next(value);
    };
  });
}

export function skipUntil(notifier: unknown): Operator {
  const run = (op: Op): void => {
    const taking = op.variable('', false);
    const begin = (): void => {
      signal.stop();
      taking.set(true);
    };
    const signal = op.input(1, { next: begin, complete: ignore });
    signal.start();
    op.input(0, { next: (value) => taking.get() && op.next(value) }).start();
  };
  return operator({}, run, notifier);
}

export function skipLast(count: number): Operator {
  if (count <= 0) return identity;
  return reacting({ pointwise: true }, (op) => {
    const values = new Queue(op);
    return (value) => {
      values.push(value);
      if (values.length > count) op.release(values.shift());
    };
  });
}

/** Emits what `give` makes of the first value that passes, and completes. */
function firstPassing(
  predicate: Predicate | null | undefined,
  give: (value: unknown, index: number) => unknown,
  otherwise: (op: Op) => void,
): Operator {
  return reacting({ concludes: true }, (op, source) => {
    const index = give.length > 1 ? counter(op, 'index') : indexer(op, predicate ?? undefined);
    return {
      next(value) {
        const at = index();
        if (!predicate || predicate(value, at, source)) emitLast(op)(give(value, at));
      },
      complete: () => otherwise(op),
    };
  });
}

function fallback(given: unknown[], errorOf: () => Error): (op: Op) => void {
  return (op) => (given.length > 0 ? emitLast(op)(given[0]) : op.error(errorOf()));
}

const noElements = (): Error => new EmptyError();

export function first(predicate?: Predicate | null, ...otherwise: unknown[]): Operator {
  return firstPassing(predicate, identity, fallback(otherwise, noElements));
}

export function elementAt(index: number, ...otherwise: unknown[]): Operator {
  const outOfRange = (): Error => new ArgumentOutOfRangeError();
  if (index < 0) throw outOfRange();
  return firstPassing((_, at) => at === index, identity, fallback(otherwise, outOfRange));
}

export function find(predicate: Predicate, thisArg?: unknown): Operator {
  return firstPassing(predicate.bind(thisArg), identity, (op) => emitLast(op)(undefined));
}

export function findIndex(predicate: Predicate, thisArg?: unknown): Operator {
  const placeOf = (_: unknown, index: number): number => index;
  return firstPassing(predicate.bind(thisArg), placeOf, (op) => emitLast(op)(-1));
}

export function last(predicate?: Predicate | null, ...otherwise: unknown[]): Operator {
  return reacting({ concludes: true }, (op, source) => {
    const [latest, index] = [op.variable<unknown>('', undefined), indexer(op, predicate ?? undefined)];
    return {
      next: (value) => (!predicate || predicate(value, index(), source)) && latest.set(value),
      complete: () => fallback(latest.isSet ? [latest.get()] : otherwise, noElements)(op),
    };
  });
}
