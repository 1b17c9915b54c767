import type { OperatorFunction } from 'rxjs';
import { keyedProcess } from '../keyed-process.js';
import { Settings } from '../settings.js';
import type { StateOptions } from '../tracked-operator.js';
import type { Aggregate } from './aggregates.js';
import { emitResult, type OpenWindow, type WindowResult } from './time-window.js';

/**
 * One result for each `size` records of a key, in order of arrival. A window that never fills gives none.
 *
 * @example
 * fixes$.pipe(countWindow('ten', { size: 10, aggregate: aggregates.mean((fix) => fix.speed) }));
 */
export function countWindow<In, Acc, Out>(
  name: string,
  { size, slide = size, aggregate, ttl }: CountWindowOptions<In, Acc, Out>,
): OperatorFunction<In, WindowResult<Out>> {
  const settings = new Settings('countWindow', name);
  settings.aggregate(aggregate);
  if (settings.count('size', size) < settings.count('slide', slide)) {
    settings.refuse('slide is greater than size, so records would fall between windows');
  }
  return keyedProcess<In, readonly Filling<Acc>[], WindowResult<Out>>(name, {
    ttl,
    emitsHeld: true,
    onRecord(record, context) {
      const { time, state: before = [] } = context;
      const opens = (before.at(-1)?.count ?? slide) >= slide;
      const windows: Filling<Acc>[] = [];
      for (let at = 0; at < before.length + Number(opens); at++) {
        const window = before[at] ?? { start: time, end: time, count: 0, accumulator: aggregate.seed() };
        const start = Math.min(window.start, time);
        const end = Math.max(window.end, time + 1);
        const accumulator = aggregate.add(window.accumulator, record, time);
        if (window.count + 1 < size) windows.push({ start, end, count: window.count + 1, accumulator });
        else emitResult(context, { start, end, accumulator }, aggregate);
      }
      context.state = windows.length > 0 ? windows : undefined;
    },
  });
}

export interface CountWindowOptions<In, Acc, Out> extends StateOptions {
  size: number;
  /** A window starts every this many records. Left out: `size`. */
  slide?: number;
  aggregate: Aggregate<In, Acc, Out>;
}

type Filling<Acc> = OpenWindow<Acc> & { readonly count: number };
