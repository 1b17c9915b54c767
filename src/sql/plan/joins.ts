/** Plans FROM's joins: a look-up in a table, or a join of two streams within an interval or a window. */

import type { JoinExpr, Node } from 'libpg-query';
import {
  allOf,
  call,
  conjunctsOf,
  constant,
  type Expression,
  field,
  isCall,
  isSame,
  outside,
  partsOf,
  textOf,
} from '../expression.js';
import type { Join, Lookup, Revision, Step } from '../query.js';
import { bind } from './expressions.js';
import { aliased, MOST_ITEMS, planItem, refuseAsTooMany } from './from.js';
import { intervalOf, onSides, type Pair } from './join-interval.js';
import {
  type Column,
  columnNamed,
  END_OF_INPUT,
  namesWindow,
  type Planner,
  type Relation,
  refuseUpdates,
  retimed,
  WINDOW_END,
  WINDOW_START,
  windowText,
  withBounds,
  wrapped,
} from './relation.js';
import { nodeOf, nodesIn, refuse, wordsOf } from './tree.js';

/** Two relations, and the columns and conditions of their rows side by side. */
interface Joining {
  left: Relation;
  right: Relation;
  outer: Join['outer'];
  both: Relation;
  conditions: Expression[];
  keys: Pair[];
  where: unknown;
}

export const mentionsBounds = (tree: unknown): boolean =>
  nodesIn('ColumnRef', tree).some(({ fields }) =>
    [WINDOW_START, WINDOW_END].includes(wordsOf(fields).at(-1) as string),
  );

/** `where` may hold the conditions of an inner join, as it does when the inputs are listed with commas. */
export function planFrom(items: Node[], where: Node | undefined, planner: Planner): Relation {
  if (items.length > MOST_ITEMS) refuseAsTooMany(items[MOST_ITEMS]);
  const tree = items.reduce((larg, rarg) => ({ JoinExpr: { jointype: 'JOIN_INNER', larg, rarg } }));
  return planJoins(tree, where ? conjunctNodes(where) : [], planner);
}

function conjunctNodes(node: Node): Node[] {
  const { boolop, args = [] } = nodeOf('BoolExpr', node) ?? {};
  return boolop === 'AND_EXPR' ? args.flatMap(conjunctNodes) : [node];
}

function planJoins(node: Node, filters: Node[], planner: Planner): Relation {
  const written = nodeOf('JoinExpr', node);
  if (!written) return planItem(node, planner);
  const { jointype, larg, rarg, isNatural, quals } = written;
  if (isNatural)
    refuse('records have no schema, so NATURAL cannot tell which columns to compare', rarg, 'Write ON or USING.');
  const isInner = jointype === 'JOIN_INNER';
  const first = planJoins(larg as Node, isInner || jointype === 'JOIN_LEFT' ? filters : [], planner);
  const second = planJoins(rarg as Node, isInner ? filters : [], planner);
  const clash = first.columns.find(({ table }) => table && second.columns.some((other) => other.table === table));
  if (clash)
    refuse(
      `both sides of the join are called "${clash.table}"`,
      rarg,
      'Give each its own name, as in FROM fixes a JOIN fixes b.',
    );

  const isSwapped = jointype === 'JOIN_RIGHT' || (isInner && first.table !== undefined);
  const needsBounds = !(first.table ?? second.table) || mentionsBounds(quals);
  const [left, right] = (isSwapped ? [second, first] : [first, second]).map((side) =>
    needsBounds ? withBounds(side, rarg) : side,
  );
  const outer = isInner ? undefined : jointype === 'JOIN_FULL' ? 'full' : 'left';
  const joining = sideBySide({ left, right, outer, where: rarg }, written, isSwapped, isInner ? filters : [], planner);
  return aliased(left.table || right.table ? lookUp(joining) : joinStreams(joining, planner), written.alias, rarg);
}

