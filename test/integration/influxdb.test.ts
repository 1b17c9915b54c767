import fc from 'fast-check';
import { afterAll, beforeAll, expect, it } from 'vitest';
import { ADMIN, type Influxdb, startInfluxdb } from '../support/influxdb.js';
import { ndjson, runToEnd, start, storedDeadLetters } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';

let influx: Influxdb;
beforeAll(async () => {
  influx = await startInfluxdb();
});
afterAll(() => influx.stop());

const T = Date.UTC(2026, 2, 4, 10);
const ISO = '2026-03-04T10:00:00Z';
const one = { workers: 1 };

function project(sink, records?, source = {}) {
  const workflow = {
    sources: { in: records ? { type: 'file', path: 'in.ndjson', ...source } : { type: 'http' } },
    sinks: { fixes: { from: 'in', type: 'influxdb', url: influx.url, ...ADMIN, ...sink } },
  };
  return scratch({ 'workflow.yaml': JSON.stringify(workflow), 'in.ndjson': ndjson(records ?? []) });
}

it('makes the database, keeps vehicles of one moment apart, and takes the same records again harmlessly', async () => {
  const database = 'my "fleet"; 1';
  const records = [
    { vehicle: 'a', time: T, speed: 20, pos: { lat: -60.5 }, door: true, driver: null, stops: [1, 2] },
    { vehicle: 7, time: T, speed: 20.5, note: 'ok' },
    { vehicle: 'a', time: T, type: 'enter', zone: 'north' },
    { vehicle: 'a', time: T, type: 'enter', zone: 'south' },
    { key: 'k', start: T, end: T + 1000, value: 1 },
    { key: 'k', start: T, end: T + 1000, value: 2, revised: true },
  ];
  await runToEnd(project({ database }, records), one);
  await runToEnd(project({ database }, records), one);
  const expected = [
    { time: ISO, vehicle: 'a', speed: 20, 'pos.lat': -60.5, door: true, stops: '[1,2]' },
    { time: ISO, vehicle: '7', speed: 20.5, note: 'ok' },
    { time: ISO, vehicle: 'a', type: 'enter', zone: 'north', count: 1 },
    { time: ISO, vehicle: 'a', type: 'enter', zone: 'south', count: 1 },
    { time: ISO, key: 'k', start: T, end: T + 1000, value: 2, revised: true },
  ];
  const rows = await influx.query('select * from fixes', database);
  expect(rows).toHaveLength(expected.length);
  expect(rows).toEqual(expect.arrayContaining(expected));
});

it('loses no record whose vehicle has an unusual name, or that has no time of its own', async () => {
  const buses = Array.from({ length: 2000 }, (_, n) => ({ bus: n, ts: T / 1000, type: 'fix' }));
  await runToEnd(project({ database: 'apart', measurement: 'a, b' }, buses, { time: 'ts' }), one);
  const within = `time >= '${ISO}' and time < '${ISO}' + 1ms`;
  expect(await influx.query(`select count(bus) from "a, b" where ${within}`, 'apart')).toMatchObject([{ count: 2000 }]);

  const { send, settled } = await start(project({ database: 'apart' }), one);
  await send(Array.from({ length: 50 }, (_, n) => ({ vehicle: 'a', n })));
  await settled();
  expect(await influx.query('select count(n) from fixes where time > now() - 1h', 'apart')).toMatchObject([
    { count: 50 },
  ]);
});

it('stores any text as it is, or makes a dead letter of a tag or name that the protocol cannot hold', async () => {
  const text = fc.string({ unit: fc.constantFrom(...'a ,="\\\n\t#\'ä😀'), minLength: 1, maxLength: 5 });
  const drawn = fc.sample(fc.tuple(text, text, text), { seed: 18, numRuns: 400 });
  const records = drawn.map(([van, name, value], n) => ({ van, time: T + n, n, [`f${n % 3 ? '' : name}`]: value }));
  records.push({ van: 'last', time: T + 999, n: 999 });
  const folder = project({ database: 'text', tags: 'van' }, records);
  await runToEnd(folder, one);
  const isWritable = (name) => !name.includes('\n') && !/\\([,= "]|$)/.test(name);
  const good = records.filter((record) => [record.van, ...Object.keys(record)].every(isWritable));
  expect(good.length).toBeGreaterThan(200);
  const withoutTime = ({ time: _, ...rest }) => rest;
  expect((await influx.query('select * from fixes', 'text')).map(withoutTime)).toEqual(good.map(withoutTime));
  const letters = await storedDeadLetters(folder);
  expect(letters).toHaveLength(records.length - good.length);
  for (const { error } of letters) expect(error).toMatch(/^InfluxDB cannot take .* line break or backslash/);
});

it('makes a dead letter of a field of another type, and writes the rest of its batch', async () => {
  const records = [1, 2, 'n/a', 4, true, 6].map((speed, n) => ({ vehicle: 'a', time: T + n, speed }));
  const folder = project({ database: 'types' }, records);
  await runToEnd(folder, one);
  expect((await influx.query('select speed from fixes', 'types')).map(({ speed }) => speed)).toEqual([1, 2, 4, 6]);
  const letters = await storedDeadLetters(folder);
  expect(letters.map(({ message }) => JSON.parse(message.payload).speed)).toEqual(['n/a', true]);
  expect(letters[0].error).toMatch(/field type conflict/);
});

it('waits out a wrong password, a missing right and an outage', async () => {
  const user = { username: 'van', password: 'the-vans-password' };
  const { workflow, send, settled } = await start(project({ database: 'waits', ...user }), one);
  const problem = (pattern) => until(() => pattern.test(workflow.status().sinks[0].problem ?? ''), String(pattern));
  await send([{ vehicle: 'a', time: T, n: 1 }]);
  await problem(/401 .*check "username" and "password"/);
  await influx.query(`create user van with password '${user.password}'`);
  await problem(/The database "waits" is missing, and cannot be made: .*403/);
  await influx.query('create database waits; grant write on waits to van');
  await settled();
  await influx.restart(async () => {
    await send([{ vehicle: 'a', time: T + 1, n: 2 }]);
    await problem(/ECONNREFUSED/);
  });
  await settled();
  expect((await influx.query('select n from fixes', 'waits')).map(({ n }) => n)).toEqual([1, 2]);
});
