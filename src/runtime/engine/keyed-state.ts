/** A service's state and timers in memory, by key. */

import TinyQueue from 'tinyqueue';
import { BROADCAST_GROUP, groupOf, KEY_GROUPS } from '../../base/key-groups.js';
import { asBuffer, ByteWriter } from '../../storage/byte-writer.js';
import {
  KEY_OFFSET,
  keyEndOf,
  readStateRow,
  type StateRow,
  stateRowStarts,
  writeStateRow,
} from '../../storage/state-rows.js';
import { type Cell, dueOf, KeyEntry, packCells, unpackCells } from './cells.js';
import { PackedGroup } from './packed-group.js';
import { stateProblem } from './plain-data.js';

/** Begins the key of a row that holds one cell of a large key. Its owner's length, its owner and the cell's name follow. */
export const CELL_ROW = '\uffff\0';
const CELL_ROW_BYTES = Buffer.from(CELL_ROW).readUInt32LE();

/** With more keys than this, a subscription's many small cells stay packed after a checkpoint. */
const LARGE_FLEET = 50_000;

function isCellRow(bytes: Buffer, at: number): boolean {
  return keyEndOf(bytes, at) > at + KEY_OFFSET + 4 && bytes.readUInt32LE(at + KEY_OFFSET) === CELL_ROW_BYTES;
}

/** The key groups of one service that one worker owns. A swap hands it to the new version as it is. */
export class KeyedState {
  readonly broadcast = new KeyEntry('', BROADCAST_GROUP);
  /** By group, so that moving one group, or growing its table, takes no longer with a million keys in all. */
  private readonly entries: (Map<string, KeyEntry> | undefined)[] = new Array(KEY_GROUPS).fill(undefined);
  private entryCount = 0;
  /** Loaded keys that nothing has used yet, by group. A key is here or in `entries`, never in both. */
  private readonly unused = new Map<number, PackedGroup>();
  /** In the order of their first change. One that has since been released has no changes. */
  private changed: KeyEntry[] = [];
  private nextCheckpoint = 1;
  /** What the last checkpoint has yet to write. Each row is written before its key is next used, at the latest. */
  private owed: { entries: KeyEntry[]; at: number; groups: Set<PackedGroup>; out: ByteWriter } | undefined;
  /** The keys of each group that hold state. Emptied keys do not count, or checkpoints would sway `maxKeys`. */
  private readonly held = new Int32Array(BROADCAST_GROUP + 1);
  // One item a key, not one a timer: a timer that every record postpones then costs nothing here.
  private readonly queue = new TinyQueue<{ time: number; entry: KeyEntry }>([], (a, b) => a.time - b.time);

  get size(): number {
    let size = this.entryCount;
    for (const packed of this.unused.values()) size += packed.size;
    return size;
  }

  /** No timer is due before this. */
  get firstDue(): number {
    let due = this.queue.peek()?.time ?? Infinity;
    for (const packed of this.unused.values()) due = Math.min(due, packed.earliest);
    return due;
  }

  get(key: string): KeyEntry | undefined {
    return this.find(key);
  }

  *keys(): IterableIterator<string> {
    for (const entries of this.entries) for (const [key, entry] of entries ?? []) if (!entry.isEmpty) yield key;
    for (const packed of this.unused.values()) yield* packed.keys();
  }

  /** Each key group has an equal share of `maxKeys`, so the answer is the same wherever the groups are placed. */
  hasRoomFor(key: string, maxKeys: number): boolean {
    const share = Math.floor(maxKeys / KEY_GROUPS);
    if (this.unused.size === 0 && this.entryCount < share) return true;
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
    const { isEmpty } = entry;
    entry.set(name, cell);
    this.held[entry.group] += Number(isEmpty) - Number(entry.isEmpty);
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
    for (const packed of this.unused.values()) {
      if (packed.earliest <= watermark) for (const row of this.paidGroup(packed).takeTimed(watermark)) this.admit(row);
    }
    const due: KeyEntry[] = [];
    for (let next = this.queue.peek(); next && next.time <= watermark; next = this.queue.peek()) {
      this.queue.pop();
      if (next.entry.queuedAt !== next.time || !this.paid(next.entry)) continue;
      next.entry.queuedAt = Infinity;
      due.push(next.entry);
    }
    return due;
  }

  /** A checkpoint still lacks rows, which `moreChanges` gives. */
  get owesChanges(): boolean {
    return this.owed !== undefined;
  }

  /** The rows changed since the last call, or those of so many keys. No turn may be open, and none of the last may be owed. */
  takeChanges(withBroadcast: boolean, mostKeys = Infinity): Buffer {
    const groups = new Set([...this.unused.values()].filter(({ hasUnsaved }) => hasUnsaved));
    this.owed = { entries: this.changed, at: 0, groups, out: new ByteWriter() };
    this.changed = [];
    this.nextCheckpoint++;
    if (withBroadcast) this.paid(this.broadcast);
    this.broadcast.changedFor = 0;
    return this.moreChanges(mostKeys);
  }

  /** More rows of the state as it was at the last `takeChanges`, whatever has changed since. */
  moreChanges(mostKeys: number): Buffer {
    const { owed } = this;
    if (!owed) return Buffer.alloc(0);
    const [isLarge, end] = [this.entryCount > LARGE_FLEET, Math.min(owed.entries.length, owed.at + mostKeys)];
    let room = mostKeys - (end - owed.at);
    while (owed.at < end) this.paid(owed.entries[owed.at++], isLarge);
    for (const packed of owed.groups) if (room > 0) room -= this.paidGroup(packed).size;
    const rows = owed.out.bytes();
    if (end === owed.entries.length && owed.groups.size === 0) this.owed = undefined;
    else owed.out = new ByteWriter();
    return rows;
  }

