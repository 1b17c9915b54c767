/**
 * Keyed state outside a worker, in a checkpoint or on its way to another worker. Rows lie end to end:
 * group u8, unsaved u8, due f64, then key and value, each behind a u32 length.
 */
import { asBuffer, type ByteWriter } from './byte-writer.js';

export interface StateRow {
  group: number;
  key: string;
  /** The key's earliest timer, so that a value need not be unpacked until it is used. Infinity: none. */
  due: number;
  /** Empty: the key was deleted. */
  value: Uint8Array;
  /** Changed since the last checkpoint. It matters only in a move, and is not stored. */
  unsaved: boolean;
}

export function writeStateRow(out: ByteWriter, row: StateRow): void {
  const at = out.claim(10);
  out.buffer[at] = row.group;
  out.buffer[at + 1] = row.unsaved ? 1 : 0;
  out.buffer.writeDoubleLE(row.due, at + 2);
  out.field(row.key);
  out.field(row.value);
}

/** Where the key starts within a row. */
export const KEY_OFFSET = 14;

export const keyEndOf = (bytes: Buffer, at: number): number => at + KEY_OFFSET + bytes.readUInt32LE(at + 10);
export const dueOfRow = (bytes: Buffer, at: number): number => bytes.readDoubleLE(at + 2);
export const keyOfRow = (bytes: Buffer, at: number): string =>
  bytes.toString('utf8', at + KEY_OFFSET, keyEndOf(bytes, at));
export const valueSizeOf = (bytes: Buffer, at: number): number => bytes.readUInt32LE(keyEndOf(bytes, at));
export const rowEndOf = (bytes: Buffer, at: number): number => keyEndOf(bytes, at) + 4 + valueSizeOf(bytes, at);

/** Pass the key if it is known, which saves decoding it. */
export function readStateRow(bytes: Buffer, at: number, key = keyOfRow(bytes, at)): StateRow {
  const value = bytes.subarray(keyEndOf(bytes, at) + 4, rowEndOf(bytes, at));
  return { group: bytes[at], unsaved: bytes[at + 1] === 1, due: dueOfRow(bytes, at), key, value };
}

export function* readStateRows(encoded: Uint8Array): Generator<StateRow> {
  const bytes = asBuffer(encoded);
  for (let at = 0; at < bytes.length; at = rowEndOf(bytes, at)) yield readStateRow(bytes, at);
}

/** Where the rows of each group start. */
export function stateRowStarts(bytes: Buffer): Map<number, number[]> {
  const groups = new Map<number, number[]>();
  for (let at = 0; at < bytes.length; at = rowEndOf(bytes, at)) {
    const starts = groups.get(bytes[at]);
    if (starts) starts.push(at);
    else groups.set(bytes[at], [at]);
  }
  return groups;
}
