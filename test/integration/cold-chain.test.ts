import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import mqtt from 'mqtt';
import { expect, it, onTestFinished } from 'vitest';
import { sqlite3 } from '../databases/support.js';
import { startRun } from '../support/cli.js';
import { POSTGRES_PASSWORD, startPostgres } from '../support/postgres.js';
import { freePort, scratch } from '../support/scratch.js';

const START = Date.UTC(2026, 0, 1);
const VANS = ['van-1', 'van-2', 'van-3'];
const ROUND_S = 1200;
const at = (round: number, second: number) => new Date(START + (round * ROUND_S + second) * 1000);

/** In each round a van stands for 10 minutes and drives 6 km in the next 10. Its cargo is at 6 °C while it drives. */
function fixOf(round: number, second: number) {
  const metres = round * 6000 + Math.max(0, second - 600) * 10;
  return { ts: at(round, second), lat: 60 + metres / 111_195, lon: 25, temp: second > 600 ? 6 : -20 };
}

async function drive(port: number, round: number, from = 0, to = ROUND_S) {
  const client = await mqtt.connectAsync(`mqtt://127.0.0.1:${port}`, { reconnectPeriod: 0 });
  const sent = [];
  for (let second = from; second < to; second += 30) {
    const fix = JSON.stringify(fixOf(round, second));
    for (const van of VANS) sent.push(client.publishAsync(`fleet/${van}/telemetry`, fix, { qos: 1 }));
  }
  await Promise.all(sent);
  await client.endAsync();
}

async function project() {
  const [cwd, port] = [scratch(), await freePort()];
  cpSync('configs', cwd, { recursive: true, filter: (path) => !path.includes('.db') });
  return { cwd, port, env: { COLD_CHAIN_MQTT_PORT: String(port) } };
}

it('writes trips and alerts to SQLite as it is shipped', async () => {
  const { cwd, port, env } = await project();
  const run = await startRun(['cold-chain.yaml'], { cwd, env });
  await drive(port, 0);
  await drive(port, 1, 0, 600);
  const query = (sql: string) => sqlite3(join(cwd, 'cold-chain.db'), sql);
  const written = async (sink: string) => (await run.status()).workflows[0].sinks.find(({ name }) => name === sink).out;
  await run.waitFor(async () => (await written('trip-rows')) === 9 && (await written('alert-rows')) === 4);
  expect(query("select vehicle, plate, start, distance_m from trips where type = 'trip' order by 1")).toEqual(
    ['KLM-481', 'KLM-482', 'RST-107'].map((plate, van) => ({
      vehicle: VANS[van],
      plate,
      start: at(0, 600).toISOString(),
      distance_m: expect.closeTo(6000, -1),
    })),
  );
  expect(query('select vehicle, type, max_c, start from temperature_alerts order by 1')).toEqual([
    { vehicle: 'van-2', type: 'cold-again', max_c: 4, start: at(0, 630).toISOString() },
    { vehicle: 'van-3', type: 'cold-again', max_c: -15, start: at(0, 630).toISOString() },
  ]);
  expect(query('select vehicle from temperature_alerts where cargo_c > max_c and end_c <= max_c')).toHaveLength(2);
  expect((await run.status()).workflows[0].deadLetters).toBe(0);
});

it('holds each row once in PostgreSQL, through kills of the runtime and restarts of the database', async () => {
  const database = await startPostgres({ port: await freePort() });
  onTestFinished(() => database.remove());
  await database.query(`CREATE TABLE vans (id text, plate text, depot text, max_c numeric);
    INSERT INTO vans SELECT 'van-' || n, 'OLD-' || n, 'North', 4 FROM generate_series(1, 3) n`);
  const { cwd, port, env } = await project();
  const file = join(cwd, 'cold-chain.yaml');
  const switched = readFileSync(file, 'utf8').replace(/^.*\n( *)# (.*type: postgres.*)$/gm, '$1$2');
  // An upsert would hide a repeat, so one more sink has no key.
  const keyless = '  log: { <<: *database, from: named, table: trip_log }\n';
  writeFileSync(file, switched.replace('every: 30s', 'every: 100ms') + keyless);
  const logs = [];
  const begin = async () => {
    const started = await startRun([file], { env: { ...env, DATABASE_URL: database.url } });
    logs.push(started.output);
    return started;
  };
  let run = await begin();
  const status = async () => (await run.status()).workflows[0];

  await drive(port, 0);
  await database.kill();
  await drive(port, 1);
  await run.kill();
  // It starts in the outage, with the stored rows.
  run = await begin();
  await drive(port, 2, 0, 600);
  await run.waitFor(async () => (await status()).services.find(({ name }) => name === 'named').out === 18);
  expect((await status()).tables).toMatchObject([{ rows: 3, version: 1, problem: expect.stringContaining('connect') }]);
  await database.start();
  await database.query("UPDATE vans SET plate = replace(plate, 'OLD', 'NEW')");
  await run.waitFor(async () => (await status()).tables[0].version === 2);
  await drive(port, 2, 600);
  await run.kill();
  await database.stop();
  await database.start();
  run = await begin();
  await drive(port, 3, 0, 600);
  await run.waitFor(async () => {
    const { services, sinks } = await status();
    return services.find(({ name }) => name === 'named').out === 27 && sinks.every(({ pending }) => pending === 0);
  });
  expect((await status()).deadLetters).toBe(0);
  await run.stop();

  const expected = (rows: (round: number) => object[]) =>
    VANS.flatMap((vehicle) =>
      [0, 1, 2].flatMap((round) =>
        rows(round).map((row) => ({ vehicle, plate: vehicle.replace('van', round < 2 ? 'OLD' : 'NEW'), ...row })),
      ),
    );
  const rowsOf = (table: string) => database.query(`SELECT vehicle, plate, type, start FROM ${table} ORDER BY 1, 4, 3`);
  // A van is seen to have arrived at its first fix that has not moved.
  const stop = (round: number) => ({
    type: 'stop',
    start: expect.toSatisfy((time) => Math.abs(time - at(round, 0)) <= 30_000),
  });
  const trip = (round: number, type = 'trip') => ({ type, start: at(round, 600) });
  expect(await rowsOf('trips')).toEqual(expected((round) => [stop(round), trip(round)]));
  expect(await rowsOf('trip_log')).toEqual(expected((round) => [stop(round), trip(round), trip(round, 'trip-start')]));
  expect(await rowsOf('temperature_alerts')).toEqual(
    expected((round) => [{ type: 'cold-again', start: at(round, 630) }]),
  );
  expect(JSON.stringify(logs)).not.toContain(POSTGRES_PASSWORD);
});
