/** Turns the parser's expressions into a query's, with each name resolved. */

import type { A_Const, A_Expr, CaseExpr, FuncCall, Node, TypeCast } from 'libpg-query';
import { messageOf } from '../../base/errors.js';
import { suggestOrList } from '../../workflow/suggest.js';
import { type Call, type Constant, call, constant, type Expression, isConstant, textOf } from '../expression.js';
import { AGGREGATES } from '../run/aggregates.js';
import { COMPARISONS, evaluator, FUNCTION_NAMES, NO_ENVIRONMENT } from '../run/evaluate.js';
import { intervalIn } from '../run/values.js';
import { columnNamed, memberOf, type Planner, type Relation } from './relation.js';
import { nodeOf, refuse, wordsOf } from './tree.js';

export interface Scope {
  relation: Relation;
  planner: Planner;
  /** The clause, for messages. */
  clause: string;
  /** Takes an aggregate, or a call with OVER. Left out: the clause allows neither. */
  summarise?(written: FuncCall, scope: Scope): Expression;
  /** What a bare name means, if it is not a column. */
  alias?(name: string, at: number | undefined): Expression | undefined;
}

export const FLIPPED: Record<string, string> = { '<': '>', '<=': '>=', '>': '<', '>=': '<=', '=': '=', '<>': '<>' };
/** Subqueries are written out wherever their columns are used. */
const [MOST_PARTS, MOST_DEPTH] = [50_000, 600];

const AGGREGATE_NAMES: Record<string, string> = {
  mean: 'avg',
  stddev_samp: 'stddev',
  var_samp: 'variance',
  every: 'bool_and',
  first_value: 'first',
  last_value: 'last',
  any_value: 'first',
  median: 'percentile_cont',
  quantile_cont: 'percentile_cont',
  quantile_disc: 'percentile_disc',
  arg_min: 'first',
  min_by: 'first',
  arg_max: 'last',
  max_by: 'last',
};

export const nameOfCall = ({ funcname }: FuncCall): string => wordsOf(funcname).at(-1) as string;

export function aggregateNamed(written: FuncCall): string | undefined {
  const name = nameOfCall(written).toLowerCase();
  return Object.hasOwn(AGGREGATE_NAMES, name)
    ? AGGREGATE_NAMES[name]
    : Object.hasOwn(AGGREGATES, name)
      ? name
      : undefined;
}

const NO_CLOCK = "A replay must give the same results. Use the record's own time.";
const REFUSED: [RegExp, string][] = [
  [/^(now|(current|clock|statement|transaction)_timestamp|proctime|timeofday)$/, NO_CLOCK],
  [/^(random|gen_random_uuid|uuid)$/, 'A replay must give the same results. To take a sample, give the input a share.'],
  [
    /^(tumbl(e|ing)|hop(ping)?|session|sliding)_?(window|start|end)?$/,
    "Write FROM TUMBLE(fixes, time, INTERVAL '1 minute') GROUP BY window_start.",
  ],
  [/^(row_number|rank|dense_rank|lag|lead)$/, 'It needs OVER (PARTITION BY … ORDER BY …).'],
  [
    /^window_(start|end)$/,
    "It is a column: write FROM TUMBLE(fixes, time, INTERVAL '1 minute'), and leave its brackets out.",
  ],
  [
    /^(timestamp|date)_?(diff|add|sub)$/,
    "Times are milliseconds, so write (b - a) / 1000, or time + INTERVAL '1 hour'.",
  ],
  [/^(ifnull|nvl|isnull)$/, 'Write COALESCE.'],
  [/^(if|iff?)$/, 'Write CASE WHEN … THEN … ELSE … END.'],
  [/^(unnest|\w+_array_elements\w*)$/, 'Pick an item with list[1], or split the list in a module before the query.'],
];

