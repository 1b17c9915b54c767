/** Works out the functions of an OVER clause for the rows of one partition, which may go on for ever. */

import { resultOf } from '../../operators/aggregates.js';
import { countWhile, itemAt, type List, replaced, toArray } from '../../operators/list.js';
import { call, constant } from '../expression.js';
import type { Analysis, AnalyticCall } from '../query.js';
import { aggregateOf } from './aggregates.js';
import { type Environment, evaluator, listEvaluator } from './evaluate.js';
import { ASCENDING, asNumber, type Direction, sorter } from './values.js';

export interface Item {
  readonly row: unknown;
  readonly time: number;
  /** What the partition is sorted by. A RANGE is measured in the first. */
  readonly keys: readonly unknown[];
  /** Its results were given while its source was silent. They are still whole, or outdated by a row before it. */
  readonly given?: 'whole' | 'outdated';
  /** How many rows came to its window before it. */
  readonly arrival?: number;
}

export interface Partition {
  /** In order: those that a frame may still reach, and then those that have no results yet. */
  readonly items: List<Item>;
  /** How many rows came before `items`, and how many rows have their results. */
  readonly dropped: number;
  readonly done: number;
  /** How many sets of peers have their results. */
  readonly ranks: number;
  /** By function with an unbounded frame: its accumulator, and how many rows that has taken. */
  readonly totals: Readonly<Record<string, readonly [accumulator: unknown, taken: number]>>;
}

export const EMPTY_PARTITION: Partition = { items: [], dropped: 0, done: 0, ranks: 0, totals: {} };

/** A row in its partition. All places count from the partition's first row. */
interface Cursor extends Pick<Partition, 'items' | 'dropped'> {
  place: number;
  /** Its first peer, and the row after its last. */
  peers: [number, number];
  ranks: number;
  totals: Record<string, Partition['totals'][string]>;
}

interface Analytic {
  /** Throws for a row that it cannot take. */
  check?(row: unknown): void;
  valueAt(cursor: Cursor): unknown;
  /** The first place that later rows may need. */
  needs?(cursor: Cursor): number;
}

export const RANKS: Record<string, Analytic> = {
  row_number: { valueAt: ({ place }) => place + 1 },
  rank: { valueAt: ({ peers }) => peers[0] + 1 },
  dense_rank: { valueAt: ({ ranks }) => ranks + 1 },
};

/** Sums of aligned blocks are kept, so a long frame is cheap and its rounding does not depend on what is in memory. */
const BLOCKS = [4096, 256, 16];

const itemIn = ({ items, dropped }: Cursor, place: number): Item | undefined =>
  place < dropped ? undefined : itemAt(items, place - dropped);

/** Each row was checked as it came. One can fail here only under a later version, and must not stop its partition. */
function unlessFailing<T>(work: () => T, otherwise: T): T {
  try {
    return work();
  } catch {
    return otherwise;
  }
}

function neighbour({ args, frame: { start: offset = 0 } }: AnalyticCall, environment: Environment): Analytic {
  const [read, fallback] = args.map((arg) => evaluator(arg, environment));
  return {
    check: (row) => [read(row), fallback?.(row)],
    valueAt(cursor) {
      const other = itemIn(cursor, cursor.place + offset);
      return unlessFailing(
        () => (other ? read(other.row) : (fallback?.(itemIn(cursor, cursor.place)?.row) ?? null)),
        null,
      );
    },
    needs: ({ place }) => place + 1 + offset,
  };
}

function framed(written: AnalyticCall, environment: Environment, direction: Direction): Analytic {
  const { name, frame } = written;
  const aggregate = aggregateOf(written, environment);
  const sums = BLOCKS.map(() => new WeakMap<Item, unknown>());
  /** It rises through the partition. */
  const measureOf = ({ keys: [key] }: Item): number => {
    if (key === null) return direction.nullsFirst ? -Infinity : Infinity;
    return direction.descending ? -(key as number) : (key as number);
  };
  const add = (sum: unknown, cursor: Cursor, place: number): unknown =>
    unlessFailing(() => aggregate.add(sum, itemIn(cursor, place)?.row, place), sum);

  /** Where the frame starts, or where it is over. */
  function edge(cursor: Cursor, offset: number, isEnd: boolean): number {
    const { items, dropped, place, peers } = cursor;
    if (frame.unit === 'rows')
      return Math.min(Math.max(dropped, place + offset + Number(isEnd)), dropped + items.length);
    if (offset === 0) return peers[Number(isEnd)];
    const limit = measureOf(itemIn(cursor, place) as Item) + offset;
    return dropped + countWhile(items, (item) => (isEnd ? measureOf(item) <= limit : measureOf(item) < limit));
  }

  function sumOf(cursor: Cursor, from: number, to: number, firstLevel = 0): unknown {
    let sum = aggregate.seed();
    for (let place = from; place < to; ) {
      const level = BLOCKS.findIndex((size, at) => at >= firstLevel && place % size === 0 && place + size <= to);
      if (level < 0) sum = add(sum, cursor, place++);
      else {
        const [first, end] = [itemIn(cursor, place) as Item, place + BLOCKS[level]];
        if (!sums[level].has(first)) sums[level].set(first, sumOf(cursor, place, end, level + 1));
        sum = aggregate.merge(sum, sums[level].get(first));
        place = end;
      }
    }
    return sum;
  }

  return {
    check: (row) => aggregate.add(aggregate.seed(), row, 0),
    valueAt(cursor) {
      const { items, dropped, totals } = cursor;
      const end = frame.end === undefined ? dropped + items.length : edge(cursor, frame.end, true);
      if (frame.start !== undefined) return resultOf(aggregate, sumOf(cursor, edge(cursor, frame.start, false), end));
      let [sum, taken] = Object.hasOwn(totals, name) ? totals[name] : [aggregate.seed(), dropped];
      for (taken = Math.max(taken, dropped); taken < end; ) sum = add(sum, cursor, taken++);
      totals[name] = [sum, taken];
      return resultOf(aggregate, sum);
    },
    needs: (cursor) => (frame.start === undefined ? cursor.totals[name][1] : edge(cursor, frame.start, false)),
  };
}

