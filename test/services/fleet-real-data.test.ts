import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { noRealData, realData } from '../support/real-data.js';
import { scratch } from '../support/scratch.js';
import { ANALYTICS, runFleet } from './fleet-real-data.js';

const total = (counts: Record<string, number>) => Object.values(counts).reduce((sum, count) => sum + count, 0);
const HFP = { profile: 'hfp' };
const AUSTIN = {
  fields: { vehicle: 'vehicle_id', time: 'timestamp', lat: 'latitude', lon: 'longitude', speed: 'speed' },
};

/** Also checks that every row is accounted for, and that the other services get each vehicle's fixes in order. */
async function account(rows: number, ...args: Parameters<typeof runFleet>) {
  const result = await runFleet(...args);
  const { source, services, fixes } = result;
  expect([source.in, services.cleaning.in, services.cleaning.out]).toEqual([rows, source.out, fixes.length]);
  for (const node of [source, services.cleaning]) {
    expect(node.out + total(node.skipped) + total(node.deadLetters)).toBe(node.in);
  }
  for (const name of ANALYTICS) {
    const { in: taken, deadLetters, skipped } = services[name];
    expect([name, taken, deadLetters, skipped['out of order']]).toEqual([name, fixes.length, {}, undefined]);
  }
  return { ...result, cleaning: services.cleaning, vehicles: new Set(fixes.map(({ vehicle }) => vehicle)).size };
}

describe.skipIf(noRealData)('the fleet services on real feeds', () => {
  it('a burst of the whole Helsinki fleet', async () => {
    const { fixes, vehicles, cleaning, ofType } = await account(5000, 'helsinki/fleet-burst-v1.capture', HFP);
    expect([fixes.length, vehicles, cleaning.skipped]).toEqual([4840, 1460, { duplicate: 160 }]);
    // The far tram never moves, so nothing marks its position as wrong.
    expect(fixes.some(({ lat }) => lat > 64)).toBe(true);
    expect(ofType('harsh-braking')).toEqual([]);
  });

  it('one bus', async () => {
    const { source, fixes } = await account(511, 'helsinki/bus-v2.capture', HFP);
    expect([source.out, fixes.length]).toEqual([492, 489]);
  });

  it('a bus with no speeds and few positions', async () => {
    const { fixes, services } = await account(1034, 'helsinki/bus-without-gps-v2.capture', HFP);
    expect([fixes.length, services.trips.skipped]).toEqual([1013, { 'no position': 931 }]);
    expect(services['harsh-driving']).toMatchObject({ out: 0, skipped: { 'no measured speed': 1013 } });
  });

  it('an hour of a tram and a bus at 1 Hz', async () => {
    const fields = { vehicle: '39', time: '38', lat: '15', lon: '18', speed: '30' };
    const { fixes, cleaning, ofType } = await account(4960, 'helsinki/one-hour.csv.gz', { fields });
    expect([cleaning.skipped, cleaning.deadLetters]).toEqual([{ duplicate: 103 }, {}]);
    // The bus once reports 0 as it loses its position, while its odometer runs on.
    expect(ofType('harsh-braking')).toEqual([]);
    expect(ofType('trip')).toHaveLength(3);
    // Trips are measured from positions; the reported speeds are a second witness.
    for (const { vehicle, start, time, distanceM } of ofType('trip')) {
      const own = fixes.filter((fix) => fix.vehicle === vehicle && fix.time >= start && fix.time <= time);
      const metres = own
        .slice(1)
        .reduce((sum, fix, n) => sum + ((fix.speed ?? 0) * (fix.time - own[n].time)) / 1000, 0);
      expect(Math.abs(distanceM / metres - 1)).toBeLessThan(0.1);
    }
  });

  it('Austin’s buses, put in order by a lateness that spans the file', async () => {
    const { vehicles, cleaning, ofType } = await account(45_386, 'austin/buses.csv', { ...AUSTIN, lateness: '1d' });
    // Two of the seven wrong speeds are at 0/0.
    expect(cleaning.skipped).toEqual({ 'position 0/0': 3, 'impossible speed': 5, duplicate: 1 });
    expect([vehicles, cleaning.deadLetters, ofType('harsh-braking')]).toEqual([329, {}, []]);
    expect(ofType('trip').length).toBe(ofType('trip-start').length);
    expect(ofType('trip').length).toBeGreaterThan(vehicles);
    expect(Math.max(...ofType('trip').map(({ meanKmh }) => meanKmh))).toBeLessThan(100);
  });

  it('Austin’s buses as they come, 55% out of order, give what the same rows give sorted', async () => {
    const [header, ...rows] = readFileSync(realData('austin/buses.csv'), 'utf8').trimEnd().split(/\r?\n/);
    const timeOf = (row: string) => Date.parse(row.split(',')[1]);
    const folder = scratch({ 'sorted.csv': [header, ...rows.sort((a, b) => timeOf(a) - timeOf(b))].join('\n') });
    const path = join(folder, 'sorted.csv');
    const sorted = await account(45_386, 'austin/buses.csv', { ...AUSTIN, path, lateness: '5s' });
    const { cleaning, fixes, events } = await account(45_386, 'austin/buses.csv', AUSTIN);
    expect(cleaning.deadLetters).toEqual({});
    expect(fixes).toEqual(sorted.fixes);
    expect(events).toEqual(sorted.events);
  });
});
