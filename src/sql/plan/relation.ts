/**
 * What the planner knows of the rows that a step gives. A column is an expression over the row, so a subquery's SELECT
 * adds no step: it only gives other columns.
 */

import type { Node, SelectStmt } from 'libpg-query';
import { HOUR } from '../../base/wall-clock.js';
import { suggestOrList } from '../../workflow/suggest.js';
import {
  allOf,
  call,
  conjunctsOf,
  constant,
  type Expression,
  field,
  fieldsOf,
  inside,
  isCall,
  isConstant,
  isSame,
  outside,
  textOf,
} from '../expression.js';
import type { Grid, Output, Revision, Step, Window } from '../query.js';
import { refuse } from './tree.js';

export const [WINDOW_START, WINDOW_END] = ['window_start', 'window_end'];

export interface Column extends Output {
  /** It is found only with its table's name, as one that USING has merged. */
  hidden?: boolean;
}

/** The window that each row lies in. */
export interface RowWindow {
  start: Expression;
  end: Expression;
  /** Left out for a session. */
  grid?: Grid;
  /** Until rows are grouped: the time that put them there. */
  time?: Expression;
  /** The operator that would group them by that time. */
  operator?: Window;
}

/** The bounds of a hop or a session, which a row does not have until it is grouped. */
export const [UNKNOWN_START, UNKNOWN_END] = [call('$start', []), call('$end', [])];

/** A bound of the last window that starts by that time. */
export function boundOf(which: 'start' | 'end', time: Expression, { size, hop, timezone }: Grid): Expression {
  return call(`$window_${which}`, [time, ...[size, hop, timezone ?? []].flat().map(constant)]);
}

/** A day on which the clocks go back is an hour longer. */
export const longestOf = ({ size, timezone }: Grid): number => size + (timezone ? HOUR : 0);

export interface Relation {
  step: Step;
  columns: Column[];
  /** For rows that do not stream. `step` then only filters. */
  table?: { name: string; key?: string };
  /** Says how its rows are wrapped, which a step that holds rows depends on. */
  shape: string;
  /** The values that are known to be times which the watermark follows, and the one that is the event time. */
  times: Expression[];
  eventTime?: Expression;
  /** What to do about any other time. Left out: no time is known, so the query's word is taken. */
  timeHint?: string;
  /** How far those times may be behind the watermark. */
  lagMs: number;
  window?: RowWindow;
  revision?: Revision;
  /** The values that tell a result from the others of its window, where they are known. */
  identity?: Expression[];
  /** Each row takes the place of an earlier one. */
  updates?: boolean;
}

/** What a query can read. */
export type Input =
  | { kind: 'table'; key?: string }
  | { kind: 'source'; time?: string[]; isMapped?: boolean; hasEnd?: boolean }
  | { kind: 'service'; output?: WindowedOutput; holdsBack?: boolean };

/** What a query that reads another's results must know of them. All are names of columns. */
export interface WindowedOutput {
  start?: string;
  end?: string;
  grid?: Grid;
  /** They tell one result from another. Left out: some are not in the output. */
  keys?: string[];
  lagMs: number;
}

export interface Catalogue {
  names: string[];
  inputOf(name: string): Input | undefined;
  /** Unknown functions may be the user's. */
  hasFunctions: boolean;
  /** The input has an end, and a step with no window gives its result there. */
  final: boolean;
  allowedLatenessMs: number;
}

export interface Planner extends Catalogue {
  /** Those of WITH that are in reach. */
  subqueries: Map<string, () => Relation>;
  select(statement: SelectStmt, planner: Planner): Relation;
  /** What the query reads, as it is found. */
  fields: Map<string, string[]>;
  tables: Set<string>;
  /** The rows that its windows are put on, and the time of each. */
  timed: { from: Step; time: Expression }[];
  /** The inputs and subqueries that it has planned, each as often as it is used. */
  items: Node[];
  warnings: { message: string; at?: number; hint: string }[];
}

