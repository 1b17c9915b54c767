/** A view's keys: reading one from a record, and the bytes under which it is filed. */

import { createHash } from 'node:crypto';
import { inDigits, MAX_KEY_LENGTH } from '../../base/limits.js';
import { describeFields, fieldReader } from '../../workflow/field-reader.js';

/** LMDB limits the size of its keys, so the rest of a longer one is hashed. */
const PLAIN_BYTES = 400;

export type KeyReader = (
  payload: Buffer,
) => { key: string; refusal?: undefined } | { key?: undefined; refusal: string };

const isScalar = (value: unknown): boolean => ['string', 'number', 'boolean'].includes(typeof value);

/** Keys are compared as text, so 42 and "42" are one key. */
export function keyReader(fields: string[]): KeyReader {
  const readers = fields.map(fieldReader);
  return (payload) => {
    const record = parsed(payload.toString());
    if (record === undefined) return { refusal: 'The record is not JSON' };
    const parts = readers.map((read) => read(record));
    const bad = parts.findIndex((part) => !isScalar(part));
    if (bad >= 0) {
      const refusal =
        (parts[bad] ?? null) === null
          ? `The record has no "${fields[bad]}", which is the view's key; ${describeFields(record)}`
          : `The record's "${fields[bad]}" is not text or a number, so it cannot be the view's key`;
      return { refusal };
    }
    const key = textOf(parts);
    if (key.length <= MAX_KEY_LENGTH) return { key };
    return { refusal: `The record's key is longer than the limit of ${inDigits(MAX_KEY_LENGTH)} characters` };
  };
}

/** A key of several fields may be asked for with spaces, or with numbers for its parts. Undefined if it is no such list. */
export function askedKey(fields: string[], given: string): string | undefined {
  if (fields.length === 1) return given;
  const parts = parsed(given);
  return Array.isArray(parts) && parts.length === fields.length && parts.every(isScalar) ? textOf(parts) : undefined;
}

/** It starts with a byte of its own, since a key may be empty and LMDB's may not. */
export function filed(key: string): Buffer {
  const bytes = Buffer.from(`k${key}`);
  if (bytes.length <= PLAIN_BYTES) return bytes;
  return Buffer.concat([bytes.subarray(0, PLAIN_BYTES), createHash('sha256').update(bytes).digest()]);
}

function textOf(parts: unknown[]): string {
  return parts.length === 1 ? String(parts[0]) : JSON.stringify(parts.map(String));
}

function parsed(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
