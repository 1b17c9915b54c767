/** Finds in a join's conditions how far apart in time two rows can be, and so how long each must be kept. */

import { call, constant, type Expression, fieldsOf, isCall, isSame, outside, partsOf, textOf } from '../expression.js';
import { FLIPPED } from './expressions.js';
import { longestOf, type Relation, timeIn, wrapped } from './relation.js';

export type Pair = [left: Expression, right: Expression];

/** How the rows of two streams are brought together in time. */
export interface Timing {
  times: Pair;
  shiftMs: number;
  beforeMs: number;
  afterMs: number;
  text: string;
}

/** Each as its own side's row has it. */
export function onSides(a: Expression, b: Expression): Pair | undefined {
  const [left, right] = [outside('left', a), outside('right', b)];
  return left && right && fieldsOf(a).length > 0 && fieldsOf(b).length > 0 ? [left, right] : undefined;
}

interface Sum {
  terms: [value: Expression, sign: number][];
  offset: number;
}

function sumOf(expression: Expression, sign: number, sum: Sum): Sum {
  if (expression.kind === 'constant' && typeof expression.value === 'number') sum.offset += sign * expression.value;
  else if (isCall(expression, '+', '-') && expression.args.length === 2) {
    sumOf(expression.args[0], sign, sum);
    sumOf(expression.args[1], expression.name === '-' ? -sign : sign, sum);
  } else sum.terms.push([expression, sign]);
  return sum;
}

/** The limits that the conditions put on the right time less the left. The join still tests each condition itself. */
export function intervalOf(left: Relation, right: Relation, conditions: Expression[]): Timing | undefined {
  const limits: { times: Pair; least: number; most: number }[] = [];
  for (const condition of conditions.flatMap(withoutAbs)) {
    if (!isCall(condition, '<', '<=', '>', '>=', '=')) continue;
    const { terms, offset } = sumOf(condition.args[1], -1, sumOf(condition.args[0], 1, { terms: [], offset: 0 }));
    const [[a], [b, sign]] = [terms, terms.toReversed()].find(
      ([x, y]) => terms.length === 2 && x[1] !== y[1] && onSides(x[0], y[0]),
    ) ?? [[], []];
    const pair = a && b && onSides(a, b);
    const byName = !partsOf(condition).some((part) => part.kind === 'constant' && part.interval);
    const times = pair && [timeIn(pair[0], left, byName), timeIn(pair[1], right, byName)];
    if (!times?.[0] || !times[1]) continue;
    let found = limits.find((other) => other.times.every((time, at) => isSame(time, times[at])));
    if (!found) {
      found = { times: times as Pair, least: -Infinity, most: Infinity };
      limits.push(found);
    }
    const [operator, limit] = sign === 1 ? [condition.name, -offset] : [FLIPPED[condition.name], offset];
    if (!operator.startsWith('<')) found.least = Math.max(found.least, limit);
    if (!operator.startsWith('>')) found.most = Math.min(found.most, limit);
  }
  const bounded = limits.find(({ least, most }) => Number.isFinite(most - least));
  if (!bounded) return withinWindow(left, right, conditions);
  const [beforeMs, afterMs] = [Math.max(0, -bounded.least), Math.max(0, bounded.most)];
  const lagsBy = ({ window }: Relation, time: Expression): number => {
    if (!window || window.time || !isSame(time, window.start)) return 0;
    return window.grid ? longestOf(window.grid) : Infinity;
  };
  const shiftMs = Math.max(lagsBy(left, bounded.times[0]), lagsBy(right, bounded.times[1]));
  if (shiftMs === Infinity) return undefined;
  return { times: bounded.times, shiftMs, beforeMs, afterMs, text: `BY ${bounded.times.map(textOf).join(', ')}` };
}

/** For `b.time >= w.window_start AND b.time < w.window_end`, whose two limits are one window's bounds. */
function withinWindow(left: Relation, right: Relation, conditions: Expression[]): Timing | undefined {
  for (const [name, side] of [
    ['left', left],
    ['right', right],
  ] as const) {
    const { window } = wrapped(side, name);
    if (!window?.grid || window.time || window.grid.timezone) continue;
    const start = call('-', [window.end, { kind: 'constant', value: window.grid.size, interval: true }]);
    const byEnd = conditions.map((condition) =>
      condition.kind === 'call'
        ? { ...condition, args: condition.args.map((arg) => (isSame(arg, window.start) ? start : arg)) }
        : condition,
    );
    if (byEnd.some((condition, at) => !isSame(condition, conditions[at]))) return intervalOf(left, right, byEnd);
  }
  return undefined;
}

function withoutAbs(condition: Expression): Expression[] {
  if (!isCall(condition, '<', '<=') || !isCall(condition.args[0], 'abs')) return [condition];
  const [[difference], limit] = [condition.args[0].args, condition.args[1]];
  return [call('<=', [difference, limit]), call('>=', [difference, call('-', [constant(0), limit])])];
}