const CASTS: [RegExp, string][] = [
  [/^(int[248]?|integer|tinyint)$/, '::INTEGER'],
  [/^(float[48]|double|numeric|number)$/, '::NUMERIC'],
  [/^(text|varchar|bpchar|string)$/, '::TEXT'],
  [/^bool$/, '::BOOLEAN'],
  [/^timestamp(tz)?$/, '::TIMESTAMP'],
  [/^date$/, '::DATE'],
  [/^time$/, '::TIME'],
  [/^interval$/, '::INTERVAL'],
  [/^jsonb?$/, '::JSON'],
];

/** The bits by which the parser gives the unit in INTERVAL '5' MINUTE. */
const INTERVAL_UNITS: Record<number, string> = {
  2: 'months',
  4: 'years',
  8: 'days',
  1024: 'hours',
  2048: 'minutes',
  4096: 'seconds',
};

const sizes = new WeakMap<Expression, [parts: number, depth: number]>();

/** A part that is shared counts each time, but is measured once. */
function sizeOf(expression: Expression): [parts: number, depth: number] {
  let size = sizes.get(expression);
  if (size) return size;
  size = [1, 1];
  for (const [parts, depth] of expression.kind === 'call' ? expression.args.map(sizeOf) : [])
    size = [size[0] + parts, Math.max(size[1], depth + 1)];
  sizes.set(expression, size);
  return size;
}

export function bind(node: Node, scope: Scope): Expression {
  const expression = bound(node, scope);
  const [parts, depth] = sizeOf(expression);
  if (parts > MOST_PARTS || depth > MOST_DEPTH)
    refuse('this expression is too large', node, 'Split the query into two services.');
  return expression;
}

function bound(node: Node, scope: Scope): Expression {
  const inner = (part: Node | undefined): Expression => bind(part as Node, scope);
  const [{ location: at }] = Object.values(node) as { location?: number }[];
  if ('A_Const' in node) return constant(constantOf(node.A_Const));
  if ('ColumnRef' in node) {
    const words = wordsOf(node.ColumnRef.fields);
    if (node.ColumnRef.fields?.some((part) => 'A_Star' in part))
      refuse('* can stand only by itself after SELECT, or in count(*)', at);
    return (words.length === 1 && scope.alias?.(words[0], at)) || columnNamed(words, scope.relation, scope.planner, at);
  }
  if ('A_Expr' in node) return operation(node.A_Expr, scope);
  if ('FuncCall' in node) return functionCall(node.FuncCall, scope);
  if ('TypeCast' in node) return cast(node.TypeCast, scope);
  if ('CaseExpr' in node) return cases(node.CaseExpr, scope);
  if ('BoolExpr' in node)
    return call(String(node.BoolExpr.boolop).replace('_EXPR', ''), (node.BoolExpr.args ?? []).map(inner), at);
  if ('NullTest' in node)
    return negatedIf(node.NullTest.nulltesttype === 'IS_NOT_NULL', call('IS NULL', [inner(node.NullTest.arg)], at));
  if ('BooleanTest' in node) {
    const [, not, value] = /IS_(NOT_)?(.*)/.exec(String(node.BooleanTest.booltesttype)) as string[];
    return negatedIf(Boolean(not), call(`IS ${value.replace('UNKNOWN', 'NULL')}`, [inner(node.BooleanTest.arg)], at));
  }
  if ('CoalesceExpr' in node) return call('coalesce', (node.CoalesceExpr.args ?? []).map(inner), at);
  if ('MinMaxExpr' in node)
    return call(node.MinMaxExpr.op === 'IS_LEAST' ? 'least' : 'greatest', (node.MinMaxExpr.args ?? []).map(inner), at);
  if ('A_ArrayExpr' in node) return call('array', (node.A_ArrayExpr.elements ?? []).map(inner), at);
  if ('A_Indirection' in node) {
    return (node.A_Indirection.indirection ?? []).reduce<Expression>((holder, part) => {
      if ('String' in part) return memberOf(holder, wordsOf([part]));
      const { uidx, is_slice: isSlice } = nodeOf('A_Indices', part) ?? {};
      return uidx && !isSlice
        ? call('[]', [holder, inner(uidx)], at)
        : refuse('only one item of a list can be picked', node, 'Write list[1].');
    }, inner(node.A_Indirection.arg));
  }
  if ('SubLink' in node)
    refuse(
      'a subquery can stand only in FROM or WITH',
      node,
      'Write it as a JOIN. For NOT IN, use LEFT JOIN … WHERE other.id IS NULL.',
    );
  if ('SQLValueFunction' in node) {
    const name = String(node.SQLValueFunction.op)
      .replace(/^SVFOP_|_N$/g, '')
      .toLowerCase();
    refuse(
      `${name} is not available in a query`,
      at,
      /time|date/.test(name) ? NO_CLOCK : `If it is a column, write "${name}" in double quotes.`,
    );
  }
  return refuse(
    'a query cannot use this kind of expression',
    node,
    'Write a function in TypeScript, and name its file under "functions".',
  );
}

