import { testService } from 'contraflow/testing';
import { expect, test } from 'vitest';
import type { ModelledTraffic, SignalPlan } from '../../src/services/traffic/records.js';
import prediction from '../../src/services/traffic-prediction.js';
import { normals, rms } from '../support/noise.js';

function windowOf(n: number, speed: number, more = {}) {
  const when = { start: n * 60_000, time: (n + 1) * 60_000 };
  const measures = { speed, vehicles: 10, metres: 200 * speed, seconds: 200 };
  return { type: 'traffic-model', cell: 'c', direction: 'E', ...when, ...measures, ...more } as ModelledTraffic;
}

test.each([0, 0.8])('it comes near the best possible error on a series with persistence %d', async (persistence) => {
  const noise = normals(3);
  const speeds = [12];
  while (speeds.length < 1500) speeds.push(12 + persistence * (speeds[speeds.length - 1] - 12) + noise());
  const driver = testService(prediction, { params: { memory: 200 } });
  await driver.send(speeds.map((speed, n) => windowOf(n, speed)));
  // The noise, of deviation 1, cannot be forecast.
  expect(rms(speeds.slice(1).map((speed, n) => driver.output[n].speed - speed))).toBeCloseTo(1, 1);
  expect(Math.abs(driver.output[1499].persistence - persistence)).toBeLessThan(0.12);
});

test('a forecast returns towards the usual speed of that time of week', async () => {
  const driver = testService(prediction, { params: { steps: 2 } });
  await driver.send(windowOf(0, 4, { baseline: { basis: 'week', speed: { mean: 12 } } }));
  expect(driver.output).toMatchObject([{ time: 60_000, forecastTime: 180_000, currentSpeed: 4, speed: 12 - 8 / 4 }]);
});

test('a shorter green lowers the forecast of its direction only, across a restart', async () => {
  const phases = (green: number) => [{ directions: ['E'], flow: 0, saturationFlow: 1800, green }];
  const plan = (green: number) => ({ type: 'signal-plan', cell: 'c', cycle: 60, phases: phases(green) }) as SignalPlan;
  const both = (n: number) => [windowOf(n, 10), windowOf(n, 10, { direction: 'N' })];
  const driver = testService(prediction);
  await driver.send([plan(40), ...both(0), plan(20)]);
  driver.restart();
  await driver.send(both(1));
  // The delay rises from 3 s to 12 s, so 2,000 m take 290 s. Half of that change is believed at first.
  expect(driver.output.map(({ speed }) => speed)).toEqual([10, 10, expect.closeTo((10 + 2000 / 290) / 2, 9), 10]);
});

test('an old window is counted, and a quiet cell is forgotten', async () => {
  const driver = testService(prediction);
  await driver.send([windowOf(1, 10), windowOf(0, 3)]);
  expect(driver.skipped).toEqual({ 'out-of-order': 1 });
  await driver.advanceBy('2h');
  expect(driver.keys).toBe(0);
});
