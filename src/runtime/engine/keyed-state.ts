/** A service's state and timers in memory, by key. */

import TinyQueue from 'tinyqueue';
import { BROADCAST_GROUP, groupOf, KEY_GROUPS } from '../../base/key-groups.js';
import type { StateCell } from '../../operators/ambient.js';
import { itemAt, type List } from '../../operators/list.js';
import { asBuffer, ByteWriter } from '../../storage/byte-writer.js';
import { readStateRow, type StateRow, stateRowStarts, writeStateRow } from '../../storage/state-rows.js';
import { PackedGroup } from './packed-group.js';
import { pack, stateProblem, unpack } from './plain-data.js';

function replaced(cells: readonly Cell[], name: string, cell: Cell | undefined): Cell[] {
  const copy: Cell[] = [];
  for (const other of cells) if (other.name !== name) copy.push(other);
  if (cell) copy.push(cell);
  return copy;
}

/** The key groups of one service that one worker owns. A swap hands it to the new version as it is. */
export class KeyedState {
  readonly broadcast = new KeyEntry('', BROADCAST_GROUP);
  private readonly entries = new Map<string, KeyEntry>();
  /** Loaded keys that nothing has used yet, by group. A key is here or in `entries`, never in both. */
  private readonly unused = new Map<number, PackedGroup>();
  private readonly entriesIn = new Int32Array(KEY_GROUPS);
  /** In the order of their first change. One that has since been released is no longer `unsaved`. */
  private changed: KeyEntry[] = [];
  /** The keys of each group that hold state. Emptied keys do not count, or checkpoints would sway `maxKeys`. */
  private readonly held = new Int32Array(BROADCAST_GROUP + 1);
  // One item a key, not one a timer: a timer that every record postpones then costs nothing here.
  private readonly queue = new TinyQueue<{ time: number; entry: KeyEntry }>([], (a, b) => a.time - b.time);

  get size(): number {
    let size = this.entries.size;
    for (const packed of this.unused.values()) size += packed.size;
    return size;
  }

  get(key: string): KeyEntry | undefined {
    return this.find(key);
  }

  *keys(): IterableIterator<string> {
    yield* this.entries.keys();
    for (const packed of this.unused.values()) yield* packed.keys();
  }

  /** Each key group has an equal share of `maxKeys`, so the answer is the same wherever the groups are placed. */
  hasRoomFor(key: string, maxKeys: number): boolean {
    const share = Math.floor(maxKeys / KEY_GROUPS);
    if (this.unused.size === 0 && this.entries.size < share) return true;
    return this.find(key)?.isEmpty === false || this.held[groupOf(key)] < share;
  }

  create(key: string): KeyEntry {
    const entry = new KeyEntry(key, groupOf(key));
    this.enter(entry);
    return entry;
  }

  /** Throws unless a checkpoint would bring the value back as it is. `old` is the value that it replaces. */
  check(name: string, value: unknown, old?: unknown): void {
    const problem = stateProblem(name, value, old);
    if (problem) throw new TypeError(problem);
  }

  /** An emptied key stays until the next checkpoint has recorded that it is gone. */
  set(entry: KeyEntry, name: string, cell: Cell | undefined): void {
    const cells = entry.cells;
    if (cell && (cells.length === 0 || (cells.length === 1 && cells[0].name === name))) entry.cells = [cell];
    else entry.cells = replaced(cells, name, cell);
    this.held[entry.group] += Math.sign(entry.cells.length) - Math.sign(cells.length);
    this.noteChange(entry);
    if (cell) this.schedule(entry, dueOf(cell));
  }

  schedule(entry: KeyEntry, time: number): void {
    if (time >= entry.queuedAt) return;
    entry.queuedAt = time;
    this.queue.push({ time, entry });
  }

  /** Keys that may have a timer up to the watermark. The caller schedules each again when it has fired them. */
  takeDue(watermark: number): KeyEntry[] {
    for (const packed of this.unused.values()) for (const row of packed.takeTimed(watermark)) this.admit(row);
    const due: KeyEntry[] = [];
    for (let next = this.queue.peek(); next && next.time <= watermark; next = this.queue.peek()) {
      this.queue.pop();
      if (next.entry.queuedAt !== next.time) continue;
      next.entry.queuedAt = Infinity;
      due.push(next.entry);
    }
    return due;
  }

