import { describe, expect, it } from 'vitest';
import { noRealData, realData } from '../support/real-data.js';
import { readFile } from './support.js';

const distinct = (records, key) => new Set(records.map(key)).size;
const count = (records, test) => records.filter(test).length;
const fixKey = (fix) => `${fix.vehicle} ${fix.time}`;
const capture = (name) => readFile(realData(`helsinki/${name}.capture`), { format: 'capture', profile: 'hfp' });

describe.skipIf(noRealData)('real feeds', () => {
  it('reads the whole Helsinki fleet in HFP v1', async () => {
    const { records, dead } = await capture('fleet-burst-v1');
    expect([records.length, dead]).toEqual([5000, []]);
    expect(distinct(records, (fix) => fix.vehicle)).toBe(1460);
    expect(distinct(records, fixKey)).toBe(4840);
    expect(count(records, (fix) => !('lat' in fix))).toBe(146);
  });

  it('skips the events of a bus in HFP v2', async () => {
    const { records, skipped, dead } = await capture('bus-v2');
    expect([records.length, distinct(records, fixKey), skipped.length, dead]).toEqual([492, 489, 511 - 492, []]);
  });

  it('leaves out what a bus without GPS does not know', async () => {
    const { records, skipped } = await capture('bus-without-gps-v2');
    expect([records.length, skipped.length]).toEqual([1013, 1034 - 1013]);
    expect([count(records, (fix) => 'speed' in fix), count(records, (fix) => !('lat' in fix))]).toEqual([0, 931]);
  });

  it('reads a gzipped CSV file with no header', async () => {
    const { records, dead } = await readFile(realData('helsinki/one-hour.csv.gz'), { format: 'csv', time: '38' });
    expect([records.length, distinct(records, (row) => row[39]), dead]).toEqual([4960, 2, []]);
  });

  it('reads the Austin buses', async () => {
    const { records, times, dead } = await readFile(realData('austin/buses.csv'), { format: 'csv', time: 'timestamp' });
    expect([records.length, distinct(records, (row) => row.vehicle_id), dead]).toEqual([45_386, 329, []]);
    expect([count(records, (row) => row.latitude === 0), count(records, (row) => row.speed > 40)]).toEqual([3, 7]);
    expect(times).toEqual(records.map((row) => Date.parse(row.timestamp)));
  });
});
