import { describe, expect, it } from 'vitest';
import { readFiles } from '../../src/sources/file/reading.js';
import { cli } from '../support/cli.js';
import { readLines } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { read, sourceOf } from './feed-support.js';
import { blocksAfter, decoded, readAs, specOf, workflowOf } from './file-support.js';
import { decode, messagesOf } from './support.js';

const vehicles = ({ records }) => records.map(({ vehicle }) => vehicle);
const recordsOf = async (files, source) => {
  const folder = scratch(files);
  return decoded(folder, source, await blocksAfter(folder, source));
};
async function warningsOf(path: string, content: string, settings = {}) {
  const [folder, source, warnings] = [scratch({ [path]: content }), { path, ...settings }, []];
  decode(specOf(folder, source), messagesOf(await blocksAfter(folder, source)), (text) => warnings.push(text));
  return warnings.join('\n');
}

describe('ids in CSV', () => {
  const ids = ['12.1', '12.10', '1.234', '1e5', '1e-5', 'TRUE', '1,50', '-0'];
  const content = `vehicle;km\n${ids.map((id) => `${id};1,5\n`).join('')}`;

  it('stay as they are written', async () => {
    const fields = { vehicle: 'Vehicle', card: { from: 'vehicle', type: 'string' }, km: 'km' };
    const { records } = await readAs('a.csv', content, { fields });
    expect(records).toMatchObject(ids.map((id) => ({ vehicle: id, card: id, km: 1.5 })));
    expect(vehicles(await readAs('a.csv', content))).toEqual(ids);
  });

  it('say nothing about the decimal mark', async () => {
    const fields = { vehicle: 'id', a: 'a', b: 'b' };
    expect((await readAs('a.csv', 'id;a;b\n12.1;1,5;1,234\n', { fields })).records).toMatchObject([{ b: 1.234 }]);
  });

  it.each([
    ['3.56307E+14;1772611203', { fields: { vehicle: 'vehicle', time: 't' } }],
    ['3,56307E+14;1772611203', { time: 't' }],
    ['a;1.77261E+12', { time: 't' }],
    ['a;2,02603E+13', { time: 't' }],
    ['a;1.77261E+12', { time: { from: 't', unit: 'ms' } }],
  ])('and times that a spreadsheet rounded are named: %s', async (row, settings) => {
    const { dead } = await readAs('a.csv', `vehicle;t\n${row}\n`, { header: true, ...settings });
    expect(dead).toMatchObject([{ reason: expect.stringContaining('Excel rounded it') }]);
  });
});

it.each([
  ['time: [d, c], dateOrder: dmy', 40326, '2026-03-04T08:00:03'],
  ['time: [d, c], dateOrder: mdy', 40326, '2026-04-03T08:00:03'],
  ['time: [d, c], dateOrder: dmy', 46085, '2026-03-04T08:00:03'],
  ['time: { from: [d, c], unit: serial }', 40326, '2010-05-28T08:00:03'],
  ['time: [d, c]', 40326, 'or the date 040326 without its zero'],
  ['time: d, dateOrder: dmy', 1032026080003, '2026-03-01T08:00:03'],
  ['time: d, dateOrder: dmy', 1032026080003250, '2026-03-01T08:00:03.250'],
  ['time: d, dateOrder: dmy', 1772611203000, '2026-03-04T08:00:03'],
  ['time: d', 1032026080003, 'epoch time in 2002, or a date that has lost its first zero'],
])('with %s, the digits %d give %s', (source, d, expected) => {
  const { times, errors } = read(`type: http, ${source}`, '', { d, c: 80003 });
  expect(errors[0] ?? new Date(times[0]).toISOString()).toContain(expected);
});

describe('the hour that repeats', () => {
  const CHANGE = Date.UTC(2025, 9, 26, 1);
  const HOUR = 3_600_000;
  const night = (step: number) => Array.from({ length: (4 * HOUR) / step }, (_, n) => CHANGE - 2 * HOUR + n * step);
  const wall = (time: number) => new Date(time + (time < CHANGE ? 3 : 2) * HOUR).toISOString().slice(0, 19);
  const csv = (times: number[]) => `t,real\n${times.map((time) => `${wall(time)},${time}\n`).join('')}`;
  const LOCAL = { time: 't', timezone: 'Europe/Helsinki' };

  it.each([
    ['in order', night(600_000), {}],
    ['with a stated lateness', night(600_000), { lateness: '5s' }],
    ['with few rows', night(1_800_000), {}],
    ['newest first', night(600_000).reverse(), {}],
    ['vehicle after vehicle', [...night(600_000), ...night(900_000)], {}],
  ])('is settled in a file %s', async (_name, real, settings) => {
    const { times, records } = await readAs('a.csv', csv(real), { ...LOCAL, ...settings });
    expect(times).toEqual(real.toSorted((a, b) => a - b));
    expect(records.map((record) => record.real)).toEqual(times);
  });

  it('is settled after a restart within it', async () => {
    const [folder, source] = [scratch({ 'a.csv': csv(night(4000)) }), { path: 'a.csv', ...LOCAL }];
    const rest = await blocksAfter(folder, source, (await blocksAfter(folder, source))[1]);
    expect(decoded(folder, source, rest).times).toEqual(night(4000).slice(2000));
  });

  it('is settled by arrival on a live source, unless the time has a zone', () => {
    const messages = [
      ['03:30:00', CHANGE - HOUR / 2],
      ['03:30:00', CHANGE + HOUR / 2],
      ['03:30:00+03:00', CHANGE + HOUR / 2],
    ].map(([clock, arrival]) => ({ payload: JSON.stringify({ t: `2025-10-26 ${clock}` }), arrival }));
    const { times } = decode(sourceOf('type: http, time: t, timezone: Europe/Helsinki'), messages);
    expect(times).toEqual([CHANGE - HOUR / 2, CHANGE + HOUR / 2, CHANGE - HOUR / 2]);
  });

  it('reaches the sink of a run, which warns once of a broken sensor', async () => {
    const real = night(600_000);
    const content = `t,temp\n${real.map((time, n) => `${wall(time)},${['n/a', `E${n}`, 'open'][n % 3]}\n`).join('')}`;
    const fields = { cargoC: { from: 'temp', type: 'number' } };
    const folder = scratch({ 'a.csv': content, 'workflow.yaml': workflowOf({ path: 'a.csv', ...LOCAL, fields }) });
    const { stdout, stderr } = await cli(['run', 'workflow.yaml', '--log-level', 'error'], { cwd: folder });
    expect(readLines(folder)).toEqual(real.map((time) => ({ vehicle: 'a', time })));
    expect((stdout + stderr).match(/in: warning: The cargoC field/g)).toHaveLength(1);
  });
});

