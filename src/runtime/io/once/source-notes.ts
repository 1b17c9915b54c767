/**
 * The rule: what a source must remember to tell a repeat from a new message is kept in notes. A note is a journal
 * entry with a key and a value, so it is stored together with the messages that it tells of, or not at all.
 */
import type { JournalEnd } from '../../../storage/contracts.js';
import { EntryKind } from '../../../storage/entries.js';
import type { WriteNote } from './note-list.js';
import { RequestKeys } from './request-keys.js';
import { Senders } from './senders.js';

const OWN = 'own';

/** Notes are filed under the source's name, as its session at a broker is. */
export const notePrefix = (source: string): string => `${encodeURIComponent(source)}/`;

/** One source's notes. They outlive its feeds, which a change of settings replaces. */
export class SourceNotes {
  readonly senders: Senders;
  readonly requests: RequestKeys;
  private ownNote: string | undefined;
  private readonly write: WriteNote;

  /** `stored` has the notes without their prefix. */
  constructor(source: string, stored: ReadonlyMap<string, Buffer>, journal: JournalEnd) {
    const prefix = notePrefix(source);
    this.write = (key, payload) => journal.append(EntryKind.note, 0, { topic: prefix + key, payload });
    this.senders = new Senders(stored, this.write);
    this.requests = new RequestKeys(stored, this.write);
    this.ownNote = stored.get(OWN)?.toString();
  }

  /** The connector's own note. */
  get own(): string | undefined {
    return this.ownNote;
  }

  set own(text: string) {
    if (text !== this.ownNote) this.write(OWN, Buffer.from(text));
    this.ownNote = text;
  }
}

/** Gives each source its notes, from those of the whole workflow as they were at the start. */
export function notesFrom(stored: Map<string, Buffer>, journal: JournalEnd): (source: string) => SourceNotes {
  const opened = new Map<string, SourceNotes>();
  return (source) => {
    const known = opened.get(source);
    if (known) return known;
    const prefix = notePrefix(source);
    const own = new Map<string, Buffer>();
    for (const [key, value] of stored) {
      if (!key.startsWith(prefix)) continue;
      own.set(key.slice(prefix.length), value);
      stored.delete(key);
    }
    const notes = new SourceNotes(source, own, journal);
    opened.set(source, notes);
    return notes;
  };
}
