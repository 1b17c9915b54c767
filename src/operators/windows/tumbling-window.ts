import type { OperatorFunction } from 'rxjs';
import type { Duration } from '../../base/quantities.js';
import { Settings } from '../settings.js';
import { alignedWindows, type TimeWindowOptions, timeWindow, type WindowResult } from './time-window.js';

/**
 * One result for each key and each period of `size` in which it has records.
 *
 * @example
 * fixes$.pipe(tumblingWindow('minute', { size: '1m', aggregate: aggregates.count() }));
 */
export function tumblingWindow<In, Acc, Out>(
  name: string,
  options: TimeWindowOptions<In, Acc, Out> & { size: Duration },
): OperatorFunction<In, WindowResult<Out>> {
  const settings = new Settings('tumblingWindow', name);
  const size = settings.duration('size', options.size, 1);
  return timeWindow(name, settings, options, (aggregate, closesAt) => alignedWindows(size, size, aggregate, closesAt));
}
