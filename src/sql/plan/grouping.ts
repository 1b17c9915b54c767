/** Plans GROUP BY and the aggregates. */

import type { FuncCall, Node, SortBy } from 'libpg-query';
import { call, constant, type Expression, field, fieldsOf, isCall, isSame, partsOf, rewritten, textOf } from '../expression.js';
import { type AggregateCall, type Aggregation, KEYS, type SortKey, type Window } from '../query.js';
import { AGGREGATES, aggregateOf } from '../run/aggregates.js';
import { COMPARISONS, NO_ENVIRONMENT } from '../run/evaluate.js';
import { aggregateNamed, bind, constantValue, nameOfCall, type Scope } from './expressions.js';
import { nodeOf, refuse } from './parse.js';
import {
  END_OF_INPUT,
  isOfWindow,
  namesWindow,
  type Planner,
  type Relation,
  type RowWindow,
  refuseUpdates,
  retimed,
  timeIn,
  WINDOW_END,
  WINDOW_START,
  windowText,
} from './relation.js';

export const USE_A_WINDOW = "Write FROM TUMBLE(fixes, time, INTERVAL '1 hour'), and group by window_start.";

export function sortKeyOf(written: SortBy | undefined, value: Expression): SortKey {
  const descending = written?.sortby_dir === 'SORTBY_DESC';
  const nulls = written?.sortby_nulls ?? 'SORTBY_NULLS_DEFAULT';
  return { value, descending, nullsFirst: nulls === 'SORTBY_NULLS_DEFAULT' ? descending : nulls === 'SORTBY_NULLS_FIRST' };
}

export function sortKeysOf(nodes: Node[] = [], scope: Scope): SortKey[] {
  return nodes.map((node) => sortKeyOf(nodeOf('SortBy', node), bind(nodeOf('SortBy', node)?.node as Node, scope)));
}

export const sortText = (order: SortKey[]): string =>
  order.map(({ value, descending, nullsFirst }) => `${textOf(value)}${descending ? ' DESC' : ''}${nullsFirst === descending ? '' : ` NULLS ${nullsFirst ? 'FIRST' : 'LAST'}`}`).join(', ');

/** Gives every form of an aggregate as one of `AGGREGATES`. It has no name yet. */
export function aggregateCall(written: FuncCall, scope: Scope): AggregateCall {
  const { args: given = [], agg_filter: filter, agg_distinct: distinct = false, location: at } = written;
  const [spelt, name] = [nameOfCall(written).toLowerCase(), aggregateNamed(written) as string];
  const { takes } = AGGREGATES[name];
  const isByOther = /^(arg_|min_|max_)/.test(spelt);
  let order = sortKeysOf(written.agg_order, scope);
  let args = given.map((arg) => bind(arg, scope));
  const conditions = filter ? [bind(filter, scope)] : [];
  if (written.agg_within_group) args = [order[0].value, ...args];
  if (spelt === 'median') args.push(constant(0.5));
  const wanted = written.agg_star && name === 'count' ? 0 : takes || isByOther ? 2 : 1;
  if (args.length !== wanted) {
    const example = takes === 'fraction' ? `${name}(0.95) WITHIN GROUP (ORDER BY speed)` : `${spelt}(speed${takes ? ", ', '" : isByOther ? ', time' : ''})`;
    refuse(`${spelt} has the wrong arguments`, at, `Write it as ${example}.`);
  }
  if (isByOther || spelt === 'any_value') conditions.push(...args.map((arg) => call('NOT', [call('IS NULL', [arg])])));
  if (isByOther) [args, order] = [[args[0]], [sortKeyOf(undefined, args[1])]];
  if (takes && fieldsOf(args[1]).length > 0) refuse(`the ${takes} of ${spelt} must be a constant`, at);
  if (distinct && order.some(({ value }) => !isSame(value, args[0]))) refuse('with DISTINCT, an aggregate can be ordered only by its argument', at);
  const where = conditions.length > 1 ? call('AND', conditions) : conditions.at(0);
  const result = { name: spelt, function: name, args, distinct, order, at, ...(where && { where }) };
  // It refuses a fraction that is out of range.
  if (takes) aggregateOf({ ...result, args: [constant(null), args[1]], order: [], where: undefined }, NO_ENVIRONMENT);
  return result;
}

export const grows = ({ function: name, distinct }: AggregateCall): boolean => distinct || AGGREGATES[name]?.grows === true;

