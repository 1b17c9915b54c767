import { describe, expect, it } from 'vitest';
import idling from '../../src/services/idling.js';
import silentVehicle from '../../src/services/silent-vehicle.js';
import speeding from '../../src/services/speeding.js';
import { testService, testWorkflow } from '../../src/testing/index.js';
import { at, atSpeeds, band, collection, drive, fix, run } from './fleet-scenarios.js';

describe('speeding', () => {
  it('ignores a moment over the limit, and reports a spell once although it wavers', async () => {
    const speeds = [25, 31, 31, 25, 30, 30, 30, 30, 30, 28.5, 35, 27];
    expect((await run(speeding, atSpeeds(speeds))).output).toMatchObject([
      { type: 'speeding-start', start: at(4), time: at(8), limitKmh: 100, maxKmh: 108 },
      { type: 'speeding-end', time: at(10), durationS: 6, maxKmh: 126 },
    ]);
  });

  it('takes one fix as enough on a sparse feed', async () => {
    const { output } = await run(speeding, atSpeeds([20, 33, 20], 120));
    expect(output).toMatchObject([{ time: at(120) }, { type: 'speeding-end', maxKmh: 118.8 }]);
  });

  it('applies the lowest limit of the zones that the vehicle is in', async () => {
    const zones = collection(
      band('town', 990, 2990, { maxspeed: '30 mph' }),
      band('school', 1990, 2490, { limitKmh: 30 }),
    );
    const { output } = await run(speeding, drive([[200, 20]]), { zones });
    expect(output.filter(({ type }) => type === 'speeding-end')).toMatchObject([
      { zone: 'town', limitKmh: 48.3, start: at(50), time: at(99) },
      { zone: 'school', limitKmh: 30, start: at(100), time: at(124) },
      { zone: 'town', start: at(125), time: at(149) },
    ]);
  });

  it('takes no single speed for true that the positions around it deny', async () => {
    const fixes = drive([[60, 11]], 10).map((one, index) => (index === 3 ? { ...one, speed: 53 } : one));
    expect((await run(speeding, fixes)).output).toEqual([]);
  });

  it('takes a smaller spike for one too, on a sparse feed of steady cruising', async () => {
    const fixes = drive([[300, 25]], 30).map((one, index) => ({ ...one, speed: index === 5 ? 36 : 25 + index / 100 }));
    expect((await run(speeding, fixes)).output).toEqual([]);
  });

  it('goes by the positions when the speed is always 0', async () => {
    const { output } = await run(
      speeding,
      drive([[120, 35]], 10).map((one) => ({ ...one, speed: 0 })),
    );
    expect(output).toMatchObject([{ time: at(10) }, { type: 'speeding-end', time: at(110), maxKmh: 126 }]);
  });

  it('names a zone whose coordinates look swapped', async () => {
    const zone = {
      type: 'Feature',
      id: 'school',
      properties: { limit: 30, radius: 100 },
      geometry: { type: 'Point', coordinates: [60, 25] },
    };
    expect((await run(speeding, drive([[5, 5]]), { zones: zone })).warnings).toEqual([
      expect.stringMatching(/"school".*swapped/),
    ]);
  });

  it('refuses a zone with no limit', () => {
    const params = { zones: collection(band('yard', 0, 9)) };
    expect(() => testService(speeding, { params })).toThrow(/zone "yard" has no limit.*limitKmh/);
  });
});

describe('idling', () => {
  it.each([1, 120])('reports a long wait and not a red light, with a fix every %i s', async (interval) => {
    const { output } = await run(
      idling,
      drive(
        [
          [120, 9],
          [120, 0],
          [120, 9],
          [600, 0],
          [240, 9],
        ],
        interval,
      ),
    );
    expect(output).toMatchObject([
      { type: 'idling-start', start: at(360), time: at(interval === 1 ? 660 : 720), ignition: 'unknown' },
      { type: 'idling-end', durationS: 600 - interval },
    ]);
  });

  it('follows an ignition that is sent only when it changes', async () => {
    const changes = { 0: { ignition: true }, 7: { ignition: false } };
    const fixes = Array.from({ length: 30 }, (_, minute) => fix(minute * 60, 0, 0, changes[minute]));
    expect((await run(idling, fixes)).output).toMatchObject([{ ignition: 'on' }, { durationS: 360 }]);
  });

  it('sees through a speed that stays at its last value, and an ignition that bounces', async () => {
    const fixes = drive(
      [
        [60, 10],
        [1200, 0],
      ],
      30,
    ).map((one, index) => ({ ...one, speed: 10, ignition: index !== 20 }));
    expect((await run(idling, fixes)).output).toMatchObject([
      { start: at(90), ignition: 'on' },
      { type: 'idling-end', time: at(1230) },
    ]);
  });

  it('is silent about a bus seen only at its stops, and about an unknown ignition if one is required', async () => {
    expect(
      (
        await run(
          idling,
          [0, 1, 2, 3, 4].map((n) => fix(n * 120, n * 500, 0)),
        )
      ).output,
    ).toEqual([]);
    expect((await run(idling, drive([[600, 0]], 60), { requireIgnition: true })).output).toEqual([]);
  });
});

describe('silent-vehicle', () => {
  it('reports a silence once, then the return, and nothing at the end of the input', async () => {
    const driver = testService(silentVehicle);
    await driver.send([fix(0, 0), fix(120, 0)]);
    await driver.advanceTo(at(720));
    expect(driver.output).toEqual([]);
    await driver.advanceTo(at(3000));
    expect(driver.take()).toMatchObject([{ type: 'vehicle-silent', time: at(720), lastSeen: at(120) }]);
    await driver.send(fix(3120, 0));
    await driver.end();
    expect(driver.output).toMatchObject([{ type: 'vehicle-back', silentS: 3000 }]);
  });

  it('does not take a slow clock for silence', async () => {
    const driver = testService(silentVehicle);
    for (let second = 0; second < 1200; second += 120) {
      await driver.advanceTo(at(second + 3600));
      await driver.send(fix(second, 0));
    }
    expect(driver.output).toEqual([]);
    await driver.advanceBy('8d');
    expect([driver.output.length, driver.keys]).toEqual([1, 0]);
  });
});

it('configs/fleet.yaml gives every kind of event from plain messages', async () => {
  const workflow = await testWorkflow('configs/fleet.yaml', { env: {} });
  // Into the example zone from the south at 72 km/h, a hard stop, a long wait, then silence.
  const speeds = [...Array(60).fill(20), 15, 10, 5, ...Array(400).fill(0)];
  const messages = atSpeeds(speeds).map(({ time, lat, speed }) => ({
    time,
    lat: lat + 0.155,
    lon: 24.94,
    speed: speed * 3.6,
  }));
  await workflow.send('vehicles', messages, { topic: 'fleet/van7/telemetry' });
  await workflow.advanceBy('11m');
  expect(workflow.deadLetters).toEqual([]);
  expect(
    workflow
      .output('events')
      .map(({ type }) => type)
      .sort(),
  ).toEqual(
    'geofence-dwell geofence-enter harsh-braking idling-start speeding-end speeding-start trip trip-start vehicle-silent idling-end'
      .split(' ')
      .sort(),
  );
});
