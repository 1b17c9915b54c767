import type { OperatorFunction } from 'rxjs';
import type { Duration } from '../../duration.js';
import { type Aggregate, resultOf } from './aggregates.js';
import { type ClockOptions, DEFAULT_IDLE_MS, type Holder, holding } from './holding.js';
import type { Settings } from './settings.js';

/** The summary of one key's records from `start` up to, but not including, `end`. */
export interface WindowResult<Out> {
  key: string;
  start: number;
  end: number;
  value: Out;
}

export interface TimeWindowOptions<In, Acc, Out> extends ClockOptions {
  aggregate: Aggregate<In, Acc, Out>;
  /** How long a window stays open after its end. Default 0. */
  allowedLateness?: Duration;
}

export interface OpenWindow<Acc> {
  readonly start: number;
  readonly end: number;
  readonly accumulator: Acc;
}

export type AddToWindows<In, Acc> = Holder<In, OpenWindow<Acc>, never>['add'];

/** What the time windows share. They differ in `assign`, which is told when a window with a given end closes. */
export function timeWindow<In, Acc, Out>(
  name: string,
  settings: Settings,
  { aggregate, allowedLateness = 0, clock, idle = DEFAULT_IDLE_MS }: TimeWindowOptions<In, Acc, Out>,
  assign: (closesAt: (end: number) => number) => AddToWindows<In, Acc>,
): OperatorFunction<In, WindowResult<Out>> {
  settings.aggregate(aggregate);
  const lateness = settings.duration('allowedLateness', allowedLateness);
  const closesAt = (end: number): number => end - 1 + lateness;
  return holding<In, OpenWindow<Acc>, WindowResult<Out>>(name, settings.clock(clock), settings.duration('idle', idle), {
    due: (window) => closesAt(window.end),
    add: assign(closesAt),
    release({ start, end, accumulator }, outlet) {
      outlet.emit({ key: outlet.key, start, end, value: resultOf(aggregate, accumulator) }, end - 1);
    },
  });
}
