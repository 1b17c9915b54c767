import type { OperatorFunction } from 'rxjs';
import type { Duration } from '../../base/quantities.js';
import { Settings } from '../settings.js';
import { alignedWindows, type TimeWindowOptions, timeWindow, type WindowResult } from './time-window.js';

/**
 * Overlapping windows of `size`, one starting every `hop`.
 *
 * @example
 * fixes$.pipe(hoppingWindow('recent', { size: '5m', hop: '1m', aggregate: aggregates.count() }));
 */
export function hoppingWindow<In, Acc, Out>(
  name: string,
  options: TimeWindowOptions<In, Acc, Out> & { size: Duration; hop: Duration },
): OperatorFunction<In, WindowResult<Out>> {
  const settings = new Settings('hoppingWindow', name);
  const size = settings.duration('size', options.size, 1);
  const hop = settings.duration('hop', options.hop, 1);
  if (hop > size) settings.refuse('hop is longer than size, so records would fall between windows');
  if (size > hop * MOST_OVERLAP) settings.refuse(`a hop of ${hop} ms puts each record in over ${MOST_OVERLAP} windows`);
  return timeWindow(name, settings, options, (aggregate, closesAt) => alignedWindows(size, hop, aggregate, closesAt));
}

/** Each record is added to every window that covers it, so a hop in the wrong unit would stall the service. */
const MOST_OVERLAP = 1000;
