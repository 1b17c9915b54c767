/** The joins of two streams. Both hold each key's two sides in order of event time. */

import type { OperatorFunction } from 'rxjs';
import { type Duration, toMilliseconds } from '../base/quantities.js';
import { ambient } from './ambient.js';
import { keyedProcess, type Process, type ProcessContext, recheckTime, type Subkeyed } from './keyed-process.js';
import { countWhile, inserted, itemAt, type List, replaced, toArray } from './list.js';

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
  const { outer, before, after, on, subkey } = options;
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

  return joinProcess<unknown, Candidates, Result>(name, (followsTimers) => ({
    subkey,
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
      const near = toArray(others, start, end);
      let [matched, isNewlyMatched] = [false, false];
      for (const [at, partner] of near.entries()) {
        const pair = result(key, Math.max(time, partner.time), side, record, partner.record);
        if (on && !on(pair.left as never, pair.right as never)) continue;
        context.emit(pair, pair.time);
        matched = true;
        isNewlyMatched ||= !partner.matched;
        near[at] = asMatched(partner);
      }
      if (isNewlyMatched) others = replaced(others, start, end, near);
      const own = insertedByTime(state[side], { time, record, matched });
      const sides = { ...state, [side]: own, [other]: others };
      if (followsTimers()) holdUntil(context, sides, time + reach[side]);
      else hold(context, sides, dueOf(sides));
    },
    onTimer(context) {
      const { key } = context;
      const { horizon, earned, hasMore } = reachOf(context, followsTimers());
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
      if (hasMore) context.state = sides;
      else if (oldest >= next) hold(context, sides, next);
      else hold(context, { ...sides, flushed: horizon }, Math.min(next, recheckTime(context, oldest)));
    },
  }));
}

const OUTER = ['left', 'right', 'full'] as const;
type Outer = (typeof OUTER)[number];

