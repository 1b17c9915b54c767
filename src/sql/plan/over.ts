/** Plans the functions that have OVER. Those with the same partitions and order share a step. */

import type { FuncCall, Node, WindowDef } from 'libpg-query';
import { suggestOrList } from '../../workflow/suggest.js';
import { call, type Expression, field, inside, isCall, isSame, partsOf, rewritten } from '../expression.js';
import type { Analysis, AnalyticCall, Frame, SortKey, Step } from '../query.js';
import { RANKS } from '../run/analytics.js';
import { aggregateCall, fullText, grows, sortKeysOf, sortText, withNames } from './aggregate-calls.js';
import { aggregateNamed, bind, constantValue, interval, nameOfCall, type Scope, wholeNumber } from './expressions.js';
import { partitioningOf } from './grouping.js';
import { nodeOf, refuse, startOf } from './parse.js';
import { END_OF_INPUT, type Planner, type Relation, refuseAsTime, retimed, timeIn, wrapped } from './relation.js';

export interface OverCall {
  partition: Expression[];
  order: SortKey[];
  written: AnalyticCall;
  alias?: string;
}

/** The bits of the parser's `frameOptions`. Those for a frame's end are twice those for its start. */
const FRAME = { rows: 0x4, groups: 0x8, current: 0x200, preceding: 0x800, following: 0x2000, excludes: 0x38000 };
const NEIGHBOURS = ['lag', 'lead'];
const IN_A_WINDOW = 'To do this within each window, add window_start to PARTITION BY.';

/** Stands for such a function until it is planned. */
export const overAt = (place: number): Expression => call('$over', [{ kind: 'constant', value: place }]);

export function overCall(written: FuncCall, definitions: WindowDef[], scope: Scope): OverCall {
  const { args: given = [], location: at } = written;
  const clause = resolved(written.over as WindowDef, definitions, true);
  const name = nameOfCall(written).toLowerCase();
  const keys = {
    partition: (clause.partitionClause ?? []).map((node) => bind(node, scope)),
    order: sortKeysOf(clause.orderClause, scope),
  };
  if (aggregateNamed(written))
    return { ...keys, written: { ...aggregateCall(written, scope), frame: frameOf(clause, scope) } };
  const plain = { name, function: name, distinct: false, order: [], at };
  if (Object.hasOwn(RANKS, name) && given.length === 0)
    return { ...keys, written: { ...plain, args: [], frame: { unit: 'rows', end: 0 } } };
  if (!NEIGHBOURS.includes(name) || given.length === 0 || given.length > 3 || written.agg_filter) {
    refuse(
      `${name} cannot be used with OVER in this way`,
      at,
      suggestOrList(name, ['lag', 'lead', ...Object.keys(RANKS), 'any aggregate']),
    );
  }
  const offset = (given[1] ? wholeNumber(given[1], scope, 'an offset') : 1) * (name === 'lag' ? -1 : 1);
  const args = given.toSpliced(1, 1).map((arg) => bind(arg, scope));
  return { ...keys, written: { ...plain, args, frame: { unit: 'rows', start: offset, end: offset } } };
}

function resolved(clause: WindowDef, definitions: WindowDef[], isUse: boolean): WindowDef {
  const name = (isUse ? clause.name : undefined) ?? clause.refname;
  if (name === undefined) return clause;
  const at = definitions.findIndex((other) => other.name === name);
  if (at < 0)
    refuse(
      `no WINDOW is named "${name}"`,
      clause.location,
      suggestOrList(
        name,
        definitions.map((other) => String(other.name)),
      ),
    );
  const base = resolved(definitions[at], definitions.slice(0, at), false);
  return clause.refname === undefined
    ? base
    : { ...clause, partitionClause: base.partitionClause, orderClause: clause.orderClause ?? base.orderClause };
}

