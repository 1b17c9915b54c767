import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, existsSync, mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { sinkSuite } from 'contraflow/testing';
import { describe, expect, onTestFinished, test } from 'vitest';
import { statusLines } from '../../src/cli/status-text.js';
import { openSqlite } from '../../src/databases/sqlite.js';
import { sqliteSink } from '../../src/sinks/database/sqlite.js';
import { passes } from '../conformance/support.js';
import { sinkCases } from '../databases/sink-cases.js';
import { numbered, numbersIn, openSink, range, sqlite3 } from '../databases/support.js';
import { ndjson, runToEnd, start, storedDeadLetters } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';

function fresh() {
  const path = join(scratch(), 'a b?#%.db');
  return { path, connector: sqliteSink, settings: { path }, query: async (sql) => sqlite3(path, sql) };
}

/** Another program takes the write lock. Gives the way to let go. */
async function lock(path: string) {
  const child = spawn('sqlite3', [path]);
  onTestFinished(() => void child.kill());
  child.stdin.write('BEGIN IMMEDIATE; SELECT 1;\n');
  await once(child.stdout, 'data');
  return () => child.stdin.end();
}

describe('the sink', () => {
  sinkCases(async () => fresh());

  passes(
    sinkSuite(sqliteSink, () => {
      const { path } = fresh();
      const hasTable = () => existsSync(path) && sqlite3(path, "SELECT 1 FROM sqlite_schema WHERE name = 't'").length;
      return {
        settings: { type: 'sqlite', from: 'in', path, table: 't' },
        record: (n) => ({ n, text: `ö😀\n${n}` }),
        received: () => (hasTable() ? sqlite3(path, 'SELECT * FROM t') : []),
        spoil: () => mkdirSync(path),
        hang: () => lock(path).then(() => () => true),
      };
    }),
  );

  test('stores times as text that SQLite reads, and other values in their own types', async () => {
    const database = fresh();
    const sink = await openSink(database);
    await sink.write([{ start: 1_700_000_000_123, lostTime: 12, on: true, at: { lat: 1.5 }, id: '007', raw: 'a\0b' }]);
    const sql = `SELECT start, unixepoch(start) AS s, typeof(lost_time) AS type, "on", at ->> 'lat' AS lat, id,
      hex(raw) AS raw FROM t`;
    expect(await database.query(sql)).toEqual([
      {
        start: '2023-11-14T22:13:20.123Z',
        s: 1_700_000_000,
        type: 'integer',
        on: 1,
        lat: 1.5,
        id: '007',
        raw: '610062',
      },
    ]);
  });

  test('refuses only the row for which a trigger ends the transaction', async () => {
    const database = fresh();
    await database.query(`CREATE TABLE T (n);
      CREATE TRIGGER no_twos BEFORE INSERT ON t WHEN new.n = 2 BEGIN SELECT raise(ROLLBACK, 'no twos'); END`);
    expect(await (await openSink(database)).write(numbered(0, 5))).toEqual({ 2: 'no twos' });
    expect(await numbersIn(database)).toEqual([0, 1, 3, 4]);
  });

  test('waits for a lock while the main thread goes on, and says so when the wait is too long', async () => {
    const database = fresh();
    const [patient, hasty] = [await openSink(database), await openSink(database, { timeout: 150 })];
    const release = await lock(database.path);
    const writing = patient.write(numbered(0, 2));
    await expect(hasty.write(numbered(2, 4))).rejects.toThrow(`${database.path}: database is locked`);
    release();
    await writing;
    expect(await numbersIn(database)).toEqual([0, 1]);
  });

  test('does not write into a file that has been deleted, nor over one that is no database', async () => {
    const database = fresh();
    const sink = await openSink(database);
    await sink.write(numbered(0, 2));
    rmSync(database.path);
    await expect(sink.write(numbered(2, 4))).rejects.toThrow('the file was moved, replaced or deleted');
    await sink.close();
    await (await openSink(database, {}, sink.mark)).write(numbered(2, 4), 2);
    expect(await numbersIn(database)).toEqual([2, 3]);
    const path = join(scratch({ 'vans.csv': 'id,plate\n'.repeat(50) }), 'vans.csv');
    await expect(openSink(database, { path })).rejects.toThrow(`${path}: file is not a database`);
  });

  test('shares its file with another sink of a run, in which a refused last row is a dead letter at once', async () => {
    const folder = scratch({
      'in.ndjson': ndjson(range(0, 40).map((n) => ({ n, time: 1_700_000_000_000 + n }))),
      'workflow.yaml': `
sources: { in: { type: file, path: in.ndjson, time: time } }
sinks:
  all: { from: in, type: sqlite, path: fleet.db, table: fixes }
  few: { from: in, type: sqlite, path: fleet.db, table: few, key: n }`,
    });
    const path = join(folder, 'fleet.db');
    sqlite3(path, 'CREATE TABLE few (n int PRIMARY KEY CHECK (n < 3))');
    await runToEnd(folder, { workers: 1 });
    expect(existsSync(`${path}-wal`)).toBe(false);
    expect(sqlite3(path, 'SELECT n FROM fixes')).toEqual(numbered(0, 40));
    expect(sqlite3(path, 'SELECT n FROM few')).toEqual(numbered(0, 3));
    expect(await storedDeadLetters(folder)).toMatchObject(
      numbered(3, 40).map((record) => ({
        node: 'few',
        reason: 'rejected',
        error: 'CHECK constraint failed: n < 3',
        record,
      })),
    );
  });

  test('loses nothing when the data directory goes back, and repeats nothing of a service that draws lots', async () => {
    const folder = scratch({
      'lots.ts': `import { defineService } from 'contraflow';
import { map } from 'rxjs';
export default defineService({ pipeline: (in$) => in$.pipe(map(({ n }) => ({ n, lot: Math.random() }))) });`,
      'workflow.yaml': `
sources: { in: { type: http } }
services: { lots: { from: in, module: ./lots.ts } }
sinks: { db: { from: lots, type: sqlite, path: fleet.db, table: t } }`,
    });
    const [path, data, snapshot] = ['fleet.db', 'data', 'snapshot'].map((name) => join(folder, name));
    const run = async (records, isDone = (running) => running.settled()) => {
      const running = await start(folder, { workers: 1 });
      await running.send(records);
      await isDone(running);
      await running.runtime.stop();
    };
    // The snapshot is taken while records wait, which the original then writes.
    mkdirSync(path);
    await run(numbered(0, 5), ({ workflow }) => until(() => workflow.status().sinks[0].pending === 5));
    cpSync(data, snapshot, { recursive: true });
    rmSync(path, { recursive: true });
    await run(numbered(5, 20));
    rmSync(data, { recursive: true });
    cpSync(snapshot, data, { recursive: true });
    await run(numbered(20, 25));
    expect(sqlite3(path, 'SELECT n FROM t')).toEqual(numbered(0, 25));
  });

  test('shows a field with no column in the status', async () => {
    const folder = scratch({
      'in.ndjson': ndjson([{ n: 1, plat: 'AB-1' }]),
      'workflow.yaml': `
sources: { in: { type: file, path: in.ndjson } }
sinks: { db: { from: in, type: sqlite, path: fleet.db, table: t } }`,
    });
    sqlite3(join(folder, 'fleet.db'), 'CREATE TABLE t (n, plate)');
    expect(statusLines(await runToEnd(folder, { workers: 1 }))).toContain(
      'db: warning: No column of "t" takes the field "plat", so the rows are written without it. Did you mean "plate"?',
    );
  });
});

