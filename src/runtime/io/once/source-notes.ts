/**
 * What a source must remember to tell a repeat from a new message is kept in notes. A note is a journal
 * entry with a key and a value, so it is stored together with the messages that it tells of, or not at all.
 */

import { createHash } from 'node:crypto';
import { ContraflowError } from '../../../base/errors.js';
import { MAX_REMEMBERED_REQUESTS } from '../../../base/limits.js';
import type { JournalEnd } from '../../../storage/contracts.js';
import { EntryKind, type RawMessage } from '../../../storage/entries.js';
import type { RequestKey } from '../../public/handles.js';
import { NoteList, type WriteNote } from './note-list.js';
import { Senders } from './redelivery.js';

const OWN = 'own';
const PREFIX = 'request/';
export const KEY_BYTES = 16;
export const BODY_BYTES = 8;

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

/** For a single message with an id. Its content is part of the key, so another message under that id is a new one. */
export function messageKey(id: string, { topic = '', payload }: RawMessage): RequestKey {
  const digest = createHash('sha256').update(`${id}\0`).update(topic).update('\0').update(payload).digest();
  return { key: digest.toString('hex', 0, KEY_BYTES), body: digest.toString('hex', KEY_BYTES, KEY_BYTES + BODY_BYTES) };
}

export function keyReused(): ContraflowError {
  return new ContraflowError('KEY_REUSED', {
    message: 'Nothing was taken: this Idempotency-Key has been used with another body.',
    hint: 'Give each new request a key of its own, and repeat a request byte for byte.',
  });
}

/** The keys of the last requests, or messages with an id, that one source has stored. */
export class RequestKeys {
  private readonly list: NoteList;
  /** By key, the request's number in the list. */
  private readonly numbers = new Map<string, number>();

  constructor(notes: ReadonlyMap<string, Buffer>, write: WriteNote) {
    const pages = [...notes]
      .filter(([key]) => key.startsWith(PREFIX))
      .map(([key, page]): [number, Buffer] => [Number(key.slice(PREFIX.length)), page]);
    this.list = new NoteList(PREFIX, KEY_BYTES + BODY_BYTES, write, pages);
    for (let number = this.list.first; number < this.list.end; number++) this.numbers.set(this.keyOf(number), number);
  }

  /** Throws if the key came with another body. */
  has({ key, body }: RequestKey): boolean {
    const number = this.numbers.get(key);
    if (number === undefined) return false;
    const at = this.list.offsetOf(number) + KEY_BYTES;
    if (this.list.bytes.toString('hex', at, at + BODY_BYTES) !== body) throw keyReused();
    return true;
  }

  /** Call it in the same synchronous run as the request's appends. */
  add({ key, body }: RequestKey): void {
    const { list } = this;
    this.numbers.set(key, list.end);
    const at = list.add();
    list.bytes.write(key + body, at, 'hex');
    list.save();
    if (list.oldestPage.leaves < MAX_REMEMBERED_REQUESTS) return;
    const { first } = list;
    list.dropOldestPage();
    for (let number = first; number < list.first; number++) this.numbers.delete(this.keyOf(number));
  }

  private keyOf(number: number): string {
    const at = this.list.offsetOf(number);
    return this.list.bytes.toString('hex', at, at + KEY_BYTES);
  }
}