type Emit = (item: Item, value: Record<string, unknown>) => void;

export class Analyser {
  readonly compare: (a: Item, b: Item) => number;
  private readonly analytics: [name: string, Analytic][];
  private readonly keysOf: (row: unknown) => unknown[];
  private readonly timeOf: ((row: unknown, eventTime: number) => unknown) | undefined;
  private readonly isMeasured: boolean;
  private readonly checkNumbers: (row: unknown) => unknown;

  constructor({ functions, order, end, measure }: Analysis, environment: Environment) {
    const directions = end ? order : [ASCENDING, ...order];
    this.analytics = functions.map((written) => {
      const build = written.function === 'lag' || written.function === 'lead' ? neighbour : framed;
      return [written.name, RANKS[written.function] ?? build(written, environment, directions[0])];
    });
    if (!end) this.timeOf = measure ? evaluator(measure, environment) : (_, eventTime) => eventTime;
    this.isMeasured = functions.some(({ frame }) => frame.unit === 'range' && (frame.start || frame.end));
    this.checkNumbers = listEvaluator(
      functions.flatMap(({ isNumeric, args, where, at }) => {
        const value = where ? call('CASE', [where, args[0], constant(null)]) : args[0];
        return isNumeric ? call('$number', [value], at) : [];
      }),
      environment,
    );
    this.keysOf = listEvaluator(
      order.map(({ value }) => value),
      environment,
    );
    const byKeys = sorter(directions);
    this.compare = (a, b) => byKeys(a.keys, b.keys);
  }

  /** Throws for a row that a function cannot take, so that it fails as it comes. */
  itemOf(row: unknown, time: number): Item {
    const keys = this.timeOf ? [this.timeOf(row, time), ...this.keysOf(row)] : this.keysOf(row);
    if (this.isMeasured && keys[0] !== null) keys[0] = asNumber(keys[0]);
    for (const [, { check }] of this.analytics) check?.(row);
    this.checkNumbers(row);
    return { row, time, keys };
  }

  /** Gives the results of the next `count` rows, and what is left to keep. */
  advance(partition: Partition, count: number, emit: Emit): Partition {
    const { items, dropped, done, ranks } = partition;
    if (count === 0) return partition;
    const totals = Object.fromEntries(
      Object.entries(partition.totals).filter(([name]) => this.analytics.some(([own]) => own === name)),
    );
    const cursor: Cursor = { items, dropped, place: done, peers: [done, done], ranks: ranks - 1, totals };
    for (let place = done; place < done + count; place++) {
      const item = itemAt(items, place - dropped);
      cursor.place = place;
      if (place === cursor.peers[1]) this.findPeers(cursor, item);
      const value: Record<string, unknown> = {};
      for (const [name, { valueAt }] of this.analytics) value[name] = valueAt(cursor);
      emit(item, value);
    }
    // The last row stays, to tell whether the next is in order.
    const kept = Math.max(
      dropped,
      Math.min(cursor.place, ...this.analytics.map(([, { needs }]) => needs?.(cursor) ?? Infinity)),
    );
    return {
      items: replaced(items, 0, kept - dropped),
      dropped: kept,
      done: done + count,
      ranks: cursor.ranks + 1,
      totals,
    };
  }

  /** As `advance`, for rows that may yet move or change. It works on copies, since sums are remembered by item. */
  preview(partition: Partition, count: number, emit: Emit): void {
    if (count > 0)
      this.advance({ ...partition, items: toArray(partition.items).map((item) => ({ ...item })) }, count, emit);
  }

  private findPeers(cursor: Cursor, item: Item): void {
    let end = cursor.place + 1;
    for (let next = itemIn(cursor, end); next && this.compare(item, next) === 0; next = itemIn(cursor, end)) end++;
    cursor.peers = [cursor.place, end];
    cursor.ranks++;
  }
}
