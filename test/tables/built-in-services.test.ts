import { map } from 'rxjs';
import { describe, expect, it } from 'vitest';
import { defineService, lookup, zoneIndex } from '../../src/index.js';
import geofence from '../../src/services/geofence.js';
import speeding from '../../src/services/speeding.js';
import { testService, testWorkflow } from '../../src/testing/index.js';

const [lat, lon] = [60.17, 24.94];
const square = {
  type: 'Polygon',
  coordinates: [
    [
      [24, 60],
      [25, 60],
      [25, 61],
      [24, 61],
      [24, 60],
    ],
  ],
};
const START = Date.UTC(2026, 0, 1);
/** Due north, with a fix every ten seconds. */
const fixes = (from: number, count: number, kmh = 0, vehicle = '007') =>
  Array.from({ length: count }, (_, at) => {
    const seconds = (from + at) * 10;
    return { vehicle, time: START + seconds * 1000, lat: lat + (seconds * kmh) / 3.6 / 111_195, lon, speed: kmh / 3.6 };
  });
const told = (driver, field = 'zone') => driver.take().map((event) => `${event.type} ${event[field]}`);

describe('geofence', () => {
  it.each([
    ['a FeatureCollection', { type: 'FeatureCollection', features: [{ type: 'Feature', id: 'z', geometry: square }] }],
    [
      'a Feature by key',
      { z: { type: 'Feature', properties: { radius: 90 }, geometry: { type: 'Point', coordinates: [lon, lat] } } },
    ],
    ['a geometry by key', { z: square }],
    ['a column of objects', [{ id: 'z', type: 'depot', outline: square }]],
    ['a column of text', [{ id: 'z', st_asgeojson: JSON.stringify(square), lat: 0, lon: 0 }]],
    ['a circle', [{ id: 'z', geom: null, Latitude: '60.170000000000000001', lng: lon, radius_m: 50 }]],
  ])('takes a zone from %s', async (_what, fences) => {
    const driver = testService(geofence, { tables: { fences } });
    await driver.send(fixes(0, 3));
    expect([told(driver), driver.warnings, driver.deadLetters]).toEqual([['geofence-enter z'], [], []]);
  });

  it('follows the rows beside its params, and goes on past a bad row', async () => {
    const driver = testService(geofence, { params: { zones: square }, tables: { fences: [] } });
    await driver.send(fixes(0, 3));
    expect(told(driver)).toEqual(['geofence-enter 1']);
    await driver.setTable('fences', [
      { id: 'bad', geom: 'POLYGON((0 0))' },
      { id: 'yard', lat, lon, radius: 100 },
    ]);
    await driver.send(fixes(3, 3));
    expect(told(driver)).toEqual(['geofence-enter yard']);
    expect(driver.warnings).toEqual([
      expect.stringMatching(/"fences", a row is left out: the row "bad".*ST_AsGeoJSON/),
    ]);
    driver.restart();
    await driver.setTable('fences', []);
    await driver.send(fixes(6, 3));
    expect([told(driver), driver.deadLetters]).toEqual([['geofence-exit yard'], []]);
  });

  it('must be told which of several tables has the zones', async () => {
    const tables = { vans: [], fences: { z: square } };
    expect(() => testService(geofence, { tables })).toThrow('"zoneTable"');
    expect(() => testService(geofence, { tables, params: { zoneTable: 'fence' } })).toThrow('Did you mean "fences"?');
    const driver = testService(geofence, { tables, params: { zoneTable: 'fences' } });
    await driver.send(fixes(0, 3));
    expect(told(driver)).toEqual(['geofence-enter z']);
  });
});

