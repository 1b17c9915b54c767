/** The steps of a query that keep state. Each is one of the operators, given functions that evaluate expressions. */

import type { OperatorFunction } from 'rxjs';
import { type Aggregate, aggregates } from '../../operators/aggregates.js';
import { ambient } from '../../operators/ambient.js';
import { intervalJoin, type Joined } from '../../operators/joins.js';
import { keyedProcess, type ProcessContext, recheckTime } from '../../operators/keyed-process.js';
import { countWhile, inserted, itemAt, type List, replaced, toArray } from '../../operators/list.js';
import { type Revisions, takingRevisions } from '../../operators/revisions.js';
import { givenWindow, hoppingWindow, sessionWindow, type WindowResult } from '../../operators/windows.js';
import type { Expression } from '../expression.js';
import { type Aggregation, type Analysis, type Join, KEYS, type Window } from '../query.js';
import { aggregateOf } from './aggregates.js';
import { Analyser, EMPTY_PARTITION, type Item, type Partition } from './analytics.js';
import { type Environment, evaluator, keyEvaluator, listEvaluator, tester } from './evaluate.js';
import { Stream } from './stream.js';
import { asTime, notA } from './values.js';

export interface Lifetime {
  /** How long a group or a partition that has no window is kept after its last row. Left out: for ever. */
  ttl?: number;
}

type Partitioned = Aggregation | Analysis;
type Summary = Aggregate<unknown, unknown, unknown>;

const NEVER_REVISED: Revisions<unknown> = { idOf: () => undefined, isRevised: () => false };

function subkeyOf(
  keys: Expression[],
  subkeys: number[],
  environment: Environment,
): ((row: unknown) => string) | undefined {
  return subkeys.length > 0
    ? keyEvaluator(
        subkeys.map((at) => keys[at]),
        environment,
      )
    : undefined;
}

function revisionsOf({ revision, lagMs }: Partitioned, environment: Environment): Revisions<unknown> {
  if (!revision) return NEVER_REVISED;
  const [id, end] = [revision.id, revision.end].map((part) => evaluator(part, environment));
  return {
    idOf: (row) => (id(row) ?? undefined) as string | undefined,
    isRevised: tester(revision.revised, environment),
    finalAt: (row) => (end(row) as number) - 1 + lagMs,
  };
}

function windowed(
  step: Partitioned,
  window: Window,
  aggregate: Summary,
  environment: Environment,
): OperatorFunction<unknown, WindowResult<unknown>> {
  const options = {
    aggregate,
    allowedLateness: step.lagMs,
    subkey: subkeyOf(step.keys, step.subkeys, environment),
    revisions: revisionsOf(step, environment),
  };
  if (window.kind === 'grid') return hoppingWindow(step.name, { ...options, ...window });
  if (window.kind === 'session') return sessionWindow(step.name, { ...options, gap: window.gap });
  const end = evaluator(window.end, environment);
  return givenWindow(step.name, { ...options, endOf: (row) => asTime(end(row) ?? notA('a time', 'NULL')) });
}

export function aggregating(rows: Stream, step: Aggregation, environment: Environment, { ttl }: Lifetime): Stream {
  const keysOf = listEvaluator(step.keys, environment);
  const keys: Summary = {
    seed: () => null,
    add: (known, row) => known ?? keysOf(row),
    merge: (a, b) => a ?? b,
    result: (known) => known,
  };
  const parts = step.aggregates.map((written) => [written.name, aggregateOf(written, environment)]);
  const combined = aggregates.combine({ [KEYS]: keys, ...Object.fromEntries(parts) }) as Summary;
  if (step.window) return rows.through(windowed(step, step.window, combined, environment));

  const running = takingRevisions(combined, revisionsOf(step, environment));
  return rows.through(
    keyedProcess(step.name, {
      ttl,
      subkey: subkeyOf(step.keys, step.subkeys, environment),
      onRecord(row, context) {
        context.state = running.add(context.state ?? running.seed(), row, context.time);
        context.emit({ value: running.result(context.state) });
      },
    }),
  );
}

/** Throws for a row whose keys cannot be worked out. The service's key has put all such rows together. */
function keyChecker(keys: Expression[], environment: Environment): (row: unknown) => unknown {
  return listEvaluator(
    keys.filter(({ kind }) => kind === 'call'),
    environment,
  );
}

/** For a partition that ends with a window. Its rows are kept in order, and given their results when it closes. */
export function analysingWindows(rows: Stream, step: Analysis & { end: Expression }, environment: Environment): Stream {
  const analyser = new Analyser(step, environment);
  const checkKeys = keyChecker(step.keys, environment);
  const { limit = Infinity } = step;
  const add = (items: List<Item>, item: Item): List<Item> => {
    const at = countWhile(items, (other) => analyser.compare(other, item) <= 0);
    return at >= limit
      ? items
      : replaced(inserted(items, at, item), Math.min(limit, items.length + 1), items.length + 1);
  };
  const sorted: Aggregate<unknown, List<Item>, List<Item>> = {
    seed: () => [],
    add(items, row, time) {
      checkKeys(row);
      return add(items, analyser.itemOf(row, time));
    },
    merge: (a, b) => toArray(b).reduce(add, a),
    result: (items) => items,
  };
  return rows
    .through(windowed(step, { kind: 'given', end: step.end }, sorted as Summary, environment))
    .staged((next) => (result, turn) => {
      const { value: items, revised } = result as WindowResult<Item[]>;
      // Copies, since sums are remembered by item, and a revised window may have them in other places.
      const partition = { ...EMPTY_PARTITION, items: items.map((item) => ({ ...item })) };
      let place = 0;
      analyser.advance(partition, items.length, ({ row }, value) =>
        next({ row, value, revised, place: place++ }, turn),
      );
    })
    .released();
}

