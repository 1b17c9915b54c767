/** One connection to an SQLite file, on a thread of its own, so that a lock or a slow disk stalls nothing else. */

import { setTimeout as sleep } from 'node:timers/promises';
import { Thread } from '../base/threads.js';
import { type ConnectionOptions, DatabaseError, type DatabaseReader, type Row } from './database.js';

/** Nothing can interrupt SQLite's wait for a lock, so a long wait is made of short ones. */
const BUSY_MS = 100;
const RETRY_MS = 5;
const GRACE_MS = 1000;

export type Answer<T> = { result: T } | { failure: { message: string; code: string } };

export interface SqliteCalls {
  open(path: string, writable: boolean, busyMs: number): Answer<void>;
  exec(sql: string): Answer<void>;
  runEach(sql: string, rows: unknown[][]): Answer<void>;
  select(query: string, values: unknown[]): Answer<Row[]>;
  close(): void;
}

export interface SqliteOptions extends ConnectionOptions {
  /** It may change the file, and makes it if it is missing. */
  writable?: boolean;
}

/** `path` is absolute. */
export async function openSqlite(path: string, options: SqliteOptions): Promise<Sqlite> {
  options.signal?.throwIfAborted();
  const sqlite = new Sqlite(path, options);
  try {
    await sqlite.open();
    return sqlite;
  } catch (error) {
    await sqlite.close();
    throw error;
  }
}

export class Sqlite implements DatabaseReader {
  private readonly thread = new Thread<SqliteCalls>('sqlite-thread.cjs', { quiet: true });
  private closing: Promise<void> | undefined;
  private readonly abort = (): void => void this.close();

  constructor(
    private readonly path: string,
    private readonly options: SqliteOptions,
  ) {
    options.signal?.addEventListener('abort', this.abort);
  }

  async open(): Promise<void> {
    const { writable = false } = this.options;
    await this.ask(() => this.thread.call('open', [this.path, writable, BUSY_MS]));
    // With a write-ahead log, readers and the writer do not wait for each other.
    if (writable) await this.exec('PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL');
  }

  exec(sql: string): Promise<void> {
    return this.ask(() => this.thread.call('exec', [sql]));
  }

  /** Runs the statement once for each list of values. Call it in a transaction that has the write lock. */
  runEach(sql: string, rows: unknown[][]): Promise<void> {
    return this.ask(() => this.thread.call('runEach', [sql, rows]));
  }

  /** The library cannot interrupt a query, so one that is given up runs on to its end. */
  read<Result = Row>(query: string, values: unknown[] = []): Promise<Result[]> {
    const limitMs = this.options.timeoutMs + GRACE_MS;
    return new Promise((resolve, reject) => {
      const late = `${this.path}: the query gave no answer within ${limitMs / 1000} s`;
      const timer = setTimeout(() => reject(new DatabaseError(late)), limitMs);
      this.ask(() => this.thread.call('select', [query, values]))
        .then((rows) => resolve(rows as Result[]), reject)
        .finally(() => clearTimeout(timer));
    });
  }

  close(): Promise<void> {
    this.options.signal?.removeEventListener('abort', this.abort);
    this.closing ??= this.finish();
    return this.closing;
  }

  /** Stopping the thread while it is inside the library would abort the process, so a busy one is left to finish. */
  private async finish(): Promise<void> {
    const stop = (): Promise<void> => this.thread.stop();
    await Promise.race([this.thread.call('close', []).then(stop, stop), sleep(GRACE_MS, undefined, { ref: false })]);
  }

  private async ask<T>(call: () => Promise<Answer<T>>): Promise<T> {
    const deadline = performance.now() + this.options.timeoutMs;
    for (; !this.closing; await sleep(RETRY_MS)) {
      const answer = await call();
      if ('result' in answer) return answer.result;
      const { message, code } = answer.failure;
      if (code.startsWith('SQLITE_BUSY') && performance.now() < deadline) continue;
      throw new DatabaseError(isAboutValues(code) ? message : `${this.path}: ${message}`, code);
    }
    throw new DatabaseError(`${this.path}: the connection was closed`);
  }
}

/** Whether the error with this code is the fault of a row, and not of the file or the statement. */
export function isAboutValues(code: string): boolean {
  return /^SQLITE_(CONSTRAINT|MISMATCH|TOOBIG)/.test(code);
}