function constantOf({ ival, fval, boolval, sval, isnull, location }: A_Const): Constant['value'] {
  if (isnull) return null;
  if (ival) return ival.ival ?? 0;
  if (boolval) return boolval.boolval ?? false;
  if (sval) return sval.sval ?? '';
  const digits = fval?.fval?.replaceAll('_', '') ?? refuse('a query has no bit strings', location);
  // An id of 16 digits or more is kept as text when it is decoded.
  if (/^-?\d+$/.test(digits) && !Number.isSafeInteger(Number(digits))) return digits;
  return Number.isFinite(Number(digits)) ? Number(digits) : refuse('this number is out of range', location);
}

const negatedIf = (isNegated: boolean, test: Expression): Expression =>
  isNegated ? call('NOT', [test], test.kind === 'call' ? test.at : undefined) : test;

function comparison(operator: string, a: Expression, b: Expression, at: number | undefined): Expression {
  return a.kind === 'constant' && b.kind !== 'constant'
    ? call(FLIPPED[operator], [b, a], at)
    : call(operator, [a, b], at);
}

function operation({ kind, name, lexpr, rexpr, location: at }: A_Expr, scope: Scope): Expression {
  const operator = wordsOf(name).at(-1) as string;
  const escaped = nodeOf('FuncCall', rexpr);
  const items =
    nodeOf('List', rexpr)?.items ??
    (escaped && /LIKE$/.test(String(kind)) && nameOfCall(escaped) === 'like_escape' ? escaped.args : undefined);
  if (kind === 'AEXPR_SIMILAR') refuse('SIMILAR TO is not available', at, "Write LIKE, or ~ 'a regular expression'.");
  const args = [lexpr ?? [], items ?? (rexpr as Node)].flat().map((arg) => bind(arg, scope));
  const [a, b, c] = args;
  const isNegated = /^(!|<>|NOT)/.test(operator);
  const between = (low: Expression, high: Expression): Expression =>
    call('AND', [comparison('>=', a, low, at), comparison('<=', a, high, at)], at);
  switch (kind) {
    case 'AEXPR_IN':
      return negatedIf(isNegated, call('IN', args, at));
    case 'AEXPR_LIKE':
    case 'AEXPR_ILIKE':
      if (c && (c.kind !== 'constant' || [...String(c.value)].length > 1))
        refuse('ESCAPE takes one character in single quotes', items?.[1]);
      return negatedIf(isNegated, call(kind.slice('AEXPR_'.length), args, at));
    case 'AEXPR_BETWEEN':
    case 'AEXPR_NOT_BETWEEN':
      return negatedIf(isNegated, between(b, c));
    case 'AEXPR_BETWEEN_SYM':
    case 'AEXPR_NOT_BETWEEN_SYM':
      return negatedIf(isNegated, call('OR', [between(b, c), between(c, b)], at));
    case 'AEXPR_DISTINCT':
    case 'AEXPR_NOT_DISTINCT':
      return negatedIf(kind === 'AEXPR_NOT_DISTINCT', call('IS DISTINCT FROM', args, at));
    case 'AEXPR_NULLIF':
      return call('nullif', args, at);
    case 'AEXPR_OP_ANY':
    case 'AEXPR_OP_ALL':
      if (operator !== (kind === 'AEXPR_OP_ANY' ? '=' : '<>'))
        refuse('a list can be searched only with = ANY or <> ALL', at);
      return negatedIf(isNegated, call('= ANY', args, at));
  }
  if (!b && !/^[+-]$/.test(operator)) refuse(`${operator} needs a value on each side`, at);
  if (COMPARISONS.includes(operator)) return comparison(operator, a, b, at);
  if (operator === '+' && !b) return a;
  if (/^!?~\*?$/.test(operator)) return negatedIf(isNegated, checked(call(operator.replace('!', ''), args, at), scope));
  if (operator === '-' && !b && a.kind === 'constant' && typeof a.value === 'number') return { ...a, value: -a.value };
  if (FUNCTION_NAMES.includes(operator)) return checked(call(operator, args, at), scope);
  const hint = /.[-+]$/.test(operator)
    ? 'Put a space before the sign.'
    : { '==': 'Write =.', '&&': 'Write AND.' }[operator];
  return refuse(`there is no operator ${operator}`, at, hint);
}

