import type { OperatorFunction } from 'rxjs';
import { type Duration, toMilliseconds } from '../../base/quantities.js';
import { keyedProcess, recheckTime } from '../keyed-process.js';
import { countWhile, itemAt, replaced, toArray } from '../list.js';
import {
  countUpTo,
  type Held,
  hold,
  insertedByTime,
  type Joined,
  type JoinOptions,
  limitOf,
  NOTHING_HELD,
  type Sides,
  sideReader,
  timeAt,
} from './sides.js';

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

  return keyedProcess<Left | Right, Sides<Held>, Joined<Left, Right | undefined>>(name, {
    onRecord(record, context) {
      const { time, watermark, state = NOTHING_HELD } = context;
      const side = sideOf(record, context.input);
      // A right record behind the clock still serves the left records to come.
      if ((side === 'left' ? time : time + maxAge) <= watermark) return context.divert('late', record);
      if (state[side].length >= limit) return context.divert('overflow', record);
      const sides = { ...state, [side]: insertedByTime(state[side], { time, record }) };
      hold(context, sides, dueOf(sides));
    },
    onTimer(context) {
      const { key, horizon, earned, state: { left, right } = NOTHING_HELD } = context;
      const ready = countUpTo(left, horizon);
      for (const { time, record } of toArray(left, 0, ready)) {
        const latest: Held | undefined = itemAt(right, countUpTo(right, time) - 1);
        const match = latest && time <= latest.time + maxAge ? (latest.record as Right) : undefined;
        context.emit({ key, time, left: record as Left, right: match }, time);
      }
      // The right side outlasts the end of a file, which may have grown by the next start.
      if (context.ended) return hold(context, { left: [], right }, Infinity);
      // Only data ends a right record: after a silence, left records may yet come that need it.
      const tooOld = countWhile(right, ({ time }) => time + maxAge <= earned);
      const gone = Math.max(tooOld, countUpTo(right, earned) - 1);
      const sides = { left: replaced(left, 0, ready), right: replaced(right, 0, gone) };
      const due = dueOf(sides);
      hold(context, sides, due > horizon ? due : Math.min(timeAt(sides.left, 0), recheckTime(context, due)));
    },
  });
}

export interface LatestJoinOptions extends JoinOptions {
  /** A right record older than this, at the left record's time, is no match. */
  maxAge: Duration;
}
