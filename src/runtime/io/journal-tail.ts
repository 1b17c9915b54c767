import type { Checkpoint, Journal } from '../../storage/contracts.js';
import { EntryCursor, EntryKind, type Tick } from '../../storage/entries.js';
import { summaryOf } from '../coordinator/progress.js';
import { listsRetriedLetters, RETRIES } from '../engine/retry.js';
import { NumberSet, type Run } from '../number-set.js';

export interface JournalTail {
  lastTick: Tick | undefined;
  /** By source id, how many messages were ever journalled. */
  arrived: Map<number, number>;
  /** The numbers of the dead letters that were ever retried. */
  retried: NumberSet;
}

/** Reads what the journal holds past the checkpoint, to learn where the sources had got to. */
export async function readJournalTail(journal: Journal, checkpoint: Checkpoint | undefined): Promise<JournalTail> {
  const { totals, lastTick, retried } = summaryOf(checkpoint);
  const tail = {
    lastTick,
    retried: new NumberSet(retried),
    arrived: new Map(Object.entries(totals).map(([id, tally]) => [Number(id), tally.in])),
  };
  let next = (checkpoint?.seq ?? 0) + 1;
  while (next <= journal.synced) {
    const { bytes, count } = await journal.read(next);
    for (const entry = new EntryCursor(bytes); entry.next(); ) {
      if (entry.kind === EntryKind.tick) tail.lastTick = JSON.parse(entry.text()) as Tick;
      else if (listsRetriedLetters(entry)) tail.retried = tail.retried.with(JSON.parse(entry.text()) as Run[]);
      else {
        const source = entry.kind === EntryKind.retry ? RETRIES : entry.source;
        tail.arrived.set(source, (tail.arrived.get(source) ?? 0) + 1);
      }
    }
    next += count;
  }
  return tail;
}
