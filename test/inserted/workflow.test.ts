import { distance } from 'contraflow';
import { expect, test } from 'vitest';
import type { Detection, Movement, TrafficState } from '../../src/services/traffic/records.js';
import type { SignalOptimum } from '../../src/services/traffic-optimisation.js';
import type { SpeedForecast } from '../../src/services/traffic-prediction.js';
import { normals } from '../support/noise.js';
import { replay, trafficWorkflow } from '../support/traffic-workflow.js';

const START = Date.UTC(2024, 0, 8);
const at = (east: number, north = 0) => ({ lat: 60 + north / 111_195, lon: 25 + east / 55_597.5 });

/** Twenty cars, six seconds apart, each driving 1 km east at 10 m/s. */
function convoy(noise = () => 0) {
  const fixes = Array.from({ length: 20 }, (_, car) =>
    Array.from({ length: 101 }, (_, second) => ({
      vehicle: `car-${car}`,
      time: START + (6 * car + second) * 1000,
      ...at(10 * second + noise(), noise()),
    })),
  );
  return fixes.flat().sort((a, b) => a.time - b.time);
}

test('optimisation and prediction follow the controller and the model', async () => {
  const driver = await trafficWorkflow({
    'traffic-optimisation': { from: ['traffic-controller'] },
    'traffic-prediction': { from: ['traffic-controller', 'traffic-modelling'] },
  });
  const phases = [
    { name: 'main', directions: ['E', 'W'] },
    { name: 'side', directions: ['N', 'S'] },
  ];
  await driver.send('traffic-lights', { junction: 'j', time: START, ...at(500), phases });
  await replay(driver, convoy());
  expect(driver.deadLetters).toEqual([]);

  const optima = driver.output<SignalOptimum>('traffic-optimisation');
  expect(optima.length).toBeGreaterThan(3);
  expect(optima).toHaveLength(driver.output('traffic-controller').length);
  for (const optimum of optima) {
    expect(optimum.phases[1].green).toBe(7);
    expect(optimum.delay).toBeLessThan(optimum.controllerDelay as number);
  }
  const forecasts = driver.output<SpeedForecast>('traffic-prediction');
  expect(forecasts).toHaveLength(driver.output('traffic-modelling').length);
  for (const { speed } of forecasts) expect(Math.abs(speed - 10)).toBeLessThan(0.5);
});

test('weather in Fahrenheit gives ice, and a spike does not thaw it', async () => {
  const driver = await trafficWorkflow({
    'weather-preprocessing': { from: ['weather'], params: { temperatureUnit: 'F' } },
    'road-weather': { from: ['weather-preprocessing'] },
  });
  const readings = [28, 90, 28].map((roadTemperature, n) => ({ time: START + n * 60_000, roadTemperature }));
  await driver.send(
    'weather',
    readings.map((reading) => ({ ...reading, station: 'w', temperature: 30, humidity: 98 })),
  );
  expect(driver.output('road-weather')).toMatchObject(Array(3).fill({ station: 'w', surface: 'ice' }));
});

test('a transformation hides the ids and changes no measurement', async () => {
  const plain = await replay(await trafficWorkflow(), convoy());
  const hidden = await trafficWorkflow({
    transformation: { from: ['vehicle-detection'], params: { secret: 'sixteen letters or more' } },
    'vehicle-classification': { from: ['transformation'] },
    'velocity-classification': { from: ['transformation'] },
  });
  await replay(hidden, convoy());
  expect(plain.output('roads').length).toBeGreaterThan(10);
  expect(hidden.output('roads')).toEqual(plain.output('roads'));
  expect(JSON.stringify(hidden.output('velocity-classification'))).not.toContain('car-');
});

test('filtering brings the speeds of noisy fixes back to the truth', async () => {
  const noise = normals(1);
  const fixes = convoy(() => 5 * noise());
  const plain = await replay(await trafficWorkflow(), fixes);
  const filtered = await trafficWorkflow({
    'filtering-correction': { from: ['vehicle-detection', 'cameras'] },
    'velocity-classification': { from: ['filtering-correction'] },
  });
  await filtered.send('cameras', { camera: 'c', vehicle: 'car-0', time: START, ...at(0) });
  await replay(filtered, fixes);
  const speedOf = (states: (TrafficState | Movement)[]) =>
    states.reduce((sum, { metres }) => sum + metres, 0) / states.reduce((sum, { seconds }) => sum + seconds, 0);
  expect(speedOf(plain.output('traffic-analysis'))).toBeGreaterThan(12);
  expect(speedOf(filtered.output('traffic-analysis')) / 10).toBeCloseTo(1.05, 1);
  const first = filtered.output<Detection>('filtering-correction').find(({ source }) => source === 'probe');
  expect(distance(first as Detection, at(0))).toBeCloseTo((distance(fixes[0], at(0)) * 4) / 29, 2);
  expect(filtered.deadLetters).toEqual([]);
});