function frameOf({ frameOptions: bits = 0, startOffset, endOffset, location }: WindowDef, scope: Scope): Frame {
  if (bits & (FRAME.groups | FRAME.excludes))
    refuse('a frame cannot have GROUPS or EXCLUDE', location, 'Write ROWS or RANGE.');
  const unit = bits & FRAME.rows ? 'rows' : 'range';
  const sizeOf = (node: Node): number => {
    if (unit === 'rows') return wholeNumber(node, scope, 'a count of rows');
    const value = constantValue(node, scope, "a frame's size");
    const size = typeof value === 'number' ? value : (interval(String(value), startOf(node)).value as number);
    return size >= 0 ? size : refuse("a frame's size cannot be negative", node);
  };
  const [start, end] = [startOffset, endOffset].map((node, isEnd) => {
    if (bits & (FRAME.current << isEnd)) return 0;
    return node && (bits & (FRAME.preceding << isEnd) ? 0 - sizeOf(node) : sizeOf(node));
  });
  return { unit, ...(start !== undefined && { start }), ...(end !== undefined && { end }) };
}

export function mapOverCall(
  { partition, order, written, alias }: OverCall,
  move: (expression: Expression) => Expression,
): OverCall {
  const moveKeys = (keys: SortKey[]): SortKey[] => keys.map((key) => ({ ...key, value: move(key.value) }));
  const moved = {
    ...written,
    args: written.args.map(move),
    order: moveKeys(written.order),
    ...(written.where && { where: move(written.where) }),
  };
  return { partition: partition.map(move), order: moveKeys(order), written: moved, alias };
}

const frameText = ({ function: name, frame: { unit, start, end } }: AnalyticCall): string =>
  Object.hasOwn(RANKS, name) || (start === undefined && end === 0)
    ? ''
    : ` ${unit.toUpperCase()} ${start ?? 'ALL'} TO ${end ?? 'ALL'}`;

export interface Analysed {
  relation: Relation;
  /** Gives what an expression is once the functions have their results. */
  lift(expression: Expression): Expression;
}

export function planOver(input: Relation, calls: OverCall[], planner: Planner): Analysed {
  let relation = input;
  let waiting = [...calls.entries()];
  let lift = (expression: Expression): Expression => expression;
  while (waiting.length > 0) {
    const [[, first]] = waiting;
    const isAlike = ({ partition, order }: OverCall): boolean =>
      sortText(order) === sortText(first.order) &&
      order.every(({ value }, at) => isSame(value, first.order[at].value)) &&
      partition.length === first.partition.length &&
      partition.every((key, at) => isSame(key, first.partition[at]));
    const alike = waiting.filter(([, other]) => isAlike(other));
    const functions = withNames(
      alike.map(([, { written }]) => written),
      alike.map(([, { alias }]) => alias),
      frameText,
    );
    relation = analysed(relation, first, functions, planner);
    const [before, results] = [lift, new Map(alike.map(([place], at) => [place, functions[at].name]))];
    lift = (expression) =>
      rewritten(inside('row', before(expression)), (part) => {
        const name = isCall(part, '$over') ? results.get((part.args[0] as { value: number }).value) : undefined;
        return name === undefined ? undefined : field(['value', name], [], name);
      });
    waiting = waiting
      .filter(([, other]) => !isAlike(other))
      .map(([place, other]) => [place, mapOverCall(other, (part) => inside('row', part))]);
  }
  return { relation, lift };
}

