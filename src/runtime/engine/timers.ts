import { itemAt, replaced } from '../../operators/list.js';
import { type Cell, dueOf, type KeyEntry, type KeyedState } from './keyed-state.js';
import type { Program } from './program.js';
import type { Firing } from './turn.js';

/**
 * Removes and returns the key's next timer up to the watermark, deleting expired state on the way. Timers of one time
 * go in pipeline order. The removal is no part of the timer's turn: a timer that throws must not fire again.
 */
export function takeTimer(
  state: KeyedState,
  entry: KeyEntry,
  watermark: number,
  stateOrder: string[],
  previous: Firing | undefined,
  program: Pick<Program, 'isWithdrawn'>,
): Firing | undefined {
  for (;;) {
    let first: Cell | undefined;
    let time = Infinity;
    for (const cell of entry.cells) {
      // The end of the input fires every timer but expires nothing, since a file may yet grow.
      const due = watermark === Infinity ? (itemAt(cell.timers, 0) ?? Infinity) : dueOf(cell);
      const tied = first && due === time && stateOrder.indexOf(cell.name) < stateOrder.indexOf(first.name);
      if (due < time || tied) {
        first = cell;
        time = due;
      }
    }
    if (!first || time > watermark) {
      state.schedule(entry, entry.due);
      return undefined;
    }
    if (itemAt(first.timers, 0) !== time || program.isWithdrawn(first)) {
      state.set(entry, first.name, undefined);
      continue;
    }
    const timers = replaced(first.timers, 0, 1);
    state.set(entry, first.name, first.value === undefined && timers.length === 0 ? undefined : { ...first, timers });
    const orderTime = Math.max(time, previous?.orderTime ?? time);
    return { state: first.name, time, orderTime, index: previous ? previous.index + 1 : 0 };
  }
}
