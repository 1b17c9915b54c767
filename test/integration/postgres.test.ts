import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { sinkSuite } from 'contraflow/testing';
import pg from 'pg';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { openPostgres } from '../../src/databases/postgres.js';
import { postgresSink } from '../../src/sinks/database/postgres.js';
import { passes } from '../conformance/support.js';
import { sinkCases } from '../databases/sink-cases.js';
import { numbered, numbersIn, openSink, range } from '../databases/support.js';
import { cli, startRun } from '../support/cli.js';
import { POSTGRES_PASSWORD, type PostgresServer, startPostgres } from '../support/postgres.js';
import { freePort, scratch, until } from '../support/scratch.js';

let server: PostgresServer;
beforeAll(async () => {
  server = await startPostgres({ port: await freePort() });
});
afterAll(() => server.remove());

async function fresh(sql = '') {
  await server.query(`DROP SCHEMA public CASCADE; CREATE SCHEMA public; ${sql}`);
  return { connector: postgresSink, settings: { url: server.url }, query: server.query };
}

/** A proxy whose open connections can go silent, without closing, just before or just after a COMMIT. */
async function faultyLink() {
  const sockets = [];
  const link = { url: '', silentFrom: undefined as 'commit' | 'answer' | undefined };
  const proxy = createServer({ noDelay: true }, (near) => {
    const far = connect({ port: server.port, host: '127.0.0.1', noDelay: true });
    let silent = false;
    near.on('data', (bytes) => {
      const fault = bytes.includes('COMMIT\0') ? link.silentFrom : undefined;
      if (!silent && fault !== 'commit') far.write(bytes);
      silent ||= fault !== undefined;
    });
    far.on('data', (bytes) => silent || near.write(bytes));
    near.on('end', () => silent || far.end());
    for (const socket of [near, far]) sockets.push(socket.on('error', () => {}));
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => {
    proxy.close();
    for (const socket of sockets) socket.destroy();
  });
  link.url = server.url.replace(`:${server.port}`, `:${proxy.address().port}`);
  return link;
}

describe('the sink', () => {
  sinkCases(fresh);

  passes(
    sinkSuite(postgresSink, async () => {
      await fresh('CREATE TABLE t (n int, text text)');
      const locker = new pg.Client(server.url);
      return {
        settings: { type: 'postgres', from: 'in', url: server.url, table: 't' },
        record: (n) => ({ n, text: `ö😀\n${n}` }),
        received: () => server.query('SELECT * FROM t'),
        spoil: () => server.query('DROP SCHEMA public CASCADE; CREATE SCHEMA public; CREATE TYPE t AS ENUM ()'),
        async hang() {
          await locker.connect();
          await locker.query('BEGIN; LOCK t');
          return async () => (await server.query('SELECT FROM pg_locks WHERE NOT granted')).length > 0;
        },
        cleanUp: () => locker.end(),
      };
    }),
  );

  test('makes columns of the types that the values call for', async () => {
    const sink = await openSink(await fresh());
    const ms = 1_700_000_000_123;
    const times = { time: ms, start: ms, lastSeen: ms, ts: 1_700_000_000, noted: '2023-11-15T00:13:20.123+02:00' };
    const others = { lostTime: 12, odometer: ms, cold: true, zone: { a: [1] }, id: '007', speed: 1.5 };
    const refused = await sink.write([
      { speed: 'n/a' },
      { ...times, ...others },
      { speed: 2 },
      { odometer: '9007199254740993' },
    ]);
    expect(refused).toEqual({ 0: 'column "speed": invalid input syntax for type double precision: "n/a"' });
    const at = new Date(ms);
    expect(await server.query('SELECT * FROM t WHERE cold')).toEqual([
      {
        ...{ time: at, start: at, last_seen: at, ts: new Date(1_700_000_000_000), noted: at },
        ...{ lost_time: 12, odometer: String(ms), cold: true, zone: { a: [1] }, id: '007', speed: 1.5 },
      },
    ]);
    expect(await sink.write([{ speed: '9007199254740993' }])).toEqual({ 4: expect.stringContaining('more digits') });
  });

  test('fills the types of an existing table in any time zone, and cuts or rounds nothing', async () => {
    const database = await fresh(`CREATE TYPE mood AS ENUM ('ok'); CREATE DOMAIN instant AS timestamptz;
      CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, n int, wall timestamp, day date, at instant,
        plate varchar(4), mood mood, tags text[], big bigint, note text)`);
    const sink = await openSink(database, { url: `${server.url}?options=-c%20TimeZone%3DAsia/Tokyo` });
    const ms = Date.UTC(2023, 10, 14, 22);
    const good = {
      id: 9,
      wall: ms,
      day: ms,
      at: ms,
      mood: 'ok',
      tags: ['a,"b'],
      big: '9007199254740993',
      note: { a: 1 },
    };
    expect(await sink.write([good, { plate: 'ABCDE' }, { n: 1.5 }, { mood: 'sad' }, { note: 'a\0b' }])).toEqual({
      1: 'column "plate": value too long for type character varying(4)',
      2: 'column "n": invalid input syntax for type integer: "1.5"',
      3: 'column "mood": invalid input value for enum mood: "sad"',
      4: expect.stringMatching(/^column "note": .*\\u0000 cannot be converted to text/),
    });
    expect(await server.query('SELECT wall::text, day::text, at::timestamptz, mood, tags, big, note FROM t')).toEqual([
      { ...good, id: undefined, wall: '2023-11-14 22:00:00', day: '2023-11-14', at: new Date(ms), note: '{"a":1}' },
    ]);
  });

  test('finds a table in a schema, by its own spelling or in lower case', async () => {
    const database = await fresh(
      'CREATE SCHEMA "Fleet"; CREATE TABLE "Fleet"."Trips" (n int); CREATE TABLE Stops (n int)',
    );
    for (const table of ['Fleet.Trips', '"Fleet"."Trips"', 'Stops', 'Fleet.New']) {
      await (await openSink(database, { table })).write([{ n: 1 }]);
    }
    const tables = ['"Fleet"."Trips"', 'stops', '"Fleet"."New"'];
    expect(await Promise.all(tables.map((table) => numbersIn(database, table)))).toEqual([[1, 1], [1], [1]]);
    await expect(openSink(database, { table: 'feet.trips' })).rejects.toThrow('has no schema "feet"');
  });

  test('waits for each missing permission, and gives the SQL that mends it', async () => {
    const database = await fresh(`CREATE ROLE clerk LOGIN PASSWORD '${POSTGRES_PASSWORD}';
      GRANT USAGE ON SCHEMA public TO clerk; CREATE TABLE t (n int)`);
    const url = server.url.replace('tester', 'clerk');
    const problems = [];
    for (const table of ['t', 't', 't', 'made', 'made']) {
      let sink: Awaited<ReturnType<typeof openSink>> | undefined;
      try {
        sink = await openSink(database, { url, table });
        expect(await sink.write(numbered(0, 2))).toEqual({});
      } catch ({ message }) {
        const [problem, sql] = message.split(' Have an administrator run: ');
        problems.push(problem);
        await sink?.close();
        await server.query(sql);
      }
    }
    expect(problems).toEqual([
      expect.stringContaining('"public"."contraflow_positions", which this user may not make'),
      'Cannot write to the table "public"."t": permission denied for table t.',
      'Cannot make the table "public"."made": permission denied for schema public.',
    ]);
    expect([await numbersIn(database), await numbersIn(database, 'made')]).toEqual([range(0, 2), range(0, 2)]);
  });

  test.each(['commit', 'answer'])('writes each row once when the link goes silent and loses the %s', async (lost) => {
    const [database, link] = [await fresh('CREATE TABLE t (n int)'), await faultyLink()];
    const sink = await openSink(database, { url: link.url, timeout: 1000 });
    link.silentFrom = lost;
    const writing = sink.write(numbered(0, 3)).catch((error) => error.message);
    expect(await writing).toMatch(/^Lost the connection to PostgreSQL at .*: no answer within 1.25 s/);
    expect(await numbersIn(database)).toEqual(lost === 'answer' ? [0, 1, 2] : []);
    await (await openSink(database, {}, sink.mark)).write(numbered(0, 5));
    expect(await numbersIn(database)).toEqual(range(0, 5));
  });

  test('holds each row once through kills of the runtime and of the server, and a restore', async () => {
    const database = await fresh('CREATE TABLE t (n int CHECK (n % 100 <> 7))');
    const cwd = scratch({
      'w.yaml': `sources: { in: { type: http } }
sinks: { db: { from: in, type: postgres, url: "\${DATABASE_URL}", table: t } }`,
    });
    const options = { env: { DATABASE_URL: server.url }, args: ['--workers', '1'] };
    const runs = [];
    let sent = 0;
    const begin = async (dataDir?: string) =>
      runs.unshift(await startRun([join(cwd, 'w.yaml')], { ...options, dataDir }));
    const send = async (times: number) => {
      for (const _ of range(0, times)) {
        await runs[0].ingest('w', 'in', numbered(sent, sent + 100));
        sent += 100;
      }
    };
    const expected = () => range(0, sent).filter((n) => n % 100 !== 7);
    const arrived = () => until(async () => (await numbersIn(database)).at(-1) === sent - 1);

    await begin();
    await send(10);
    await arrived();
    await send(5);
    await runs[0].kill();
    await begin();
    await send(5);
    await server.kill();
    await send(5);
    await until(async () => /PostgreSQL/.test(JSON.stringify(await runs[0].status())));
    expect((await runs[0].cli(['backup', join(cwd, 'backup')])).code).toBe(0);
    await server.start();
    await send(5);
    await arrived();
    const letters = async () => (await runs[0].cli(['dead-letters', '--json', '--limit', '1000'])).stdout;
    await until(async () => new Set((await letters()).match(/(?<="n": ?)\d+/g)).size === sent / 100);
    await runs[0].kill();

    expect((await cli(['restore', 'backup', '--data-dir', 'restored'], { cwd })).code).toBe(0);
    await begin('restored');
    await send(2);
    await arrived();
    expect(await numbersIn(database)).toEqual(expected());
    expect(runs.map(({ output }) => output.stderr).join()).not.toContain(POSTGRES_PASSWORD);
  });
});

describe('the reader', () => {
  async function read(query: string, url = server.url, timeoutMs = 30_000) {
    const reader = await openPostgres(url, { timeoutMs });
    return reader.read(query).finally(() => reader.close());
  }

  test('gives plain values, whatever the zone and date style of the server', async () => {
    const ms = 1_700_000_000_123;
    const cases = {
      "'2023-11-14 22:13:20.123Z'::timestamptz": ms,
      "'2023-11-14 22:13:20.123'::timestamp": ms,
      "ARRAY['2023-11-14 22:13:20.123'::timestamp, NULL]": [ms, null],
      "'infinity'::timestamp": 'infinity',
      "'2023-11-14'::date": '2023-11-14',
      '12::bigint': 12,
      '9007199254740993': '9007199254740993',
      '12.50': 12.5,
      '0.12345678901234567891': '0.12345678901234567891',
      "'NaN'::float8": 'NaN',
      "jsonb_build_object('a', ARRAY[1])": { a: [1] },
      "ARRAY['a,b', 'c']": ['a,b', 'c'],
      "'90 s'::interval": '00:01:30',
      true: true,
      NULL: null,
    };
    const query = `SELECT ${Object.keys(cases).map((sql, at) => `${sql} AS c${at}`)};`;
    const [row] = await read(query, `${server.url}?options=-c%20TimeZone%3DAsia/Kolkata%20-c%20DateStyle%3DGerman`);
    expect(Object.values(row)).toEqual(Object.values(cases));
  });

  test('changes nothing, and says what is wrong', async () => {
    const database = await fresh('CREATE TABLE t (n int); INSERT INTO t VALUES (1)');
    await expect(read('DELETE FROM t RETURNING n')).rejects.toThrow('read-only transaction');
    await expect(read('COMMIT; DELETE FROM t')).rejects.toThrow('multiple commands');
    await expect(read('SELECT m FROM t')).rejects.toThrow('column "m" does not exist');
    await expect(read('SELECT pg_sleep(20)', server.url, 1000)).rejects.toThrow(/statement timeout|no answer/);
    await expect(read('', server.url.replace(POSTGRES_PASSWORD, 'wrong'))).rejects.toThrow('authentication failed');
    await expect(read('', server.url.replace(`:${POSTGRES_PASSWORD}`, ''))).rejects.toThrow('asks for a password');
    await expect(read('', `${server.url}?sslmode=require`)).rejects.toThrow('does not support SSL');
    expect(await numbersIn(database)).toEqual([1]);
  });

  test('uses TLS where the server has it, and verifies as sslmode says', async () => {
    const cwd = scratch();
    const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=db -out cert -keyout key';
    execFileSync('openssl', `${request} -addext subjectAltName=IP:127.0.0.1`.split(' '), { cwd, stdio: 'ignore' });
    const secured = await startPostgres({ tls: { cert: join(cwd, 'cert'), key: join(cwd, 'key') } });
    onTestFinished(() => secured.remove());
    const isEncrypted = async (parameters: string) =>
      (await read('SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()', secured.url + parameters))[0].ssl;
    const modes = ['', '?sslmode=require', `?sslmode=verify-full&sslrootcert=${cwd}/cert`, '?sslmode=disable'];
    expect(await Promise.all(modes.map(isEncrypted))).toEqual([true, true, true, false]);
    await expect(isEncrypted('?sslmode=verify-full')).rejects.toThrow('self-signed certificate');
  });
});
