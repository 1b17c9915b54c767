/** Keeps the records that a destination refused for good, as dead letters. */
import { isUtf8 } from 'node:buffer';
import { redact } from '../../base/redaction.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import type { Outbox } from '../../storage/contracts.js';
import { type OutputRecord, writeOutputRecord } from '../../storage/output-records.js';
import { type DeadLetter, deadLetterJson } from '../engine/dead-letter.js';

export const REJECTED = 'rejected';

export interface Rejection {
  record: OutputRecord;
  error: string;
}

export function rejectionJson(node: string, { record, error }: Rejection): string {
  return deadLetterJson({
    id: record.id,
    node,
    reason: REJECTED,
    error: redact(error),
    time: Date.now(),
    ...contentOf(record),
  });
}

/** Resolves once they are on disk. */
export function keepRejections(deadLetters: Outbox, node: string, rejections: Rejection[]): Promise<void> {
  const out = new ByteWriter();
  for (const rejection of rejections) writeOutputRecord(out, rejection.record.id, '', rejectionJson(node, rejection));
  // They come from no journal entry, so the mark that replay goes by stays where it is.
  deadLetters.append(deadLetters.through, { count: rejections.length, bytes: out.bytes() });
  return deadLetters.sync();
}

/** JSON with no topic is kept as a record, and anything else as the message that was sent. */
function contentOf({ route, payload }: OutputRecord): Pick<DeadLetter, 'record' | 'message'> {
  try {
    if (route === '') return { record: JSON.parse(payload.toString()) };
  } catch {
    // It is in another format.
  }
  const encoding = isUtf8(payload) ? 'utf8' : 'base64';
  return { message: { topic: route, payload: payload.toString(encoding), encoding } };
}
