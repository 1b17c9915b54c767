/** CSV, Parquet and paths with fields, as a workflow uses them. */
import '../../src/app/connectors.js';
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { createEncoder, rerouter } from '../../src/formats/encoder.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { duckdb } from '../support/duckdb.js';
import { ndjson, readLines, runToEnd, start, storedDeadLetters } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';

const T = Date.UTC(2026, 2, 4, 23, 59, 59);
const one = { workers: 1 };
const workflowOf = (paths, source = { type: 'file', path: 'in.ndjson' }) =>
  JSON.stringify({
    sources: { in: source },
    sinks: Object.fromEntries(paths.map((path, n) => [`out${n}`, { from: 'in', type: 'file', path }])),
  });
const filesIn = (folder) =>
  readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => relative(folder, join(entry.parentPath, entry.name)))
    .sort();

it('gives one CSV and one Parquet file at the end of a run, and adds to them in the next', async () => {
  const first = [
    { vehicle: 'Åsa, "7"\n😀', time: T, speed: 20, pos: { lat: -60.5 }, door: true, code: 1, never: null },
    { vehicle: 'b', time: T + 1, speed: 0.5, stops: [1, 2], seen: '2026-01-01T02:00:00+02:00', ['__proto__']: 1 },
  ];
  const folder = scratch({ 'workflow.yaml': workflowOf(['out/a.csv', 'out/a.parquet']), 'in.ndjson': ndjson(first) });
  await runToEnd(folder, one);
  writeFileSync(join(folder, 'in.ndjson'), ndjson([...first, { vehicle: 'c', time: T + 2, code: 'E1', late: -3 }]));
  await runToEnd(folder, one);

  expect(readdirSync(join(folder, 'out'))).toEqual(['a.csv', 'a.parquet']);
  const none = { speed: null, lat: null, door: null, code: null, stops: null, seen: null, odd: null, late: null };
  for (const name of ['a.csv', 'a.parquet']) {
    const columns = 'vehicle, time, speed, "pos.lat" lat, door, code, stops, seen, __proto__::int odd, late::int late';
    expect(await duckdb(`select ${columns} from '${folder}/out/${name}'`)).toEqual([
      { ...none, vehicle: first[0].vehicle, time: new Date(T), speed: 20, lat: -60.5, door: true, code: '1' },
      {
        ...none,
        vehicle: 'b',
        time: new Date(T + 1),
        speed: 0.5,
        stops: '[1,2]',
        seen: new Date('2026-01-01'),
        odd: 1,
      },
      { ...none, vehicle: 'c', time: new Date(T + 2), code: 'E1', late: -3 },
    ]);
  }
});

it('publishes Parquet when a live workflow stops, and leaves the file of another program alone', async () => {
  const folder = scratch({
    'workflow.yaml': workflowOf(['out/{vehicle}.parquet'], { type: 'http' }),
    'out/b.parquet': 'theirs',
  });
  const { send, settled, runtime } = await start(folder, one);
  for (const n of [1, 2, 3])
    await send([
      { vehicle: 'a', n },
      { vehicle: 'b', n },
    ]).then(settled);
  await runtime.stop();
  expect(filesIn(join(folder, 'out'))).toEqual(['a.parquet', 'b.parquet', 'b~2.parquet']);
  expect(readFileSync(join(folder, 'out/b.parquet'), 'utf8')).toBe('theirs');
  expect(await duckdb(`select list(n) n from '${folder}/out/b~2.parquet'`)).toEqual([{ n: [1, 2, 3] }]);
});

