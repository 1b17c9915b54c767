/**
 * The rule: journal entries are dropped by a checkpoint that lies past them, and nothing else runs until it is stored.
 * So a replay either starts after the gap, or finds that nothing was dropped and nothing later has had an effect.
 */

import type { Run } from '../../base/number-set.js';
import { EntryCursor, EntryKind, type Tick } from '../../storage/entries.js';
import { type NoteChanges, withNote } from '../../storage/state-rows.js';
import { listsRetriedLetters, RETRIES } from '../engine/retry.js';
import type { EpochStore } from './epoch-store.js';

/** What must be known of a run of entries that is not processed. */
export interface Gap {
  /** By source id. */
  messages: Map<number, number>;
  lastTick?: Tick;
  /** The dead letters that it marks as retried. */
  letters: Run[];
  notes?: NoteChanges;
}

export async function surveyEntries(store: Pick<EpochStore, 'read'>, from: number, through: number): Promise<Gap> {
  const gap: Gap = { messages: new Map(), letters: [] };
  for (let next = from; next <= through; ) {
    const entry = new EntryCursor((await store.read(next)).bytes);
    for (; next <= through && entry.next(); next++) {
      if (entry.kind === EntryKind.tick) gap.lastTick = JSON.parse(entry.text()) as Tick;
      else if (entry.kind === EntryKind.note) gap.notes = withNote(gap.notes, entry);
      else if (listsRetriedLetters(entry)) gap.letters = gap.letters.concat(JSON.parse(entry.text()) as Run[]);
      else {
        const source = entry.kind === EntryKind.retry ? RETRIES : entry.source;
        gap.messages.set(source, (gap.messages.get(source) ?? 0) + 1);
      }
    }
  }
  return gap;
}