  /** The rows changed since the last call. No turn may be open. */
  takeChanges(withBroadcast: boolean): Buffer {
    const out = new ByteWriter();
    for (const entry of this.changed) {
      if (!entry.unsaved) continue;
      if (entry !== this.broadcast || withBroadcast) this.write(out, entry);
      entry.unsaved = false;
      if (entry !== this.broadcast && entry.isEmpty) this.forget(entry);
    }
    this.changed = [];
    for (const packed of this.unused.values()) packed.writeChanges(out);
    return out.bytes();
  }

  /** Gives up these key groups. The broadcast group is copied, not given up. */
  release(groups: number[]): Buffer {
    const leaving = new Set(groups);
    const out = new ByteWriter();
    if (leaving.delete(BROADCAST_GROUP)) this.write(out, this.broadcast);
    if (leaving.size === 0) return out.bytes();
    for (const entry of this.entries.values()) {
      if (!leaving.has(entry.group)) continue;
      this.write(out, entry);
      entry.unsaved = false;
      this.forget(entry);
    }
    for (const group of leaving) {
      this.unused.get(group)?.writeAll(out);
      this.unused.delete(group);
      this.held[group] = 0;
    }
    return out.bytes();
  }

  /** The rows of these keys and of the broadcast state. */
  copy(keys: Iterable<string>): Buffer {
    const out = new ByteWriter();
    this.write(out, this.broadcast);
    for (const key of keys) {
      const entry = this.find(key);
      if (entry) this.write(out, entry);
    }
    return out.bytes();
  }

  /** A row replaces any earlier one of its key. */
  load(rows: Uint8Array): void {
    const bytes = asBuffer(rows);
    for (const [group, starts] of stateRowStarts(bytes)) {
      if (group === BROADCAST_GROUP || this.entriesIn[group] > 0 || this.unused.has(group)) {
        for (const start of starts) this.replace(readStateRow(bytes, start));
        continue;
      }
      const packed = new PackedGroup(bytes, starts);
      for (const row of packed.takeDeleted()) this.admit(row);
      this.held[group] = packed.size;
      this.unused.set(group, packed);
    }
  }

  private find(key: string): KeyEntry | undefined {
    const entry = this.entries.get(key);
    if (entry || this.unused.size === 0) return entry;
    const group = groupOf(key);
    const packed = this.unused.get(group);
    const row = packed?.take(key);
    if (packed?.size === 0) this.unused.delete(group);
    return row && this.admit(row);
  }

  private replace(row: StateRow): void {
    if (row.group !== BROADCAST_GROUP) {
      if (this.find(row.key)?.isEmpty === false) this.held[row.group]--;
      if (row.value.length > 0) this.held[row.group]++;
    }
    this.admit(row);
  }

  /** Makes an entry of a row that `held` already counts. */
  private admit({ group, key, due, value, unsaved }: StateRow): KeyEntry {
    const entry = group === BROADCAST_GROUP ? this.broadcast : new KeyEntry(key, group);
    if (value.length > 0) entry.packed = value;
    if (entry !== this.broadcast) this.enter(entry);
    if (unsaved) this.noteChange(entry);
    this.schedule(entry, due);
    return entry;
  }

  private enter(entry: KeyEntry): void {
    const before = this.entries.size;
    this.entriesIn[entry.group] += this.entries.set(entry.key, entry).size - before;
  }

  private noteChange(entry: KeyEntry): void {
    if (!entry.unsaved) this.changed.push(entry);
    entry.unsaved = true;
  }

  private write(out: ByteWriter, entry: KeyEntry): void {
    const { group, key, due, unsaved } = entry;
    writeStateRow(out, { group, key, due, value: entry.bytes(), unsaved });
  }

  private forget(entry: KeyEntry): void {
    if (!entry.isEmpty) this.held[entry.group]--;
    if (this.entries.delete(entry.key)) this.entriesIn[entry.group]--;
    entry.queuedAt = Infinity;
  }
}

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