describe('a path with fields', () => {
  const routeOf = (path) => createEncoder({ type: 'file', path: `/base/${path}` }).route;

  it('files each record by its event time and vehicle, in a folder whose own name has braces', async () => {
    const records = [{ vehicle: 'a', ts: T }, { vehicle: '../../x', ts: T }, { ts: T }, { vehicle: 'a', ts: T + 1000 }];
    const workflow = workflowOf(['archive/{date}/{vehicle}.ndjson'], { type: 'file', path: 'in.ndjson', time: 'ts' });
    const folder = join(scratch({ '{my}/workflow.yaml': workflow, '{my}/in.ndjson': ndjson(records) }), '{my}');
    await runToEnd(folder, one);
    const names = ['2026-03-04/%2E.%2F..%2Fx.ndjson', '2026-03-04/a.ndjson', '2026-03-05/a.ndjson'];
    expect(filesIn(join(folder, 'archive'))).toEqual(names);
    expect(names.map((name) => readLines(folder, `archive/${name}`))).toEqual([
      [records[1]],
      [records[0]],
      [records[3]],
    ]);
    expect(await storedDeadLetters(folder)).toMatchObject([
      { error: expect.stringMatching(/path needs the field "vehicle"/) },
    ]);
  });

  it('is left out of a glob that a source reads', async () => {
    const workflow = workflowOf(['by/{vehicle}.ndjson'], { type: 'file', path: '**/*.ndjson' });
    const folder = scratch({
      'workflow.yaml': workflow,
      'in.ndjson': '{"vehicle":"a"}\n',
      'by/b.ndjson': '{"vehicle":"c"}\n',
    });
    await runToEnd(folder, one);
    expect(['a', 'c'].map((name) => existsSync(join(folder, `by/${name}.ndjson`)))).toEqual([true, false]);
  });

  it('keeps any values inside their folder, in a name from which they can be read back', () => {
    const value = fc.oneof(
      fc.string({ unit: fc.constantFrom(...'./\\-_%~: \0a2F'), minLength: 1, maxLength: 4 }),
      fc.string({ unit: 'binary', minLength: 1, maxLength: 5 }),
    );
    const spec = { type: 'file', path: '/base/{a}/{b}-{c}.csv' };
    const property = fc.property(value, value, value, (a, b, c) => {
      const route = createEncoder(spec).route({ a, b, c }, 0);
      expect(route).not.toMatch(/(^|\/)[. ]|[. ]\/|[\\:~\0]/);
      expect(/^([^/]+)\/([^/-]+)-([^/]+)\.csv$/.exec(route).slice(1).map(decodeURIComponent)).toEqual([a, b, c]);
      expect(rerouter(spec, () => ({}))([{ route }])[0].route).toBe(route);
    });
    fc.assert(property, { seed: 18, numRuns: 300 });
  });

  it('takes the time that a record states, and refuses what can be no name', () => {
    expect(routeOf('{year}/{month}/{day}T{hour}.csv')({ start: T }, 0)).toBe('2026/03/04T23.csv');
    expect(routeOf('{v}.csv')({ v: 'nul' }, 0)).toBe('%6Eul.csv');
    expect(() => routeOf('{v}.csv')({ v: '' }, 0)).toThrow(/"v", but it is empty/);
    expect(() => routeOf('{v}.csv')({ v: 'ä'.repeat(120) }, 0)).toThrow(/more than 230 bytes/);
  });

  it.each([
    ['Europe/Helsinki', '2026-03-04T22:00:00Z', '2026-03-05/00'],
    ['Europe/Helsinki', '2026-03-29T00:59:59Z', '2026-03-29/02'],
    ['Europe/Helsinki', '2026-03-29T01:00:00Z', '2026-03-29/04'],
    ['Asia/Kathmandu', '2026-12-31T18:14:59Z', '2026-12-31/23'],
    ['Asia/Kathmandu', '2026-12-31T18:15:00Z', '2027-01-01/00'],
    ['America/Chicago', '2026-01-01T05:59:59Z', '2025-12-31/23'],
  ])('goes by the clocks of %s at %s', (timezone, time, expected) => {
    const text = workflowOf(['{date}/{hour}.csv']).replace('"from"', `"timezone":"${timezone}","from"`);
    const spec = parseWorkflow(text, { file: '/base/w.yaml' }).spec.sinks.out0;
    expect(createEncoder(spec).route({}, Date.parse(time))).toBe(`${expected}.csv`);
    expect(rerouter(spec, () => ({ time }))([{ route: '' }])[0].route).toBe(`${expected}.csv`);
  });

  it('gives a file to the records that waited while the path was another', () => {
    const reroute = rerouter({ type: 'file', path: '/base/{date}/{vehicle}.csv' }, (payload) => payload);
    const waiting = [
      { route: '', payload: { vehicle: 'a', time: T } },
      { route: '../a.csv', payload: {} },
    ];
    expect(reroute(waiting).map(({ route }) => route)).toEqual(['2026-03-04/a.csv', 'unknown/unknown.csv']);
  });

  it.each([
    ['{vehicle.csv', /a brace has no partner/],
    ['out/{vehicle}', /must end in an extension/],
    ['{route}{vehicle}.csv', /{route} could run into/],
    ['{vehicle}.ndjson', /which "in" reads/],
  ])('refuses %s', (path, message) => {
    expect(() => parseWorkflow(workflowOf([path]), { file: '/base/w.yaml' })).toThrow(message);
  });
});
