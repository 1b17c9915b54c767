import { inspect, isDeepStrictEqual } from 'node:util';
import type { Place } from '../../base/errors.js';
import { redactStored } from '../../base/redaction.js';
import type { PipelinePosition } from '../subscription/wiring.js';
import { pack, unpack } from './plain-data.js';

/** A message or record that could not be processed. It is stored as JSON. */
export interface DeadLetter {
  id: string;
  /** The source, service or sink at which it failed. */
  node: string;
  reason: string;
  error: string;
  /** The line of code that threw, or the line of the file that would not decode. */
  place?: Place;
  version?: string;
  /** Its event time; for a message, its arrival. */
  time: number;
  input?: string;
  key?: string;
  record?: unknown;
  /** Where in the service's pipeline its record was, if not at the start. A retry goes on from there. */
  stage?: PipelinePosition;
  /** What arrived, if it did not decode. */
  message?: { topic: string; payload: string; encoding: 'utf8' | 'base64' };
  /** Why it cannot be tried again, where the rest does not show that. */
  noRetry?: string;
}

export const MADE_BY_SERVICE = 'it is a value that the service made, not one that it was given';

/** JSON of a letter or a retry. A record that JSON would alter, such as one with a Date, is packed instead. */
export function jsonWithRecord(holder: { record?: unknown }): string {
  const { record, ...rest } = holder;
  if (record === undefined || survivesJson(record)) return JSON.stringify(holder);
  return JSON.stringify({ ...rest, packed: pack([record]).toString('base64') });
}

export function parseWithRecord<Holder extends { record?: unknown }>(json: string): Holder {
  const { packed, ...holder } = JSON.parse(json) as { packed?: string };
  return (packed === undefined ? holder : { ...holder, record: unpack(Buffer.from(packed, 'base64'))[0] }) as Holder;
}

function survivesJson(record: unknown): boolean {
  try {
    return isDeepStrictEqual(JSON.parse(JSON.stringify(record)), record);
  } catch {
    return false;
  }
}

export function deadLetterJson(letter: DeadLetter): string {
  try {
    return jsonWithRecord(letter);
  } catch {
    const record = inspect(letter.record, { depth: 8, breakLength: Infinity });
    return JSON.stringify({
      ...letter,
      record,
      noRetry: 'its record cannot be stored, so only a description was kept',
    });
  }
}

/** For the main thread, which knows the secrets. An error may quote one; the record must stay as it is for a retry. */
export function withoutSecrets(json: string): string {
  if (redactStored(json) === json) return json;
  const letter = JSON.parse(json) as DeadLetter;
  return JSON.stringify({ ...letter, error: redactStored(letter.error) });
}

export const parseDeadLetter: (json: string) => DeadLetter = parseWithRecord;

/** Whether a stored letter holds nothing that was ever read as a record. */
export function isUnreadable(json: Buffer | string): boolean {
  // Most letters are spared the parsing.
  if (!json.includes('"reason":"decode"') && !json.includes('"reason":"uncaught"')) return false;
  const { reason, message } = JSON.parse(json.toString()) as DeadLetter;
  return reason === 'uncaught' || (reason === 'decode' && message !== undefined);
}
