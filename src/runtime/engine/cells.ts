/** All the state of one key, as named cells. */

import TinyQueue from 'tinyqueue';
import type { StateCell } from '../../operators/ambient.js';
import { countWhile, inserted, itemAt, type List, replaced, toArray } from '../../operators/list.js';
import { asBuffer } from '../../storage/byte-writer.js';
import { hasSubkey, splitSubkey } from '../subscription/graph.js';
import { pack, unpack } from './plain-data.js';

export interface Cell extends StateCell {
  readonly name: string;
  /** How many of the service's migrations the value has already passed. */
  readonly stamp: number;
  /** The value as the previous version left it, while a version that cannot revert it is on probation. */
  readonly kept?: unknown;
}

type PackedCell = [
  name: string,
  stamp: number,
  value: unknown,
  timers: List<number>,
  expires: number,
  kept?: unknown,
  order?: number,
  /** The place of an earlier cell that holds this very object. `distinctUntilChanged` can tell. */
  sameAs?: number,
];

const NO_CELLS: readonly Cell[] = [];
const DELETED = new Uint8Array(0);
/** A key with more cells than this keeps those of its subscription in an index, and saves each as a row of its own. */
const FEW = 64;
/** The names of subkeys' cells begin alike, so a search through them is slow. */
const FEW_SUBKEYS = 16;

/** It stays packed, as it was loaded, until it is used. */
export class KeyEntry {
  /** The time under which it waits in the timer queue. It may be earlier than its first timer, never later. */
  queuedAt = Infinity;
  /** Text has one byte in each character, and takes less room than a buffer. */
  packed: Uint8Array | string | undefined;
  /** The number of the checkpoint that is to save its changes, or 0 if it has none. */
  changedFor = 0;
  many: ManyCells | undefined;
  private unpacked = NO_CELLS;

  constructor(
    readonly key: string,
    readonly group: number,
  ) {}

  /** All but those in `many`. */
  get cells(): readonly Cell[] {
    if (this.packed) {
      this.unpacked = unpackCells(bytesOf(this.packed));
      this.packed = undefined;
    }
    return this.unpacked;
  }

  set cells(cells: readonly Cell[]) {
    this.unpacked = cells;
  }

  get isEmpty(): boolean {
    return !this.packed && this.unpacked.length === 0 && !this.many?.size;
  }

  get due(): number {
    if (this.packed) return this.queuedAt;
    let due = this.many?.due ?? Infinity;
    for (const cell of this.unpacked) due = Math.min(due, dueOf(cell));
    return due;
  }

  /** The highest `order` of its cells, or 0 if its subscription holds nothing. */
  get lastOrder(): number {
    let last = this.many?.size ? this.many.lastOrder : 0;
    for (const { order = 0 } of this.cells) last = Math.max(last, order);
    return last;
  }

  /** The cell of its subscription's next timer. Those of one time fire in the order in which they were set. */
  get firstTimer(): Cell | undefined {
    let first = this.many?.firstTimer;
    for (const cell of this.cells) if (isTimer(cell) && (!first || byFiring(cell, first) < 0)) first = cell;
    return first;
  }

  find(name: string): Cell | undefined {
    return findCell(this.cells, name) ?? this.many?.get(name);
  }

  all(): readonly Cell[] {
    return this.many ? [...this.cells, ...this.many.values()] : this.cells;
  }

  under(prefix: string): Cell[] {
    const found = this.cells.filter(({ name }) => name.startsWith(prefix));
    return this.many ? found.concat(this.many.under(prefix)) : found;
  }

  set(name: string, cell: Cell | undefined): void {
    const { cells, many } = this;
    if (many && (many.get(name) || (cell && isNested(cell)))) many.set(name, cell);
    else if (cell && (cells.length === 0 || (cells.length === 1 && cells[0].name === name))) this.unpacked = [cell];
    else {
      const at = cells.findIndex((other) => other.name === name);
      if (at >= 0) this.unpacked = cell ? cells.with(at, cell) : cells.toSpliced(at, 1);
      else if (cell) this.unpacked = cells.toSpliced(cells.length, 0, cell);
      if (cell && cells.length >= FEW_SUBKEYS && (hasSubkey(name) || (cells.length >= FEW && isNested(cell))))
        this.spread();
    }
  }

  /** Moves its subscription's cells to the index. */
  spread(): ManyCells {
    if (this.many) return this.many;
    this.many = new ManyCells();
    for (const cell of this.cells) if (isNested(cell)) this.many.set(cell.name, cell);
    this.unpacked = this.cells.filter((cell) => !isNested(cell));
    return this.many;
  }

  /** Keeps only its row, until it is next used. */
  shrink(row: Uint8Array): void {
    this.packed = asBuffer(row).toString('latin1');
    this.unpacked = NO_CELLS;
  }

  /** As one row. With `whole` false, it leaves out the cells that are rows of their own. */
  bytes(whole = true): Uint8Array {
    if (this.packed && !(whole && this.many)) return bytesOf(this.packed);
    return packCells(whole ? this.all() : this.cells);
  }
}

/** The cells of a large subscription, such as one with many groups. */
export class ManyCells {
  lastOrder = 0;
  /** The names of those that have changed since the last checkpoint. */
  readonly unsaved = new Set<string>();
  private readonly cells = new Map<string, Cell>();
  /** Sorted when first needed, so that a load does not insert them one by one. */
  private names: List<string> | undefined;
  // A replaced cell stays in its queue until it comes to the top.
  private timers = new TinyQueue<Cell>([], byFiring);
  /** A state with subkeys has a queue of its own, since the states of a pipeline fire in its order. */
  private readonly others = new Map<string, TinyQueue<Cell>>();
  private queued = 0;

