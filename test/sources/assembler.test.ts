import { connectAsync } from 'mqtt';
import { describe, expect, it, onTestFinished } from 'vitest';
import { readLines, start } from '../support/runtime.js';
import { freePort, scratch, until } from '../support/scratch.js';
import { drive, NOON } from './feed-support.js';

async function car(profile, prefix) {
  const driver = await drive(`type: mqtt, profile: ${profile}`);
  async function send(after, parts, retained = false) {
    await driver.advanceTo(NOON + after - 1);
    for (const [name, text] of Object.entries(parts)) {
      await driver.send('in', text, { topic: prefix + name, arrival: NOON + after, retained });
    }
  }
  return { driver, send };
}

describe('assembled profiles', () => {
  it('teslamate: retained values fill later fixes but make none', async () => {
    const { driver, send } = await car('teslamate', 'teslamate/cars/1/');
    await send(0, { location: '{"latitude":60,"longitude":24}', speed: '0', heading: '90' }, true);
    await send(5000, {
      speed: '36',
      battery_level: '80',
      location: '{"latitude":61,"longitude":25}',
      latitude: '61',
      longitude: '25',
    });
    await send(9000, { speed: '', heading: 'north' });
    await driver.end();
    const fix = { vehicle: '1', lat: 61, lon: 25, heading: 90 };
    expect(driver.output('in')).toStrictEqual([
      { ...fix, time: NOON + 5250, speed: 10 },
      { ...fix, time: NOON + 9250 },
    ]);
    expect(driver.counts('in').skipped).toEqual({ retained: 3, 'not a position': 1 });
    expect(driver.deadLetters.map(({ error }) => error)).toEqual([expect.stringContaining('heading holds "north"')]);
  });

  it.each(['P', ''])('teslamate: a car whose gear is %j stands, whatever speed it last sent', async (gear) => {
    const { driver, send } = await car('teslamate', 'teslamate/cars/1/');
    await send(0, { latitude: '60', longitude: '24', speed: '36', shift_state: 'D' });
    await send(5000, { state: 'offline' });
    await send(10_000, { shift_state: gear, speed: '18' });
    await send(15_000, { heading: '90' });
    await send(20_000, { shift_state: 'R' });
    await send(25_000, { speed: '9' });
    await driver.end();
    expect(driver.output('in').map(({ speed }) => speed)).toEqual([10, 10, 0, 0, 0, 2.5]);
    expect(driver.output('in')[2]).toStrictEqual({ vehicle: '1', time: NOON + 10_250, lat: 60, lon: 24, speed: 0 });
  });

  it('teslamate: the retained speed of a sleeping car is not believed', async () => {
    const { driver, send } = await car('teslamate', 'teslamate/cars/1/');
    await send(0, { state: 'asleep', speed: '36', latitude: '60', longitude: '24' }, true);
    await send(5000, { heading: '90' });
    await driver.end();
    expect(driver.output('in')).toMatchObject([{ speed: 0 }]);
  });

  it('ovms: never pairs a new latitude with the longitude that is about to change', async () => {
    const { driver, send } = await car('ovms', 'ovms/ann/leaf/metric/v/');
    await send(0, { 'p/latitude': '60', 'p/longitude': '24', 'e/on': 'yes' });
    await send(1000, { 'p/latitude': '61' });
    await send(1900, { 'p/longitude': '25' });
    await send(1950, { 'p/latitude': '62', 'p/longitude': '26' });
    await send(5000, { 'p/latitude': '63' });
    await send(9000, { 'e/on': 'no', 'p/gpslock': 'no' });
    await driver.end();
    expect(driver.output('in').map(({ lat, lon, ignition }) => [lat, lon, ignition])).toEqual([
      [60, 24, true],
      [61, 25, true],
      [62, 26, true],
      [63, 26, true],
      [undefined, undefined, false],
    ]);
  });

  it('gives each car its fix through the embedded broker, with no later message to close it', async () => {
    const port = await freePort();
    const folder = scratch({
      'workflow.yaml': `broker: { port: ${port} }
sources: { in: { type: mqtt, profile: ovms } }
sinks: { out: { type: file, path: out.ndjson, from: in } }`,
    });
    await start(folder);
    const client = await connectAsync(`mqtt://127.0.0.1:${port}`);
    onTestFinished(() => client.endAsync());
    const parts = [
      ['a', 'latitude', 60],
      ['b', 'latitude', 50],
      ['a', 'longitude', 24],
      ['b', 'longitude', 8],
    ];
    await Promise.all(
      parts.map(([id, name, value]) =>
        client.publishAsync(`ovms/u/${id}/metric/v/p/${name}`, `${value}`, { qos: 1, retain: true }),
      ),
    );
    await until(() => readLines(folder).length >= 2);
    expect(
      readLines(folder)
        .map(({ vehicle, lat, lon }) => [vehicle, lat, lon])
        .sort(),
    ).toEqual([
      ['u/a', 60, 24],
      ['u/b', 50, 8],
    ]);
  });
});