function analysed(
  input: Relation,
  { partition, order }: OverCall,
  functions: AnalyticCall[],
  planner: Planner,
): Relation {
  const [{ at }] = functions;
  if (input.table) refuse(`OVER cannot be used on the table "${input.table.name}", since it does not stream`, at);
  const time = order[0] && !order[0].descending ? timeIn(order[0].value, input, true) : undefined;
  const fault = functions.map((written) => faultOnStream(written)).find(Boolean);
  // At the end of a file anything can be worked out, but what streams need not hold every row until then.
  const { window, keys, text } = partitioningOf(
    partition,
    input,
    { ...planner, final: planner.final && (!time || fault !== undefined) },
    at,
  );
  for (const { frame, at: where } of functions) {
    const isMeasured = frame.unit === 'range' && (frame.start || frame.end);
    if (isMeasured && (order.length !== 1 || order[0].descending || order[0].nullsFirst))
      refuse('a RANGE with a size needs one ascending column in ORDER BY', where);
  }
  const name = `OVER ${text}${order.length > 0 ? ` ORDER BY ${sortText(order)}` : ''} OF ${input.shape}`;
  const common = {
    kind: 'analyse' as const,
    name,
    subkeys: [],
    keys,
    functions,
    lagMs: input.lagMs,
    revision: input.revision,
  };
  const inner = { ...wrapped(input, 'row'), shape: `OVER(${input.shape})` };

  if (window) {
    const step: Analysis = {
      ...common,
      from: window.time ? retimed(input, window.time) : input.step,
      end: window.end,
      order,
    };
    const closed = {
      ...inner,
      step,
      times: [],
      eventTime: undefined,
      timeHint: 'These rows come when their window ends, so only its bounds are times.',
    };
    if (window.end === END_OF_INPUT) return { ...closed, window: undefined, revision: undefined };
    const { start, end, grid } = wrapped({ ...input, window }, 'row').window as typeof window;
    const id = call('$id', [end, ...keys.map((key) => inside('row', key)), field(['place'])]);
    return {
      ...closed,
      window: { start, end, grid },
      revision: { id, revised: call('$is_set', [field(['revised'])]), end },
    };
  }

  if (order.length === 0 || order[0].descending)
    refuse(
      'a stream has no last row, so OVER must be in ascending order of time',
      at,
      `Write ORDER BY time. ${IN_A_WINDOW}`,
    );
  if (!time)
    refuseAsTime(
      order[0].value,
      {
        ...input,
        timeHint: `A stream can be taken only in order of time. ${IN_A_WINDOW} ${input.timeHint ?? ''}`.trim(),
      },
      at,
    );
  if (fault) refuse(...fault);
  const isBound = input.window && (isSame(time, input.window.start) || isSame(time, input.window.end));
  // A window's result comes at its end, and the windows of a partition end in the order in which they start.
  const from = isBound && input.window ? retimed(input, input.window.end, -1) : retimed(input, time);
  const step: Analysis = { ...common, from, order: order.slice(1) };
  const eventTime = isBound ? undefined : inside('row', time);
  return {
    ...inner,
    step,
    eventTime,
    times: eventTime ? [eventTime, ...inner.times] : inner.times,
    revision: undefined,
  };
}

function faultOnStream(written: AnalyticCall): Parameters<typeof refuse> | undefined {
  const { frame, at } = written;
  if (frame.end === undefined || frame.end > 0) {
    return [
      'a stream cannot see the rows that follow',
      at,
      `Use LAG on the later row, or end the frame at CURRENT ROW. ${IN_A_WINDOW}`,
    ];
  }
  if (frame.start !== undefined || !grows(written)) return undefined;
  return [
    `${fullText(written)} over all earlier rows would keep its values for ever`,
    at,
    "Give it a frame, such as RANGE INTERVAL '1 hour' PRECEDING.",
  ];
}

/** If the condition wants only the first rows by ROW_NUMBER, the step that numbers them need keep no others. */
export function limitRanks(step: Step, condition: Expression): void {
  if (step.kind !== 'analyse' || !step.end || step.functions.some((written) => written.function !== 'row_number'))
    return;
  if (!isCall(condition, '<', '<=', '=')) return;
  const [rank, limit] = condition.args;
  if (
    !isSame(rank, field(['value', step.functions[0].name])) ||
    limit.kind !== 'constant' ||
    typeof limit.value !== 'number'
  )
    return;
  const most = condition.name === '<' ? Math.ceil(limit.value) - 1 : Math.floor(limit.value);
  step.limit = Math.max(0, Math.min(step.limit ?? most, most));
}

export const hasOver = (expression: Expression): boolean => partsOf(expression).some((part) => isCall(part, '$over'));
export const definitionsOf = (nodes: Node[] = []): WindowDef[] =>
  nodes.flatMap((node) => nodeOf('WindowDef', node) ?? []);
