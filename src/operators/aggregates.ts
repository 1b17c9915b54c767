/** The summaries that a window can keep of its records. */

import { concatenated, inserted, isArray, isBranch, type List, toArray } from './list.js';

/** An incremental summary. `add` and `merge` return a new accumulator and leave the old ones as they are. */
export interface Aggregate<In, Acc, Out> {
  seed(): Acc;
  /** `time` is the record's event time. */
  add(accumulator: Acc, record: In, time: number): Acc;
  /** Joins two sessions. */
  merge(earlier: Acc, later: Acc): Acc;
  result(accumulator: Acc): Out;
}

/** A user's `result` in place of that of `collect` gets an array, however long the list. */
export function resultOf<Acc, Out>(aggregate: Aggregate<never, Acc, Out>, accumulator: Acc): Out {
  return aggregate.result(isBranch(accumulator) ? (toArray(accumulator) as Acc) : accumulator);
}

type Reading = number | null | undefined;
/** A window has no figure if all its readings were missing. */
type Figure<Value extends Reading> = Value extends number ? number : undefined;
type Stamped<In> = { record: In; time: number } | undefined;

const same = <T>(value: T): T => value;
const plus = (a: number, b: number): number => a + b;

/** One NaN or text would spoil the whole window, so its record fails instead. */
function isPresent(value: Reading, aggregate: string): value is number {
  if (value === undefined || value === null) return false;
  if (Number.isFinite(value)) return true;
  const shown = typeof value === 'number' ? value : `a value of type ${typeof value}`;
  throw new TypeError(`aggregates.${aggregate} needs a finite number, or undefined for none, but got ${shown}`);
}

function count<In>(): Aggregate<In, number, number> {
  return { seed: () => 0, add: (n) => n + 1, merge: plus, result: same };
}

function sum<In>(select: (record: In) => Reading): Aggregate<In, number, number> {
  return {
    seed: () => 0,
    add(total, record) {
      const value = select(record);
      return isPresent(value, 'sum') ? total + value : total;
    },
    merge: plus,
    result: same,
  };
}

function mean<In, Value extends Reading = number>(
  select: (record: In) => Value,
): Aggregate<In, { total: number; n: number }, Figure<Value>> {
  return {
    seed: () => ({ total: 0, n: 0 }),
    add(before, record) {
      const value = select(record);
      return isPresent(value, 'mean') ? { total: before.total + value, n: before.n + 1 } : before;
    },
    merge: (a, b) => ({ total: a.total + b.total, n: a.n + b.n }),
    result: ({ total, n }) => (n > 0 ? total / n : undefined) as Figure<Value>,
  };
}

function extreme(kind: 'min' | 'max') {
  const pick = Math[kind];
  const merge = (a: number | undefined, b: number | undefined): number | undefined =>
    a === undefined || b === undefined ? (a ?? b) : pick(a, b);
  return <In, Value extends Reading = number>(
    select: (record: In) => Value,
  ): Aggregate<In, number | undefined, Figure<Value>> => ({
    seed: () => undefined,
    add(best, record) {
      const value = select(record);
      return isPresent(value, kind) ? merge(best, value) : best;
    },
    merge,
    result: (best) => best as Figure<Value>,
  });
}

function byTime<In>(replaces: (time: number, kept: number) => boolean): Aggregate<In, Stamped<In>, In> {
  return {
    seed: () => undefined,
    add: (kept, record, time) => (!kept || replaces(time, kept.time) ? { record, time } : kept),
    merge: (a, b) => (!a || (b && replaces(b.time, a.time)) ? b : a),
    result: (kept) => kept?.record as In,
  };
}

function first<In>(): Aggregate<In, Stamped<In>, In> {
  return byTime((time, kept) => time < kept);
}

function last<In>(): Aggregate<In, Stamped<In>, In> {
  return byTime((time, kept) => time >= kept);
}

function collect<In>(): Aggregate<In, List<In>, readonly In[]> {
  return {
    seed: () => [],
    add: (all, record) => inserted(all, all.length, record),
    merge: concatenated,
    result: (all) => (isArray(all) ? all : toArray(all)),
  };
}

type ByName = Record<string, unknown>;

/** Accumulators are kept by name, so a new version may add, drop or reorder parts while windows are open. */
function combine<In, Results>(
  parts: { [Name in keyof Results]: Aggregate<In, unknown, Results[Name]> },
): Aggregate<In, ByName, Results> {
  const named = Object.entries<Aggregate<In, unknown, unknown>>(parts).map(([name, part]) => ({ name, part }));
  type Part = (typeof named)[number];
  const own = (all: ByName, { name, part }: Part): unknown => {
    const kept = all[name];
    return kept !== undefined || name in all ? kept : part.seed();
  };
  const each = (value: (part: Part) => unknown): ByName => {
    const all: ByName = {};
    for (const entry of named) all[entry.name] = value(entry);
    return all;
  };
  return {
    seed: () => each(({ part }) => part.seed()),
    add(before, record, time) {
      const after: ByName = {};
      for (const entry of named) after[entry.name] = entry.part.add(own(before, entry), record, time);
      return after;
    },
    merge: (a, b) => each((entry) => entry.part.merge(own(a, entry), own(b, entry))),
    result(all) {
      const results: ByName = {};
      for (const entry of named) results[entry.name] = resultOf(entry.part, own(all, entry));
      return results as Results;
    },
  };
}

export const aggregates = { count, sum, mean, min: extreme('min'), max: extreme('max'), first, last, collect, combine };