/** The same relation, once each row has become the part `name` of another. */
export function wrapped(relation: Relation, name: string, label = ''): Relation {
  const { columns, times, eventTime, window, revision, identity } = relation;
  const move = (expression: Expression): Expression => inside(name, expression, label);
  return {
    ...relation,
    columns: columns.map((column) => ({ ...column, value: move(column.value) })),
    times: times.map(move),
    eventTime: eventTime && move(eventTime),
    window: window && {
      ...window,
      start: move(window.start),
      end: move(window.end),
      time: window.time && move(window.time),
    },
    identity: identity?.map(move),
    revision: revision && { id: move(revision.id), revised: move(revision.revised), end: move(revision.end) },
  };
}

/** A step marks a row that it gives again. */
export const IS_REVISED = call('$is_set', [field(['revised'])]);

export function filtered(relation: Relation, where: Expression): Relation {
  const { step } = relation;
  if (step.kind !== 'join') return { ...relation, step: { kind: 'filter', from: step, where } };
  // A row that fails a condition on its own side need not wait for a partner, unless that partner is kept alone.
  const sideOf = (side: 'left' | 'right'): Step => {
    const own = conjunctsOf(where).flatMap((condition) => outside(side, condition) ?? []);
    const mayDrop = own.length > 0 && (step.outer === undefined || step.outer === side);
    return mayDrop ? { kind: 'filter', from: step[side], where: allOf(own) } : step[side];
  };
  return {
    ...relation,
    step: { kind: 'filter', from: { ...step, left: sideOf('left'), right: sideOf('right') }, where },
  };
}

/** Gives the step whose rows have that event time. */
export function retimed({ step, eventTime }: Relation, time: Expression, shiftMs = 0): Step {
  return shiftMs === 0 && isSame(time, eventTime) ? step : { kind: 'retime', from: step, time, shiftMs };
}

export function memberOf(holder: Expression, path: string[]): Expression {
  if (holder.kind === 'field') {
    const isNamed = holder.path.length === 0 && path.length > 0 && !/(^|\.)$/.test(holder.label);
    return field(holder.row, [...holder.path, ...path], isNamed ? `${holder.label}.` : holder.label);
  }
  return path.reduce<Expression>((value, name) => call('->', [value, { kind: 'constant', value: name }]), holder);
}

/** Finds what a name such as `speed`, `b.speed` or `position.lat` stands for. */
export function columnNamed(words: string[], { columns }: Relation, planner: Planner, at?: number): Expression {
  const ofTable = columns.filter(({ table }) => table === words[0]);
  const isQualified = words.length > 1 && ofTable.length > 0;
  const path = isQualified ? words.slice(1) : words;
  const candidates = isQualified ? ofTable : columns.filter(({ hidden }) => !hidden);
  const [named, ...others] = candidates.filter(({ name }) => name === path[0]);
  const rival = others.find(({ value }) => !isSame(value, named.value));
  if (rival) {
    const hint =
      rival.table === named.table
        ? 'Give each its own name with AS.'
        : `Write ${named.table}.${path[0]} or ${rival.table}.${path[0]}.`;
    refuse(`two columns are named "${path[0]}"`, at, hint);
  }
  if (named) return memberOf(named.value, path.slice(1));

  if (path[0] === 'window_time' && columns.some(({ name }) => name === WINDOW_END))
    refuse('a window has no window_time', at, 'Write window_end.');
  const records = candidates.filter(({ name }) => name === undefined).map(({ value }) => memberOf(value, path));
  if (records.length === 0) {
    refuse(
      `there is no column "${path[0]}" here`,
      at,
      suggestOrList(
        path[0],
        candidates.flatMap(({ name }) => name ?? []),
      ),
    );
  }
  planner.fields.set(path.join('.'), path);
  return records.length === 1 ? records[0] : call('$either', records, at);
}

/** It is a function of the window's bounds alone. */
export function isOfWindow(expression: Expression, window: RowWindow | undefined): boolean {
  if (isSame(expression, window?.start) || isSame(expression, window?.end)) return true;
  if (expression.kind !== 'call') return false;
  const varying = expression.args.filter((arg) => !isConstant(arg));
  return varying.length > 0 && varying.every((arg) => isOfWindow(arg, window));
}