describe('speeding', () => {
  it.each([
    [{ limit_kmh: 50 }, null, 50],
    [{ max_speed_mph: 30 }, null, 48.3],
    [{ limit_kmh: 50 }, 40, 40],
    [{ limit_kmh: 50 }, 80, 50],
    [undefined, 110, 110],
    [undefined, null, 100],
  ])('in the zone %j, with a limit of %j for the vehicle, holds it to %d', async (zone, own, limitKmh) => {
    const tables = { zones: zone ? [{ id: 'z', geometry: square, ...zone }] : [], vans: [{ id: '007', limit: own }] };
    const driver = testService(speeding, { tables, params: { vehicleTable: 'vans' } });
    await driver.send(fixes(0, 5, 130));
    expect([told(driver, 'limitKmh'), driver.warnings]).toEqual([[`speeding-start ${limitKmh}`], []]);
  });

  it('takes a new limit at once, and warns of a row with none', async () => {
    const zones = (limit: number) => [
      { id: 'z', geometry: square, limit },
      { id: 'bare', geometry: square },
    ];
    const driver = testService(speeding, { tables: { zones: zones(80) } });
    await driver.send(fixes(0, 5, 70));
    expect(driver.take()).toEqual([]);
    await driver.setTable('zones', zones(50));
    await driver.send(fixes(5, 5, 70));
    expect(told(driver)).toEqual(['speeding-start z']);
    expect(driver.warnings).toEqual([expect.stringContaining('zone "bare" has no limit')]);
  });
});

it('indexes zones once for each version of the rows', async () => {
  const indexes = new Set();
  const service = defineService({
    pipeline: (records$, { tables }) => records$.pipe(map(() => indexes.add(zoneIndex(tables.t)).size)),
  });
  const driver = testService(service, { tables: { t: { a: square } } });
  for (const rows of [{ a: square }, { a: square }, { b: square }]) {
    await driver.setTable('t', rows);
    await driver.send([1, 2]);
  }
  expect(driver.output).toEqual([1, 1, 1, 1, 2, 2]);
});

it('looks up in a live table, by its key or by another column', async () => {
  const looking = (options) =>
    testService(
      defineService({
        pipeline: (keys$, { tables }) =>
          keys$.pipe(
            lookup(tables.vans, { key: (key) => key, ...options }),
            map(([, row]) => row?.maxC ?? row?.max_c ?? 'none'),
          ),
      }),
      { tables: { vans: [{ id: 550, IMEI: '007', max_c: 4 }] } },
    );
  const [byKey, byColumn, lacking] = [{}, { column: 'imei', needs: ['maxC'] }, { needs: ['seats'] }].map(looking);
  for (const driver of [byKey, byColumn, lacking]) {
    await driver.send([550, '007']);
    await driver.setTable('vans', [{ id: 550, IMEI: '007', max_c: 6, seats: 2 }]);
    await driver.send([550, '007']);
  }
  expect(byKey.output).toEqual([4, 'none', 6, 'none']);
  expect(byColumn.output).toEqual(['none', 4, 'none', 6]);
  expect(lacking.output).toEqual([6, 'none']);
  expect(lacking.deadLetters.map(({ error }) => error)).toEqual(
    Array(2).fill(expect.stringContaining('no column "seats"')),
  );
});

it('runs the cold-chain workflow in the test kit, with rows that change', async () => {
  const driver = await testWorkflow('configs/cold-chain.yaml', {
    env: {},
    tables: { vans: [{ id: '007', plate: null, max_c: 10 }] },
  });
  const send = (from: number) =>
    driver.send(
      'fixes',
      fixes(from, 40).map(({ time }) => ({ ts: time, lat, lon, temp: 9 })),
      { topic: 'fleet/007/telemetry' },
    );
  await send(0);
  await driver.setTable('vans', [{ id: '007', plate: 'ABC-1', max_c: 4 }]);
  await send(40);
  await driver.end();
  const alert = { vehicle: '007', plate: 'ABC-1', maxC: 4, start: START + 400_000 };
  expect(driver.output('too-warm')).toEqual([
    { type: 'too-warm', ...alert, cargoC: 9, time: START + 700_000 },
    { type: 'no-readings', ...alert, endC: 9, time: START + 790_000 },
  ]);
  expect(driver.deadLetters).toEqual([]);
  await expect(driver.setTable('van', [])).rejects.toThrow('no table named "van"');
});
