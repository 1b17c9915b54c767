import '../../src/app/connectors.js';
import { expect, test } from 'vitest';
import { joinCensus } from '../../src/formats/codec.js';
import { FieldWatch } from '../../src/formats/field-watch.js';

function censusOf(from: string | string[], ...records: unknown[]) {
  const watch = FieldWatch.ofMap({ vehicle: { from: 'id' }, kind: { value: 'van' }, speed: { from } });
  for (const record of records) watch.see(record);
  return watch.census();
}

test.each([
  ['sped', { speed: 1, seed2: 1 }, 'speed'],
  ['gps.sped', { gps: { speed: 1, lat: 2 } }, 'gps.speed'],
  ['kmh', { gps: { kmh: 1 } }, 'gps.kmh'],
  ['gps.knots', { knots: 1 }, 'knots'],
  ['speed', { spd: 1, sats: 9 }, 'spd'],
  ['speed', { 'Speed (km/h)': 1 }, 'Speed (km/h)'],
  ['velocity', { ground_speed: 1 }, 'ground_speed'],
  ['readings.kph', { readings: [{ kph: 1 }] }, 'readings.0.kph'],
])('for %s in %j it suggests %s', (from, record, meant) => {
  expect(censusOf(from, { id: 'a', ...record })?.unseen.map(({ message }) => message)).toEqual([
    `No record has had "${from}", which is mapped to speed. Did you mean "${meant}"?`,
  ]);
});

test('with nothing near, it lists the fields that are not mapped', () => {
  expect(censusOf('idd', { ID: 'a', fuel: 1 }, { id: 'b', cargo: { temp: 4 } })?.unseen[0].message).toBe(
    'No record has had "idd", which is mapped to speed. The fields that nothing maps are fuel, cargo.temp.',
  );
});

test('a field counts as seen in any one record, by a loose name, and as null', () => {
  const without = Array.from({ length: 250 }, () => ({ id: 'a' }));
  expect(censusOf('gps.speed', ...without, { GPS: { Speed: null } }, 'text')).toEqual({ records: 252, unseen: [] });
});

test('each of two paths is watched', () => {
  expect(censusOf(['date', 'clock'], { id: 'a', date: 1 })?.unseen.map(({ path }) => path)).toEqual(['clock']);
});

test('a field that one worker has seen stays seen, and the better advice is kept', () => {
  const [seen, bare, near] = [{ sped: 1 }, {}, { speed: 1 }].map((record) => censusOf('sped', { id: 'a', ...record }));
  expect(joinCensus(seen, near)).toEqual({ records: 2, unseen: [] });
  expect(joinCensus(near, seen).unseen).toEqual([]);
  expect(joinCensus(near, bare).unseen).toEqual(near.unseen);
  expect(joinCensus(bare, near).unseen).toEqual(near.unseen);
});
