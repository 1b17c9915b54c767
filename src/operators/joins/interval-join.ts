import type { OperatorFunction } from 'rxjs';
import { type Duration, toMilliseconds } from '../../base/quantities.js';
import { keyedProcess, recheckTime } from '../keyed-process.js';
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

/**
 * Emits each pair of one key whose right record lies from `before` to `after` the left one, both ends included.
 *
 * @example
 * records$.pipe(intervalJoin('passage', { left: 'entries', right: 'exits', after: '30m' }));
 */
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

  return keyedProcess<unknown, Candidates, Result>(name, {
    onRecord(record, context) {
      const { key, time } = context;
      const state: Candidates = context.state ?? NOTHING_HELD;
      const side = sideOf(record, context.input);
      if (time <= context.watermark) return context.divert('late', record);
      const kept = state.flushed === undefined ? 0 : countUpTo(state[side], state.flushed - reach[side]);
      if (state[side].length - kept >= limit) return context.divert('overflow', record);
      const other = side === 'left' ? 'right' : 'left';
      let others: List<Candidate> = state[other];
      const start = countWhile(others, (partner) => partner.time + reach[other] < time);
      const end = countUpTo(others, time + reach[side]);
      const partners = toArray(others, start, end);
      for (const partner of partners) {
        const later = Math.max(time, partner.time);
        context.emit(result(key, later, side, record, partner.record), later);
      }
      if (partners.some(({ matched }) => !matched)) others = replaced(others, start, end, partners.map(asMatched));
      const own = insertedByTime(state[side], { time, record, matched: end > start });
      const sides = { ...state, [side]: own, [other]: others };
      hold(context, sides, dueOf(sides));
    },
    onTimer(context) {
      const { key, horizon, earned } = context;
      const { left, right } = context.state ?? NOTHING_HELD;
      const sides: Record<SideName, List<Candidate>> = { left, right };
      const alone: Result[] = [];
      let next = Infinity;
      for (const side of ['left', 'right'] as const) {
        const emitted = outer === side || outer === 'full';
        const expired = countUpTo(sides[side], earned - reach[side]);
        const due = countUpTo(sides[side], horizon - reach[side]);
        const ending = toArray(sides[side], 0, emitted ? due : expired);
        for (const { time, record, matched } of ending) {
          if (matched) continue;
          if (emitted) alone.push(result(key, time + reach[side], side, record, undefined));
          else context.skip('unmatched');
        }
        next = Math.min(next, timeAt(sides[side], due) + reach[side]);
        // Those that only silence has ended stay for a partner that may yet come, but are not emitted alone again.
        sides[side] = replaced(sides[side], 0, ending.length, ending.slice(expired).map(asMatched));
      }
      for (const each of alone.sort((a, b) => a.time - b.time)) context.emit(each, each.time);
      const oldest = dueOf(sides);
      if (oldest >= next) hold(context, sides, next);
      else hold(context, { ...sides, flushed: horizon }, Math.min(next, recheckTime(context, oldest)));
    },
  });
}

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

/** `flushed`: how far a provisional timer has looked. What is kept from before it does not count towards the limit. */
type Candidates = Sides<Candidate> & { readonly flushed?: number };

type Result = Joined<unknown, unknown>;

function asMatched(candidate: Candidate): Candidate {
  return candidate.matched ? candidate : { ...candidate, matched: true };
}