function aggregateText({ function: name, args, distinct, order, where }: AggregateCall, show: (part: Expression) => string, filter: string): string {
  const sorted = order.length > 0 ? ` ORDER BY ${sortText(order)}` : '';
  return `${name}(${distinct ? 'DISTINCT ' : ''}${args.map(show).join(', ') || '*'}${sorted})${where ? filter : ''}`;
}

const withoutThresholds = (expression: Expression): string =>
  textOf(rewritten(expression, (part) => (isCall(part, ...COMPARISONS) && part.args[1].kind === 'constant' ? call(part.name, [part.args[0], field([], ['?'])]) : undefined)));

export const fullText = (written: AggregateCall): string => aggregateText(written, textOf, written.where ? ` FILTER (${textOf(written.where)})` : '');

/**
 * An accumulator is found by its name, so the name leaves out what a new version may change without losing it: a FILTER,
 * and the constants that values are compared with. The column's name then tells it from its like.
 */
export function withNames<Written extends AggregateCall>(calls: Written[], aliases: (string | undefined)[], suffix = (_: Written): string => ''): Written[] {
  const names = calls.map((written, at) => {
    const loose = aggregateText(written, withoutThresholds, ' FILTER');
    return loose + suffix(written) + (loose !== fullText(written) && aliases[at] ? ` AS ${aliases[at]}` : '');
  });
  return calls.map((written, at) => {
    const isShared = names.indexOf(names[at]) !== names.lastIndexOf(names[at]);
    return { ...written, name: isShared ? `${fullText(written)}${suffix(written)}${calls.slice(0, at).some((other) => fullText(other) + suffix(other) === fullText(written) + suffix(written)) ? ` ${at}` : ''}` : names[at] };
  });
}

/** The window that some keys close, and the keys that are left. */
export interface Partitioning {
  /** Left out: they close none. */
  window?: RowWindow;
  keys: Expression[];
  text: string;
}

export function partitioningOf(given: Expression[], relation: Relation, planner: Planner, where: unknown): Partitioning {
  refuseUpdates(relation, where);
  const unique = given.filter((key, at) => key.kind !== 'constant' && given.findIndex((other) => isSame(key, other)) === at);
  const sorted = (keys: Expression[]): Expression[] => keys.toSorted((a, b) => (textOf(a) < textOf(b) ? -1 : 1));
  const named = (window: RowWindow | undefined, keys: Expression[], kind: string): Partitioning => ({
    window,
    keys: sorted(keys),
    text: `${kind}${keys.length > 0 ? ' BY ' : ''}${sorted(keys).map(textOf).join(', ')}`,
  });
  const { window } = relation;
  if (namesWindow(unique, window)) {
    // Sessions that end together may have begun apart.
    const isApart = (key: Expression): boolean => !window.grid && !window.operator && partsOf(key).some((part) => isSame(part, window.start));
    return named(window, unique.filter((key) => !isOfWindow(key, window) || isApart(key)), windowText(window));
  }
  if (window?.operator?.kind === 'session' && unique.some((key) => isSame(key, window.start))) return partitioningOf([...given, window.end], relation, planner, where);
  if (planner.final) return named({ start: END_OF_INPUT, end: END_OF_INPUT }, unique, 'ALL');
  const time = unique.find((key) => relation.times.some((known) => isSame(known, key)));
  if (time) {
    const instant = { start: time, end: call('+', [time, constant(1)]), time, grid: { kind: 'grid', size: 1, hop: 1 } as const };
    return named(instant, unique.filter((key) => key !== time), 'INSTANT');
  }
  const endless = unique.find((key) => growsWithTime(key, relation));
  if (endless) refuse(`${textOf(endless)} has ever new values, so its groups would be kept for ever`, where, USE_A_WINDOW);
  return named(undefined, unique, 'GROUP');
}

/** An hour of the day comes round again, but a date does not. */
function growsWithTime(key: Expression, relation: Relation): boolean {
  if (isSame(key, relation.window?.start) || (key.kind === 'field' && timeIn(key, relation, true) && (relation.timeHint !== undefined || /^(time|ts|timestamp)$/.test(textOf(key))))) return true;
  if (key.kind !== 'call') return false;
  if (key.name === 'to_char') return /YY/i.test(textOf(key.args[1])) && growsWithTime(key.args[0], relation);
  if (key.name === 'extract' || key.name === 'date_part') return /epoch/i.test(textOf(key.args[0])) && growsWithTime(key.args[1], relation);
  if (key.name === '-') return growsWithTime(key.args[0], relation) && !(key.args[1] && growsWithTime(key.args[1], relation));
  return /^(date_trunc|date_bin|timezone|to_timestamp|\$window_\w+|\$either|floor|round|trunc|div|[+*/]|::(?!TIME$|BOOLEAN).*)$/.test(key.name) && key.args.some((arg) => growsWithTime(arg, relation));
}

