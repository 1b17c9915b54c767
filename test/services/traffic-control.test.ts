import { testService } from 'contraflow/testing';
import { latLngToCell } from 'h3-js';
import { describe, expect, it } from 'vitest';
import risk from '../../src/services/accident-risk.js';
import congestion from '../../src/services/congestion.js';
import roadWeather from '../../src/services/road-weather.js';
import controller from '../../src/services/traffic-controller.js';
import modelling from '../../src/services/traffic-modelling.js';

const MONDAY = Date.UTC(2026, 2, 23, 6);
const HOUR = 3_600_000;
const place = { lat: 60.2, lon: 24.9 };
const cell = latLngToCell(place.lat, place.lon, 9);

/** The window of that number, with 100 s of driving in it. */
function state(window: number, { speed = 10, ...more }: Record<string, unknown> = {}) {
  const start = MONDAY + window * 30_000;
  const measures = {
    speed,
    metres: Number(speed) * 100,
    seconds: 100,
    vehicles: 5,
    flow: 0,
    density: 0,
    pcu: 1,
    heavyShare: 0,
  };
  return {
    type: 'traffic',
    ...place,
    cell,
    direction: 'N',
    start,
    time: start + 30_000,
    ...measures,
    ...more,
  } as never;
}

it('road-weather remembers what fell', async () => {
  const driver = testService(roadWeather);
  const readings = [
    [0, 5, 0],
    [0.5, 5, 2],
    [1, 3, 0],
    [1.4, -1, 0],
    [8, -1, 0],
    [9, -2, 1],
    [9.5, 2, 0],
    [9.9, -1, 0],
  ];
  await driver.send(
    readings.map(([hour, temperature, precipitation]) => ({
      station: 's',
      time: hour * HOUR,
      temperature,
      precipitation,
    })),
  );
  expect(driver.output.map(({ surface }) => surface)).toEqual([
    'dry',
    'wet',
    'wet',
    'ice',
    'dry',
    'snow',
    'wet',
    'ice',
  ]);
});

it('congestion worsens at a limit, improves only beyond it, and allows for the weather', async () => {
  const driver = testService(congestion, { params: { freeSpeed: 10, halfLife: 0 } });
  await driver.send([9, 6, 3.9, 4.2, 4.6, 1].map((speed, window) => state(window, { speed })));
  await driver.send(state(6, { speed: 6, weather: { speedFactor: 0.75 } }));
  await driver.send(state(7, { speed: 0, vehicles: 1 }));
  expect(driver.output.map(({ level }) => level)).toEqual([
    'free',
    'slow',
    'congested',
    'congested',
    'slow',
    'jammed',
    'free',
    'free',
  ]);
});

describe('traffic-controller', () => {
  const phases = [{ directions: ['N', 'S'] }, { directions: ['E', 'W'], lanes: 2 }];
  const lights = { junction: 'j', time: MONDAY, ...place, phases } as never;

  async function planFor(flows: Record<string, number>) {
    const driver = testService(controller);
    await driver.send([lights, ...Object.entries(flows).map(([direction, flow]) => state(0, { direction, flow }))]);
    await driver.end();
    expect(driver.output).toHaveLength(1);
    return { ...driver.output[0], greens: driver.output[0].phases.map(({ green }) => green) };
  }

  it("gives Webster's cycle and splits", async () => {
    // y = 720/1800 and 1080/3600; C = (1.5 × 8 + 5) / 0.3 = 56.7; 49 s of green, shared 4 to 3.
    expect(await planFor({ N: 720, S: 500, W: 1080 })).toMatchObject({
      cycle: 57,
      flowRatio: 0.7,
      greens: [28, 21],
      oversaturated: false,
    });
  });

  it('keeps to its limits', async () => {
    expect(await planFor({ N: 900 })).toMatchObject({ cycle: 34, greens: [19, 7] });
    expect(await planFor({ N: 0 })).toMatchObject({ cycle: 30, greens: [11, 11] });
    expect(await planFor({ N: 1350, E: 900 })).toMatchObject({ cycle: 120, greens: [84, 28], oversaturated: true });
  });

  it('smooths demand, with a plan for each window however the clock jumps', async () => {
    const driver = testService(controller, { params: { halfLife: '30s' } });
    await driver.send([lights, state(0, { flow: 800 }), state(1, { flow: 200, pcu: 2 }), state(3, { flow: 100 })]);
    await driver.end();
    expect(driver.output.map((plan) => plan.phases[0].flow)).toEqual([800, 600, 200]);
  });

  it('says what is wrong with a junction or the resolution', async () => {
    const driver = testService(controller, { params: { resolution: 8 } });
    await driver.send([{ junction: 'j', ...place, phases: [{ directions: ['up'] }] } as never, state(0)]);
    expect(driver.deadLetters.map(({ error }) => error)).toEqual([
      expect.stringContaining("phase 1 of junction j needs 'directions'"),
      expect.stringContaining('the cells have resolution 9'),
    ]);
  });
});

it('traffic-modelling expects the latest windows at first, and then the same local hour of earlier weeks', async () => {
  const driver = testService(modelling, { params: { timezone: 'Europe/Helsinki', minSamples: 4 } });
  await driver.send([4, 6, 4, 6].map((speed, window) => state(window, { speed })));
  await driver.send(state(600, { speed: 15 }));
  // The clocks go forward on 29 March, so 08:00 comes again after 167 hours.
  await driver.send([0, 1].map((window) => state(167 * 120 + window, { speed: 1 })));
  const week = { basis: 'week', samples: 4, speed: { mean: 5, deviation: 1 } };
  expect(driver.output.map(({ baseline }) => baseline)).toMatchObject([
    undefined,
    { basis: 'recent', speed: { mean: 4, deviation: 0 } },
    { speed: { mean: 5, deviation: 1 } },
    { speed: { mean: 4.67 } },
    { ...week, basis: 'recent' },
    week,
    week,
  ]);
  expect(() => testService(modelling, { params: { timezone: 'Mars' } })).toThrow(/Europe\/Helsinki/);
});

it('accident-risk adds its weighted factors', async () => {
  const driver = testService(risk);
  const bad = { speed: 4, speedDeviation: 4, density: 52, heavyShare: 0.1, baseline: { speed: { mean: 10 } } };
  await driver.send([
    state(0, { speedDeviation: 0 }),
    state(1, bad),
    state(2, { ...bad, weather: { friction: 0.15 } }),
  ]);
  // 30 × 0.5 + 25 × 0.6 + 15 × 0.4 + 10 × 0.1, and 20 more on ice.
  expect(driver.output.map(({ index, level }) => `${index} ${level}`)).toEqual(['0 low', '37 raised', '57 raised']);
});
