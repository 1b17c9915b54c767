/** Plans the functions that have OVER. Those with the same partitions and order share a step. */

import type { FuncCall, Node, WindowDef } from 'libpg-query';
import { suggestOrList } from '../../workflow/suggest.js';
import {
  type Call,
  type Constant,
  call,
  type Expression,
  field,
  inside,
  isCall,
  isSame,
  partsOf,
  rewritten,
} from '../expression.js';
import type { Analysis, AnalyticCall, Frame, SortKey, Step } from '../query.js';
import { RANKS } from '../run/analytics.js';
import { aggregateCall, fullText, grows, sortKeysOf, sortText, withNames } from './aggregate-calls.js';
import { aggregateNamed, bind, constantValue, interval, nameOfCall, type Scope, wholeNumber } from './expressions.js';
import { partitioningOf } from './grouping.js';
import {
  END_OF_INPUT,
  IS_REVISED,
  type Planner,
  type Relation,
  refuseAsTime,
  retimed,
  timeIn,
  wrapped,
} from './relation.js';
import { nodeOf, refuse, startOf } from './tree.js';

export interface OverCall {
  partition: Expression[];
  order: SortKey[];
  written: AnalyticCall;
  alias?: string;
}

/** The bits of the parser's `frameOptions`. Those for a frame's end are twice those for its start. */
const FRAME = {
  written: 0x1,
  rows: 0x4,
  groups: 0x8,
  current: 0x200,
  preceding: 0x800,
  following: 0x2000,
  excludes: 0x38000,
};
const NEIGHBOURS = ['lag', 'lead'];
const IN_A_WINDOW = 'To do this within each window, add window_start to PARTITION BY.';

/** Stands for such a function until it is planned. */
export const overAt = (place: number): Expression => call('$over', [{ kind: 'constant', value: place }]);
const placeOf = ({ args: [place] }: Call): number => (place as Constant).value as number;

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
  if (written.agg_filter || written.agg_distinct || written.agg_order || written.agg_star)
    refuse(`${name} is not an aggregate, so it takes no FILTER, DISTINCT, ORDER BY or *`, at, 'Leave that out.');
  if (Object.hasOwn(RANKS, name) && given.length === 0)
    return { ...keys, written: { ...plain, args: [], frame: { unit: 'rows', end: 0 } } };
  if (!NEIGHBOURS.includes(name) || given.length === 0 || given.length > 3) {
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
  const own = clause.partitionClause ?? (base.orderClause && clause.orderClause);
  if (own || (clause.refname !== undefined && (base.frameOptions ?? 0) & FRAME.written))
    refuse(
      `the WINDOW "${name}" can only be added to`,
      own ?? clause.location,
      'Write the whole clause here, or OVER with only its name.',
    );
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
        const name = isCall(part, '$over') ? results.get(placeOf(part)) : undefined;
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
    if (isMeasured && order.length !== 1) refuse('a RANGE with a size needs one column in ORDER BY', where);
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
    const id = call('$id', [end, ...keys.map((key) => inside('row', key)), field(['id'])]);
    return {
      ...closed,
      window: { start, end, grid },
      revision: { id, revised: IS_REVISED, end },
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
  const bounds = [input.window?.start, input.window?.end].some((bound) => isSame(time, bound))
    ? input.window
    : undefined;
  const isByStart = isSame(time, bounds?.start);
  const isOneSeries = input.identity?.every((part) => partition.some((key) => isSame(key, part)));
  if (isByStart && !bounds?.grid && !isOneSeries)
    refuse(
      'a session is known only when it ends, so those of several groups cannot be taken in order of their starts',
      at,
      'Write ORDER BY window_end, or partition by all that the sessions are grouped by.',
    );
  // A window's result comes at its end, and the windows of a partition end in the order in which they start.
  const from = bounds ? retimed(input, bounds.end, -1) : retimed(input, time);
  const step: Analysis = { ...common, from, order: order.slice(1), ...(isByStart && { measure: time }) };
  const eventTime = bounds ? undefined : inside('row', time);
  const { revision } = inner;
  return {
    ...inner,
    step,
    eventTime,
    times: eventTime ? [eventTime, ...inner.times] : inner.times,
    revision: revision && { ...revision, revised: call('OR', [IS_REVISED, revision.revised]) },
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

const CALCULATIONS = ['+', '-', '*', '/', '%', '^', 'abs', 'round', 'distance', 'bearing'];

/** In `x - LAG(x)`, text in `x` would fail the next row too. So it is refused as it comes. */
export function markNumeric(calls: OverCall[], values: Expression[]): void {
  for (const operand of values.flatMap(partsOf).flatMap((part) => (isCall(part, ...CALCULATIONS) ? part.args : []))) {
    const written = isCall(operand, '$over') ? calls[placeOf(operand)].written : undefined;
    if (written && /^(lag|lead|first|last|min|max)$/.test(written.function)) written.isNumeric = true;
  }
}

export const hasOver = (expression: Expression): boolean => partsOf(expression).some((part) => isCall(part, '$over'));
export const definitionsOf = (nodes: Node[] = []): WindowDef[] =>
  nodes.flatMap((node) => nodeOf('WindowDef', node) ?? []);