export interface Grouped {
  relation: Relation;
  /** Gives what an expression over the rows is over the groups. `where` is blamed if it has no one value there. */
  lift(expression: Expression, where: unknown): Expression;
}

/** Stands for an aggregate until the groups are planned. */
export const aggregateAt = (place: number): Expression => call('$aggregate', [constant(place)]);

export function planGroups(input: Relation, groups: Expression[], aggregates: AggregateCall[], planner: Planner, where: unknown): Grouped {
  if (input.table) refuse(`the table "${input.table.name}" cannot be grouped, since it does not stream`, where, 'Group it in the query or the file that it is read from.');
  const { window, keys: own, text } = partitioningOf(groups, input, planner, where);
  if (input.window?.operator && window !== input.window) refuse('this groups across windows', where, `Add ${WINDOW_START} to GROUP BY.`);
  const growing = !window && aggregates.find(grows);
  if (growing) refuse(`${fullText(growing)} with no window would keep its values for ever`, growing.at, USE_A_WINDOW);

  // An operator that assigns the windows knows their starts. Otherwise the rows must bring them.
  const bringsStart = window && !window.operator && window.grid;
  const keys = bringsStart ? [...own, window.start] : own;
  const operator: Window | undefined = window && (window.operator ?? { kind: 'given', end: window.end });
  const time = window?.time;
  const step: Aggregation = {
    kind: 'aggregate',
    name: text + (window?.operator && time && !isSame(time, input.eventTime) && textOf(time) !== 'time' ? ` ON ${textOf(time)}` : ''),
    subkeys: [],
    from: time ? retimed(input, time) : input.step,
    keys,
    window: operator,
    aggregates,
    lagMs: input.lagMs,
    revision: input.revision,
  };

  const keyAt = (at: number): Expression => field(['value', KEYS, String(at)], [], textOf(keys[at]));
  const isWhole = window?.end === END_OF_INPUT;
  const startKey = keys.findIndex((key) => isSame(key, window?.start));
  const start = startKey >= 0 ? field(['value', KEYS, String(startKey)], [], WINDOW_START) : window?.operator ? field(['start'], [], WINDOW_START) : undefined;
  const end = field(['end'], [], WINDOW_END);
  const lift = (expression: Expression, blamed: unknown): Expression =>
    rewritten(expression, (part) => {
      if (isCall(part, '$aggregate')) {
        const { name } = aggregates[(part.args[0] as { value: number }).value];
        return field(['value', name], [], name);
      }
      if (window && !isWhole && isSame(part, window.end)) return end;
      if (start && isSame(part, window?.start)) return start;
      const key = keys.findIndex((other) => isSame(other, part) || (isCall(part, '$either') && part.args.some((arg) => isSame(arg, other))));
      if (key >= 0) return keyAt(key);
      if (part.kind !== 'field') return undefined;
      const holder = keys.findIndex((other) => other.kind === 'field' && isSame(other, { ...part, path: part.path.slice(0, other.path.length) }));
      if (holder >= 0) return field(['value', KEYS, String(holder)], part.path.slice((keys[holder] as typeof part).path.length), `${textOf(keys[holder])}.`);
      const name = textOf(part);
      if (name === '' || name.endsWith('.')) refuse('* has no one value in a group', blamed, 'Name each column.');
      return refuse(`${name} has no one value in a group`, blamed, `Add it to GROUP BY, or write an aggregate such as last(${name}).`);
    });

  const isWindowed = window !== undefined && !isWhole;
  const relation: Relation = {
    step,
    columns: [],
    shape: step.name,
    times: [],
    timeHint: isWindowed ? `After GROUP BY, the times are ${WINDOW_START} and ${WINDOW_END}.` : 'These groups have no time.',
    lagMs: input.lagMs,
    updates: !window,
    ...(isWindowed && {
      window: { start: start ?? constant(null), end, grid: window.grid },
      revision: { id: call('$result_id', [field([])]), revised: call('$is_set', [field(['revised'])]), end },
    }),
  };
  return { relation, lift };
}

export function wholeNumber(node: Node, scope: Scope, what: string): number {
  const value = constantValue(node, scope, what);
  return Number.isInteger(value) && (value as number) >= 0 ? (value as number) : refuse(`${what} must be a whole number from 0`, node);
}
