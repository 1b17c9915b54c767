/**
 * The windows, which summarise each key's records. The three time windows differ only in which windows a record joins.
 * They share how windows are kept and closed, and how a result that was given early is revised.
 */

import type { OperatorFunction } from 'rxjs';
import type { Duration } from '../base/quantities.js';
import { type Aggregate, resultOf } from './aggregates.js';
import { ambient, type StateOptions } from './ambient.js';
import { type ClockOptions, type Emitter, type Holder, holding } from './holding.js';
import { keyedProcess } from './keyed-process.js';
import { countWhile, EMPTY_LIST, inserted, type List, replaced, toArray } from './list.js';
import { Settings } from './settings.js';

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
  return timeWindow(settings, options, (aggregate, closesAt) => alignedWindows(size, size, aggregate, closesAt));
}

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
  return timeWindow(settings, options, (aggregate, closesAt) => alignedWindows(size, hop, aggregate, closesAt));
}

/** Each record is added to every window that covers it, so a hop in the wrong unit would stall the service. */
const MOST_OVERLAP = 1000;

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

export interface TimeWindowOptions<In, Acc, Out> extends ClockOptions {
  aggregate: Aggregate<In, Acc, Out>;
  /** How long a window stays open after its end. Default 0. */
  allowedLateness?: Duration;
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
  { aggregate, allowedLateness = 0, ...clock }: TimeWindowOptions<In, Acc, Out>,
  assign: (aggregate: Aggregate<In, unknown, Out>, closesAt: (end: number) => number) => AddToWindows<In>,
): OperatorFunction<In, WindowResult<Out>> {
  settings.aggregate(aggregate);
  const summary: Aggregate<In, unknown, Out> = takingRevisions(aggregate);
  const lateness = settings.duration('allowedLateness', allowedLateness);
  const closesAt = (end: number): number => end - 1 + lateness;
  return holding<In, OpenWindow, WindowResult<Out>>(settings, clock, {
    due: (window) => closesAt(window.end),
    add: assign(summary, closesAt),
    release: (window, emitter) => emitResult(window, summary, emitter),
    flush(window, emitter) {
      emitResult(window, summary, emitter);
      return window.given === 'whole' ? window : { ...window, given: 'whole' };
    },
  });
}

/** Adds a record to each open window that covers it, among those that start at multiples of `hop` since the epoch. */
function alignedWindows<In>(
  size: number,
  hop: number,
  aggregate: Aggregate<In, unknown, unknown>,
  closesAt: (end: number) => number,
): AddToWindows<In> {
  return (before, record, clock, { time }, timers) => {
    const lastStart = Math.floor(time / hop) * hop;
    const from = countWhile(before, ({ end }) => end <= time);
    const to = countWhile(before, ({ end }) => end <= lastStart + size);
    let windows: OpenWindow[] | undefined;
    let at = to - from - 1;
    for (let start = lastStart; start + size > time; start -= hop) {
      const end = start + size;
      if (closesAt(end) <= clock) break;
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

interface Part {
  readonly record: { key: string; start: number; revised?: true };
  readonly time: number;
}

/** No record can be taken out of an accumulator, so those that may yet be revised wait beside it, in order of time. */
interface WithParts<Acc> {
  readonly $parts: List<Part>;
  readonly rest: Acc;
}

const hasParts = <Acc>(kept: Acc | WithParts<Acc>): kept is WithParts<Acc> =>
  typeof kept === 'object' && kept !== null && '$parts' in kept;

function isWindowResult(record: unknown): record is Part['record'] {
  const { key, start, end } = (record ?? {}) as Record<string, unknown>;
  return typeof key === 'string' && typeof start === 'number' && typeof end === 'number';
}

/** Makes a window that reads another window's results count each once, even a result that is given again. */
function takingRevisions<In, Acc, Out>(aggregate: Aggregate<In, Acc, Out>): Aggregate<In, Acc | WithParts<Acc>, Out> {
  const apart = (kept: Acc | WithParts<Acc>): WithParts<Acc> =>
    hasParts(kept) ? kept : { $parts: EMPTY_LIST, rest: kept };
  const added = (rest: Acc, parts: Part[]): Acc =>
    parts.reduce((sum, { record, time }) => aggregate.add(sum, record as In, time), rest);
  const whole = (kept: Acc | WithParts<Acc>): Acc => (hasParts(kept) ? added(kept.rest, toArray(kept.$parts)) : kept);

  return {
    seed: () => aggregate.seed(),
    add(kept, record, time) {
      if (!isWindowResult(record)) {
        if (!hasParts(kept)) return aggregate.add(kept, record, time);
        return { ...kept, rest: aggregate.add(kept.rest, record, time) };
      }
      let { $parts: parts, rest } = apart(kept);
      // So that a record which the aggregate refuses fails now, and not its whole window later.
      aggregate.add(rest, record, time);
      if (record.revised) {
        const at = toArray(parts).findIndex(
          (part) => part.record.key === record.key && part.record.start === record.start,
        );
        if (at >= 0) parts = replaced(parts, at, at + 1);
      }
      const final = countWhile(parts, (part) => part.time <= (ambient.turn?.watermark ?? -Infinity));
      rest = added(rest, toArray(parts, 0, final));
      parts = replaced(parts, 0, final);
      const place = countWhile(parts, (part) => part.time <= time);
      return { $parts: inserted(parts, place, { record, time }), rest };
    },
    merge: (earlier, later) => aggregate.merge(whole(earlier), whole(later)),
    result: (kept) => resultOf(aggregate, whole(kept)),
  };
}
