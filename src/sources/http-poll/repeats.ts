/**
 * A polled feed lists each vehicle's last record until the next. Such repeats stay out of the journal. There they would
 * count twice or be late, and would keep a source whose vehicles have all stopped from ever going idle.
 */

import { createHash } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Decoder } from '../../formats/codec.js';
import type { JournalledMessage } from '../../storage/entries.js';

/** In Base64, which makes 72 bits. */
const ID_LENGTH = 12;
const FEWEST_REMEMBERED = 1000;
/** The main thread serves every other connector too. */
const MESSAGES_PER_TURN = 500;

export function messageOfPayload(payload: Buffer): JournalledMessage {
  return { arrival: Date.now(), retained: false, topic: () => '', payload: () => payload, text: () => `${payload}` };
}

/** What the workers will make of a message. Undefined for a dead letter. */
export function tryDecoding(payload: Buffer, decoder: Decoder): { records: unknown[]; skips: string[] } | undefined {
  const records: unknown[] = [];
  const skips: string[] = [];
  try {
    decoder(messageOfPayload(payload), { record: (value) => records.push(value), skip: (why) => skips.push(why) });
    return { records, skips };
  } catch {
    return undefined;
  }
}

/** By what the source reads of it, since a feed may stamp each copy anew with its age or the time of the answer. */
function idOf(payload: Buffer, decoder: Decoder): string {
  const decoded = tryDecoding(payload, decoder);
  const content = decoded ? JSON.stringify(decoded) : payload;
  return createHash('sha256').update(content).digest('base64url').slice(0, ID_LENGTH);
}

/** The payloads that no recent answer had. The note holds the ids of those answers' records, the newest first. */
export async function withoutRepeats(
  payloads: Buffer[],
  note: string | undefined,
  decoder: Decoder,
): Promise<{ values: Buffer[]; note?: string }> {
  const known = new Set(idsIn(note));
  const ids = new Set<string>();
  const values: Buffer[] = [];
  for (const [index, payload] of payloads.entries()) {
    if (index % MESSAGES_PER_TURN === MESSAGES_PER_TURN - 1) await nextTurn();
    const id = idOf(payload, decoder);
    if (!known.has(id)) values.push(payload);
    ids.add(id);
  }
  if (values.length === 0) return { values };
  // More than one answer's, since a server may give a partial answer, or an old one from another cache.
  const most = Math.max(FEWEST_REMEMBERED, 2 * ids.size, known.size);
  for (const id of known) if (ids.size < most) ids.add(id);
  return { values, note: JSON.stringify({ polled: [...ids].join('') }) };
}

/** The note may be from a source of another type that had this name. */
function idsIn(note: string | undefined): string[] {
  const polled = /^\{"polled":"([\w-]*)"\}$/.exec(note ?? '')?.[1] ?? '';
  return Array.from({ length: polled.length / ID_LENGTH }, (_, at) =>
    polled.slice(at * ID_LENGTH, (at + 1) * ID_LENGTH),
  );
}
