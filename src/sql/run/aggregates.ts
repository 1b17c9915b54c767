/** SQL's aggregate functions, as aggregates that any window takes. Their accumulators are a stored format. */

import type { Aggregate } from '../../operators/aggregates.js';
import { concatenated, countWhile, inserted, itemAt, type List, toArray } from '../../operators/list.js';
import type { AggregateCall } from '../query.js';
import { blame, type Environment, evaluator, listEvaluator, tester } from './evaluate.js';
import {
  ASCENDING,
  asBoolean,
  asNumber,
  asText,
  castToText,
  compare,
  finite,
  identityOf,
  notA,
  sorter,
} from './values.js';

/** An aggregate of values. `place` is what the values are ordered by: the call's ORDER BY, and then their time. */
interface Summary<Acc = never> {
  seed: Acc;
  add(accumulator: Acc, value: unknown, place: unknown[]): Acc;
  merge(earlier: Acc, later: Acc): Acc;
  result(accumulator: Acc): unknown;
}

type ByPlace = (a: readonly unknown[], b: readonly unknown[]) => number;

interface AggregateFunction {
  /** Whether it takes a constant after its value. */
  takes?: 'fraction' | 'separator';
  /** It takes NULL as a value. */
  seesNull?: boolean;
  isOrdered?: boolean;
  /** Its accumulator grows with its values, so it needs an end. */
  grows?: boolean;
  summary(setting: unknown, byPlace: ByPlace): Summary;
}

const define = <Acc>(summary: Summary<Acc>): Summary => summary as unknown as Summary;

/** For an accumulator that is NULL until it has a value, and of which one value is an example. */
function folding<Acc>(
  of: (value: unknown, place: unknown[]) => Acc,
  join: (a: Acc, b: Acc) => Acc,
  result: (accumulator: Acc) => unknown = (accumulator) => accumulator,
): Summary {
  return define<Acc | null>({
    seed: null,
    add: (before, value, place) => (before === null ? of(value, place) : join(before, of(value, place))),
    merge: (a, b) => (a === null || b === null ? (a ?? b) : join(a, b)),
    result: (accumulator) => (accumulator === null ? null : result(accumulator)),
  });
}

const plus = (a: number, b: number): number => finite(a + b);

/** The count, the mean, and the sum of squared distances from it. A plain sum of squares would lose the digits that matter. */
type Moments = [count: number, mean: number, squares: number];

function spread(isSample: boolean, root: boolean): AggregateFunction {
  const join = ([m, a, first]: Moments, [n, b, second]: Moments): Moments => [
    m + n,
    a + ((b - a) * n) / (m + n),
    finite(first + second + ((b - a) ** 2 * m * n) / (m + n)),
  ];
  const result = ([count, , squares]: Moments): number | null => {
    if (isSample && count < 2) return null;
    return (squares / (count - Number(isSample))) ** (root ? 0.5 : 1);
  };
  return { summary: () => folding((value): Moments => [1, asNumber(value), 0], join, result) };
}

function extreme(sign: number): AggregateFunction {
  const of = (value: unknown): unknown => (/^(string|boolean)$/.test(typeof value) ? value : asNumber(value));
  const pick = (a: unknown, b: unknown): unknown => (compare(b, a) * sign > 0 ? b : a);
  // Text that came first must not fail every number after it.
  const join = (a: unknown, b: unknown): unknown => (typeof a !== 'number' && typeof b === 'number' ? b : pick(a, b));
  const merge = (a: unknown, b: unknown): unknown =>
    a === null || b === null ? (a ?? b) : typeof a === typeof b || typeof b === 'number' ? join(a, b) : a;
  const add = (best: unknown, value: unknown): unknown => {
    if (typeof best !== 'number') return best === null ? of(value) : join(best, of(value));
    return (asNumber(value) - best) * sign > 0 ? asNumber(value) : best;
  };
  return { summary: () => define<unknown>({ seed: null, add, merge, result: (best) => best }) };
}

type Placed = [value: unknown, place: unknown[]];

function end(isLast: boolean): AggregateFunction {
  const summary = (_: unknown, byPlace: ByPlace): Summary =>
    folding(
      (value, place): Placed => [value, place],
      (a, b) => (byPlace(b[1], a[1]) >= 0 === isLast ? b : a),
      ([value]) => value,
    );
  return { seesNull: true, isOrdered: true, summary };
}

function listing<Item>(of: (value: unknown, place: unknown[]) => Item, result: (items: Item[]) => unknown): Summary {
  return define<List<Item>>({
    seed: [],
    add: (items, value, place) => inserted(items, items.length, of(value, place)),
    merge: concatenated,
    result: (items) => (items.length === 0 ? null : result(toArray(items))),
  });
}

