/** Sources' notes on their way from the journal into the checkpoint, where they outlast the trimming of the journal. */
import { ByteWriter } from './byte-writer.js';
import type { CheckpointChanges, CheckpointStore } from './contracts.js';
import type { EntryCursor } from './entries.js';
import { readStateRows, writeStateRow } from './state-rows.js';

/** No node has this id. */
export const NOTES_TABLE = 0;
const GROUP = 0;

/** The last value of each note that some entries changed. An empty one deletes the note. */
export type NoteChanges = Map<string, Buffer>;

export function withNote(changes: NoteChanges | undefined, entry: EntryCursor): NoteChanges {
  return (changes ?? new Map()).set(entry.topic(), Buffer.from(entry.payload()));
}

export function noteRows(changes: NoteChanges): CheckpointChanges['changes'][number] {
  const out = new ByteWriter();
  for (const [key, value] of changes) writeStateRow(out, { group: GROUP, key, due: Infinity, value, unsaved: false });
  return { table: NOTES_TABLE, rows: out.bytes() };
}

/** The checkpoint's notes, after the changes that follow it. */
export async function readNotes(checkpoints: CheckpointStore, since?: NoteChanges): Promise<Map<string, Buffer>> {
  const notes = new Map<string, Buffer>();
  for (const { key, value } of readStateRows(await checkpoints.rows(NOTES_TABLE, [GROUP]))) {
    notes.set(key, Buffer.from(value));
  }
  for (const [key, value] of since ?? []) {
    if (value.length > 0) notes.set(key, value);
    else notes.delete(key);
  }
  return notes;
}
