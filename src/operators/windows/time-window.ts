/**
 * What the time windows share: keeping a key's open windows, closing them, and revising a result that was given early.
 */

import type { OperatorFunction } from 'rxjs';
import type { Duration } from '../../base/quantities.js';
import { ambient } from '../ambient.js';
import { type ClockOptions, DEFAULT_IDLE_MS, type Emitter, type Holder, holding } from '../holding.js';
import { countWhile, EMPTY_LIST, inserted, type List, replaced, toArray } from '../list.js';
import type { Settings } from '../settings.js';
import { type Aggregate, resultOf } from './aggregates.js';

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

type AddToWindows<In> = Holder<In, OpenWindow, never>['add'];

/** A window after a record was added to it. `revises`: a result for it was given before. */
export function openWindow(start: number, end: number, accumulator: unknown, revises: boolean): OpenWindow {
  return revises ? { start, end, accumulator, given: 'outdated' } : { start, end, accumulator };
}

/** If the aggregate throws, the window becomes a dead letter. Kept, it would hold up its key's later windows. */
export function emitResult<Acc, Out>(
  emitter: Emitter<WindowResult<Out>>,
  { start, end, accumulator }: OpenWindow<Acc>,
  aggregate: Aggregate<never, Acc, Out>,
  revised = false,
): void {
  let result: WindowResult<Out>;
  try {
    result = { key: emitter.key, start, end, value: resultOf(aggregate, accumulator) };
  } catch (error) {
    ambient.turn?.reject({ start, end, accumulator }, error);
    return;
  }
  emitter.emit(revised ? { ...result, revised } : result, end - 1);
}

/** The time windows differ in `assign`, which is told when a window with a given end closes. */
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
  const release = ({ start, end, accumulator, given }: OpenWindow, emitter: Emitter<WindowResult<Out>>): void => {
    if (given === 'whole') return;
    emitResult(emitter, { start, end, accumulator }, summary, given !== undefined);
  };
  return holding<In, OpenWindow, WindowResult<Out>>(name, settings.clock(clock), settings.duration('idle', idle), {
    due: (window) => closesAt(window.end),
    add: assign(summary, closesAt),
    release,
    flush(window, emitter) {
      release(window, emitter);
      return window.given === 'whole' ? window : { ...window, given: 'whole' };
    },
  });
}

/** Adds a record to each open window that covers it, among those that start at multiples of `hop` since the epoch. */
export function alignedWindows<In>(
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
      return {
        $parts: inserted(
          parts,
          countWhile(parts, (part) => part.time <= time),
          { record, time },
        ),
        rest,
      };
    },
    merge: (earlier, later) => aggregate.merge(whole(earlier), whole(later)),
    result: (kept) => resultOf(aggregate, whole(kept)),
  };
}
