import { NumberSet } from '../../base/number-set.js';
import type { Checkpoint, WorkflowStorage } from '../../storage/contracts.js';
import type { Tick } from '../../storage/entries.js';
import { readNotes } from '../../storage/notes.js';
import { surveyEntries } from '../executor/gap.js';
import { summaryOf } from '../executor/progress.js';
import { notesFrom, type SourceNotes } from './once/source-notes.js';

export interface JournalTail {
  lastTick: Tick | undefined;
  /** By source id, how many messages were ever journalled. */
  arrived: Map<number, number>;
  /** The numbers of the dead letters that were ever retried. */
  retried: NumberSet;
  notes: (source: string) => SourceNotes;
}

/** Reads what the journal holds past the checkpoint, to learn where the sources had got to. */
export async function readJournalTail(
  { journal, checkpoints }: WorkflowStorage,
  checkpoint: Checkpoint | undefined,
): Promise<JournalTail> {
  const { totals, dropped = {}, lastTick, retried } = summaryOf(checkpoint);
  const next = (checkpoint?.seq ?? 0) + 1;
  const tail = await surveyEntries(journal, next, journal.synced);
  const arrived = tail.messages;
  const add = (id: string, count: number): unknown => arrived.set(Number(id), (arrived.get(Number(id)) ?? 0) + count);
  for (const [id, tally] of Object.entries(totals)) add(id, tally.in);
  for (const [id, count] of Object.entries(dropped)) add(id, count);
  const notes = notesFrom(await readNotes(checkpoints, tail.notes), journal);
  return { notes, lastTick: tail.lastTick ?? lastTick, arrived, retried: new NumberSet(retried).with(tail.letters) };
}
