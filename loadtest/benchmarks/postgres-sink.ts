/** Trips from a file into a real PostgreSQL, timed from start to stop, beside `pg` alone with the rows in memory. */
import assert from 'node:assert/strict';
import pg from 'pg';
import { startPostgres } from '../../test/support/postgres.js';
import { report } from '../support/report.js';
import { start, workbench } from '../support/workbench.js';

const ROWS = 300_000;
/** About as many as the outbox gives the sink at once. */
const BATCH = 5000;

const trips = Array.from({ length: ROWS }, (_, index) => ({
  vehicle: `van-${index % 300}`,
  start: 1_700_000_000_000 + index * 1000,
  lat: 60.171691,
  lon: 24.941684,
  distanceM: index,
  endedBy: 'stop',
}));
const lines = trips.map((trip) => `${JSON.stringify(trip)}\n`).join('');
const server = await startPostgres({ durable: true });

async function rateOf(keyed: boolean, write: (keyed: boolean) => Promise<number>): Promise<number> {
  await server.query(`DROP TABLE IF EXISTS trips; CREATE TABLE trips (vehicle text, start timestamptz, lat float8,
    lon float8, distance_m float8, ended_by text ${keyed ? ', PRIMARY KEY (vehicle, start)' : ''}); CHECKPOINT`);
  const began = await write(keyed);
  const seconds = (performance.now() - began) / 1000;
  const totals = await server.query('SELECT count(*)::int AS count, sum(distance_m) AS sum FROM trips');
  assert.deepEqual(totals, [{ count: ROWS, sum: (ROWS * (ROWS - 1)) / 2 }]);
  return ROWS / seconds;
}

/** One array for each column, which is the quickest insert that `pg` has. Gives the time at which it began. */
async function withPgAlone(keyed: boolean): Promise<number> {
  const began = performance.now();
  const client = new pg.Client(server.url);
  await client.connect();
  const changes = ['lat', 'lon', 'distance_m', 'ended_by'].map((name) => `${name} = excluded.${name}`);
  const sql = `INSERT INTO trips
    SELECT * FROM unnest($1::text[], $2::timestamptz[], $3::float8[], $4::float8[], $5::float8[], $6::text[])
    ${keyed ? `ON CONFLICT (vehicle, start) DO UPDATE SET ${changes}` : ''}`;
  for (let at = 0; at < ROWS; at += BATCH) {
    const rows = trips.slice(at, at + BATCH).map((trip) => ({ ...trip, start: new Date(trip.start).toISOString() }));
    const fields = Object.keys(rows[0]) as (keyof (typeof rows)[0])[];
    const columns = fields.map((field) => rows.map((row) => row[field]));
    await client.query(sql, columns);
  }
  await client.end();
  return began;
}

async function withSink(keyed: boolean): Promise<number> {
  const key = keyed ? ['vehicle', 'start'] : undefined;
  const folder = workbench({
    'in.ndjson': lines,
    'workflow.json': JSON.stringify({
      name: 'postgres-sink',
      sources: { in: { type: 'file', path: 'in.ndjson', time: 'start' } },
      sinks: { db: { from: 'in', type: 'postgres', url: server.url, table: 'trips', key } },
    }),
  });
  const began = performance.now();
  const runtime = await start(folder, 1);
  await runtime.finished;
  await runtime.stop();
  return began;
}

try {
  for (const keyed of [false, true]) {
    const work = keyed ? 'upserts' : 'inserts';
    const [alone, sink] = [await rateOf(keyed, withPgAlone), await rateOf(keyed, withSink)];
    report(`${work}, pg alone`, alone, 'rows/s');
    report(`${work}, a whole run`, sink, 'rows/s', { atLeast: Math.min(20_000, alone * 0.8) });
    report(`${work}, a whole run against pg alone`, sink / alone, 'times');
  }
} finally {
  await server.remove();
}
