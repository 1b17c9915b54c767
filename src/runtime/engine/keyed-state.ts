import TinyQueue from 'tinyqueue';
import type { StateCell } from '../../operators/ambient.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import { readStateRows, writeStateRow } from '../../storage/state-rows.js';
import { BROADCAST_GROUP, groupOf, KEY_GROUPS } from './key-groups.js';
import { pack, unpack } from './packing.js';

export interface Cell extends StateCell {
  readonly name: string;
  /** How many of the service's migrations the value has already passed. */
  readonly stamp: number;
}

type PackedCell = [name: string, stamp: number, value: unknown, timers: readonly number[], expires: number];

const NO_CELLS: readonly Cell[] = [];
const DELETED = new Uint8Array(0);

/** All the state of one key. It stays packed, as it was loaded, until it is used. */
export class KeyEntry {
  /** The time under which it waits in the timer queue. It may be earlier than its first timer, never later. */
  queuedAt = Infinity;
  packed: Uint8Array | undefined;
  private unpacked = NO_CELLS;

  constructor(
    readonly key: string,
    readonly group: number,
  ) {}

  get cells(): readonly Cell[] {
    if (this.packed) {
      const cells = unpack(this.packed) as PackedCell[];
      this.unpacked = cells.map(([name, stamp, value, timers, expires]) => ({ name, stamp, value, timers, expires }));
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
    return pack(
      this.unpacked.map((cell): PackedCell => [cell.name, cell.stamp, cell.value, cell.timers, cell.expires]),
    );
  }
}

export function dueOf({ timers, expires }: StateCell): number {
  return timers.length > 0 && timers[0] < expires ? timers[0] : expires;
}

export function findCell(cells: readonly Cell[], name: string): Cell | undefined {
  for (const cell of cells) if (cell.name === name) return cell;
  return undefined;
}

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
  private readonly unsaved = new Set<KeyEntry>();
  /** The keys of each group that hold state. Emptied keys do not count, or checkpoints would sway `maxKeys`. */
  private readonly held = new Int32Array(BROADCAST_GROUP + 1);
  // One item a key, not one a timer: a timer that every record postpones then costs nothing here.
  private readonly queue = new TinyQueue<{ time: number; entry: KeyEntry }>([], (a, b) => a.time - b.time);

  get size(): number {
    return this.entries.size;
  }

  get(key: string): KeyEntry | undefined {
    return this.entries.get(key);
  }

  keys(): IterableIterator<string> {
    return this.entries.keys();
  }

  /** Each key group has an equal share of `maxKeys`, so the answer is the same wherever the groups are placed. */
  hasRoomFor(key: string, maxKeys: number): boolean {
    const share = Math.floor(maxKeys / KEY_GROUPS);
    return this.entries.size < share || this.entries.get(key)?.isEmpty === false || this.held[groupOf(key)] < share;
  }

  create(key: string): KeyEntry {
    const entry = new KeyEntry(key, groupOf(key));
    this.entries.set(key, entry);
    return entry;
  }

  /** An emptied key stays until the next checkpoint has recorded that it is gone. */
  set(entry: KeyEntry, name: string, cell: Cell | undefined): void {
    const cells = entry.cells;
    if (cell && (cells.length === 0 || (cells.length === 1 && cells[0].name === name))) entry.cells = [cell];
    else entry.cells = replaced(cells, name, cell);
    this.held[entry.group] += Math.sign(entry.cells.length) - Math.sign(cells.length);
    this.unsaved.add(entry);
    if (cell) this.schedule(entry, dueOf(cell));
  }

  schedule(entry: KeyEntry, time: number): void {
    if (time >= entry.queuedAt) return;
    entry.queuedAt = time;
    this.queue.push({ time, entry });
  }

  /** Keys that may have a timer up to the watermark. The caller schedules each again when it has fired them. */
  takeDue(watermark: number): KeyEntry[] {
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
    for (const entry of this.unsaved) {
      if (entry !== this.broadcast || withBroadcast) this.write(out, entry);
      if (entry !== this.broadcast && entry.isEmpty) this.forget(entry);
    }
    this.unsaved.clear();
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
      this.unsaved.delete(entry);
      this.forget(entry);
    }
    return out.bytes();
  }

  /** The rows of these keys and of the broadcast state. */
  copy(keys: Iterable<string>): Buffer {
    const out = new ByteWriter();
    this.write(out, this.broadcast);
    for (const key of keys) {
      const entry = this.entries.get(key);
      if (entry) this.write(out, entry);
    }
    return out.bytes();
  }

  load(rows: Uint8Array): void {
    for (const { group, key, due, value, unsaved } of readStateRows(rows)) {
      const entry = group === BROADCAST_GROUP ? this.broadcast : new KeyEntry(key, group);
      if (value.length > 0) entry.packed = value;
      if (entry !== this.broadcast) {
        if (this.entries.get(key)?.isEmpty === false) this.held[group]--;
        if (!entry.isEmpty) this.held[group]++;
        this.entries.set(key, entry);
      }
      if (unsaved) this.unsaved.add(entry);
      this.schedule(entry, due);
    }
  }

  private write(out: ByteWriter, entry: KeyEntry): void {
    const { group, key, due } = entry;
    writeStateRow(out, { group, key, due, value: entry.bytes(), unsaved: this.unsaved.has(entry) });
  }

  private forget(entry: KeyEntry): void {
    if (!entry.isEmpty) this.held[entry.group]--;
    this.entries.delete(entry.key);
    entry.queuedAt = Infinity;
  }
}
