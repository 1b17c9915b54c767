/** Plans what stands in FROM, other than a join: an input, a subquery, or a window over either. */

import type { Alias, FuncCall, Node } from 'libpg-query';
import { gridProblem } from '../../operators/window-grid.js';
import { suggestOrList } from '../../workflow/suggest.js';
import { call, constant, type Expression, field, isSame, textOf } from '../expression.js';
import type { Grid, Read, Window } from '../query.js';
import { bind, constantValue, interval, nameOfCall, type Scope } from './expressions.js';
import {
  boundOf,
  type Input,
  IS_REVISED,
  longestOf,
  type Planner,
  type Relation,
  refuseAsTime,
  refuseUpdates,
  timeIn,
  UNKNOWN_END,
  UNKNOWN_START,
  WINDOW_END,
  WINDOW_START,
  type WindowedOutput,
} from './relation.js';
import { nodeOf, refuse, startOf, wordsOf } from './tree.js';

const RECORD = field([]);
const LONGEST_WINDOW_MS = 1000 * 365.25 * 86_400_000;
const WINDOW_FORMS: Record<string, string> = {
  tumble: "TUMBLE(fixes, time, INTERVAL '1 minute')",
  hop: "HOP(fixes, time, INTERVAL '1 minute', INTERVAL '5 minutes')",
  session: "SESSION(fixes, time, INTERVAL '10 minutes')",
};

/** A name from WITH is planned at each use, so a short query can stand for a vast one. */
export const MOST_ITEMS = 200;

export const refuseAsTooMany = (where: Node): never =>
  refuse(`the query reads over ${MOST_ITEMS} inputs and subqueries`, where, 'Split it into two services.');

export function planItem(node: Node, planner: Planner): Relation {
  if (planner.items.push(node) > MOST_ITEMS) refuseAsTooMany(node);
  if ('RangeVar' in node) {
    const { catalogname, schemaname, relname, alias, location } = node.RangeVar;
    return aliased(named([catalogname, schemaname, relname].filter(Boolean).join('.'), planner, location), alias, node);
  }
  if ('RangeSubselect' in node && !node.RangeSubselect.lateral) {
    return aliased(subquery(node.RangeSubselect.subquery, planner), node.RangeSubselect.alias, node);
  }
  const range = nodeOf('RangeFunction', node);
  const written = nodeOf('FuncCall', nodeOf('List', range?.functions?.[0])?.items?.[0]);
  if (written && Object.hasOwn(WINDOW_FORMS, nameOfCall(written).toLowerCase()))
    return aliased(windowed(written, planner), range?.alias, node);
  return refuse('FROM takes a source, a service, a table, a subquery, TUMBLE, HOP or SESSION', node);
}

const subquery = (node: Node | undefined, planner: Planner): Relation =>
  planner.select(nodeOf('SelectStmt', node) ?? {}, planner);

export function aliased(relation: Relation, alias: Alias | undefined, where: unknown): Relation {
  if (!alias) return relation;
  const names = wordsOf(alias.colnames);
  const { columns } = relation;
  if (names.length > columns.length || names.some((_, at) => columns[at].name === undefined)) {
    refuse(
      `"${alias.aliasname}" names more columns than it is known to have`,
      where,
      'Name them with AS in its SELECT.',
    );
  }
  return {
    ...relation,
    columns: columns.map((column, at) => ({ ...column, name: names[at] ?? column.name, table: alias.aliasname })),
  };
}

function named(name: string, planner: Planner, at: number | undefined): Relation {
  const own = planner.subqueries.get(name);
  if (own) return own();
  const input = planner.inputOf(name);
  if (!input)
    refuse(
      `no source, service or table is named "${name}"`,
      at,
      suggestOrList(name, [...planner.subqueries.keys(), ...planner.names]),
    );
  const step: Read = { kind: 'read', input: name };
  const columns = [{ value: RECORD, table: name.split('.').at(-1) }];
  const relation: Relation = { step, columns, shape: name, times: [], lagMs: planner.allowedLatenessMs };
  if (input.kind === 'source') return ofSource(relation, step, input);
  if (input.kind === 'service') return ofService(relation, input.output);
  planner.tables.add(name);
  return { ...relation, table: { name, key: input.key } };
}

function ofSource(
  relation: Relation,
  step: Read,
  { time: path, isMapped, hasEnd }: Extract<Input, { kind: 'source' }>,
): Relation {
  if (!path)
    return hasEnd
      ? { ...relation, timeHint: `Name the file's column of times in the "time" of the source "${step.input}".` }
      : relation;
  const time = field([], path);
  const timeHint = `Windows close by the time of the source "${step.input}", which is ${textOf(time)}. Write that, or change the source's "time".`;
  return { ...relation, step: isMapped ? step : { ...step, time: { path } }, times: [time], eventTime: time, timeHint };
}