function sideBySide(
  sides: Pick<Joining, 'left' | 'right' | 'outer' | 'where'>,
  written: JoinExpr,
  isSwapped: boolean,
  filters: Node[],
  planner: Planner,
): Joining {
  const [left, right] = [wrapped(sides.left, 'left'), wrapped(sides.right, 'right', `${sides.right.shape}.`)];
  const using = wordsOf(written.usingClause);
  const shared = using.map((name) => [left, right].map((side) => columnNamed([name], side, planner)) as Pair);
  const columnsOf = (side: Relation, name: string, mayLack: boolean): Column[] =>
    side.columns.map((column) => ({
      ...column,
      hidden: column.hidden || using.includes(column.name as string),
      value: mayLack && column.value.kind !== 'field' ? call('$matched', [column.value, field([name])]) : column.value,
    }));
  const relationOf = (isAfter: boolean): Relation => {
    const parts = [
      columnsOf(left, 'left', isAfter && sides.outer === 'full'),
      columnsOf(right, 'right', isAfter && sides.outer !== undefined),
    ];
    const merged = shared.map((pair, at) => ({
      name: using[at],
      value: sides.outer === 'full' ? call('coalesce', pair) : pair[0],
    }));
    return { ...left, columns: [...merged, ...(isSwapped ? parts.reverse() : parts).flat()] };
  };

  const relation = relationOf(false);
  const isWithin = (filter: Node): boolean =>
    !(mentionsBounds(filter) && right.table) &&
    nodesIn('ColumnRef', filter).every(
      ({ fields = [] }) => fields.length > 1 && relation.columns.some(({ table }) => table === wordsOf(fields)[0]),
    );
  const nodes = [...(written.quals ? [written.quals] : []), ...filters.filter(isWithin)];
  const conditions = [
    ...shared.map((pair) => call('=', pair)),
    ...nodes.flatMap((node) => conjunctsOf(bind(node, { relation, planner, clause: 'ON' }))),
  ];
  return { ...sides, both: relationOf(true), conditions, keys: conditions.flatMap(equalityIn) };
}

function equalityIn(condition: Expression): Pair[] {
  if (!isCall(condition, '=')) return [];
  const [a, b] = condition.args;
  const pair = onSides(a, b) ?? onSides(b, a);
  return pair ? [pair] : [];
}

function refuseUnqualified({ conditions, where }: Joining): void {
  const unclear = conditions.flatMap(partsOf).find((part) => isCall(part, '$either') && !outside('left', part));
  if (!unclear) return;
  const name = textOf(unclear);
  refuse(
    `records have no schema, so it is not clear which side has ${name}`,
    unclear.kind === 'call' ? unclear.at : where,
    `Write its input before it, as in a.${name}.`,
  );
}

function lookUp(joining: Joining): Relation {
  const { left, right, outer, both, conditions, keys, where } = joining;
  if (left.table || !right.table || outer === 'full') {
    const problem =
      left.table && right.table
        ? 'a join of two tables has no stream to drive it'
        : 'a stream never shows that a row of a table has no match';
    refuse(problem, where, 'Start with a source or a service, and JOIN or LEFT JOIN each table to it.');
  }
  if (keys.length === 0) refuseUnqualified(joining);
  const ownKey = field([], right.table.key?.split('.'));
  const sorted = keys.toSorted((a, b) => Number(isSame(b[1], ownKey)) - Number(isSame(a[1], ownKey)));
  const filtersOf = (step: Step): Expression[] => (step.kind === 'filter' ? [...filtersOf(step.from), step.where] : []);
  const filters = filtersOf(right.step);
  const step: Lookup = {
    kind: 'lookup',
    from: left.step,
    table: right.table.name,
    ...(filters.length > 0 && { where: allOf(filters) }),
    keys: sorted,
    byKey: isSame(sorted[0]?.[1], ownKey),
    on: allOf(conditions),
    outer: outer !== undefined,
  };
  return { ...both, step, shape: `${left.shape} JOIN ${right.shape}` };
}

