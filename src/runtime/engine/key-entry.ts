import type { StateCell } from '../../operators/ambient.js';
import { itemAt, type List } from '../../operators/list.js';
import { pack, unpack } from './packing.js';

export interface Cell extends StateCell {
  readonly name: string;
  /** How many of the service's migrations the value has already passed. */
  readonly stamp: number;
  /** The value as the previous version left it, while a version that cannot revert it is on probation. */
  readonly kept?: unknown;
}

type PackedCell = [name: string, stamp: number, value: unknown, timers: List<number>, expires: number, kept?: unknown];

const NO_CELLS: readonly Cell[] = [];
const DELETED = new Uint8Array(0);

/** All the state of one key. It stays packed, as it was loaded, until it is used. */
export class KeyEntry {
  /** The time under which it waits in the timer queue. It may be earlier than its first timer, never later. */
  queuedAt = Infinity;
  packed: Uint8Array | undefined;
  /** It has changed since the last checkpoint. */
  unsaved = false;
  private unpacked = NO_CELLS;

  constructor(
    readonly key: string,
    readonly group: number,
  ) {}

  get cells(): readonly Cell[] {
    if (this.packed) {
      const cells = unpack(this.packed) as PackedCell[];
      this.unpacked = cells.map(([name, stamp, value, timers, expires, kept]) => ({
        name,
        stamp,
        value,
        timers,
        expires,
        kept,
      }));
      this.packed = undefined;
    }
    return this.unpacked;
  }

  set cells(cells: readonly Cell[]) {
    this.unpacked = cells;
  }

  get isEmpty(): boolean {
    return !this.packed && this.unpacked.length === 0;
  }

  get due(): number {
    if (this.packed) return this.queuedAt;
    let due = Infinity;
    for (const cell of this.unpacked) due = Math.min(due, dueOf(cell));
    return due;
  }

  bytes(): Uint8Array {
    if (this.packed) return this.packed;
    if (this.unpacked.length === 0) return DELETED;
    return pack(this.unpacked.map(packedCell));
  }
}

function packedCell({ name, stamp, value, timers, expires, kept }: Cell): PackedCell {
  return kept === undefined ? [name, stamp, value, timers, expires] : [name, stamp, value, timers, expires, kept];
}

export function dueOf({ timers, expires }: StateCell): number {
  return timers.length > 0 ? Math.min(itemAt(timers, 0), expires) : expires;
}

export function findCell(cells: readonly Cell[], name: string): Cell | undefined {
  for (const cell of cells) if (cell.name === name) return cell;
  return undefined;
}
