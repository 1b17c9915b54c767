/** What the clients of PostgreSQL and SQLite have in common. */

import { redact } from '../base/redaction.js';

/** It holds only what JSON can. */
export type Row = Record<string, unknown>;

export interface ConnectionOptions {
  /** How long a statement may wait. */
  timeoutMs: number;
  /** Closes the connection, and ends whatever waits for it. */
  signal?: AbortSignal;
}

/** It takes one call at a time. After an error, close it and open another. */
export interface DatabaseReader {
  /** Runs one query of a user's, which can change nothing. Timestamps are given as epoch milliseconds. */
  read(query: string): Promise<Row[]>;
  close(): Promise<void>;
}

export class DatabaseError extends Error {
  override readonly name = 'DatabaseError';

  constructor(
    message: string,
    /** An SQLSTATE, or the name of SQLite's result code. Empty if the database gave no answer. */
    readonly code = '',
  ) {
    super(redact(message));
  }
}

export function quoteName(name: string): string {
  return `"${name.replaceAll('"', '""')}"`;
}

/** Of two columns with one name, the second would silently hide the first. */
export function namedRows(names: string[], rows: unknown[][]): Row[] {
  if (names.length === 0) throw new DatabaseError('The query gives no columns. It must be a SELECT.');
  const twice = names.find((name, at) => names.indexOf(name) < at);
  if (twice !== undefined) throw new DatabaseError(`The query gives two columns named "${twice}". Rename one with AS.`);
  return rows.map((row) => Object.fromEntries(names.map((name, at) => [name, row[at]])));
}

/** JSON has no NaN and no infinity, so these become text. */
export function finiteOrText(number: number): number | string {
  return Number.isFinite(number) ? number : String(number);
}

/** What a column holds, as far as that changes how a value is written or read. */
export type ColumnKind = 'time' | 'date' | 'json' | 'boolean' | 'text' | 'number' | 'other';

const DECLARED: [ColumnKind, RegExp][] = [
  ['other', /\[\]$/],
  ['time', /^(timestamp|datetime)/i],
  ['date', /^date$/i],
  ['json', /^jsonb?$/i],
  ['boolean', /^bool(ean)?$/i],
  ['text', /^(text|clob|n?(var)?char(acter)?)\b/i],
  ['number', /^((small|big)?int(eger)?|real|float|double|numeric|decimal)\b/i],
];

/** By the name of a column's type, in either database. */
export function kindOfDeclared(type: string): ColumnKind {
  return DECLARED.find(([, pattern]) => pattern.test(type))?.[0] ?? 'other';
}
