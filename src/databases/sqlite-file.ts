/**
 * An open SQLite file. Its calls block, so only `sqlite-thread.ts` makes one.
 *
 * The library aborts the process on a boolean parameter and on text that is not UTF-8, and binds every number as a
 * float. So all values pass through `bindable` and `select`.
 */

import { mkdirSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { pathToFileURL } from 'node:url';
import Database from 'libsql';
import { exactInteger, parseExactJson } from '../formats/json.js';
import { timestampReader } from '../formats/time/timestamp.js';
import { type ColumnKind, DatabaseError, finiteOrText, kindOfDeclared, namedRows, type Row } from './database.js';

const readTime = timestampReader();
/** SQLite's own `julianday()` counts days from this one before 1970. */
const JULIAN_1970 = 2_440_587.5;

export class SqliteFile {
  private readonly database: Database.Database;
  private readonly identity: string | undefined;

  constructor(
    private readonly path: string,
    writable: boolean,
    busyMs: number,
  ) {
    if (writable) mkdirSync(dirname(path), { recursive: true });
    const stats = statSync(path, { throwIfNoEntry: false });
    if (stats?.isDirectory()) throw new DatabaseError('it is a folder');
    if (!stats && !writable) throw new DatabaseError('there is no such file');
    try {
      this.database = new Database(`${pathToFileURL(path)}?mode=${writable ? 'rwc' : 'ro'}`, { timeout: busyMs });
    } catch {
      throw new DatabaseError(`this user may not ${writable ? 'write' : 'read'} it, or its folder`);
    }
    this.identity = identityOf(path);
  }

  /** SQLite would go on with a file that has been deleted, and nobody would see its rows. */
  checkInPlace(): void {
    if (identityOf(this.path) !== this.identity) throw new DatabaseError('the file was moved, replaced or deleted');
  }

  exec(sql: string): void {
    this.database.exec(sql);
  }

  runEach(sql: string, rows: unknown[][]): void {
    const statement = this.database.prepare(sql);
    for (const values of rows) statement.run(values.map(bindable));
  }

  select(query: string, values: unknown[]): Row[] {
    const columns = this.database.prepare(query).columns();
    const names = columns.map(({ name }) => name);
    if (names.length === 0) return namedRows(names, []);
    const aliases = names.map((_, at) => `c${at}`);
    // Text leaves as bytes, and bytes as text in PostgreSQL's form.
    const swapped = aliases.map(
      (c) =>
        `CASE typeof(${c}) WHEN 'text' THEN CAST(${c} AS BLOB) WHEN 'blob' THEN '\\x' || lower(hex(${c})) ELSE ${c} END`,
    );
    const inner = query.replace(/;(?:\s|;|--[^\n']*(?:\n|$))*$/, '');
    let statement: Database.Statement;
    try {
      statement = this.database.prepare(`WITH contraflow_rows(${aliases}) AS (${inner}\n)
        SELECT ${swapped} FROM contraflow_rows`);
    } catch {
      throw new DatabaseError('the query must be one SELECT');
    }
    const [{ encoding }] = this.database.prepare('PRAGMA encoding').all() as { encoding: string }[];
    const decoder = new TextDecoder(encoding, { ignoreBOM: true });
    const kinds = columns.map(({ type }) => kindOfDeclared(type ?? ''));
    const rows = statement.safeIntegers().raw().all(values.map(bindable)) as unknown[][];
    const plain = (value: unknown, at: number): unknown =>
      plainValue(value instanceof Uint8Array ? decoder.decode(value) : value, kinds[at]);
    return namedRows(
      names,
      rows.map((row) => row.map(plain)),
    );
  }

  /** The library keeps the file and its locks for as long as any statement is in memory. */
  close(): void {
    if (this.database.inTransaction) this.database.exec('ROLLBACK');
    this.database.close();
  }
}

function identityOf(path: string): string | undefined {
  const stats = statSync(path, { bigint: true, throwIfNoEntry: false });
  return stats && `${stats.dev}:${stats.ino}`;
}

function bindable(value: unknown): unknown {
  if (value === undefined || value === null) return null;
  if (typeof value === 'boolean' || Number.isSafeInteger(value)) return BigInt(value as number);
  return typeof value === 'object' ? JSON.stringify(value) : value;
}

/** A value that does not fit its column's declared type is given as it is. */
function plainValue(stored: unknown, kind: ColumnKind): unknown {
  if (typeof stored === 'number' && !Number.isFinite(stored)) return finiteOrText(stored);
  const value = typeof stored === 'bigint' ? exactInteger(stored) : stored;
  if (kind === 'boolean' && (value === 0 || value === 1)) return value === 1;
  if (kind === 'time') {
    const isJulian = typeof value === 'number' && value > 2e6 && value < 3e6;
    return isJulian ? Math.round((value - JULIAN_1970) * 86_400_000) : (readTime(value) ?? value);
  }
  try {
    return kind === 'json' && typeof value === 'string' ? parseExactJson(value) : value;
  } catch {
    return value;
  }
}