function joinStreams(joining: Joining, planner: Planner): Relation {
  const { left, right, outer, both, conditions, where } = joining;
  for (const side of [left, right]) refuseUpdates(side, where);
  const sharesWindow = joining.keys.some(
    ([a, b]) =>
      namesWindow([a], left.window) &&
      namesWindow([b], right.window) &&
      isSame(a, left.window?.end) === isSame(b, right.window?.end) &&
      (isSame(a, left.window?.end) || left.window?.grid?.size === right.window?.grid?.size),
  );
  const ends = [left.window?.end, right.window?.end] as Pair;
  const whole = { times: [END_OF_INPUT, END_OF_INPUT] as Pair, shiftMs: -1, beforeMs: 0, afterMs: 0, text: 'ALL' };
  const timing = sharesWindow
    ? { ...whole, times: ends, text: windowText(left.window ?? {}) }
    : (intervalOf(left, right, conditions) ?? (planner.final ? whole : undefined));
  if (!timing) {
    refuseUnqualified(joining);
    const hint =
      "Add a bound such as AND b.time BETWEEN a.time AND a.time + INTERVAL '10 minutes', or join two windows on window_start.";
    refuse(
      'a join of two streams with no bound in time would keep every record for ever',
      where,
      [hint, left.timeHint].join(' ').trim(),
    );
  }

  const isTiming = (pair: Pair): boolean =>
    isSame(pair[0], timing.times[0]) || (sharesWindow && namesWindow([pair[0]], left.window));
  const keys = joining.keys.filter((pair) => !isTiming(pair)).sort((a, b) => (textOf(a[0]) < textOf(b[0]) ? -1 : 1));
  // Rows are held back by as much as they may lag, so that none is late.
  const lagMs = Math.max(left.lagMs, right.lagMs);
  const [first, second] = [left, right].map((side, at) => retimed(side, timing.times[at], timing.shiftMs + lagMs));
  const shape = `(${left.shape} JOIN ${right.shape})`;
  const name = `${shape} ${timing.text}${keys.length > 0 ? ' ON ' : ''}${keys.map((pair) => pair.map(textOf).join(' = ')).join(', ')}`;
  const { beforeMs, afterMs } = timing;
  const step: Join = {
    kind: 'join',
    name,
    subkeys: [],
    left: first,
    right: second,
    keys,
    beforeMs,
    afterMs,
    on: allOf(conditions),
    outer,
  };

  const others = wrapped(right, 'right', `${right.shape}.`);
  const window =
    sharesWindow && outer !== 'full' && both.window
      ? { start: both.window.start, end: both.window.end, grid: both.window.grid }
      : undefined;
  const isUntimed = timing === whole || sharesWindow;
  return {
    step,
    shape,
    columns: window && !outer ? withOneWindow(both.columns, window, others) : both.columns,
    times: isUntimed ? [] : [...both.times, ...others.times],
    timeHint: isUntimed ? 'After this join, only the bounds of its window are times.' : left.timeHint && right.timeHint,
    lagMs: lagMs + Math.max(0, timing.shiftMs) + Math.max(beforeMs, afterMs),
    window,
    identity: both.identity && others.identity && [...both.identity, ...others.identity],
    revision: revisionOfBoth(both.revision, others.revision),
  };
}

/** The bounds of both sides are equal, so it does not matter which a query names. */
function withOneWindow(columns: Column[], window: NonNullable<Relation['window']>, others: Relation): Column[] {
  return columns.map((column) => {
    if (isSame(column.value, others.window?.end)) return { ...column, value: window.end };
    const isSameStart = window.grid && window.grid.size === others.window?.grid?.size;
    return isSameStart && isSame(column.value, others.window?.start) ? { ...column, value: window.start } : column;
  });
}

/** A row that is no result of a window is told from others by all that it holds. */
function revisionOfBoth(left: Revision | undefined, right: Revision | undefined): Revision | undefined {
  const revisions = [left, right].filter((revision) => revision !== undefined);
  if (revisions.length === 0) return undefined;
  const each = (name: string, part: keyof Revision): Expression =>
    call(
      name,
      revisions.map((revision) => revision[part]),
    );
  const ids = [
    call('coalesce', [left?.id ?? constant(null), field(['left'])]),
    call('coalesce', [right?.id ?? constant(null), field(['right'])]),
  ];
  return {
    id: call('CASE', [call('IS NULL', [each('coalesce', 'id')]), constant(null), call('$id', ids)]),
    revised: each('OR', 'revised'),
    end: each('greatest', 'end'),
  };
}
