/** Takes a key's timers off its state in the order in which they fire. That is no part of a timer's turn, so one that throws does not fire again. */

import { itemAt, replaced } from '../../operators/list.js';
import { hasSubkey, splitSubkey } from '../subscription/graph.js';
import { byName, type Cell, dueOf, isTimer, type KeyEntry } from './cells.js';
import type { KeyedState } from './keyed-state.js';
import type { Program } from './program.js';
import type { Firing } from './turn.js';

/** The cell of a key whose last record was late. It holds that record's time, and the watermark that it met. */
export const BEHIND = 'behind#1';
/** The fleet's clock waits so long at most for such a key's next record. */
const LONGEST_GRACE_MS = 300_000;

/** A van that uploads a backlog is far behind the fleet, and its next record may yet cancel the timer. */
function fleetTimeOf(timer: Cell, entry: KeyEntry): number {
  const due = dueOf(timer);
  const [time, watermark] = (entry.find(BEHIND)?.value ?? [due, due]) as [number, number];
  return Math.max(due, watermark + Math.min(due - time, LONGEST_GRACE_MS));
}

export class Timers {
  constructor(
    private readonly state: KeyedState,
    private readonly program: Pick<Program, 'isWithdrawn'>,
    /** The states of Contraflow's own operators, in pipeline order. */
    private readonly stateOrder: string[],
  ) {}

  /**
   * The next one up to the horizon, deleting expired state on the way. Of one time, those of Contraflow's own operators
   * go first, in pipeline order. At the end of the input, a subscription's timers are left for its last turn.
   */
  take(entry: KeyEntry, horizon: number, previous: Firing | undefined, expectsMore = true): Firing | undefined {
    const { state } = this;
    const ended = horizon === Infinity;
    for (;;) {
      const [own, stock] = [this.firstOwn(entry, ended), ended ? undefined : entry.firstTimer];
      const time = own ? timeOf(own, ended) : Infinity;
      const isDue = stock && (expectsMore ? fleetTimeOf(stock, entry) : dueOf(stock)) <= horizon;
      if (isDue && dueOf(stock) < time) return this.takeOff(entry, stock, previous);
      if (!own || time > horizon) {
        state.schedule(entry, entry.due);
        return undefined;
      }
      if (itemAt(own.timers, 0) === time && !this.program.isWithdrawn(own)) return this.takeOff(entry, own, previous);
      state.set(entry, own.name, undefined);
    }
  }

  takeOff(entry: KeyEntry, cell: Cell, previous: Firing | undefined): Firing {
    const timers = replaced(cell.timers, 0, 1);
    const isSpent = isTimer(cell) || (cell.value === undefined && timers.length === 0);
    this.state.set(entry, cell.name, isSpent ? undefined : { ...cell, timers });
    return firingAfter(previous, cell.name, itemAt(cell.timers, 0), isTimer(cell) ? cell : undefined);
  }

  private firstOwn({ cells, many }: KeyEntry, ended: boolean): Cell | undefined {
    let first: Cell | undefined;
    let time = Infinity;
    const indexed = many?.firstOthers.filter(({ name }) => !ended || hasSubkey(name));
    for (const cell of indexed ? [...indexed, ...cells] : cells) {
      const due = cell.order === undefined ? timeOf(cell, ended) : Infinity;
      if (due < time || (first && due === time && this.precedes(cell, first))) {
        first = cell;
        time = due;
      }
    }
    return first;
  }

  private precedes(cell: Cell, other: Cell): boolean {
    const placeOf = ({ name }: Cell): number => this.stateOrder.indexOf(splitSubkey(name)[0]);
    const lead = placeOf(cell) - placeOf(other);
    return lead === 0 ? byName(cell, other) < 0 : lead < 0;
  }
}

/** The end of the input fires every timer but expires nothing, since a file may yet grow. */
function timeOf(cell: Cell, ended: boolean): number {
  return ended ? (itemAt(cell.timers, 0) ?? Infinity) : dueOf(cell);
}

export function firingAfter(previous: Firing | undefined, state: string, time: number, timer?: Cell): Firing {
  const orderTime = Math.max(time, previous?.orderTime ?? time);
  return { state, time, orderTime, index: previous ? previous.index + 1 : 0, timer, afterEnd: previous?.afterEnd };
}