function cases({ arg, args = [], defresult, location: at }: CaseExpr, scope: Scope): Expression {
  const subject = arg && bind(arg, scope);
  const branches = args.flatMap((branch) => {
    const { expr, result } = nodeOf('CaseWhen', branch) ?? {};
    const [test, value] = [expr, result].map((part) => bind(part as Node, scope));
    return [subject ? comparison('=', subject, test, at) : test, value];
  });
  return call('CASE', [...branches, defresult ? bind(defresult, scope) : constant(null)], at);
}

/** The casts that were written as TIMESTAMP, which stands for what a clock on the wall shows. */
const wallTimes = new WeakSet<Expression>();

function cast({ arg, typeName, location }: TypeCast, scope: Scope): Expression {
  const at = location ?? typeName?.location;
  const type = (wordsOf(typeName?.names).at(-1) as string).toLowerCase();
  const [, name] = CASTS.find(([names]) => names.test(type)) ?? [];
  if (!name || typeName?.arrayBounds || typeName?.setof)
    refuse(
      `there is no type "${type}"`,
      at,
      'Cast to numeric, integer, text, boolean, timestamp, date, time, interval or json.',
    );
  const value = bind(arg as Node, scope);
  const [size, places] = (typeName?.typmods ?? []).map((part) => wholeNumber(part, scope, "a type's size"));
  if (name === '::INTERVAL') {
    const unit = size === undefined ? '' : INTERVAL_UNITS[size];
    if (unit === undefined || places !== undefined || (unit && value.kind !== 'constant'))
      refuse(
        'an interval cannot be written in this way',
        at,
        "Write INTERVAL '1 hour 30 minutes', or n * INTERVAL '1 minute'.",
      );
    if (value.kind === 'constant' && value.value !== null) return interval(`${value.value} ${unit}`, at);
  }
  const converted = checked(call(name, [value], at), scope);
  if (value.kind === 'constant' && type === 'timestamp') wallTimes.add(converted);
  if (size === undefined) return converted;
  if (name === '::NUMERIC') return call('round', [converted, constant(places ?? 0)], at);
  if (name === '::TEXT') return call('left', [converted, constant(size)], at);
  return refuse(`the type ${type} takes no precision`, at, 'Leave it out, or use date_trunc.');
}

export function interval(text: string, at: number | undefined): Constant {
  const value = intervalIn(text);
  if (value !== undefined && Number.isSafeInteger(value)) return { kind: 'constant', value, interval: true };
  const hint = /mon|year/i.test(text)
    ? 'Months and years have no fixed length; count in days.'
    : "Write one such as INTERVAL '90 seconds' or '1 hour 30 minutes'.";
  return refuse(`'${text.trim()}' is not an interval`, at, hint);
}

