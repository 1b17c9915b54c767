import type { OperatorFunction } from 'rxjs';
import type { Duration } from '../../base/quantities.js';
import { ambient } from '../ambient.js';
import { type Aggregate, resultOf } from './aggregates.js';
import { type ClockOptions, DEFAULT_IDLE_MS, type Holder, holding, type Outlet } from './holding.js';
import { takingRevisions } from './revisions.js';
import type { Settings } from './settings.js';

/** The summary of one key's records from `start` up to, but not including, `end`. */
export interface WindowResult<Out> {
  key: string;
  start: number;
  end: number;
  value: Out;
  /** It replaces an earlier result of this window, which was given while its source or key was silent. */
  revised?: true;
}

export interface TimeWindowOptions<In, Acc, Out> extends ClockOptions {
  aggregate: Aggregate<In, Acc, Out>;
  /** How long a window stays open after its end. Default 0. */
  allowedLateness?: Duration;
}

export interface OpenWindow<Acc = unknown> {
  readonly start: number;
  readonly end: number;
  readonly accumulator: Acc;
  /** It has given a result, which is either still whole or outdated by later records. */
  readonly given?: 'whole' | 'outdated';
}

export type AddToWindows<In> = Holder<In, OpenWindow, never>['add'];

/** A window after a record was added to it. `revises`: a result for it was given before. */
export function openWindow(start: number, end: number, accumulator: unknown, revises: boolean): OpenWindow {
  return revises ? { start, end, accumulator, given: 'outdated' } : { start, end, accumulator };
}

/** If the aggregate throws, the window becomes a dead letter. Kept, it would hold up its key's later windows. */
export function emitResult<Acc, Out>(
  outlet: Outlet<WindowResult<Out>>,
  { start, end, accumulator }: OpenWindow<Acc>,
  aggregate: Aggregate<never, Acc, Out>,
  revised = false,
): void {
  let result: WindowResult<Out>;
  try {
    result = { key: outlet.key, start, end, value: resultOf(aggregate, accumulator) };
  } catch (error) {
    ambient.turn?.reject({ start, end, accumulator }, error);
    return;
  }
  outlet.emit(revised ? { ...result, revised } : result, end - 1);
}

/** What the time windows share. They differ in `assign`, which is told when a window with a given end closes. */
export function timeWindow<In, Acc, Out>(
  name: string,
  settings: Settings,
  { aggregate, allowedLateness = 0, clock, idle = DEFAULT_IDLE_MS }: TimeWindowOptions<In, Acc, Out>,
  assign: (aggregate: Aggregate<In, unknown, Out>, closesAt: (end: number) => number) => AddToWindows<In>,
): OperatorFunction<In, WindowResult<Out>> {
  settings.aggregate(aggregate);
  const summary: Aggregate<In, unknown, Out> = takingRevisions(aggregate);
  const lateness = settings.duration('allowedLateness', allowedLateness);
  const closesAt = (end: number): number => end - 1 + lateness;
  const release = ({ start, end, accumulator, given }: OpenWindow, outlet: Outlet<WindowResult<Out>>): void => {
    if (given === 'whole') return;
    emitResult(outlet, { start, end, accumulator }, summary, given !== undefined);
  };
  return holding<In, OpenWindow, WindowResult<Out>>(name, settings.clock(clock), settings.duration('idle', idle), {
    due: (window) => closesAt(window.end),
    add: assign(summary, closesAt),
    release,
    flush(window, outlet) {
      release(window, outlet);
      return window.given === 'whole' ? window : { ...window, given: 'whole' };
    },
  });
}
