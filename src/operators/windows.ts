/**
 * The windows, which summarise each key's records. The three time windows differ only in which windows a record joins.
 * They share how windows are kept and closed, and how a result that was given early is given again.
 */

import type { OperatorFunction } from 'rxjs';
import type { Duration } from '../base/quantities.js';
import { type Aggregate, resultOf } from './aggregates.js';
import { ambient, type StateOptions } from './ambient.js';
import { type ClockOptions, type Emitter, type Holder, holding } from './holding.js';
import { keyedProcess, type Subkeyed } from './keyed-process.js';
import { countWhile, replaced, toArray } from './list.js';
import { type Revisions, takingRevisions } from './revisions.js';
import { Settings } from './settings.js';
import { gridProblem, type WindowGrid, windowGrid } from './window-grid.js';

/**
 * One result for each key and each period of `size` in which it has records.
 *
 * @example
 * fixes$.pipe(tumblingWindow('minute', { size: '1m', aggregate: aggregates.count() }));
 */
export function tumblingWindow<In, Acc, Out>(
  name: string,
  options: TimeWindowOptions<In, Acc, Out> & GridOptions,
): OperatorFunction<In, WindowResult<Out>> {
  return gridWindow(new Settings('tumblingWindow', name), { ...options, hop: options.size });
}

/**
 * Overlapping windows of `size`, one starting every `hop`.
 *
 * @example
 * fixes$.pipe(hoppingWindow('recent', { size: '5m', hop: '1m', aggregate: aggregates.count() }));
 */
export function hoppingWindow<In, Acc, Out>(
  name: string,
  options: TimeWindowOptions<In, Acc, Out> & GridOptions & { hop: Duration },
): OperatorFunction<In, WindowResult<Out>> {
  return gridWindow(new Settings('hoppingWindow', name), options);
}

export interface GridOptions {
  size: Duration;
  /** Windows start by the clocks of this zone, such as `Europe/Helsinki`. Left out: UTC. */
  timezone?: string;
}

function gridWindow<In, Acc, Out>(
  settings: Settings,
  options: TimeWindowOptions<In, Acc, Out> & GridOptions & { hop: Duration },
): OperatorFunction<In, WindowResult<Out>> {
  const [size, hop] = [settings.duration('size', options.size, 1), settings.duration('hop', options.hop, 1)];
  const problem = gridProblem(size, hop, options.timezone);
  if (problem) settings.refuse(problem);
  const grid = windowGrid(size, hop, options.timezone);
  return timeWindow(settings, options, (aggregate, closesAt) => alignedWindows(grid, aggregate, closesAt));
}

