import type { OperatorFunction } from 'rxjs';
import type { Duration } from '../../base/quantities.js';
import { countWhile, replaced, toArray } from '../list.js';
import { Settings } from '../settings.js';
import { openWindow, type TimeWindowOptions, timeWindow, type WindowResult } from './time-window.js';

/**
 * One result for each run of records less than `gap` apart. A session ends `gap` after its last record.
 *
 * @example
 * fixes$.pipe(sessionWindow('trip', { gap: '10m', aggregate: aggregates.count() }));
 */
export function sessionWindow<In, Acc, Out>(
  name: string,
  options: TimeWindowOptions<In, Acc, Out> & { gap: Duration },
): OperatorFunction<In, WindowResult<Out>> {
  const settings = new Settings('sessionWindow', name);
  const gap = settings.duration('gap', options.gap, 1);
  return timeWindow(name, settings, options, (aggregate, closesAt) => (sessions, record, clock, { time }, timers) => {
    const to = countWhile(sessions, ({ start }) => start < time + gap);
    const from = Math.min(
      to,
      countWhile(sessions, ({ end }) => end <= time),
    );
    const touched = toArray(sessions, from, to);
    const joined = touched.at(0);
    // Behind the clock and outside every open session, it might belong to one that has closed.
    if (closesAt(time + 1) <= clock && !(joined && joined.start <= time)) return undefined;

    let accumulator = aggregate.add(joined ? joined.accumulator : aggregate.seed(), record, time);
    let end = time + gap;
    for (const session of touched) {
      if (session !== joined) accumulator = aggregate.merge(accumulator, session.accumulator);
      end = Math.max(end, session.end);
      timers?.clearTimer(closesAt(session.end));
    }
    timers?.setTimer(closesAt(end));
    const revises = touched.some(({ given }) => given !== undefined);
    return replaced(sessions, from, to, [openWindow(Math.min(time, joined?.start ?? time), end, accumulator, revises)]);
  });
}
