import { describe, expect, it } from 'vitest';
import geofence from '../../src/services/geofence.js';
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

describe('geofence', () => {
  const zones = collection(band('depot', 995, 1995));
  const brief = (events) => events.map(({ type, zone }) => `${type.slice(9)} ${zone}`);

  it.each([1, 60])('reports enter, dwell and exit with a fix every %i s', async (interval) => {
    const { output } = await run(
      geofence,
      drive(
        [
          [120, 10],
          [420, 0],
          [300, 10],
        ],
        interval,
      ),
      { zones },
    );
    const [enter, exit] = interval === 1 ? [100, 620] : [120, 660];
    expect(output).toMatchObject([
      { type: 'geofence-enter', zone: 'depot', time: at(enter) },
      { type: 'geofence-dwell', time: at(enter + 300) },
      { type: 'geofence-exit', time: at(exit), durationS: exit - enter },
    ]);
  });

  it('makes one visit of a vehicle that wavers on the border, and sees it leave although it then falls silent', async () => {
    const driver = testService(geofence, { params: { zones } });
    await driver.send([1000, 990, 1000, 990, 1000, 980, 970].map((metres, second) => fix(second, metres)));
    await driver.advanceBy('11s');
    expect(driver.output).toMatchObject([{ initial: true }, { type: 'geofence-exit', time: at(5) }]);
  });

  it('takes updates from its zones input, keeps them over a restart, and survives a bad one', async () => {
    const driver = testService(geofence, { params: { zones } });
    let minute = 0;
    const after = async (update) => {
      await driver.send(update, { input: 'zones' });
      driver.restart();
      await driver.send(fix(60 * minute++, 1500));
      return brief(driver.take());
    };
    expect(await after(band('works', 1400, 1600))).toEqual(['enter depot', 'enter works']);
    expect(await after({ type: 'Feature', id: 'depot', geometry: null })).toEqual(['exit depot']);
    expect(await after({ ...band('works', 0, 1), geometry: { type: 'Point', coordinates: [0, 0] } })).toEqual([]);
    expect(await after(collection(band('city', 0, 9000)))).toEqual(['exit works', 'enter city']);
    expect(driver.deadLetters).toMatchObject([{ error: expect.stringContaining('is a Point') }]);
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
