import fc from 'fast-check';
import { afterEach, describe, expect, it, vi } from 'vitest';
import { EventLog } from '../../dashboard/fleet/event-log.js';
import { Events } from '../../src/api/fleet/events.js';
import { MapFeed } from '../../src/api/fleet/map-feed.js';
import { fixOf } from '../../src/api/fleet/positions.js';
import { cellIn } from '../../src/api/fleet/sampler.js';
import { readTrack, thinned } from '../../src/api/fleet/track.js';
import { wordingOf } from '../../src/api/fleet/wording.js';
import { noteSecrets } from '../../src/base/redaction.js';
import { start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';

afterEach(() => void vi.useRealTimers());

const T = Date.UTC(2025, 0, 1);

/** The list that the page keeps, with the routes' own code in the place of HTTP. */
async function listOf(workflow, views: string[], filter = {}) {
  const get = (path, query) => {
    const events = new Events(workflow, query);
    return path.endsWith('news') ? events.news(query.position) : events.page(query.cursor);
  };
  const log = new EventLog({ get }, views, filter);
  const load = async () => {
    for await (const _answer of log.load());
    return log.entries();
  };
  return { log, load, first: await load() };
}
const sentence = ({ title, facts, episode }) =>
  [title, facts.map(({ text }) => text).join(', '), episode?.outcome].filter(Boolean).join(' | ');

it('puts what the built-in services emit into words, with one entry for a start and its end', async () => {
  // North at 72 km/h through a zone, hard braking for 3 s, 7 min at rest, 20 min of silence, and a last fix.
  const speeds = [...Array(60).fill(20), 15, 10, 5, ...Array(420).fill(0)];
  let metres = 0;
  const fixes = speeds.map((speed, second) => {
    metres += speed;
    const cargoC = second >= 100 && second < 280 ? 9.5 : 4;
    return {
      vehicle: 'van',
      time: T + second * 1000,
      lat: 60 + metres / 111_195,
      lon: 25,
      speed,
      cargoC,
      ignition: true,
    };
  });
  fixes.push({ ...fixes[482], time: T + 482_000 + 1_200_000 });
  const folder = scratch({
    'fixes.ndjson': fixes.map((fix) => JSON.stringify(fix)).join('\n'),
    'zones.csv': 'id,lat,lon,radius\nDepot,60.0045,25,110\n',
    'workflow.yaml': `
sources: { in: { type: file, path: fixes.ndjson, time: time } }
tables: { zones: { type: file, path: zones.csv } }
services:
  speeding: { from: in, use: speeding, params: { limitKmh: 50 } }
  harsh: { from: in, use: harsh-driving }
  idling: { from: in, use: idling }
  visits: { from: in, use: geofence, tables: zones }
  silence: { from: in, use: silent-vehicle }
  cargo-too-warm: { from: in, use: alert, params: { when: cargoC > 8, for: 1m } }
  quick: { from: in, use: alert, params: { when: speed > 19 } }
sinks:
  alerts: { type: view, key: vehicle, show: alerts, from: [speeding, harsh, idling, visits, silence, cargo-too-warm, quick] }
`,
  });
  const { workflow, runtime } = await start(folder, { workers: 1 });
  await runtime.finished;
  expect((await listOf(workflow, ['alerts'])).first.map(sentence).sort()).toEqual([
    'Cargo too warm | cargo 9.5 °C | Lasted 3 min, and ended with cargo 4 °C',
    'Entered Depot',
    'Harsh braking | From 72 to 18 km/h in 3 s, 5.0 m/s²',
    'Idling | Standing with the engine on for 5 min | Lasted 6 min',
    'Left Depot | After 11 s',
    'Quick | speed 72 km/h | Lasted 60 s, and ended with speed 54 km/h',
    'Silent | No signal for 10 min, ignition was on | Back after 20 min',
    'Speeding | 72 km/h where the limit is 50 km/h | Lasted 60 s, at up to 72 km/h',
  ]);
  // Only the start has these words, and it must not seem to be still going on.
  expect((await listOf(workflow, ['alerts'], { search: 'ignition was' })).first.map(sentence)).toEqual([
    'Silent | No signal for 10 min, ignition was on | Back after 20 min',
  ]);
});

it.each([
  [{ vehicle: 'a', speed: 30, alarm: 0 }, 'My rule | speed 108 km/h, alarm 0'],
  [{ type: 'low_fuel', fuel_pct: '7', odometer: 123_456 }, 'Low fuel | fuel 7%, odometer 123.46 km'],
  [
    { alert: 'SOS', door: true, message: 'Call me', io: { batteryV: 11.25 } },
    'SOS | Call me, door: yes, io battery 11.25 V',
  ],
  [{ type: 'speeding-start', kmh: 93.4, tags: ['a'] }, 'Speeding start | speed 93 km/h, tags: ["a"]'],
  [{ type: 'door-end', start: T - 300_000, distanceM: 2540 }, 'Door | distance 2.5 km | Lasted 5 min'],
  [{ type: 'constructor', toString: null, waitS: 7500 }, 'Constructor | wait 2 h 5 min'],
  [
    {
      type: 'traffic-alert',
      event: 'slowdown',
      phase: 'start',
      direction: 'N',
      since: T,
      speed: 2.5,
      expectedSpeed: 10,
    },
    'Slow traffic | Traffic heading N moves at 9 km/h, usually 36 km/h',
  ],
])('words %j', (record, words) => {
  expect(sentence(wordingOf(record, T, { name: 'my-rule' }))).toBe(words);
});

it("leaves a record's times for the browser to write", () => {
  expect(wordingOf({ window_start: T, count: T }, T, { name: 'x' }).facts).toEqual([
    { text: 'window start', time: T },
    { text: `count ${T}` },
  ]);
});

it('pages through several views in order, searches all of them, and places an alert by its vehicle', async () => {
  const { workflow, send, settled } = await start(
    scratch({
      'workflow.yaml': `
sources: { in: { type: http, time: time }, rare: { type: http, time: time }, fixes: { type: http, time: time } }
sinks:
  many: { type: view, from: in, key: plate, show: alerts }
  few: { type: view, from: rare, key: id, show: alerts }
  positions: { type: view, from: fixes, key: plate, show: positions }`,
    }),
    { workers: 1 },
  );
  const many = Array.from({ length: 1200 }, (_none, n) => ({ plate: `P${n % 3}`, time: T + n * 1000, n: `n${n}x` }));
  noteSecrets(['HiddenWord-77']);
  await send(many);
  await send([{ id: 1, vehicle: 'P1', time: T + 500, type: 'HiddenWord-77' }], 'rare');
  await send(
    [0, 1, 2].map((n) => ({ plate: 'P1', time: T + n * 1000, lat: 60 + n, lon: 25 })),
    'fixes',
  );
  await settled();

  const { log, load, first } = await listOf(workflow, ['few', 'many']);
  expect(first.map(({ time }) => time)).toEqual(
    many
      .map(({ time }) => time)
      .reverse()
      .slice(0, 100),
  );
  await send([{ plate: 'P0', time: T - 1000 }]);
  await settled();
  log.wanted = 5000;
  expect([(await load()).length, log.hasOlder]).toEqual([1202, false]);

  expect((await listOf(workflow, ['few', 'many'], { search: 'N1X' })).first).toMatchObject([
    { vehicle: 'P1', lat: 61 },
  ]);
  const own = (await listOf(workflow, ['few', 'many'], { vehicle: 'P1', since: T, until: T + 2000 })).first;
  expect(own).toMatchObject([{ time: T + 1000 }, { time: T + 500, lat: 60 }]);
  expect(JSON.stringify(own)).not.toMatch(/hidden/i);
  const track = await readTrack(workflow, { view: 'positions', vehicle: 'P1', since: T + 1 });
  expect(track.points.map(({ lat }) => lat)).toEqual([61, 62]);
});

it.each([true, false])("goes by the records' own time if the source maps none (views: %s)", async (hasViews) => {
  const sinks = `
services: { fast: { sql: "SELECT vehicle, time FROM buses WHERE speed > 30" } }
sinks:
  positions: { type: view, from: buses, key: vehicle, show: positions }
  alerts: { type: view, from: fast, key: vehicle, show: alerts }`;
  const flow = `sources: { buses: { type: http }, other: { type: http } }${hasViews ? sinks : ''}`;
  const { workflow, send, settled } = await start(scratch({ 'workflow.yaml': flow }), { workers: 1 });
  const feed = new MapFeed(workflow, () => {});
  if (!hasViews) await feed.read(0);
  const now = Math.floor(Date.now() / 1000) * 1000;
  const old = now - 10_800_000;
  await send(
    [
      { vehicle: 'live', time: now - 1000, lat: 60, lon: 25 },
      { vehicle: 'live', time: now - 600_000, lat: 59, lon: 25 },
      { vehicle: 'live', time: now },
      { vehicle: 'old', time: old / 1000, lat: 61, lon: 25, speed: 40 },
      { vehicle: 'trailer', time: new Date(old).toISOString(), cargoC: 4 },
    ],
    'buses',
  );
  await settled();
  await until(async () => (await feed.read(0)).vehicles.length === 3);
  const { vehicles, untimed } = await feed.read(0);
  feed.close();
  expect(untimed).toEqual(['buses']);
  expect(vehicles).toEqual([
    { id: 'live', time: now - 1000, lat: 60, lon: 25 },
    { id: 'old', time: old, lat: 61, lon: 25, speed: 40 },
    { id: 'trailer', time: old },
  ]);
  if (!hasViews) return;

  const [then, lately] = [{ since: old - 900_000, until: old + 900_000 }, { since: now - 3_600_000 }];
  const track = async (vehicle, period) =>
    (await readTrack(workflow, { view: 'positions', vehicle, ...period })).points.flatMap(({ lat }) => lat ?? []);
  const alerts = async (period) => (await listOf(workflow, ['alerts'], { vehicle: 'old', ...period })).first;
  expect([await track('old', then), await track('old', lately), await track('live', lately)]).toEqual([
    [61],
    [],
    [59, 60],
  ]);
  expect([await alerts(then), await alerts(lately)]).toMatchObject([[{ time: old, lat: 61 }], []]);
});

it("thins a track, and keeps its ends and each sensor's extremes", () => {
  const readings = fc.array(fc.integer({ min: -50, max: 50 }), { minLength: 1, maxLength: 300, size: 'max' });
  const check = (values: number[], stepMs: number) => {
    const points = values.map((cargoC, time) => ({ time, lat: 60 + time / 1000, lon: 25, sensors: { cargoC } }));
    const kept = thinned(points, stepMs);
    const range = (all: number[]) => [Math.min(...all), Math.max(...all)];
    expect(range(kept.map(({ sensors }) => sensors.cargoC))).toEqual(range(values));
    expect([kept[0], kept.at(-1)]).toEqual([points[0], points.at(-1)]);
    expect(kept.length).toBeLessThanOrEqual(5 * Math.ceil(values.length / stepMs));
  };
  fc.assert(fc.property(readings, fc.integer({ min: 1, max: 100 }), check), { seed: 20, numRuns: 50 });
});

describe('the map of a workflow with no views', () => {
  it('finds vehicles and cells by their fields', () => {
    expect(fixOf('7', T, { position: { latitude: '60.1', lng: 24.9 } })).toEqual({
      id: '7',
      time: T,
      lat: 60.1,
      lon: 24.9,
    });
    for (const lat of [0, 91, '', null, 'north'])
      expect(fixOf('a', T, { lat, lon: lat === 0 ? 0 : 1 })).toBeUndefined();
    expect(cellIn({ cell: '891126d3067ffff', level: 'slow' })).toMatchObject({ level: 'slow' });
    expect(cellIn({ cell: 'tower 4', level: 'slow' })).toBeUndefined();
  });

  it('shows no fix that cleaning rejects', async () => {
    const flow = `
sources: { in: { type: http, time: time, lateness: 0s } }
services: { cleaning: { from: in, use: cleaning } }`;
    const { workflow, send, service } = await start(scratch({ 'workflow.yaml': flow }), { workers: 1 });
    const feed = new MapFeed(workflow, () => {});
    await feed.read(0);
    const now = Date.now();
    const fix = (vehicle, ago, lat) => ({ vehicle, time: now - ago, lat, lon: 25 });
    await send([fix('a', 3000, 60), fix('a', 2000, 10), fix('b', 0, 61)]);
    await until(async () => service('cleaning').skipped['impossible jump']);
    const seen = await until(async () => (await feed.read(0)).vehicles.find(({ id }) => id === 'a'));
    expect(seen).toMatchObject({ time: now - 3000, lat: 60 });
    feed.close();
  });

  it('samples a bounded share of a fast feed, and nothing once nobody looks', async () => {
    vi.useFakeTimers();
    const listeners = new Set();
    const tap = (_node, listener) => {
      listeners.add(listener);
      return () => listeners.delete(listener);
    };
    const closed = vi.fn();
    const graph = () => ({ nodes: [{ name: 'in', kind: 'source', from: [] }] });
    const feed = new MapFeed({ graph, tap, source: () => ({}), views: { list: () => [] } }, closed);
    let taken = 0;
    for (let step = 0; step < 6000; step++) {
      if (step % 200 === 0) await feed.read(0);
      for (const listener of [...listeners]) {
        listener(Array.from({ length: 200 }, () => ({ id: '', time: 0, value: { vehicle: taken++, lat: 1, lon: 1 } })));
      }
      vi.advanceTimersByTime(10);
    }
    // 500 a second for a minute, and each rest is within a quarter of its due.
    expect(taken).toBeGreaterThan(30_000 / 1.3);
    expect(taken).toBeLessThan(30_000 / 0.7);
    const { vehicles, cursor } = await feed.read(0);
    expect(vehicles).toHaveLength(10_000);
    expect((await feed.read(cursor)).vehicles).toEqual([]);
    vi.advanceTimersByTime(6000);
    expect([listeners.size, vi.getTimerCount(), closed.mock.calls.length]).toEqual([0, 0, 1]);
  });
});
