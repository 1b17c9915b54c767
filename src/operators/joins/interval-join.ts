import type { OperatorFunction } from 'rxjs';
import { type Duration, toMilliseconds } from '../../duration.js';
import { keyedProcess } from '../keyed-process.js';
import { countWhile, type List, replaced, toArray } from '../list.js';
import {
  countUpTo,
  type Held,
  hold,
  insertedByTime,
  type Joined,
  type JoinOptions,
  limitOf,
  NOTHING_HELD,
  type SideName,
  type Sides,
  sideReader,
  timeAt,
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
    Math.min(timeAt(left, 0) + reach.left, timeAt(right, 0) + reach.right);
  const result = (key: string, time: number, side: SideName, record: unknown, partner: unknown): Result =>
    side === 'left' ? { key, time, left: record, right: partner } : { key, time, left: partner, right: record };

  return keyedProcess<unknown, Sides<Candidate>, Result>(name, {
    onRecord(record, context) {
      const { key, time, state = NOTHING_HELD } = context;
      const side = sideOf(record, context.input);
      if (time <= context.watermark) return context.divert('late', record);
      if (state[side].length >= limit) return context.divert('overflow', record);
      const other = side === 'left' ? 'right' : 'left';
      let others: List<Candidate> = state[other];
      const start = countWhile(others, (partner) => partner.time + reach[other] < time);
      const end = countUpTo(others, time + reach[side]);
      const partners = toArray(others, start, end);
      for (const partner of partners) {
        const later = Math.max(time, partner.time);
        context.emit(result(key, later, side, record, partner.record), later);
      }
      if (partners.some(({ matched }) => !matched)) {
        const marked = partners.map((partner) => (partner.matched ? partner : { ...partner, matched: true }));
        others = replaced(others, start, end, marked);
      }
      const own = insertedByTime(state[side], { time, record, matched: end > start });
      const sides = { ...state, [side]: own, [other]: others };
      hold(context, sides, dueOf(sides));
    },
    onTimer(context) {
      const sides: Record<SideName, List<Candidate>> = { ...(context.state ?? NOTHING_HELD) };
      const alone: Result[] = [];
      for (const side of ['left', 'right'] as const) {
        const expired = countWhile(sides[side], ({ time }) => time + reach[side] <= context.horizon);
        for (const { time, record, matched } of toArray(sides[side], 0, expired)) {
          if (matched) continue;
          if (outer !== side && outer !== 'full') context.skip('unmatched');
          else alone.push(result(context.key, time + reach[side], side, record, undefined));
        }
        sides[side] = replaced(sides[side], 0, expired);
      }
      for (const each of alone.sort((a, b) => a.time - b.time)) context.emit(each, each.time);
      hold(context, sides, dueOf(sides));
    },
  });
}
