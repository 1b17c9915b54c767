import { distance } from 'contraflow';
import { testService } from 'contraflow/testing';
import { latLngToCell } from 'h3-js';
import { expect, test } from 'vitest';
import filtering from '../../src/services/filtering-correction.js';
import type { CameraSighting, Detection } from '../../src/services/traffic/records.js';
import { normals, rms } from '../support/noise.js';

const DEGREE = 111_195.08;
const at = (east: number, north: number) => ({ lat: 60 + north / DEGREE, lon: 25 + (2 * east) / DEGREE });

function detection(second: number, east: number, north = 0, more = {}): Detection {
  const place = at(east, north);
  const cell = latLngToCell(place.lat, place.lon, 11);
  return { type: 'detection', source: 'probe', vehicle: 'v', time: second * 1000, ...place, cell, ...more };
}

const sighting = (second: number, east: number, more = {}) => ({
  camera: 'c',
  vehicle: 'v',
  time: second * 1000,
  ...at(east, 0),
  ...more,
});

async function run(records: (Detection | CameraSighting)[], params = {}) {
  const driver = testService(filtering, { params });
  await driver.send(records);
  expect(driver.deadLetters).toEqual([]);
  return driver;
}

/** Ten minutes of stopping, starting and turning. */
function drive() {
  let [east, north] = [0, 0];
  return Array.from({ length: 600 }, (_, second) => {
    const [speed, turn] = [Math.max(0, 7 + 9 * Math.sin(second / 12)), 2 * Math.sin(second / 25)];
    east += speed * Math.sin(turn);
    north += speed * Math.cos(turn);
    return { second, east, north, speed, heading: ((turn * 180) / Math.PI + 360) % 360 };
  });
}

test.each([1, 2, 3])('it lowers the error of a noisy track (seed %d)', async (seed) => {
  const [noise, truth] = [normals(seed), drive()];
  const errorOf = (fixes: Detection[]) => rms(fixes.map((fix, n) => distance(fix, at(truth[n].east, truth[n].north))));
  const bare = truth.map(({ second, east, north }) => detection(second, east + 5 * noise(), north + 5 * noise()));
  const full = bare.map((fix, n) => ({
    ...fix,
    speed: Math.max(0, truth[n].speed + 0.3 * noise()),
    heading: truth[n].heading + 3 * noise(),
  }));
  const [fromBare, fromFull] = [(await run(bare)).output, (await run(full)).output];
  expect(errorOf(fromBare)).toBeLessThan(0.8 * errorOf(bare));
  expect(errorOf(fromFull)).toBeLessThan(0.5 * errorOf(bare));
  expect(fromFull.map(({ cell }) => cell)).toEqual(fromFull.map(({ lat, lon }) => latLngToCell(lat, lon, 11)));
});

test('a second position moves the estimate by the gain of a worked example', async () => {
  // The variance is 25 + 900 + 9/3 = 928 before the measurement, whose own is 25.
  const { output } = await run([detection(0, 0), detection(1, 10)], { acceleration: 3 });
  expect(distance(output[1], at(0, 0))).toBeCloseTo((10 * 928) / 953, 3);
  expect(output[1]).toMatchObject({ accuracy: expect.closeTo(Math.sqrt((928 * 25) / 953), 9) });
  expect(output[0]).not.toHaveProperty('speed');
});

test('a jump is bridged, but believed when it lasts', async () => {
  const norths = [0, 0, 0, 900, 0, 900, 900, 900];
  const { output } = await run(norths.map((north, n) => detection(n, 10 * n, north, { speed: 10, heading: 90 })));
  expect(output.map((fix) => 'outlier' in fix)).toEqual([false, false, false, true, false, true, true, false]);
  expect(distance(output[3], at(30, 0))).toBeLessThan(0.1);
  expect(distance(output[7], at(70, 900))).toBeLessThan(0.1);
});

test('a sighting counts by its precision, once, and not before its time', async () => {
  const fused = await run([sighting(0, 0), sighting(0, 0), sighting(9, 500), detection(0, 14.5)]);
  expect(fused.output).toHaveLength(1);
  expect(distance(fused.output[0], at(0, 0))).toBeCloseTo((14.5 * 4) / 29, 3);
  const seen = detection(0, 0, 0, { source: 'camera', camera: 'c' });
  expect((await run([sighting(0, 0), seen])).output).toMatchObject([{ accuracy: 2 }]);
  expect((await run([seen, sighting(0, 0)])).skipped).toEqual({ superseded: 1 });
});

test('a camera that runs ahead does not stop the correction of a probe', async () => {
  const ahead = (second: number) => detection(second, 900, 0, { source: 'camera', camera: 'c' });
  const { output } = await run([ahead(40), detection(0, 0), ahead(41), detection(1, 10)], { acceleration: 3 });
  expect(output[2]).toEqual(ahead(41));
  expect(distance(output[3], at(0, 0))).toBeCloseTo((10 * 928) / 953, 3);
});

test('sightings that are of no use are counted', async () => {
  const faults = [{ confidence: 0.2 }, { lat: null }, { vehicle: undefined }];
  const { skipped } = await run(faults.map((fault) => sighting(0, 0, fault)));
  expect(skipped).toEqual({ 'low-confidence': 1, 'no-position': 1, 'no-identity': 1 });
});

test('an old detection passes unchanged, a gap starts afresh, and a track expires', async () => {
  const driver = await run([detection(5, 0), detection(1, 70), detection(100, 9000)]);
  expect(driver.output.slice(1)).toEqual([detection(1, 70), { ...detection(100, 9000), accuracy: 5 }]);
  await driver.advanceBy('3m');
  expect(driver.keys).toBe(0);
});

test('a track crosses the date line', async () => {
  const fixes = [179.9999, -179.9999, -179.9997].map((lon, n) => ({ ...detection(n, 0), lon }));
  const { output } = await run(fixes);
  expect(Math.max(...output.map((fix, n) => distance(fix, fixes[n])))).toBeLessThan(1);
});
