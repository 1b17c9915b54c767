import { defineService, keyedScan, zoneIndex } from 'contraflow';
import { describe, expect, it } from 'vitest';
import geofence from '../../src/services/geofence.js';
import { testService } from '../../src/testing/index.js';
import { at, band, collection, drive, fix, latAt, run } from './fleet-scenarios.js';

const zones = collection(band('depot', 995, 1995));
const brief = (events) => events.map(({ type, zone }) => `${type.slice(9)} ${zone}`);

describe('geofence', () => {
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

  it.each([1, 10, 30, 120, 3600])(
    'takes one stray fix for no exit, and no entry next door, every %i s',
    async (interval) => {
      const neighbours = collection(band('depot', 995, 1995), band('road', 1995, 3000));
      for (const [stray, speed] of [
        [2010, 0],
        [2010, undefined],
        [2010, 3],
        [2500, 0],
      ]) {
        const driver = testService(geofence, { params: { zones: neighbours, dwell: '1d' } });
        for (const [index, metres] of [1980, 1980, stray, 1980, 1980].entries()) {
          await driver.advanceTo(at(index * interval - 1));
          await driver.send(fix(index * interval, metres, index === 2 ? speed : 0));
        }
        await driver.end();
        expect(brief(driver.output)).toEqual(['enter depot']);
      }
    },
  );

  it('waits through the night after a stray fix at rest, and not after a fix that drives away', async () => {
    const after = async (last) => {
      const driver = testService(geofence, { params: { zones } });
      await driver.send([fix(0, 1980, 0), fix(30, 1980, 0), last]);
      await driver.advanceBy('10m');
      await driver.advanceBy('10m');
      return brief(driver.output);
    };
    for (const metres of [2010, 2200]) expect(await after(fix(60, metres, 0))).toEqual(['enter depot']);
    expect(await after(fix(60, 2200, 12))).toEqual(['enter depot', 'exit depot']);
  });

  it.each([1, 2, 30])('gives the exit before the entry next door, with a fix every %i s', async (interval) => {
    const neighbours = collection(band('north', 595, 5000), band('south', -5, 595));
    expect((await run(geofence, drive([[150, 10]], interval), { zones: neighbours })).output).toMatchObject([
      { type: 'geofence-enter', zone: 'south', time: at(0) },
      { type: 'geofence-exit', zone: 'south', time: at(60) },
      { type: 'geofence-enter', zone: 'north', time: at(60) },
    ]);
  });

  it('reports the zones that lie between two fixes, in order and dated at their borders', async () => {
    const row = collection(
      band('far', 900, 5000),
      band('gate', 400, 410),
      band('bridge', 700, 900),
      band('yard', -50, 200),
    );
    const { output } = await run(geofence, drive([[240, 10]], 120), { zones: row });
    expect(brief(output).map((event, index) => `${event} ${Math.round((output[index].time - at(0)) / 1000)}`)).toEqual([
      'enter yard 0',
      'exit yard 20',
      'enter gate 40',
      'exit gate 41',
      'enter bridge 70',
      'exit bridge 90',
      'enter far 90',
    ]);
  });

  it('reports no crossing by a stray fix, or over a long silence', async () => {
    const params = { zones: collection(band('gate', 400, 410)) };
    const stray = [0, 0, 800, 0, 0].map((metres, index) => fix(index * 30, metres, 0));
    expect((await run(geofence, stray, params)).output).toEqual([]);
    const seldom = stray.map((one, index) => ({ ...one, time: at(index * 600) }));
    expect((await run(geofence, seldom, params)).output).toEqual([]);
    expect((await run(geofence, [fix(0, 0, 0), fix(7200, 800, 0)], params)).output).toEqual([]);
  });

  it('names a zone whose coordinates look swapped, and no other', async () => {
    const square = (id, x, y) => ({
      type: 'Feature',
      id,
      geometry: {
        type: 'Polygon',
        coordinates: [
          [
            [x, y],
            [x + 0.01, y],
            [x + 0.01, y + 0.01],
            [x, y],
          ],
        ],
      },
    });
    const three = collection(square('right', 25, 60), square('swapped', 60.02, 25.02), square('abroad', 10, 50));
    expect((await run(geofence, drive([[5, 5]]), { zones: three })).warnings).toEqual([
      expect.stringMatching(/"swapped" looks to have latitude and longitude swapped/),
    ]);
    expect(() => zoneIndex(square('tokyo', 35.6, 139.7))).toThrow(/"tokyo".*look swapped/);
  });

  it('carries on from the state of version 1, with an exit that was not yet sure', async () => {
    const left = { ...fix(61, 2000), zones: [] };
    const state = [{ zone: 'depot', start: at(0), lastInside: at(60), dwelt: false, left }];
    const stored = keyedScan(
      'visits',
      () => ({ last: left, heard: at(61), state }),
      () => undefined,
    );
    const driver = testService(defineService({ key: () => 'van', pipeline: (fixes$) => fixes$.pipe(stored) }));
    await driver.send(left);
    driver.take();
    driver.swap(geofence, { zones });
    await driver.send([fix(65, 2040, 10), fix(70, 2090, 10)]);
    expect(driver.output).toMatchObject([{ type: 'geofence-exit', time: at(61), start: at(0) }]);
  });
});

