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
import { asTime } from './values.js';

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
    finalAt: (row) => (end(row) as number) - 1 + lagMs + (environment.revisableMs ?? 0),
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
    revisableMs: environment.revisableMs,
    subkey: subkeyOf(step.keys, step.subkeys, environment),
    revisions: revisionsOf(step, environment),
  };
  if (window.kind === 'grid') return hoppingWindow(step.name, { ...options, ...window });
  if (window.kind === 'session') return sessionWindow(step.name, { ...options, gap: window.gap });
  const end = evaluator(window.end, environment);
  return givenWindow(step.name, { ...options, endOf: (row) => asTime(end(row)) });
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
  const { idOf } = revisionsOf(step, environment);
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
      return add(items, { ...analyser.itemOf(row, time), arrival: items.length });
    },
    merge: (a, b) => toArray(b).reduce(add, a),
    result: (items) => items,
  };
  return rows
    .through(windowed(step, { kind: 'given', end: step.end }, sorted as Summary, environment))
    .staged((next) => (result, turn) => {
      const { value: items, revised } = result as WindowResult<Item[]>;
      let place = 0;
      analyser.preview({ ...EMPTY_PARTITION, items }, items.length, ({ row, arrival }, value) => {
        // A revised row takes the place of the same row, or among the top rows of whichever had its rank.
        const id = limit < Infinity ? place++ : (idOf(row) ?? arrival);
        next({ row, value, revised, id }, turn);
      });
    })
    .released();
}

/**
 * For a partition with no end. A row waits until the clock has passed it, so that it meets its peers. Each has its own
 * timer, so that the rows of all partitions reach the next step in order of time.
 */
export function analysingStream(rows: Stream, step: Analysis, environment: Environment, { ttl }: Lifetime): Stream {
  const analyser = new Analyser(step, environment);
  const checkKeys = keyChecker(step.keys, environment);
  const { idOf, isRevised } = revisionsOf(step, environment);
  const { revisableMs = 0 } = environment;
  const dueOf = ({ time }: Item): number => time + step.lagMs;
  type Context = ProcessContext<Partition, unknown>;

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
    // The timer of a partition that has nothing to do is that of its end.
    if (first === items.length) context.clearTimer();
    const id = isRevised(row) ? idOf(row) : undefined;
    const earlier = id === undefined ? -1 : toArray(items, first).findIndex((other) => idOf(other.row) === id);
    let changedFrom = time;
    if (earlier >= 0) {
      changedFrom = Math.min(time, itemAt(items, first + earlier).time);
      items = replaced(items, first + earlier, first + earlier + 1);
    }
    const place = countWhile(items, (other) => analyser.compare(other, item) <= 0);
    items = inserted(items, Math.max(first, place), item);
    context.setTimer(dueOf(item));
    if (step.revision) items = outdated(items, first, changedFrom, context);
    context.state = { ...partition, items };
  }

  /** The rows from that time on must be given again, if they have been given. */
  function outdated(items: List<Item>, first: number, since: number, context: Context): List<Item> {
    const from = Math.max(
      first,
      countWhile(items, ({ time }) => time < since),
    );
    const later = toArray(items, from).map((item): Item => {
      if (item.given !== 'whole') return item;
      context.setTimer(dueOf(item));
      return { ...item, given: 'outdated' };
    });
    return replaced(items, from, items.length, later);
  }

  function onTimer(context: Context): void {
    const { state: before = EMPTY_PARTITION, time: now, earned, ended, nextTimer } = context;
    const first = before.done - before.dropped;
    if (first === before.items.length) {
      if (!ended && ttl !== undefined) context.state = undefined;
      return;
    }
    const reached = ended && nextTimer === undefined ? Infinity : now;
    const due = toArray(
      before.items,
      first,
      Math.max(
        first,
        countWhile(before.items, (item) => dueOf(item) <= reached),
      ),
    );
    // A result that may yet be revised is given all the same, but stays out of what is kept of the frames.
    const unsure = due.findIndex((item) => dueOf(item) + revisableMs > earned && idOf(item.row) !== undefined);
    const provisional = unsure < 0 ? [] : due.slice(unsure);
    const give = ({ row, time, given }: Item, value: unknown): void => {
      if (given !== 'whole') context.emit(given ? { row, value, revised: true } : { row, value }, time);
    };
    let after = analyser.advance(before, due.length - provisional.length, give);
    const start = after.done - after.dropped;
    if (provisional.some(({ given }) => given !== 'whole')) {
      analyser.preview(after, provisional.length, give);
      const given = provisional.map((item): Item => ({ ...item, given: 'whole' }));
      after = { ...after, items: replaced(after.items, start, start + given.length, given) };
    }
    context.state = after;

    const next: Item | undefined = itemAt(after.items, start + provisional.length);
    // The next has a timer already, unless a swap changed the settings.
    if (next) context.setTimer(dueOf(next));
    else if (provisional.length > 0) {
      if (nextTimer === undefined) context.setTimer(recheckTime(context, dueOf(provisional[0])));
    } else if (!ended) {
      context.clearTimer();
      if (ttl !== undefined) context.setTimer(Math.max(now, context.horizon) + ttl);
    }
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