  get size(): number {
    return this.cells.size;
  }

  get firstTimer(): Cell | undefined {
    return this.top(this.timers);
  }

  /** Of the cells of Contraflow's own operators, those that may have the first timer or expiry. */
  get firstOthers(): Cell[] {
    return [...this.others.values()].flatMap((queue) => this.top(queue) ?? []);
  }

  get due(): number {
    return Math.min(...[this.firstTimer, ...this.firstOthers].map((cell) => (cell ? dueOf(cell) : Infinity)));
  }

  get(name: string): Cell | undefined {
    return this.cells.get(name);
  }

  values(): IterableIterator<Cell> {
    return this.cells.values();
  }

  set(name: string, cell: Cell | undefined): void {
    const { cells, names } = this;
    const old = cells.get(name);
    if (names && (old === undefined) !== (cell === undefined)) {
      const at = countWhile(names, (other) => other < name);
      this.names = cell ? inserted(names, at, name) : replaced(names, at, at + 1);
    }
    this.unsaved.add(name);
    if (!cell) return void cells.delete(name);
    cells.set(name, cell);
    this.lastOrder = Math.max(this.lastOrder, cell.order ?? 0);
    if (!old || !keepsPlace(old, cell)) this.enqueue(cell);
    if (this.queued > 2 * cells.size + FEW) this.requeue();
  }

  under(prefix: string): Cell[] {
    this.names ??= replaced<string>([], 0, 0, [...this.cells.keys()].sort());
    const start = countWhile(this.names, (name) => name < prefix);
    const end = countWhile(this.names, (name) => name < prefix || name.startsWith(prefix));
    return toArray(this.names, start, end).map((name) => this.cells.get(name) as Cell);
  }

  private top(queue: TinyQueue<Cell>): Cell | undefined {
    for (let cell = queue.peek(); cell; cell = queue.peek()) {
      const current = this.cells.get(cell.name);
      if (current && (current === cell || keepsPlace(cell, current))) return current;
      queue.pop();
      this.queued--;
    }
    return undefined;
  }

  private enqueue(cell: Cell): void {
    if (dueOf(cell) === Infinity) return;
    const state = hasSubkey(cell.name) ? splitSubkey(cell.name)[0] : '';
    if (!this.others.has(state)) this.others.set(state, new TinyQueue<Cell>([], byDue));
    (isTimer(cell) ? this.timers : this.others.get(state))?.push(cell);
    this.queued++;
  }

  private requeue(): void {
    this.timers = new TinyQueue<Cell>([], byFiring);
    this.others.clear();
    this.queued = 0;
    for (const cell of this.cells.values()) this.enqueue(cell);
  }
}

function bytesOf(packed: Uint8Array | string): Uint8Array {
  return typeof packed === 'string' ? Buffer.from(packed, 'latin1') : packed;
}

/** It is one timer of an RxJS subscription. */
export function isTimer({ order, timers }: StateCell): boolean {
  return order !== undefined && timers.length > 0;
}

/** A window's cell is replaced at every record, but its place in the queue changes only with its first timer. */
function keepsPlace(old: Cell, cell: Cell): boolean {
  return old.order === undefined && cell.order === undefined && dueOf(old) === dueOf(cell);
}

/** It belongs to a subscription's structure, to an operator inside a callback, or to a subkey. */
export function isNested({ name, order }: Cell): boolean {
  return order !== undefined || hasSubkey(name) || /\/\d+\//.test(name);
}

function byFiring(a: Cell, b: Cell): number {
  return dueOf(a) - dueOf(b) || (a.order as number) - (b.order as number);
}

function byDue(a: Cell, b: Cell): number {
  return dueOf(a) - dueOf(b) || byName(a, b);
}

let numeric: Intl.Collator | undefined;

/** The ids of inner subscriptions may differ after a restart, but their order as numbers does not. */
export function byName(a: Cell, b: Cell): number {
  if (hasSubkey(a.name)) return a.name < b.name ? -1 : Number(a.name > b.name);
  numeric ??= new Intl.Collator('en', { numeric: true });
  return numeric.compare(a.name, b.name);
}

export function packCells(cells: readonly Cell[]): Uint8Array {
  return cells.length === 0 ? DELETED : pack(cells.map(packedCell));
}

function packedCell(
  { name, stamp, value, timers, expires, kept, order }: Cell,
  at: number,
  all: readonly Cell[],
): PackedCell {
  const mayBeShared = at > 0 && at <= FEW && typeof value === 'object' && value !== null;
  const first = mayBeShared ? all.findIndex((other) => other.value === value) : at;
  if (first < at) return [name, stamp, undefined, timers, expires, kept, order, first];
  if (order !== undefined) return [name, stamp, value, timers, expires, kept, order];
  return kept === undefined ? [name, stamp, value, timers, expires] : [name, stamp, value, timers, expires, kept];
}

export function unpackCells(bytes: Uint8Array): Cell[] {
  return (unpack(bytes) as PackedCell[]).map(([name, stamp, own, timers, expires, kept, order, sameAs], _, all) => {
    return { name, stamp, value: sameAs === undefined ? own : all[sameAs][2], timers, expires, kept, order };
  });
}

export function dueOf({ timers, expires }: StateCell): number {
  return timers.length > 0 ? Math.min(itemAt(timers, 0), expires) : expires;
}

export function findCell(cells: readonly Cell[], name: string): Cell | undefined {
  for (const cell of cells) if (cell.name === name) return cell;
  return undefined;
}
