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

export function* readStateRows(encoded: Uint8Array): Generator<StateRow> {
  const bytes = asBuffer(encoded);
  for (let at = 0; at < bytes.length; ) {
    const keyEnd = at + 14 + bytes.readUInt32LE(at + 10);
    const end = keyEnd + 4 + bytes.readUInt32LE(keyEnd);
    yield {
      group: bytes[at],
      unsaved: bytes[at + 1] === 1,
      due: bytes.readDoubleLE(at + 2),
      key: bytes.toString('utf8', at + 14, keyEnd),
      value: bytes.subarray(keyEnd + 4, end),
    };
    at = end;
  }
}
