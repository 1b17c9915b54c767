/**
 * Keyed state outside a worker, in a checkpoint or on its way to another worker. Rows lie end to end: group u8,
 * unsaved u8, due f64, then key and value, each behind a u32 length.
 */

import { asBuffer, ByteWriter } from './byte-writer.js';
import type { CheckpointChanges, StateStore } from './contracts.js';
import type { EntryCursor } from './entries.js';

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

/** Sources' notes are saved as the rows of this table, and so outlast the trimming of the journal. No node has its id. */
export const NOTES_TABLE = 0;
const NOTES_GROUP = 0;

/** The last value of each note that some entries changed. An empty one deletes the note. */
export type NoteChanges = Map<string, Buffer>;

export function withNote(changes: NoteChanges | undefined, entry: EntryCursor): NoteChanges {
  return (changes ?? new Map()).set(entry.topic(), Buffer.from(entry.payload()));
}

export function noteRows(changes: NoteChanges): CheckpointChanges['changes'][number] {
  const out = new ByteWriter();
  for (const [key, value] of changes)
    writeStateRow(out, { group: NOTES_GROUP, key, due: Infinity, value, unsaved: false });
  return { table: NOTES_TABLE, rows: out.bytes() };
}

/** The checkpoint's notes, after the changes that follow it. */
export async function readNotes(checkpoints: StateStore, since?: NoteChanges): Promise<Map<string, Buffer>> {
  const notes = new Map<string, Buffer>();
  for (const { key, value } of readStateRows(await checkpoints.rows(NOTES_TABLE, [NOTES_GROUP]))) {
    notes.set(key, Buffer.from(value));
  }
  for (const [key, value] of since ?? []) {
    if (value.length > 0) notes.set(key, value);
    else notes.delete(key);
  }
  return notes;
}