describe('the reader', () => {
  async function open(path: string) {
    const reader = await openSqlite(path, { timeoutMs: 30_000 });
    onTestFinished(() => reader.close());
    return reader;
  }

  test('gives plain values, in the order of the query', async () => {
    const { path } = fresh();
    sqlite3(
      path,
      `CREATE TABLE v (id int, at datetime, cold boolean, zone json, other);
       INSERT INTO v VALUES (1, '2023-11-14 22:13:20', 1, '{"a":[1]}', 9007199254740993),
         (2, 1700000000, 0, 'not json', x'01ff'), (3, julianday('2023-11-14 12:00'), NULL, NULL, CAST(x'4de4' AS text)),
         (4, 'never', NULL, '5', 'a' || char(0) || 'ö')`,
    );
    expect(await (await open(path)).read('SELECT * FROM v ORDER BY id DESC; -- newest first\n')).toEqual([
      { id: 4, at: 'never', cold: null, zone: 5, other: 'a\0ö' },
      { id: 3, at: Date.UTC(2023, 10, 14, 12), cold: null, zone: null, other: 'M\ufffd' },
      { id: 2, at: 1_700_000_000_000, cold: false, zone: 'not json', other: '\\x01ff' },
      { id: 1, at: 1_700_000_000_000, cold: true, zone: { a: [1] }, other: '9007199254740993' },
    ]);
  });

  test('changes nothing, makes no file, and says what is wrong', async () => {
    const { path } = fresh();
    await expect(open(path)).rejects.toThrow(`${path}: there is no such file`);
    expect(existsSync(path)).toBe(false);
    writeFileSync(path, '');
    sqlite3(path, 'CREATE TABLE v (n); INSERT INTO v VALUES (1)');
    const reader = await open(path);
    for (const [query, message] of [
      ['DELETE FROM v', 'must be a SELECT'],
      ['DELETE FROM v RETURNING n', 'must be one SELECT'],
      ['SELECT n FROM v; DELETE FROM v', 'must be one SELECT'],
      ['SELECT m FROM v', 'no such column: m'],
      ['SELECT n, n FROM v', 'two columns named "n"'],
    ]) {
      await expect(reader.read(query)).rejects.toThrow(message);
    }
    expect(await reader.read('WITH w AS (SELECT n FROM v) SELECT * FROM w')).toEqual([{ n: 1 }]);
  });
});
