/** Queries in the real runtime, on two workers with several replicas, where a wrong key would split a group. */

import { describe, expect, test } from 'vitest';
import { noRealData, realData } from '../support/real-data.js';
import { ndjson, readLines, runToEnd } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { dice, drawInput, loadInput } from './support/drawn-input.js';
import { QueryDrawer } from './support/drawn-queries.js';
import { difference, either, interval, openOracle, ours, sessions, windows } from './support/oracle.js';

const oracle = await openOracle();

/** `by` names the columns that tell rows apart. A query may read those before it. */
type Queries = Record<string, { text: string; by: string[]; updates?: boolean }>;

/** Gives how many rows were compared. */
async function expectSame(workflow: object, queries: Queries, files: Record<string, string> = {}) {
  const each = (make: (name: string) => [string, object]) => Object.fromEntries(Object.keys(queries).map(make));
  const services = each((name) => [name, { sql: ours(queries[name].text), replicas: 3 }]);
  const sinks = each((name) => [`${name}_out`, { from: name, type: 'file', path: `./${name}.ndjson` }]);
  const folder = scratch({ ...files, 'workflow.yaml': JSON.stringify({ ...workflow, services, sinks }) });
  const status = await runToEnd(folder);
  expect(status.services.filter(({ deadLetters }) => deadLetters > 0)).toEqual([]);
  const counts: number[] = [];
  for (const [name, { text, by, updates }] of Object.entries(queries)) {
    await oracle.rows(`CREATE OR REPLACE TABLE ${name} AS ${text}`);
    const rows = readLines(folder, `${name}.ndjson`);
    const latest = new Map(
      rows.map((row, at) => [updates ? JSON.stringify(by.map((column) => row[column])) : at, row]),
    );
    expect(difference([...latest.values()], await oracle.rows(`FROM ${name}`), by), ours(text)).toBeUndefined();
    counts.push(latest.size);
  }
  return counts;
}

const ROUNDS = Math.ceil(Number(process.env.SEEDS ?? 1) / 50);

test.each(Array.from({ length: ROUNDS }, (_, seed) => seed))(
  'drawn queries give what DuckDB gives, seed %i',
  async (seed) => {
    const own = dice(seed + 7);
    const input = drawInput(own, 90);
    await loadInput(oracle, input);
    const drawer = new QueryDrawer(own, input);
    const queries: Queries = {};
    for (let at = 0; at < 18; at++) {
      const rows = at % 3 === 0 ? drawer.windowed(own.int(1, 2)) : drawer.stream(own.int(1, 3));
      queries[`q${at}`] = { text: drawer.text(rows), by: ['id'], updates: rows.updates };
      if (at % 3 > 0) continue;
      const next = drawer.after({ ...rows, from: `q${at}` });
      queries[`after${at}`] = { text: drawer.text(next), by: ['id'], updates: next.updates };
    }
    // One is sorted as it is read, and the other comes in disorder.
    const sources = {
      a: { type: 'file', path: './a.ndjson', time: 'time', lateness: `${7 * input.unit}ms` },
      b: { type: 'file', path: './b.ndjson', time: 'time' },
    };
    const tables = { t: { type: 'file', path: './t.json', key: 'id' } };
    const files = { 'a.ndjson': ndjson(input.a), 'b.ndjson': ndjson(input.b), 't.json': JSON.stringify(input.t) };
    const counts = await expectSame({ sources, tables }, queries, files);
    expect(counts.filter(Boolean).length).toBeGreaterThan(counts.length / 2);
  },
);

const distance = (points: string) => either(`distance(${points})`, `metres(${points})`);