function gathering(
  read: (value: unknown) => unknown,
  result: (values: unknown[], setting: unknown) => unknown,
): AggregateFunction {
  const summary = (setting: unknown, byPlace: ByPlace): Summary =>
    listing(
      (value, place): Placed => [read(value), place],
      (items) =>
        result(
          items.sort((a, b) => byPlace(a[1], b[1])).map(([value]) => value),
          setting,
        ),
    );
  return { isOrdered: true, grows: true, summary };
}

function percentile(pick: (sorted: Float64Array, fraction: number) => number): AggregateFunction {
  const summary = (fraction: unknown, byPlace: ByPlace): Summary => {
    if (!(asNumber(fraction) >= 0 && asNumber(fraction) <= 1)) notA('a fraction from 0 to 1', fraction);
    const isDescending = byPlace([0, 0], [1, 0]) > 0;
    return listing(asNumber, (values) => {
      const sorted = Float64Array.from(values).sort();
      return pick(isDescending ? sorted.reverse() : sorted, fraction as number);
    });
  };
  return { takes: 'fraction', grows: true, summary };
}

function interpolated(sorted: Float64Array, fraction: number): number {
  const place = fraction * (sorted.length - 1);
  const [below, above] = [sorted[Math.floor(place)], sorted[Math.ceil(place)]];
  return below + (above - below) * (place - Math.floor(place));
}

export const AGGREGATES: Record<string, AggregateFunction> = {
  count: { summary: () => define({ seed: 0, add: (count) => count + 1, merge: plus, result: (count) => count }) },
  sum: { summary: () => folding(asNumber, plus) },
  avg: {
    summary: () =>
      folding(
        (value) => [asNumber(value), 1],
        (a, b) => [plus(a[0], b[0]), a[1] + b[1]],
        ([total, count]) => total / count,
      ),
  },
  min: extreme(-1),
  max: extreme(1),
  stddev: spread(true, true),
  stddev_pop: spread(false, true),
  variance: spread(true, false),
  var_pop: spread(false, false),
  bool_and: { summary: () => folding(asBoolean, (a, b) => a && b) },
  bool_or: { summary: () => folding(asBoolean, (a, b) => a || b) },
  first: end(false),
  last: end(true),
  percentile_cont: percentile(interpolated),
  percentile_disc: percentile((sorted, fraction) => sorted[Math.max(0, Math.ceil(fraction * sorted.length) - 1)]),
  array_agg: {
    ...gathering(
      (value) => value,
      (values) => values,
    ),
    seesNull: true,
  },
  string_agg: { ...gathering(castToText, (values, glue) => values.join(asText(glue))), takes: 'separator' },
};

/** Keeps each value once, in the order of their identities, and sums them up only for a result. */
function distinct(inner: Summary, isOrdered: boolean): Summary {
  const add = (values: List<unknown>, value: unknown): List<unknown> => {
    const identity = identityOf(value);
    const at = countWhile(values, (other) => identityOf(other) < identity);
    if (at < values.length && identityOf(itemAt(values, at)) === identity) return values;
    // So that a value which it refuses fails now, and not its whole window later.
    inner.add(inner.seed, value, []);
    return inserted(values, at, value);
  };
  const sumUp = (sum: never, value: unknown): never => inner.add(sum, value, isOrdered ? [value, 0] : []);
  return define<List<unknown>>({
    seed: [],
    add,
    merge: (a, b) => toArray(b).reduce(add, a),
    result: (values) => inner.result(toArray(values).reduce<never>(sumUp, inner.seed)),
  });
}

const NO_PLACE: unknown[] = [];

export function aggregateOf(written: AggregateCall, environment: Environment): Aggregate<unknown, unknown, unknown> {
  const { name, args, order, at } = written;
  const { seesNull, isOrdered = false, summary: build } = AGGREGATES[written.function];
  const [read, setting] = args.map((arg) => evaluator(arg, environment));
  const counts = written.where && tester(written.where, environment);
  const placeOf = listEvaluator(
    order.map(({ value }) => value),
    environment,
  );
  let summary: Summary<unknown>;
  try {
    const own = build(setting?.(null), sorter([...order, ASCENDING]));
    summary = (written.distinct ? distinct(own, isOrdered) : own) as Summary<unknown>;
  } catch (error) {
    throw blame(error, name, at);
  }
  return {
    seed: () => summary.seed,
    add(accumulator, row, time) {
      if (counts && !counts(row)) return accumulator;
      const value = read ? read(row) : true;
      if (value === null && !seesNull) return accumulator;
      try {
        return summary.add(accumulator, value, isOrdered ? [...placeOf(row), time] : NO_PLACE);
      } catch (error) {
        throw blame(error, name, at);
      }
    },
    merge: summary.merge,
    result: summary.result,
  };
}
