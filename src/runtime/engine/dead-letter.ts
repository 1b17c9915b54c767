import { inspect } from 'node:util';
import type { Place } from '../../errors.js';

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
  /** What arrived, if it did not decode. */
  message?: { topic: string; payload: string; encoding: 'utf8' | 'base64' };
  /** Why it cannot be tried again, where the rest does not show that. */
  noRetry?: string;
}

export const MADE_BY_SERVICE = 'it is a value that the service made, not one that it was given';

export function deadLetterJson(letter: DeadLetter): string {
  try {
    return JSON.stringify(letter);
  } catch {
    const record = inspect(letter.record, { depth: 8, breakLength: Infinity });
    return JSON.stringify({ ...letter, record, noRetry: 'its record is not JSON, so only a description was kept' });
  }
}