/** For records that have been given their window already. Its results have only a true `end`. */
export function givenWindow<In, Acc, Out>(
  name: string,
  options: TimeWindowOptions<In, Acc, Out> & { endOf(record: In): number },
): OperatorFunction<In, WindowResult<Out>> {
  return timeWindow(new Settings('givenWindow', name), options, (aggregate, closesAt) =>
    alignedWindows(windowGrid(1, 1), aggregate, closesAt, (record) => options.endOf(record) - 1),
  );
}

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
  return timeWindow(settings, options, (aggregate, closesAt) => (sessions, record, clock, { time }, timers) => {
    const to = countWhile(sessions, ({ start }) => start < time + gap);
    const ended = countWhile(sessions, ({ end }) => end <= time);
    const from = Math.min(to, ended);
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
        else emitResult({ start, end, accumulator }, aggregate, context);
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

/** The summary of one key's records from `start` up to, but not including, `end`. */
export interface WindowResult<Out> {
  key: string;
  start: number;
  end: number;
  value: Out;
  /** It replaces an earlier result of this window, which was given while its source or key was silent. */
  revised?: true;
}

export interface TimeWindowOptions<In, Acc, Out> extends ClockOptions, Subkeyed<In> {
  aggregate: Aggregate<In, Acc, Out>;
  /** How long a window stays open after its end. Default 0. */
  allowedLateness?: Duration;
  /** @internal */
  revisions?: Revisions<In>;
  /**
   * For so long after a window has closed, a record revises its result and is not late.
   * @internal
   */
  revisableMs?: number;
}

interface OpenWindow<Acc = unknown> {
  readonly start: number;
  readonly end: number;
  readonly accumulator: Acc;
  /** It has given a result, which is either still whole or outdated by later records. */
  readonly given?: 'whole' | 'outdated';
}

type AddToWindows<In> = Holder<In, OpenWindow, never>['add'];

/** A window after a record was added to it. `revises`: a result for it was given before. */
function openWindow(start: number, end: number, accumulator: unknown, revises: boolean): OpenWindow {
  return revises ? { start, end, accumulator, given: 'outdated' } : { start, end, accumulator };
}

/** If the aggregate throws, the window becomes a dead letter. Kept, it would hold up its key's later windows. */
function emitResult<Acc, Out>(
  { start, end, accumulator, given }: OpenWindow<Acc>,
  aggregate: Aggregate<never, Acc, Out>,
  emitter: Emitter<WindowResult<Out>>,
): void {
  if (given === 'whole') return;
  let result: WindowResult<Out>;
  try {
    result = { key: emitter.key, start, end, value: resultOf(aggregate, accumulator) };
  } catch (error) {
    ambient.turn?.reject({ start, end, accumulator }, error);
    return;
  }
  emitter.emit(given ? { ...result, revised: true } : result, end - 1);
}

/** The time windows differ in `assign`, which is told when a window with a given end closes. */
function timeWindow<In, Acc, Out>(
  settings: Settings,
  { aggregate, allowedLateness = 0, revisions, revisableMs, ...clock }: TimeWindowOptions<In, Acc, Out>,
  assign: (aggregate: Aggregate<In, unknown, Out>, closesAt: (end: number) => number) => AddToWindows<In>,
): OperatorFunction<In, WindowResult<Out>> {
  settings.aggregate(aggregate);
  const summary: Aggregate<In, unknown, Out> = takingRevisions(aggregate, revisions);
  const lateness = settings.duration('allowedLateness', allowedLateness);
  const closesAt = (end: number): number => end - 1 + lateness;
  return holding<In, OpenWindow, WindowResult<Out>>(settings, clock, {
    revisableMs,
    due: (window) => closesAt(window.end),
    add: assign(summary, closesAt),
    release: (window, emitter) => emitResult(window, summary, emitter),
    flush(window, emitter) {
      emitResult(window, summary, emitter);
      return window.given === 'whole' ? window : { ...window, given: 'whole' };
    },
  });
}

/** Adds a record to each open window of the grid that covers its time, or else the time that `placeOf` gives. */
function alignedWindows<In>(
  grid: WindowGrid,
  aggregate: Aggregate<In, unknown, unknown>,
  closesAt: (end: number) => number,
  placeOf?: (record: In) => number,
): AddToWindows<In> {
  return (before, record, clock, { time }, timers) => {
    const place = placeOf ? placeOf(record) : time;
    const lastStart = grid.startAt(place);
    const lastEnd = grid.endOf(lastStart);
    const from = countWhile(before, ({ end }) => end <= place);
    const to = countWhile(before, ({ end }) => end <= lastEnd);
    let windows: OpenWindow[] | undefined;
    let at = to - from - 1;
    for (let start = lastStart; ; start = grid.startAt(start - 1)) {
      const end = grid.endOf(start);
      if (end <= place || closesAt(end) <= clock) break;
      windows ??= toArray(before, from, to);
      // Ends tie only after a swap has changed the size.
      while (at >= 0 && (windows[at].end - end || windows[at].start - start) > 0) at--;
      if (at >= 0 && windows[at].end === end && windows[at].start === start) {
        const { accumulator, given } = windows[at];
        windows[at] = openWindow(start, end, aggregate.add(accumulator, record, time), given !== undefined);
        if (given === 'whole') timers?.setTimer(closesAt(end));
      } else {
        windows.splice(at + 1, 0, { start, end, accumulator: aggregate.add(aggregate.seed(), record, time) });
        timers?.setTimer(closesAt(end));
      }
    }
    return windows && replaced(before, from, to, windows);
  };
}
