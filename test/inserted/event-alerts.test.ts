import { testService } from 'contraflow/testing';
import { expect, test } from 'vitest';
import alerts from '../../src/services/event-alerts.js';
import type { ModelledTraffic } from '../../src/services/traffic/records.js';

const WINDOW = 30_000;
const baselineOf = (more = {}) => ({
  basis: 'recent',
  samples: 30,
  speed: { mean: 10, deviation: 2 },
  stop: { mean: 100, deviation: 10 },
  ...more,
});
const at = (...speeds: number[]) => speeds.map((speed) => ({ speed }));
const standing = (seconds: number) => ({ longestStop: { vehicle: 'v', seconds, lat: 1, lon: 2, time: 200_000 } });

async function watch(windows: object[], common = {}) {
  const driver = testService(alerts);
  const road = { cell: 'c', direction: 'E', speed: 10, vehicles: 5, baseline: baselineOf(), ...common };
  await driver.send(
    windows.map((own, n) => ({ ...road, start: n * WINDOW, time: (n + 1) * WINDOW, ...own }) as ModelledTraffic),
  );
  return driver;
}

test('a slowdown starts and ends when the sum says so', async () => {
  // Three deviations low adds 2 a window, up to 5; the usual speed takes 1 away.
  const { output } = await watch(at(10, 4, 4, 4, 4, 10, 10, 10, 10, 10, 10));
  expect(output).toMatchObject([
    { event: 'slowdown', phase: 'start', since: WINDOW, time: 4 * WINDOW, expectedSpeed: 10 },
    { event: 'slowdown', phase: 'end', time: 10 * WINDOW },
  ]);
});

test.each([
  ['red lights', at(0, 12, 12, 0, 12, 12, 0, 12, 12, 0), {}],
  ['two slow vehicles', at(1, 1, 1, 1), { vehicles: 2 }],
  ['a road whose baseline is young', at(1, 1, 1, 1), { baseline: baselineOf({ samples: 10 }) }],
  ['a stop that is usual every week', [standing(120)], { baseline: baselineOf({ basis: 'week' }) }],
])('no alert is raised for %s', async (_, windows, common) => {
  expect((await watch(windows, common)).output).toEqual([]);
});

test('a long stop is announced once, and ends when the road falls silent', async () => {
  const driver = await watch([standing(79), standing(109), standing(139)]);
  expect(driver.take()).toMatchObject([{ event: 'stopped-vehicle', vehicle: 'v', time: 2 * WINDOW, since: 91_000 }]);
  await driver.advanceBy('5m');
  expect(driver.take()).toMatchObject([{ phase: 'end' }]);
  expect(driver.keys).toBe(0);
});
