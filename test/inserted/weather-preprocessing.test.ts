import { testService } from 'contraflow/testing';
import { expect, test } from 'vitest';
import preprocessing from '../../src/services/weather-preprocessing.js';

async function clean(readings: object[], params = {}, every = 60_000) {
  const driver = testService(preprocessing, { params });
  await driver.send(readings.map((reading, n) => ({ station: 's', time: n * every, ...reading })));
  return driver;
}

const temperatures = (...values: number[]) => values.map((temperature) => ({ temperature, humidity: 80 }));

test('units are converted, and numbers may be text', async () => {
  const params = { temperatureUnit: 'f', precipitationUnit: 'in/h', visibilityUnit: 'mi', humidityUnit: 'fraction' };
  const reading = { temperature: '50', roadTemperature: 32, precipitation: 0.5, visibility: 2, humidity: 0.9, lat: 1 };
  const expected = { temperature: 10, roadTemperature: 0, precipitation: 12.7, visibility: 3218.688, humidity: 90 };
  expect((await clean([reading], params)).output).toEqual([
    { type: 'weather', station: 's', time: 0, lat: 1, ...expected },
  ]);
});

test('a bad value is taken out and named, and an empty one does not become 0', async () => {
  const { output } = await clean([
    { temperature: -999, humidity: 'n/a', visibility: '', roadTemperature: null, precipitation: 2 },
  ]);
  const rejected = { temperature: 'out-of-range', humidity: 'not-a-number' };
  expect(output).toEqual([{ type: 'weather', station: 's', time: 0, precipitation: 2, rejected }]);
});

test('a reading with nothing usable is a dead letter', async () => {
  const driver = await clean([{ temperature: 283 }]);
  expect(driver.output).toEqual([]);
  expect(driver.deadLetters).toMatchObject([{ reason: 'unusable', record: { temperature: 283 } }]);
});

test.each([
  ['a spike is removed', [4, 30, 5, 30, 6], [4, undefined, 5, undefined, 6]],
  ['a step is believed once it is repeated', [14, 4, 3, 3], [14, undefined, 3, 3]],
  ['a wrong first value does not lock the station out', [40, 4, 4], [40, undefined, 4]],
])('%s', async (_, given, expected) => {
  expect((await clean(temperatures(...given))).output.map(({ temperature }) => temperature)).toEqual(expected);
});

test('hourly readings may differ by more', async () => {
  expect((await clean(temperatures(14, 4), {}, 3_600_000)).output[1].temperature).toBe(4);
});