export interface IntervalJoinOptions extends JoinOptions, Subkeyed<unknown> {
  /** How long before a left record its partners may be. Left out: 0. */
  before?: Duration;
  /** How long after it they may be. Left out: 0. */
  after?: Duration;
  /** Whose records are emitted alone once no partner can come. Left out: they are counted as `unmatched`. */
  outer?: Outer;
  /** A further test that a pair must pass. */
  on?(left: never, right: never): boolean;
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

/**
 * Gives each left record the right record that was the latest at its event time, if any. A left record waits until the
 * fleet's clock reaches it, so the result does not depend on which input runs ahead.
 *
 * @example
 * records$.pipe(latestJoin('weather', { left: 'buses', right: 'weather', maxAge: '1h' }));
 */
export function latestJoin<Left, Right>(
  name: string,
  options: LatestJoinOptions,
): OperatorFunction<Left | Right, Joined<Left, Right | undefined>> {
  if (options.maxAge === undefined) throw new TypeError(`latestJoin('${name}') needs a maxAge, such as '1h'`);
  const maxAge = toMilliseconds(options.maxAge);
  const sideOf = sideReader(name, options);
  const limit = limitOf(name, options);
  // The first of: a left record is ready, the oldest right one is superseded, or it is too old.
  const dueOf = ({ left, right }: Sides<Held>): number =>
    Math.min(timeAt(left, 0), timeAt(right, 1), timeAt(right, 0) + maxAge);

  return joinProcess<Left | Right, Sides<Held>, Joined<Left, Right | undefined>>(name, (followsTimers) => ({
    onRecord(record, context) {
      const { time, watermark, state = NOTHING_HELD } = context;
      const side = sideOf(record, context.input);
      // A right record behind the clock still serves the left records to come.
      if ((side === 'left' ? time : time + maxAge) <= watermark) return context.divert('late', record);
      if (state[side].length >= limit) return context.divert('overflow', record);
      const sides = { ...state, [side]: insertedByTime(state[side], { time, record }) };
      if (followsTimers()) holdUntil(context, sides, side === 'left' ? time : time + maxAge);
      else hold(context, sides, dueOf(sides));
    },
    onTimer(context) {
      const { key, state: { left, right } = NOTHING_HELD } = context;
      const { horizon, earned, hasMore } = reachOf(context, followsTimers());
      const ready = countUpTo(left, horizon);
      for (const { time, record } of toArray(left, 0, ready)) {
        const latest: Held | undefined = itemAt(right, countUpTo(right, time) - 1);
        const match = latest && time <= latest.time + maxAge ? (latest.record as Right) : undefined;
        context.emit({ key, time, left: record as Left, right: match }, time);
      }
      // The right side outlasts the end of a file, which may have grown by the next start.
      if (context.ended && !hasMore) return hold(context, { left: [], right }, Infinity);
      // Only data ends a right record: after a silence, left records may yet come that need it.
      const tooOld = countWhile(right, ({ time }) => time + maxAge <= earned);
      const gone = context.ended ? 0 : Math.max(tooOld, countUpTo(right, earned) - 1);
      const sides = { left: replaced(left, 0, ready), right: replaced(right, 0, gone) };
      const due = dueOf(sides);
      if (hasMore) context.state = sides;
      else hold(context, sides, due > horizon ? due : Math.min(timeAt(sides.left, 0), recheckTime(context, due)));
    },
  }));
}

export interface LatestJoinOptions extends JoinOptions {
  /** A right record older than this, at the left record's time, is no match. */
  maxAge: Duration;
}

/** The name of an input, or a test of the record. */
export type Side = string | ((record: never) => boolean);

export interface JoinOptions {
  left: Side;
  right: Side;
  /** The most records that a key holds on each side; more go to the side output `overflow`. Left out: 1,000,000. */
  limit?: number;
}

export interface Joined<Left, Right> {
  key: string;
  time: number;
  left: Left;
  right: Right;
}

interface Held {
  readonly time: number;
  readonly record: unknown;
}

type SideName = 'left' | 'right';
type Sides<Item> = Readonly<Record<SideName, List<Item>>>;

const NOTHING_HELD: Sides<never> = { left: [], right: [] };

function sideReader(name: string, options: JoinOptions): (record: unknown, input: string) => SideName {
  const [isLeft, isRight] = (['left', 'right'] as const).map((which) => {
    const side = options[which];
    if (typeof side === 'string') return (_record: unknown, input: string): boolean => input === side;
    if (typeof side === 'function') return (record: unknown): boolean => side(record as never);
    throw new TypeError(`the join '${name}' needs "${which}": the name of an input, or a test of the record`);
  });
  if (options.left === options.right) throw new TypeError(`the join '${name}' has the same "left" and "right"`);
  const wanted = [options.left, options.right].map((side) => (typeof side === 'string' ? `"${side}"` : 'a test'));
  return (record, input) => {
    if (isLeft(record, input)) return 'left';
    if (isRight(record, input)) return 'right';
    const origin = input === '' ? 'a timer, which has no input,' : `the input "${input}"`;
    throw new Error(`a record from ${origin} fits neither side of the join '${name}' (${wanted.join(' and ')})`);
  };
}

function limitOf(name: string, { limit = 1_000_000 }: JoinOptions): number {
  if (limit >= 1) return limit;
  throw new RangeError(`the limit of the join '${name}' must be 1 or more, not ${limit}`);
}

/** How many items have a time up to `time`, which is also where the next one of that time belongs. */
function countUpTo(items: List<Held>, time: number): number {
  return countWhile(items, (item) => item.time <= time);
}

/** Infinity past the last item. */
function timeAt(items: List<Held>, index: number): number {
  return index < items.length ? itemAt(items, index).time : Infinity;
}

function insertedByTime<Item extends Held>(items: List<Item>, item: Item): List<Item> {
  return inserted(items, countUpTo(items, item.time), item);
}

/**
 * If an earlier operator has timers, they give the join records while the clock moves. It must then not look past its
 * own timer's time, so each record has a timer of its own.
 */
function joinProcess<In, State, Out>(
  name: string,
  processOf: (followsTimers: () => boolean) => Process<In, State, Out>,
): OperatorFunction<In, Out> {
  return (source) => {
    const replica = ambient.building;
    const hasEarlierTimers = replica?.usesTimers === true;
    // Whether RxJS's operators have timers is known only once the pipeline is built.
    return keyedProcess(
      name,
      processOf(() => hasEarlierTimers || replica?.isPrivate === true),
    )(source);
  };
}

function holdUntil<Both, Out>(context: ProcessContext<Both, Out>, sides: NoInfer<Both>, due: number): void {
  context.state = sides;
  context.setTimer(due);
}

function reachOf(
  { horizon, earned, time, nextTimer }: ProcessContext<unknown, unknown>,
  followsTimers: boolean,
): { horizon: number; earned: number; hasMore: boolean } {
  const hasMore = followsTimers && nextTimer !== undefined;
  const reached = hasMore ? time : Infinity;
  return { horizon: Math.min(horizon, reached), earned: Math.min(earned, reached), hasMore };
}

/** Stores both sides with a single timer, so that a key costs one firing for each move of the clock. */
function hold<Both extends Sides<unknown>, Out>(
  context: ProcessContext<Both, Out>,
  sides: NoInfer<Both>,
  due: number,
): void {
  context.state = sides.left.length + sides.right.length > 0 ? sides : undefined;
  if (context.nextTimer === due) return;
  context.clearTimer();
  if (due < Infinity) context.setTimer(due);
}