/** Whether rows with equal values of these lie in windows that end together. */
export function namesWindow(keys: Expression[], window: RowWindow | undefined): boolean {
  const isFixed = (window?.grid ?? window?.operator) !== undefined;
  return keys.some((key) => isSame(key, window?.end) || (isFixed && isSame(key, window?.start)));
}

const TIME_NAME = /^(t|ts|tst|start|end|since|until|at)$|time|date|_(ts|at|start|end)$|[a-z]At$/i;

/** The time that an expression stands for, if it is one. With `byName`, one that is not known must look like a time. */
export function timeIn(given: Expression, relation: Relation, byName: boolean): Expression | undefined {
  const { times, timeHint, window } = relation;
  const bare = isCall(given, '::TIMESTAMP') ? given.args[0] : given;
  const known = [...times, window?.start, window?.end].find(
    (time) => isSame(time, bare) || (isCall(bare, '$either') && isSame(time, bare.args[0])),
  );
  if (known || timeHint !== undefined || fieldsOf(given).length === 0) return known;
  const looksLikeOne =
    isCall(given, '::TIMESTAMP', 'to_timestamp') || (given.kind === 'field' && TIME_NAME.test(given.path.at(-1) ?? ''));
  return !byName || looksLikeOne ? given : undefined;
}

export function refuseAsTime(given: Expression, { timeHint }: Relation, where: unknown): never {
  const hint = timeHint ?? `If it is a time, write ${textOf(given)}::timestamp.`;
  return refuse(`${textOf(given)} is not the time of these records`, where, hint);
}

export function refuseUpdates({ updates }: Relation, where: unknown): void {
  if (!updates) return;
  const hint = 'Group it by a window too, as in FROM TUMBLE(…) GROUP BY window_start.';
  refuse(
    'this reads a GROUP BY with no window, which gives a new row at each change, so a group would count many times',
    where,
    hint,
  );
}

/** Gives each row of a hop its bounds, which takes a row for each window. */
export function withBounds(relation: Relation, where: unknown): Relation {
  const { window } = relation;
  if (!window || !isSame(window.start, UNKNOWN_START)) return relation;
  if (!window.grid) {
    const hint =
      'Group by window_start in the SELECT that has SESSION, and use the bounds only in its columns and HAVING.';
    refuse('a session has no bounds until it is over', where, hint);
  }
  const step: Step = { kind: 'hop', from: retimed(relation, window.time as Expression), grid: window.grid };
  const inner = wrapped(relation, 'row');
  const [start, end] = [field(['start'], [], WINDOW_START), field(['end'], [], WINDOW_END)];
  const columns = inner.columns.map((column) => {
    if (isSame(column.value, UNKNOWN_START)) return { ...column, value: start };
    return isSame(column.value, UNKNOWN_END) ? { ...column, value: end } : column;
  });
  const time = inner.window?.time;
  return {
    ...inner,
    step,
    columns,
    shape: `HOP(${relation.shape})`,
    eventTime: time,
    window: { start, end, time, grid: window.grid },
  };
}

const UNITS: [string, number][] = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['m', 60_000],
  ['s', 1000],
  ['ms', 1],
];

export function durationText(ms: number): string {
  const [unit, size] = UNITS.find(([, each]) => ms % each === 0) ?? ['ms', 1];
  return `${ms / size}${unit}`;
}

/** For the names of states. */
export function windowText({ grid, operator }: Partial<RowWindow>): string {
  if (!grid) return operator?.kind === 'session' ? `SESSION ${durationText(operator.gap)}` : 'SESSION';
  const { size, hop, timezone } = grid;
  const text = size === hop ? `TUMBLE ${durationText(size)}` : `HOP ${durationText(hop)} ${durationText(size)}`;
  return timezone ? `${text} ${timezone}` : text;
}

/** The window of a query that gives its results at the end of its input. No record is dated so late. */
export const END_OF_INPUT: Expression = { kind: 'constant', value: Date.UTC(9999, 0) };
