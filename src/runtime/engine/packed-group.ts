/** Loading a key makes no object. Its row stays where it arrived, and is found through a table of numbers. */
import { randomInt } from 'node:crypto';
import { ByteWriter } from '../../storage/byte-writer.js';
import {
  dueOfRow,
  KEY_OFFSET,
  keyEndOf,
  keyOfRow,
  readStateRow,
  rowEndOf,
  type StateRow,
  valueSizeOf,
} from '../../storage/state-rows.js';

const TAKEN = -1;
const NO_ROWS: readonly StateRow[] = [];
// Keys come from outside, so which of them collide must not be known. No order depends on it.
const SEED = randomInt(2 ** 31);
const sought = new ByteWriter();

/** The loaded rows of one key group. Each can be taken once. It never writes to `bytes`, which may be shared. */
export class PackedGroup {
  size = 0;
  /** The first timer of its rows. */
  earliest = Infinity;
  /** Until a checkpoint, the rows' own `unsaved` flags hold. */
  hasUnsaved = false;
  /** Open addressing. A slot holds an index into `starts` plus one, or 0. */
  private readonly slots: Int32Array;
  private hasDeleted = false;

  /** Of rows with one key, the last counts. */
  constructor(
    private readonly bytes: Buffer,
    private readonly starts: number[],
  ) {
    this.slots = new Int32Array(2 ** Math.ceil(Math.log2(2 * starts.length)));
    for (let index = 0; index < starts.length; index++) {
      const at = starts[index];
      const slot = this.slotOf(bytes, at + KEY_OFFSET, keyEndOf(bytes, at));
      if (this.slots[slot] === 0) this.size++;
      else starts[this.slots[slot] - 1] = TAKEN;
      this.slots[slot] = index + 1;
      this.earliest = Math.min(this.earliest, dueOfRow(bytes, at));
      this.hasUnsaved ||= bytes[at + 1] === 1;
      this.hasDeleted ||= valueSizeOf(bytes, at) === 0;
    }
  }

  take(key: string): StateRow | undefined {
    sought.length = 0;
    sought.field(key);
    const found = this.slots[this.slotOf(sought.buffer, 4, sought.length)];
    return found === 0 ? undefined : this.takeAt(found - 1, key);
  }

  takeDeleted(): readonly StateRow[] {
    return this.hasDeleted ? this.takeWhere((at) => valueSizeOf(this.bytes, at) === 0) : NO_ROWS;
  }

  /** Every row with a timer, once the watermark has reached the first. So the rows are searched only once. */
  takeTimed(watermark: number): readonly StateRow[] {
    if (this.earliest > watermark || this.earliest === Infinity) return NO_ROWS;
    this.earliest = Infinity;
    return this.takeWhere((at) => dueOfRow(this.bytes, at) < Infinity);
  }

  *keys(): Generator<string> {
    for (const at of this.starts) if (at !== TAKEN) yield keyOfRow(this.bytes, at);
  }

  /** Writes the rows that came unsaved, which then count as saved. */
  writeChanges(out: ByteWriter): void {
    if (!this.hasUnsaved) return;
    for (const at of this.starts) if (at !== TAKEN && this.bytes[at + 1] === 1) this.write(out, at);
    this.hasUnsaved = false;
  }

  writeAll(out: ByteWriter): void {
    for (const at of this.starts) if (at !== TAKEN) this.write(out, at);
  }

  private write(out: ByteWriter, at: number): void {
    const end = rowEndOf(this.bytes, at);
    const start = out.claim(end - at);
    this.bytes.copy(out.buffer, start, at, end);
    if (!this.hasUnsaved) out.buffer[start + 1] = 0;
  }

  private takeWhere(wanted: (at: number) => boolean): StateRow[] {
    const rows: StateRow[] = [];
    for (const [index, at] of this.starts.entries()) if (at !== TAKEN && wanted(at)) rows.push(this.takeAt(index));
    return rows;
  }

  private takeAt(index: number, key?: string): StateRow {
    const row = readStateRow(this.bytes, this.starts[index], key);
    row.unsaved &&= this.hasUnsaved;
    this.starts[index] = TAKEN;
    this.size--;
    return row;
  }

  /** The slot of the row with this key, or else a free one. */
  private slotOf(key: Buffer, from: number, to: number): number {
    let hash = SEED;
    for (let at = from; at < to; at++) {
      hash = Math.imul(hash ^ key[at], 0x9e3779b1);
      hash ^= hash >>> 15;
    }
    const { slots } = this;
    const mask = slots.length - 1;
    let slot = hash & mask;
    while (slots[slot] !== 0 && !this.hasKey(this.starts[slots[slot] - 1], key, from, to)) slot = (slot + 1) & mask;
    return slot;
  }

  private hasKey(at: number, key: Buffer, from: number, to: number): boolean {
    if (at === TAKEN) return false;
    const { bytes } = this;
    const shift = at + KEY_OFFSET - from;
    if (keyEndOf(bytes, at) !== to + shift) return false;
    for (let index = to - 1; index >= from; index--) if (bytes[index + shift] !== key[index]) return false;
    return true;
  }
}