  /** Gives up these key groups. The broadcast group is copied, not given up. */
  release(groups: number[]): Buffer {
    const out = new ByteWriter();
    if (groups.includes(BROADCAST_GROUP)) this.write(out, this.broadcast);
    for (const group of groups.filter((group) => group !== BROADCAST_GROUP)) {
      for (const entry of this.entries[group]?.values() ?? []) {
        if (!this.paid(entry)) continue;
        const { many } = entry;
        this.write(out, entry, many && new Set([...many.unsaved, ...Array.from(many.values(), ({ name }) => name)]));
        entry.changedFor = 0;
        entry.queuedAt = Infinity;
      }
      const packed = this.unused.get(group);
      if (packed) this.paidGroup(packed).writeAll(out);
      this.entryCount -= this.entries[group]?.size ?? 0;
      this.entries[group] = undefined;
      this.unused.delete(group);
      this.held[group] = 0;
    }
    return out.bytes();
  }

  /** The rows of these keys and of the broadcast state, one for each. A key with more cells than that is left out. */
  copy(keys: Iterable<string>, mostCells = Infinity): Buffer {
    const out = new ByteWriter();
    this.write(out, this.broadcast);
    for (const key of keys) {
      const entry = this.find(key);
      if (entry && (entry.many?.size ?? 0) <= mostCells) this.write(out, entry);
    }
    return out.bytes();
  }

  /** A row replaces any earlier one of its key. */
  load(rows: Uint8Array): void {
    const bytes = asBuffer(rows);
    const cellRows: number[] = [];
    for (const [group, all] of stateRowStarts(bytes)) {
      const starts = all.filter((at) => !(isCellRow(bytes, at) && cellRows.push(at)));
      if (starts.length === 0) continue;
      if (group === BROADCAST_GROUP || this.entries[group]?.size || this.unused.has(group)) {
        for (const start of starts) this.replace(readStateRow(bytes, start));
        continue;
      }
      const packed = new PackedGroup(bytes, starts);
      for (const row of packed.takeDeleted()) this.admit(row);
      this.held[group] = packed.size;
      this.unused.set(group, packed);
    }
    for (const at of cellRows) this.loadCell(readStateRow(bytes, at));
  }

  private loadCell({ key: rowKey, value, due, unsaved }: StateRow): void {
    const start = rowKey.indexOf(':') + 1;
    const end = start + Number(rowKey.slice(CELL_ROW.length, start - 1));
    const [key, name] = [rowKey.slice(start, end), rowKey.slice(end)];
    const entry = this.find(key) ?? this.create(key);
    const { isEmpty } = entry;
    const many = entry.spread();
    many.set(name, value.length > 0 ? unpackCells(value)[0] : undefined);
    this.held[entry.group] += Number(isEmpty) - Number(entry.isEmpty);
    if (unsaved) this.noteChange(entry);
    else many.unsaved.delete(name);
    this.schedule(entry, due);
  }

  private find(key: string): KeyEntry | undefined {
    const group = groupOf(key);
    const entry = this.entries[group]?.get(key);
    if (entry) return this.paid(entry);
    const packed = this.unused.get(group);
    const row = packed && this.paidGroup(packed).take(key);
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
    const entries = this.entries[entry.group] ?? new Map<string, KeyEntry>();
    const before = entries.size;
    this.entries[entry.group] = entries.set(entry.key, entry);
    this.entryCount += entries.size - before;
  }

  private noteChange(entry: KeyEntry): void {
    if (entry.changedFor === 0) this.changed.push(entry);
    entry.changedFor = this.nextCheckpoint;
  }

  /** Writes the entry's row if the last checkpoint still lacks it. Undefined if that row says that the key is gone. */
  private paid(entry: KeyEntry, shrinks = false): KeyEntry | undefined {
    if (!this.owed || entry.changedFor !== this.nextCheckpoint - 1) return entry;
    const row = this.write(this.owed.out, entry, entry.many?.unsaved);
    if (shrinks && !entry.packed && !entry.many && entry.lastOrder > 0) entry.shrink(row);
    entry.many?.unsaved.clear();
    entry.changedFor = 0;
    if (entry === this.broadcast || !entry.isEmpty) return entry;
    this.forget(entry);
    return undefined;
  }

  private paidGroup(packed: PackedGroup): PackedGroup {
    if (this.owed?.groups.delete(packed)) packed.writeChanges(this.owed.out);
    return packed;
  }

  /** With `names`, those of a large key's cells are rows of their own, and its other indexed cells are left out. */
  private write(out: ByteWriter, entry: KeyEntry, names?: Set<string>): Uint8Array {
    const { group, key, due, many } = entry;
    const value = entry.bytes(!names);
    writeStateRow(out, { group, key, due, value, unsaved: entry.changedFor > 0 });
    for (const name of names ?? []) {
      const cell = many?.get(name);
      writeStateRow(out, {
        group,
        key: `${CELL_ROW}${key.length}:${key}${name}`,
        due: cell ? dueOf(cell) : Infinity,
        value: packCells(cell ? [cell] : []),
        unsaved: many?.unsaved.has(name) === true,
      });
    }
    return value;
  }

  private forget(entry: KeyEntry): void {
    if (!entry.isEmpty) this.held[entry.group]--;
    if (this.entries[entry.group]?.delete(entry.key)) this.entryCount--;
    entry.queuedAt = Infinity;
  }
}
