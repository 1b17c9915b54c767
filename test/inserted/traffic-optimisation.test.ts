import { testService } from 'contraflow/testing';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import type { SignalPlan } from '../../src/services/traffic/records.js';
import optimisation from '../../src/services/traffic-optimisation.js';

function planOf(flows: number[]): SignalPlan {
  const phases = flows.map((flow, i) => ({
    name: `p${i}`,
    directions: [],
    flow,
    saturationFlow: 1800,
    flowRatio: flow / 1800,
    green: 25,
  }));
  const place = { junction: 'j', time: 0, lat: 0, lon: 0, cell: '' };
  return {
    type: 'signal-plan',
    ...place,
    cycle: 10 + 25 * flows.length,
    lostTime: 10,
    flowRatio: 0,
    oversaturated: false,
    phases,
  };
}

async function optimise(flows: number[], params = {}) {
  const driver = testService(optimisation, { params });
  await driver.send(planOf(flows));
  return { ...driver.output[0], error: driver.deadLetters[0]?.error };
}

/** Webster's formula written by red time and per second, summed over the flow. */
function delayOf(flows: number[], greens: number[]) {
  const cycle = greens.reduce((a, b) => a + b, 10);
  const totals = flows.map((flow, i) => {
    const [q, capacity] = [flow / 3600, (0.5 * greens[i]) / cycle];
    if (q >= capacity) return Infinity;
    return flow * ((cycle - greens[i]) ** 2 / (2 * cycle * (1 - 2 * q)) + q / (2 * capacity * (capacity - q)));
  });
  return (0.9 * totals.reduce((a, b) => a + b)) / flows.reduce((a, b) => a + b);
}

test('the delay of the given plan is that of a worked example', async () => {
  // A cycle of 60 s, 25 s of green and 600 an hour: x = 0.8, so 0.9 * (15.3125 + 9.6).
  expect((await optimise([600, 600])).controllerDelay).toBeCloseTo(22.42125, 6);
});

test('no timing of three phases, of all that there are, has less delay', async () => {
  const demands = fc.array(fc.integer({ min: 1, max: 480 }), { minLength: 3, maxLength: 3 });
  const property = fc.asyncProperty(demands, async (flows) => {
    let least = Infinity;
    for (let a = 7; a <= 66; a++) {
      for (let b = 7; a + b <= 73; b++) {
        for (let c = 7; a + b + c <= 80; c++) least = Math.min(least, delayOf(flows, [a, b, c]));
      }
    }
    const { phases, cycle, delay } = await optimise(flows, { maxCycle: '90s' });
    const greens = phases.map(({ green }) => green);
    expect(Math.min(...greens)).toBeGreaterThanOrEqual(7);
    expect(cycle).toBe(greens.reduce((a, b) => a + b, 10));
    expect(delayOf(flows, greens)).toBeCloseTo(least, 8);
    expect(delay).toBeCloseTo(least, 8);
  });
  await fc.assert(property, { seed: 1, numRuns: 15 });
});

test('too much demand gets the longest cycle, shared by load, and no delay figure', async () => {
  const result = await optimise([1200, 1000]);
  expect(result).toMatchObject({ cycle: 120, oversaturated: true, phases: [{ green: 60 }, { green: 50 }] });
  expect(result).not.toHaveProperty('delay');
});

test('an empty junction gets the shortest cycle', async () => {
  expect(await optimise([0, 0])).toMatchObject({ cycle: 30, delay: 0, oversaturated: false });
});

test('limits that cannot be met are named', async () => {
  expect((await optimise([1, 1], { minGreen: '60s' })).error).toContain('raise maxCycle or lower minGreen');
  await expect(optimise([1, 1], { minCycle: '3m' })).rejects.toThrow('"minCycle" cannot be longer');
});