/** AT TIME ZONE turns an instant into what the zone's clocks show, and that back into an instant. */
function isOnWall(time: Expression): boolean {
  if (time.kind !== 'call') return false;
  if (time.name === 'timezone' || wallTimes.has(time)) return true;
  return /^(date_trunc|date_bin|\+|-|::DATE|::TIMESTAMP)$/i.test(time.name) && time.args.some(isOnWall);
}

function functionCall(written: FuncCall, scope: Scope): Expression {
  const { args: given = [], over, location: at } = written;
  const name = nameOfCall(written);
  const folded = name.toLowerCase();
  if (over || aggregateNamed(written)) {
    const hint = over
      ? 'Put it in a subquery, and use its column here.'
      : 'To test a group, use HAVING. To use its result, put it in a subquery.';
    return (
      scope.summarise?.(written, scope) ??
      refuse(`${name}${over ? ' with OVER' : ''} cannot stand in ${scope.clause}`, at, hint)
    );
  }
  const [, advice] = REFUSED.find(([names]) => names.test(folded)) ?? [];
  if (advice) refuse(`${name} is not available here`, at, advice);
  if (written.agg_star || written.agg_distinct || written.agg_filter || written.agg_order) {
    refuse(`there is no aggregate "${name}"`, at, suggestOrList(folded, [...Object.keys(AGGREGATES), 'median']));
  }
  if (/^zones?_at$/.test(folded) && given.length > 0) {
    return checked(
      call(folded, [tableNamed(given[0], scope), ...given.slice(1).map((arg) => bind(arg, scope))], at),
      scope,
    );
  }
  const args = given.map((arg) => bind(arg, scope));
  if (folded === 'timezone' && args[1] && isOnWall(args[1])) return checked(call('$from_timezone', args, at), scope);
  return checked(call(FUNCTION_NAMES.includes(folded) ? folded : name, args, at), scope);
}

function tableNamed(node: Node, { planner }: Scope): Expression {
  const name = nodeOf('A_Const', node)?.sval?.sval ?? wordsOf(nodeOf('ColumnRef', node)?.fields).join('.');
  if (planner.inputOf(name)?.kind === 'table') {
    planner.tables.add(name);
    return constant(name);
  }
  const tables = planner.names.filter((other) => planner.inputOf(other)?.kind === 'table');
  return refuse(
    'its first argument must name a table of zones',
    node,
    suggestOrList(name, tables) ?? 'Add one under "tables" in the workflow.',
  );
}

/** By function, the place of the time among its arguments. The others name a unit, a zone or a format. */
const TIME_PLACES: Record<string, number> = { extract: 1, date_part: 1, date_trunc: 1, timezone: 1, to_char: 0 };

/** Refuses now what would fail for every record: an unknown function, a wrong count of arguments, or a bad constant. */
function checked(expression: Call, { planner }: Scope): Call {
  const { name, args } = expression;
  if (planner.hasFunctions && /^[a-z]/i.test(name)) return expression;
  const timePlace = Object.hasOwn(TIME_PLACES, name) ? TIME_PLACES[name] : -1;
  const samples = args.map((arg, place) => (arg.kind === 'constant' ? arg : constant(place === timePlace ? 0 : null)));
  try {
    const evaluate = evaluator({ ...expression, args: samples }, NO_ENVIRONMENT);
    if (timePlace >= 0 || name.startsWith('::')) evaluate(null);
  } catch (error) {
    const { cause } = error as Error;
    if (cause) refuse(`${textOf(expression)}: ${messageOf(cause)}`, expression.at);
    throw error;
  }
  return expression;
}

/** The value of an expression that reads no record. */
export function constantValue(node: Node, scope: Scope, what: string): unknown {
  const expression = bind(node, { ...scope, clause: what, summarise: undefined });
  if (!isConstant(expression)) refuse(`${what} must be a constant`, node);
  return evaluator(expression, NO_ENVIRONMENT)(null);
}

export function wholeNumber(node: Node, scope: Scope, what: string): number {
  const value = constantValue(node, scope, what);
  return Number.isInteger(value) && (value as number) >= 0
    ? (value as number)
    : refuse(`${what} must be a whole number from 0`, node);
}
