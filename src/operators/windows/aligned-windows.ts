import { countWhile, replaced, toArray } from '../list.js';
import type { Aggregate } from './aggregates.js';
import { type AddToWindows, type OpenWindow, openWindow } from './time-window.js';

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