describe('a glob', () => {
  it.each([
    ['*/*.csv', 'van1/2026-03-04.csv van1/2026-03-05.csv van2/2026-03-04.csv', 'van1 van1 van2'],
    ['**/*.csv', 'van1/2026/03/04.csv van2/logs/track_20260304.csv', 'van1 van2'],
    ['*/can.csv', 'van1/can.csv van2/can.csv', 'van1 van2'],
    ['*/*.csv', '2026-03-04/van1.csv 2026-03-05/van1.csv north/van2.csv', 'van1 van1 van2'],
    ['*/van1.csv', '2026-03-04/van1.csv 2026-03-05/van1.csv', 'van1 van1'],
    ['*/*.csv', 'van1/can.csv van1/gps.csv van2/can.csv', 'van1 van1 van2'],
    ['*/front.csv', 'van1/front.csv van2/front.csv', 'van1 van2'],
    ['*.csv', 'UP.CSV low.csv', 'UP low'],
    ['*.{csv,tsv}', 'UP.TSV low.csv', 'UP low'],
  ])('%s over %s gives the vehicles %s', async (glob, names, expected) => {
    const files = Object.fromEntries(names.split(' ').map((name) => [`logs/${name}`, 't,v\n1772611203,1\n']));
    expect(vehicles(await recordsOf(files, { path: `logs/${glob}`, fields: { time: 't' } })).join(' ')).toBe(expected);
  });

  async function clashes(glob: string, names: string, fields = {}) {
    const folder = scratch(Object.fromEntries(names.split(' ').map((name) => [`logs/${name}`, 't,v\n1772611203,1\n'])));
    const spec = specOf(folder, { path: `logs/${glob}`, fields: { time: 't', ...fields } });
    const warnings = [];
    const log = { info() {}, warn: (_fields, message) => warnings.push(message.replace(folder, '.')) };
    for await (const _block of readFiles({ spec, outputs: [], spillPrefix: `${folder}/sort` }, log));
    return warnings;
  }

  it('names the files that may be two vehicles under one name, and the way out', async () => {
    expect(await clashes('*/*.csv', 'van1/front.csv van2/front.csv van3/front.csv')).toEqual([
      'van1/front.csv and van2/front.csv are read as one vehicle, "front". If they are two, let the folders name them with path: ./logs/*/front.csv, or map a column to vehicle',
    ]);
    expect(await clashes('**/*.csv', 'north/van1/2026-03-04.csv south/van1/2026-03-04.csv')).toEqual([
      expect.stringMatching(/one vehicle, "van1"\. If they are two, give each folder a source of its own/),
    ]);
    expect(await clashes('*/*.csv', 'van1/front.csv van2/front.csv', { vehicle: 'v' })).toEqual([]);
  });

  it.each([
    'van1/can.csv van2/can.csv',
    '2026-03-04/van1.csv 2026-03-05/van1.csv van1/2026-03-06.csv',
    '2026/03/04/08/van1.csv 2026/March/van1.csv 2025/van1.csv 2026-W10/van1.csv date=2026-03-04/van1.csv',
    'north/2026-03-04/van1.csv north/2026-03-05/van1.csv south/van2.csv',
  ])('says nothing of %s', async (names) => {
    expect(await clashes('**/*.csv', names)).toEqual([]);
  });
});

it('reads GPX in the encoding that it declares', async () => {
  const point = '<trkpt lat="50" lon="10"><time>2026-03-04T08:00:00Z</time></trkpt>';
  const xml = `<?xml version="1.0" encoding="ISO-8859-2"?><gpx><trk><name>\xa3\xf3d\xbc</name><trkseg>${point}</trkseg></trk></gpx>`;
  expect(vehicles(await readAs('a.gpx', Buffer.from(xml, 'latin1'), { fields: { vehicle: 'name' } }))).toEqual([
    'Łódź',
  ]);
});

describe('a setting that a file source lacks', () => {
  const RMC = '$GPRMC,080003,A,5000.000,N,01000.000,E,0,0,040326,,\n';

  it('is named', async () => {
    expect(await warningsOf('a.csv', 'id,Timestamp\na,1772611203\n')).toMatch(/set time: Timestamp$/);
    expect(await warningsOf('a.csv', 'date,time,v\n2026-03-04,08:00,1\n')).toMatch(/set time: \[date, time\]$/);
    expect(await warningsOf('gps.log', RMC)).toContain('set format: nmea');
    expect((await readAs('gps.dat', RMC)).dead[0].reason).toContain('set format: nmea');
  });

  it('is not asked for where it is set, or where the column is no time', async () => {
    expect(await warningsOf('a.csv', 'id,time\na,1772611203\n', { time: 'time' })).toBe('');
    expect(await warningsOf('a.csv', 'id,time\na,12.5\n')).toBe('');
  });
});