describe('zones', () => {
  const polygon = (...rings) => ({ type: 'Polygon', coordinates: rings });
  const box = (west, east, south = -17, north = -16) => [
    [west, south],
    [east, south],
    [east, north],
    [west, north],
    [west, south],
  ];
  const holds = (geojson, lons) => lons.filter((lon) => zoneIndex(geojson).at({ lat: -16.5, lon }).length > 0);
  const LONS = [0, 178, 179.5, 180, -180, -179.5, -178];

  it.each([
    [179, -179],
    [-179, 179],
    [179, 181],
    [-181, -179],
  ])('reach across longitude 180, from %i to %i', (west, east) => {
    expect(holds(polygon(box(west, east)), LONS)).toEqual([179.5, 180, -180, -179.5]);
    expect(holds(polygon(box(west, east), box(-179.4, -179.6, -16.6, -16.4)), LONS)).toEqual([179.5, 180, -180]);
  });

  it('may span the globe', () => {
    expect(holds(polygon(box(-180, 180)), LONS)).toEqual(LONS);
  });

  it('are crossed the short way over longitude 180', async () => {
    const fixes = [179.99, -179.99].map((lon, index) => fix(index * 120, 0, 18, { lat: -16.5, lon }));
    const { output } = await run(geofence, fixes, {
      zones: collection(polygon(box(179.995, -179.995)), polygon(box(0, 1))),
    });
    expect(output).toMatchObject([
      { zone: '1', time: at(30), lon: 179.995 },
      { zone: '1', time: at(90), lon: -179.995 },
    ]);
  });

  it.each([
    { radius: 500 },
    { Radius: '500 m' },
    { radius_km: 0.5 },
    { radius: 0.5, units: 'kilometers' },
    { rad: '500' },
  ])('may be a Point with %j', (properties) => {
    const { at: zonesAt } = zoneIndex({
      type: 'Feature',
      properties,
      geometry: { type: 'Point', coordinates: [25, 60] },
    });
    for (let angle = 0; angle < 6.3; angle += 0.1) {
      const point = (metres) => ({
        lat: latAt(metres * Math.cos(angle)),
        lon: 25 + (metres * Math.sin(angle)) / 55_597.5,
      });
      expect([499, 501].map((metres) => zonesAt(point(metres)).length)).toEqual([1, 0]);
    }
  });

  it.each([undefined, 0, '1,000', 'wide'])('are no Point with the radius %j', (radius) => {
    const point = {
      type: 'Feature',
      id: 'yard',
      properties: { radius },
      geometry: { type: 'Point', coordinates: [25, 60] },
    };
    expect(() => zoneIndex(point)).toThrow(/"yard"\) is a Point with .*radius/);
  });
});
