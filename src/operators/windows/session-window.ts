import type { OperatorFunction } from 'rxjs';
import type { Duration } from '../../duration.js';
import { Settings } from './settings.js';
import { type TimeWindowOptions, timeWindow, type WindowResult } from './time-window.js';

/** One result for each run of records less than `gap` apart. A session ends `gap` after its last record. */
export function sessionWindow<In, Acc, Out>(
  name: string,
  options: TimeWindowOptions<In, Acc, Out> & { gap: Duration },
): OperatorFunction<In, WindowResult<Out>> {
  const settings = new Settings('sessionWindow', name);
  const gap = settings.duration('gap', options.gap, 1);
  const { aggregate } = options;
  return timeWindow(name, settings, options, (closesAt) => (sessions, record, clock, { time }, timers) => {
    let to = sessions.length;
    while (to > 0 && sessions[to - 1].start >= time + gap) to--;
    let from = to;
    while (from > 0 && sessions[from - 1].end > time) from--;
    const joined = from < to ? sessions[from] : undefined;
    // Behind the clock and outside every open session, it might belong to one that has closed.
    if (closesAt(time + 1) <= clock && !(joined && joined.start <= time)) return undefined;

    let accumulator = aggregate.add(joined ? joined.accumulator : aggregate.seed(), record, time);
    let end = time + gap;
    for (let at = from; at < to; at++) {
      if (at > from) accumulator = aggregate.merge(accumulator, sessions[at].accumulator);
      end = Math.max(end, sessions[at].end);
      timers?.clearTimer(closesAt(sessions[at].end));
    }
    timers?.setTimer(closesAt(end));
    return sessions.toSpliced(from, to - from, { start: Math.min(time, joined?.start ?? time), end, accumulator });
  });
}
