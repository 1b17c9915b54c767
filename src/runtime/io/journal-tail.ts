import type { Checkpoint, Journal } from '../../storage/contracts.js';
import type { Tick } from '../../storage/entries.js';
import { surveyEntries } from '../coordinator/gap.js';
import { summaryOf } from '../coordinator/progress.js';
import { NumberSet } from '../number-set.js';

export interface JournalTail {
  lastTick: Tick | undefined;
  /** By source id, how many messages were ever journalled. */
  arrived: Map<number, number>;
  /** The numbers of the dead letters that were ever retried. */
  retried: NumberSet;
}

/** Reads what the journal holds past the checkpoint, to learn where the sources had got to. */
export async function readJournalTail(journal: Journal, checkpoint: Checkpoint | undefined): Promise<JournalTail> {
  const { totals, dropped = {}, lastTick, retried } = summaryOf(checkpoint);
  const next = (checkpoint?.seq ?? 0) + 1;
  const tail = await surveyEntries(journal, next, journal.synced);
  const arrived = tail.messages;
  const add = (id: string, count: number): unknown => arrived.set(Number(id), (arrived.get(Number(id)) ?? 0) + count);
  for (const [id, tally] of Object.entries(totals)) add(id, tally.in);
  for (const [id, count] of Object.entries(dropped)) add(id, count);
  return { lastTick: tail.lastTick ?? lastTick, arrived, retried: new NumberSet(retried).with(tail.letters) };
}