/** For a partition with no end. A row waits until the clock has passed it, so that it meets its peers. */
export function analysingStream(rows: Stream, step: Analysis, environment: Environment, { ttl }: Lifetime): Stream {
  const analyser = new Analyser(step, environment);
  const checkKeys = keyChecker(step.keys, environment);
  const { idOf, isRevised } = revisionsOf(step, environment);
  const { lagMs } = step;
  type Context = ProcessContext<Partition, unknown>;

  function keep(context: Context, partition: Partition, due: number | undefined): void {
    context.state = partition;
    if (due === context.nextTimer) return;
    context.clearTimer();
    if (due !== undefined) context.setTimer(due);
  }

  function onRecord(row: unknown, context: Context): void {
    checkKeys(row);
    const { state: partition = EMPTY_PARTITION, time } = context;
    const [item, first] = [analyser.itemOf(row, time), partition.done - partition.dropped];
    let { items } = partition;
    // A row behind the watermark is still in order if its own partition has got no further.
    if (first > 0 && time < itemAt(items, first - 1).time) {
      context.divert('late', row);
      return;
    }
    const id = isRevised(row) ? idOf(row) : undefined;
    const earlier = id === undefined ? -1 : toArray(items, first).findIndex((other) => idOf(other.row) === id);
    if (earlier >= 0) items = replaced(items, first + earlier, first + earlier + 1);
    items = inserted(
      items,
      Math.max(
        first,
        countWhile(items, (other) => analyser.compare(other, item) <= 0),
      ),
      item,
    );
    keep(context, { ...partition, items }, itemAt(items, first).time + lagMs);
  }

  function onTimer(context: Context): void {
    const { state: before = EMPTY_PARTITION, time: now, earned, ended } = context;
    const first = before.done - before.dropped;
    if (first === before.items.length) {
      if (!ended) context.state = undefined;
      return;
    }
    // A result that may yet be revised must not enter a frame.
    const isProvisional = idOf(itemAt(before.items, first).row) !== undefined;
    const reached = ended ? Infinity : isProvisional ? Math.min(now, earned) : now;
    const count = Math.max(0, countWhile(before.items, ({ time }) => time + lagMs <= reached) - first);
    const after = analyser.advance(before, count, ({ row, time }, value) => context.emit({ row, value }, time));
    const next: Item | undefined = itemAt(after.items, after.done - after.dropped);
    const due = next ? next.time + lagMs : ttl && Math.max(now, context.horizon) + ttl;
    keep(context, after, ended || due === undefined ? undefined : due > now ? due : recheckTime(context, now));
  }

  return rows.through(
    keyedProcess(step.name, { subkey: subkeyOf(step.keys, step.subkeys, environment), onRecord, onTimer }),
  );
}

interface Pair {
  left?: unknown;
  right?: unknown;
}

export function joining(sides: [Stream, Stream], step: Join, environment: Environment): Stream {
  const matches = tester(step.on, environment);
  const [left, right] = (['left', 'right'] as const).map((name, side) => {
    const keys = step.keys.map((pair) => pair[side]);
    const valuesOf = listEvaluator(keys, environment);
    const isKept = step.outer === name || step.outer === 'full';
    // NULL equals nothing, so such a row would only wait, and slow the others down.
    const rows = sides[side].staged((next) => (row, turn) => {
      if (!valuesOf(row).includes(null) || isKept) next({ [name]: row }, turn);
    });
    return { rows, subkey: subkeyOf(keys, step.subkeys, environment) };
  });
  const pairOf = (a: Pair | undefined, b: Pair | undefined): Pair => ({ ...a, ...b });
  const on = (a: Pair, b: Pair): boolean => {
    try {
      return matches(pairOf(a, b));
    } catch (error) {
      // The fault may lie in the row that has waited.
      ambient.turn?.reject(pairOf(a, b), error);
      return false;
    }
  };
  const [leftKey, rightKey] = [left.subkey, right.subkey];
  const join = intervalJoin<Pair, Pair>(step.name, {
    left: (row: Pair) => 'left' in row,
    right: (row: Pair) => 'right' in row,
    before: step.beforeMs,
    after: step.afterMs,
    outer: step.outer,
    on,
    subkey: leftKey && rightKey && ((row: Pair) => ('left' in row ? leftKey(row.left) : rightKey(row.right))),
  });
  return Stream.merged([left.rows, right.rows])
    .through(join as OperatorFunction<unknown, unknown>)
    .staged(
      (next) => (result, turn) =>
        next(pairOf((result as Joined<Pair, Pair>).left, (result as Joined<Pair, Pair>).right), turn),
    )
    .released();
}