describe.skipIf(noRealData)('real feeds', () => {
  test('a day of buses in Austin', async () => {
    const path = realData('austin/buses.csv');
    await oracle.run(
      `CREATE TABLE buses AS SELECT * REPLACE (epoch_ms(timestamp) AS timestamp) FROM read_csv('${path}')`,
    );
    const within = (grid) => windows('buses', 'timestamp', { ...grid, zone: 'America/Chicago' });
    const counts = await expectSame(
      { sources: { buses: { type: 'file', path, time: 'timestamp' } } },
      {
        routes: {
          text: `SELECT route_id, window_start, count(DISTINCT vehicle_id) AS buses, avg(speed) AS speed,
                   percentile_cont(0.85) WITHIN GROUP (ORDER BY speed) AS fast, count(*) FILTER (WHERE speed = 0) AS standing
                 FROM ${within({ size: 3_600_000 })} WHERE latitude <> 0 GROUP BY route_id, window_start HAVING count(*) > 10`,
          by: ['route_id', 'window_start'],
        },
        busiest: {
          text: `SELECT * FROM (SELECT route_id, window_start, buses,
                   row_number() OVER (PARTITION BY window_start ORDER BY buses DESC, route_id) AS place FROM routes)
                 WHERE place <= 3`,
          by: ['window_start', 'place'],
        },
        shifts: {
          text: `SELECT vehicle_id, window_start, window_end, count(*) AS fixes, stddev(speed) AS spread
                 FROM ${sessions('buses', 'timestamp', 600_000, ['vehicle_id'])} GROUP BY vehicle_id, window_start, window_end`,
          by: ['vehicle_id', 'window_start'],
        },
        driven: {
          text: `WITH legs AS (
                   SELECT vehicle_id, timestamp, ${distance('latitude, longitude, lag(latitude) OVER w, lag(longitude) OVER w')} AS leg
                   FROM buses WHERE latitude <> 0 AND route_id > 800
                   WINDOW w AS (PARTITION BY vehicle_id ORDER BY timestamp, latitude, longitude))
                 SELECT vehicle_id, window_start, sum(leg) / 1000 AS km
                 FROM ${windows('legs', 'timestamp', { size: 86_400_000, zone: 'America/Chicago' })} GROUP BY vehicle_id, window_start`,
          by: ['vehicle_id', 'window_start'],
        },
        bunched: {
          text: `WITH rapid AS (SELECT * FROM buses WHERE route_id = 801)
                 SELECT a.vehicle_id, b.vehicle_id AS other, a.timestamp, b.timestamp - a.timestamp AS lead
                 FROM rapid a JOIN rapid b ON a.trip_headsign = b.trip_headsign AND a.vehicle_id < b.vehicle_id
                   AND abs(a.timestamp - b.timestamp) <= ${interval(60_000)}
                 WHERE ${distance('a.latitude, a.longitude, b.latitude, b.longitude')} < 300`,
          by: ['vehicle_id', 'other', 'timestamp', 'lead'],
        },
      },
    );
    expect(Math.min(...counts)).toBeGreaterThan(10);
  });

  test('the fleet of Helsinki, and an hour of a tram and a bus', async () => {
    const [capture, csv] = ['fleet-burst-v1.capture', 'one-hour.csv.gz'].map((name) => realData(`helsinki/${name}`));
    await oracle.run(`
      CREATE TABLE fleet AS SELECT epoch_ms((j ->> 'tst')::TIMESTAMPTZ) AS time, (j ->> 'spd')::DOUBLE AS speed, nullif(split_part(line, '/', 9), '') AS route
      FROM (SELECT line, line[strpos(line, ' {'):]::JSON -> 'VP' AS j
            FROM (SELECT unnest(string_split(trim(content, chr(10)), chr(10))) AS line FROM read_text('${capture}')));
      CREATE TABLE fixes AS SELECT column38 AS time, column39 AS vehicle, column30 AS speed FROM read_csv('${csv}', header = false)`);
    const sources = {
      fleet: { type: 'file', path: capture, format: 'capture', profile: 'hfp' },
      fixes: { type: 'file', path: csv, format: 'csv', fields: { time: '38', vehicle: '39', speed: '30' } },
    };
    const counts = await expectSame(
      { sources },
      {
        moving: {
          text: `SELECT route, window_start, count(*) AS fixes, avg(speed) AS speed
                 FROM ${windows('fleet', 'time', { size: 2000 })} WHERE speed > 0 GROUP BY route, window_start HAVING count(*) > 3`,
          by: ['route', 'window_start'],
        },
        fastest: {
          text: 'SELECT route, count(*) AS fixes, max(speed) AS top FROM fleet GROUP BY route',
          by: ['route'],
          updates: true,
        },
        smoothed: {
          text: `SELECT vehicle, time, avg(speed) OVER (w RANGE ${interval(300_000)} PRECEDING) AS recent, rank() OVER w AS place
                 FROM fixes WINDOW w AS (PARTITION BY vehicle ORDER BY time)`,
          by: ['vehicle', 'time'],
        },
        halts: {
          text: `SELECT vehicle, window_start, window_end, count(DISTINCT time) AS seconds
                 FROM ${sessions('fixes', 'time', 5000, ['vehicle'], 'speed < 0.5')} WHERE speed < 0.5
                 GROUP BY vehicle, window_start, window_end`,
          by: ['vehicle', 'window_start'],
        },
        sliding: {
          text: `SELECT vehicle, window_end, median(speed) AS speed
                 FROM ${windows('fixes', 'time', { size: 300_000, hop: 60_000, zone: 'Europe/Helsinki' })} GROUP BY vehicle, window_end`,
          by: ['vehicle', 'window_end'],
        },
      },
    );
    expect(Math.min(...counts)).toBeGreaterThan(10);
  });
});
