import type { OperatorFunction } from 'rxjs';
import { type Duration, toMilliseconds } from '../../duration.js';
import { keyedProcess } from '../keyed-process.js';
import {
  countUpTo,
  type Held,
  hold,
  inserted,
  type Joined,
  type JoinOptions,
  limitOf,
  NOTHING_HELD,
  type SideName,
  type Sides,
  sideReader,
} from './sides.js';

const OUTER = ['left', 'right', 'full'] as const;
type Outer = (typeof OUTER)[number];

export interface IntervalJoinOptions extends JoinOptions {
  /** How long before a left record its partners may be. Left out: 0. */
  before?: Duration;
  /** How long after it they may be. Left out: 0. */
  after?: Duration;
  /** Whose records are emitted alone once no partner can come. Left out: they are counted as `unmatched`. */
  outer?: Outer;
}

interface Candidate extends Held {
  readonly matched: boolean;
}

type Result = Joined<unknown, unknown>;

/** Emits each pair of one key whose right record lies from `before` to `after` the left one, both ends included. */
export function intervalJoin<Left, Right>(
  name: string,
  options: IntervalJoinOptions & { outer?: undefined },
): OperatorFunction<Left | Right, Joined<Left, Right>>;
export function intervalJoin<Left, Right>(
  name: string,
  options: IntervalJoinOptions & { outer: 'left' },
): OperatorFunction<Left | Right, Joined<Left, Right | undefined>>;
export function intervalJoin<Left, Right>(
  name: string,
  options: IntervalJoinOptions,
): OperatorFunction<Left | Right, Joined<Left | undefined, Right | undefined>>;
export function intervalJoin(name: string, options: IntervalJoinOptions): OperatorFunction<unknown, Result> {
  const { outer, before, after } = options;
  if (before === undefined && after === undefined) {
    throw new TypeError(`intervalJoin('${name}') needs "before", "after" or both, such as { after: '5m' }`);
  }
  if (outer !== undefined && !OUTER.includes(outer)) {
    throw new TypeError(`"outer" of intervalJoin('${name}') is one of ${OUTER.join(', ')}, not ${outer}`);
  }
  const sideOf = sideReader(name, options);
  const limit = limitOf(name, options);
  // How far past its own time a record of each side can find a partner.
  const reach = { left: toMilliseconds(after ?? 0), right: toMilliseconds(before ?? 0) };
  const dueOf = ({ left, right }: Sides<Candidate>): number =>
    Math.min((left[0]?.time ?? Infinity) + reach.left, (right[0]?.time ?? Infinity) + reach.right);
  const result = (key: string, time: number, side: SideName, record: unknown, partner: unknown): Result =>
    side === 'left' ? { key, time, left: record, right: partner } : { key, time, left: partner, right: record };

  return keyedProcess<unknown, Sides<Candidate>, Result>(name, {
    onRecord(record, context) {
      const { key, time, state = NOTHING_HELD } = context;
      const side = sideOf(record, context.input);
      if (time <= context.watermark) return context.divert('late', record);
      if (state[side].length >= limit) return context.divert('overflow', record);
      const other = side === 'left' ? 'right' : 'left';
      const others: readonly Candidate[] = state[other];
      const end = countUpTo(others, time + reach[side]);
      let start = end;
      while (start > 0 && others[start - 1].time + reach[other] >= time) start--;
      let marked: Candidate[] | undefined;
      for (let index = start; index < end; index++) {
        const partner = others[index];
        const later = Math.max(time, partner.time);
        context.emit(result(key, later, side, record, partner.record), later);
        if (partner.matched) continue;
        marked ??= [...others];
        marked[index] = { ...partner, matched: true };
      }
      const own = inserted(state[side], { time, record, matched: end > start });
      const sides = { ...state, [side]: own, [other]: marked ?? others };
      hold(context, sides, dueOf(sides));
    },
    onTimer(context) {
      const sides: Record<SideName, readonly Candidate[]> = { ...(context.state ?? NOTHING_HELD) };
      const alone: Result[] = [];
      for (const side of ['left', 'right'] as const) {
        const expired = sides[side].findLastIndex(({ time }) => time + reach[side] <= context.horizon) + 1;
        for (const { time, record, matched } of sides[side].slice(0, expired)) {
          if (matched) continue;
          if (outer !== side && outer !== 'full') context.skip('unmatched');
          else alone.push(result(context.key, time + reach[side], side, record, undefined));
        }
        sides[side] = sides[side].slice(expired);
      }
      for (const each of alone.sort((a, b) => a.time - b.time)) context.emit(each, each.time);
      hold(context, sides, dueOf(sides));
    },
  });
}