/** A module's records may be a window's results. Of another query's, that is known. */
function ofService(relation: Relation, output: WindowedOutput | undefined): Relation {
  if (!output)
    return { ...relation, revision: { id: call('$result_id', [RECORD]), revised: IS_REVISED, end: field(['end']) } };
  const { grid, keys, lagMs } = output;
  const [start, end] = [output.start, output.end].map((name) => (name === undefined ? undefined : field([], [name])));
  const last = end ?? boundOf('end', start as Expression, grid as Grid);
  const identity = keys?.map((name) => field([], [name]));
  return {
    ...relation,
    identity,
    lagMs: Math.max(relation.lagMs, lagMs),
    window: { start: start ?? constant(null), end: last, grid },
    revision: { id: identity ? call('$id', [last, ...identity]) : constant(null), revised: IS_REVISED, end: last },
  };
}

function windowed(written: FuncCall, planner: Planner): Relation {
  const kind = nameOfCall(written).toLowerCase();
  const [rows, column, ...settings] = written.args ?? [];
  const lengths = kind === 'hop' ? 2 : 1;
  if (settings.length < lengths || settings.length > lengths + 1) {
    refuse(
      `${kind.toUpperCase()} takes ${lengths + 2} arguments, and then perhaps a time zone`,
      written,
      `Write ${WINDOW_FORMS[kind]}.`,
    );
  }
  const name = nodeOf('A_Const', rows)?.sval?.sval ?? wordsOf(nodeOf('ColumnRef', rows)?.fields).join('.');
  if (name === '' && !('SubLink' in rows))
    refuse('a window starts with the name of its input', rows, 'Put a name that has a hyphen in double quotes.');
  const inner = 'SubLink' in rows ? subquery(rows.SubLink.subselect, planner) : named(name, planner, startOf(rows));
  if (inner.table)
    refuse(
      `"${inner.table.name}" is a table, and has no time`,
      rows,
      'Put the window on a source, and join the table to that.',
    );
  refuseUpdates(inner, rows);

  const scope: Scope = { relation: inner, planner, clause: 'a window' };
  const given = bind(column, scope);
  const time = timeIn(given, inner, false) ?? refuseAsTime(given, inner, column);
  const [first, size = first] = settings.slice(0, lengths).map((length) => lengthOf(length, scope));
  if (kind === 'session' && settings[lengths])
    refuse('a session is the same in every time zone', settings[lengths], 'Leave it out.');
  const timezone = settings[lengths] && String(constantValue(settings[lengths], scope, 'a time zone'));
  const grid: Grid | undefined =
    kind === 'session' ? undefined : { kind: 'grid', size, hop: first, ...(timezone && { timezone }) };
  if (grid && grid.hop > size)
    refuse(
      'the slide is longer than the size, so records would fall between windows',
      settings[0],
      'HOP takes the slide first.',
    );
  const problem = gridProblem(grid ? size : 1, grid ? first : 1, timezone);
  if (problem) refuse(problem, settings.at(-1));

  const operator: Window = grid ?? { kind: 'session', gap: size };
  const [start, end] =
    grid?.hop === size ? [boundOf('start', time, grid), boundOf('end', time, grid)] : [UNKNOWN_START, UNKNOWN_END];
  const table = inner.columns[0]?.table;
  planner.timed.push({ from: inner.step, time });
  const kept = inner.columns.filter((other) => other.name !== WINDOW_START && other.name !== WINDOW_END);
  return {
    ...inner,
    step: withArrival(inner, time, planner, column),
    columns: [...kept, { name: WINDOW_START, value: start, table }, { name: WINDOW_END, value: end, table }],
    times: [time, ...inner.times],
    identity: undefined,
    lagMs: inner.lagMs + lagOfStart(inner, time, grid, column),
    window: { start, end, grid, time, operator },
  };
}

function lengthOf(node: Node, scope: Scope): number {
  const written = nodeOf('A_Const', node);
  if (written && !written.sval) refuse('a length needs a unit', node, "Write one such as INTERVAL '1 minute'.");
  const value = constantValue(node, scope, "a window's length");
  const ms = typeof value === 'number' ? value : (interval(String(value), startOf(node)).value as number);
  if (ms > LONGEST_WINDOW_MS) refuse('a window cannot be longer than 1,000 years', node);
  return ms >= 1 ? Math.round(ms) : refuse("a window's length must be positive", node);
}

/** On a source with no time of its own, `time` is the moment of arrival. */
function withArrival({ step }: Relation, time: Expression, planner: Planner, where: Node): Relation['step'] {
  if (step.kind !== 'read' || step.time) return step;
  const input = planner.inputOf(step.input);
  if (input?.kind !== 'source' || input.time) return step;
  planner.warnings.push({
    message: `the source "${step.input}" has no time, so windows close by when its records arrive`,
    at: startOf(where),
    hint: `If its records hold their time, give the source "time: ${textOf(time)}".`,
  });
  return isSame(time, field([], ['time'])) ? { ...step, time: { path: ['time'], unlessSet: true } } : step;
}

/** A window's result comes at its end, so its start is that far behind, unless it lies within one window of the grid. */
function lagOfStart({ window }: Relation, time: Expression, grid: Grid | undefined, where: Node): number {
  if (!window || window.time || !isSame(time, window.start)) return 0;
  const inner =
    window.grid ??
    refuse('a session is known only when it ends, which may be any time after its start', where, 'Use its window_end.');
  const nests =
    grid &&
    inner.hop === inner.size &&
    inner.timezone === grid.timezone &&
    grid.hop % inner.size === 0 &&
    grid.size % inner.size === 0;
  return nests ? 0 : longestOf(inner);
}
