import { describe, expect, it } from 'vitest';
import cleaning from '../../src/services/cleaning.js';
import trips from '../../src/services/trips.js';
import { testService } from '../../src/testing/index.js';
import { at, drive, fix, latAt, run } from './fleet-scenarios.js';

// Parked, 3.6 km, a red light, 2.4 km, parked for 12 minutes, 4.8 km, parked.
const day: [number, number][] = [
  [600, 0],
  [360, 10],
  [120, 0],
  [240, 10],
  [720, 0],
  [240, 20],
  [600, 0],
];

describe('trips', () => {
  it.each([1, 10, 120])('finds two trips and three stops with a fix every %i s', async (interval) => {
    const { output } = await run(trips, drive(day, interval));
    expect(output).toMatchObject([
      { type: 'stop', start: at(0), time: at(600 - interval) },
      { type: 'trip-start', time: at(600 - interval) },
      { type: 'trip', start: at(600 - interval), time: at(1320), distanceM: 6000, maxKmh: 36, endedBy: 'stop' },
      { type: 'stop', start: at(1320), durationS: 720 - interval },
      { type: 'trip-start' },
      {
        type: 'trip',
        time: at(2280),
        distanceM: 4800,
        maxKmh: 72,
        meanKmh: expect.closeTo(17_280 / (240 + interval), 0),
      },
      { type: 'stop', start: at(2280) },
    ]);
  });

  it('dates the stop of a vehicle first heard in motion from when it halts', async () => {
    const { output } = await run(
      trips,
      drive([
        [20, 5],
        [400, 0],
      ]),
    );
    expect(output).toMatchObject([{ type: 'stop', start: at(20), durationS: 399 }]);
  });

  it('needs no speeds', async () => {
    const { output } = await run(
      trips,
      drive(day, 10).map(({ speed: _, ...rest }) => rest),
    );
    expect(output.filter(({ type }) => type === 'trip')).toMatchObject([{ distanceM: 6000 }, { distanceM: 4800 }]);
  });

  it('makes no trip of drift, or of a wrong first position', async () => {
    const drift = Array.from({ length: 600 }, (_, second) => fix(second + 1, (second * 37) % 80, (second % 3) * 0.6));
    expect((await run(trips, [fix(0, 400_000, 0), ...drift])).output).toMatchObject([{ type: 'stop', start: at(1) }]);
  });

  it('ends a trip at once when the ignition goes off, and keeps the stop while the tracker sleeps', async () => {
    const night = [fix(100, 1000, 0, { ignition: false }), fix(30_000, 1000, 0), fix(30_060, 1600, 10)];
    expect((await run(trips, [...drive([[100, 10]]), ...night])).output).toMatchObject([
      { type: 'trip-start' },
      { type: 'trip', time: at(100), distanceM: 1000, endedBy: 'ignition off' },
      { type: 'stop', durationS: 29_900 },
      { type: 'trip-start', time: at(30_000) },
      { type: 'trip', distanceM: 600, endedBy: 'end of input' },
    ]);
  });

  it('ends a trip and a stop by an ignition that comes with no position', async () => {
    const bare = (second, ignition) => ({ vehicle: 'van', time: at(second), ignition });
    const on = (second, metres) => fix(second, metres, 10, { ignition: true });
    const { output } = await run(trips, [
      on(0, 0),
      on(30, 300),
      on(60, 600),
      bare(80, false),
      bare(680, true),
      on(690, 700),
      on(720, 1000),
    ]);
    expect(output).toMatchObject([
      { type: 'trip-start' },
      { type: 'trip', time: at(80), distanceM: 600, endedBy: 'ignition off' },
      { type: 'stop', start: at(80), durationS: 600 },
      { type: 'trip-start', time: at(680), start: at(680) },
      { type: 'trip', distanceM: 400 },
    ]);
  });

  it('reports a trip a minute after the ignition went off, if the tracker then sleeps', async () => {
    const driver = testService(trips);
    await driver.send([...drive([[100, 10]]), fix(100, 1000, 0, { ignition: false })]);
    await driver.advanceBy('61s');
    expect(driver.output).toMatchObject([{ type: 'trip-start' }, { time: at(100), endedBy: 'ignition off' }]);
  });

  it('makes no trip of a way that is covered at speed 0 with the ignition off', async () => {
    const ferry = drive([[600, 8]], 30).map((one) => ({ ...one, speed: 0, ignition: false }));
    expect((await run(trips, ferry)).output).toEqual([]);
  });

  it.each([
    [1, 250],
    [30, 250],
    [30, 90],
  ])(
    'averages no more than cleaning allows after a freeze at speed 0, every %i s, at most %i km/h',
    async (interval, maxSpeedKmh) => {
      for (const frozenFor of [20, 60, 200, 360, 600]) {
        const fixes = drive([[frozenFor + 150, 20]], interval).map((one) =>
          one.time < at(frozenFor) ? { ...one, lat: 60, speed: 0 } : one,
        );
        const { output } = await run(trips, (await run(cleaning, fixes, { maxSpeedKmh })).output);
        const found = output.filter(({ type }) => type === 'trip');
        expect(found).toHaveLength(1);
        expect(found[0].meanKmh).toBeLessThanOrEqual(maxSpeedKmh);
      }
    },
  );

  it('measures a winding way by its speeds while the position was frozen', async () => {
    // A hairpin: 3 km north and 1 km back.
    const fixes = drive([[401, 10]]).map((one, second) => ({
      ...one,
      speed: 10 + (second % 3) / 100,
      lat: latAt(second > 100 && second < 390 ? 1000 : 10 * Math.min(second, 600 - second)),
    }));
    expect(Math.abs((await run(trips, fixes)).output[1].distanceM / 4000 - 1)).toBeLessThan(0.03);
  });

  it('measures a train, once its speeds are past the default limit', async () => {
    expect((await run(trips, drive([[601, 85]], 10))).output[1]).toMatchObject({ distanceM: 51_000, meanKmh: 306 });
  });

  it('keeps the trip of a vehicle far behind the fleet whole, closes it when the signal is lost, and forgets', async () => {
    const driver = testService(trips);
    for (const [index, one] of drive([[101, 10]], 10).entries()) {
      await driver.advanceTo(at(86_400 + index));
      await driver.send(one);
    }
    await driver.advanceBy('16m');
    expect(driver.output).toMatchObject([{ type: 'trip-start' }, { distanceM: 1000, endedBy: 'signal lost' }]);
    await driver.advanceBy('4d');
    expect(driver.keys).toBe(0);
  });
});
