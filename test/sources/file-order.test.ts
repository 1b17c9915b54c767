import { appendFileSync, existsSync, readdirSync, readlinkSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { describe, expect, it } from 'vitest';
import { mergeSort } from '../../src/sources/file/merge-sort.js';
import { cli, spawnCli } from '../support/cli.js';
import { createFileSource } from '../support/connectors.js';
import { ndjson, readLines, runToEnd, storedDeadLetters } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { blocksAfter, decoded, plain, readAs, specOf, workflowOf } from './file-support.js';
import { context } from './support.js';

const START = Date.UTC(2026, 2, 4, 8);
const count = (length: number, from = 0) => Array.from({ length }, (_, n) => from + n);
/** 7919 is prime, so the times are scattered, and each comes about three times. */
const scattered = (length: number, from = 0) =>
  count(length, from).map((n) => ({ n, t: START + (from + ((n * 7919) % Math.ceil(length / 3))) * 1000 }));
const inOrder = (rows) => rows.toSorted((a, b) => a.t - b.t);
const csv = (rows) => `n,t\n${rows.map(({ n, t }) => `${n},${t}\n`).join('')}`;
const SOURCE = { path: 'in.ndjson', time: 't' };
const recordsAfter = async (folder, source, last?) =>
  decoded(folder, source, await blocksAfter(folder, source, last)).records;

it('the merge sort equals a stable sort in memory, however many runs it spills', async () => {
  const folder = scratch();
  const row = fc.record({ time: fc.integer({ min: -3, max: 20 }), size: fc.oneof(fc.nat(50), fc.nat(9000)) });
  await fc.assert(
    fc.asyncProperty(
      fc.array(row, { maxLength: 200, size: 'max' }),
      fc.integer({ min: 1, max: 50_000 }),
      async (list, runBytes) => {
        const rows = list.map(({ time, size }, number) => {
          const more = number % 2 ? { fault: 'bad', file: '/é.csv' } : { topic: 'a/b', arrival: number };
          return { time, number, message: { payload: Buffer.alloc(size, number), line: number + 1, ...more } };
        });
        const batches = (async function* () {
          for (const one of rows) yield [one];
        })();
        const sorted = [];
        for await (const batch of mergeSort(batches, join(folder, 'spill'), runBytes)) sorted.push(...batch);
        const legible = (one) => ({
          ...one,
          message: { ...one.message, payload: one.message.payload.toString('hex') },
        });
        expect(sorted.map(legible)).toEqual(rows.toSorted((a, b) => a.time - b.time).map(legible));
        expect(readdirSync(folder)).toEqual([]);
      },
    ),
    { seed: 1, numRuns: 40 },
  );
});

describe('a file that is not in order of time', () => {
  const rows = scattered(3500);

  it.each([
    ['in.ndjson', ndjson(rows)],
    ['in.csv.gz', gzipSync(csv(rows))],
    ['in.json', JSON.stringify(rows, null, 1)],
  ])('%s is read as if it were sorted', async (path, content) => {
    expect((await readAs(path, content, { time: 'T' })).records).toEqual(inOrder(rows));
    expect((await readAs(path, content, { time: 't' })).records).toEqual(inOrder(rows));
  });

  it('is read as it stands if it has a lateness, or no time', async () => {
    for (const settings of [{ time: 't', lateness: '5s' }, {}]) {
      expect((await readAs('in.ndjson', ndjson(rows), settings)).records).toEqual(rows);
    }
  });

  it('is ordered by the time that the source reads, whatever else is called so', async () => {
    const tricky = [
      { inner: { t: 1 }, t: '2026-03-04 10:00:03' },
      { note: ',"t":1,', t: '2026-03-04T08:00:02Z' },
      { at: 1, t: START / 1000 + 1, later: { t: 9e9 } },
    ];
    const { times } = await readAs('in.ndjson', ndjson(tricky), { time: 't', timezone: 'Europe/Helsinki' });
    expect(times).toEqual([1000, 2000, 3000].map((ms) => START + ms));
  });

  it('orders a capture by event time, and the items of a message each by its own', async () => {
    const payloads = [[{ t: START + 3 }, { t: START + 1 }], { t: START + 2 }];
    const content = payloads.map((payload) => `${START + 9} fleet/van ${JSON.stringify(payload)}\n`).join('');
    const { records } = await readAs('in.capture', content, { time: 't', topic: 'fleet/{vehicle}' });
    expect(records).toEqual([1, 2, 3].map((ms) => ({ vehicle: 'van', t: START + ms })));
  });

  it('keeps the lines of rows that have no readable time', async () => {
    const content = `n,t\n0,never\n1,${START + 9}\n2,\n3,${START}\n4,1,2\n5,${START + 5}\n`;
    const { records, dead } = await readAs('in.csv', content, { time: 't' });
    expect([records.map(({ n }) => n), dead.map(({ line }) => line).sort()]).toEqual([
      [3, 5, 1],
      [2, 4, 6],
    ]);
  });

  it('resumes after every block, also if it has grown or the settings have changed meanwhile', async () => {
    const folder = scratch({ 'in.ndjson': ndjson(rows) });
    const blocks = await blocksAfter(folder, SOURCE);
    expect(blocks.map(({ messages }) => messages.length)).toEqual([1000, 1000, 1000, 500]);
    for (const source of [SOURCE, { ...SOURCE, time: 'n' }, { ...SOURCE, lateness: '1s' }]) {
      for (const [index, block] of blocks.entries()) {
        expect(plain(await blocksAfter(folder, source, block))).toEqual(plain(blocks.slice(index + 1)));
      }
    }
    const added = scattered(1200, 3500);
    appendFileSync(join(folder, 'in.ndjson'), ndjson(added));
    expect(await recordsAfter(folder, SOURCE, blocks[1])).toEqual([...inOrder(rows).slice(2000), ...inOrder(added)]);
    const more = await blocksAfter(folder, SOURCE, blocks[3]);
    expect(decoded(folder, SOURCE, more).records).toEqual(inOrder(added));
    appendFileSync(join(folder, 'in.ndjson'), ndjson([{ t: START }]));
    expect(await recordsAfter(folder, SOURCE, more[1])).toEqual([{ t: START }]);
  });

  it('is read from the start if it was replaced in the middle', async () => {
    const folder = scratch({ 'in.ndjson': ndjson(rows) });
    const [first] = await blocksAfter(folder, SOURCE);
    writeFileSync(join(folder, 'in.ndjson'), ndjson(scattered(4000)));
    expect(await recordsAfter(folder, SOURCE, first)).toEqual(inOrder(scattered(4000)));
  });

  it('goes on from a position that release 0.1.0 stored', async () => {
    const folder = scratch({ 'in.ndjson': `123456789\n${ndjson(rows)}` });
    // The CRC-32 of "123456789" is that standard's own check value.
    const position = JSON.stringify({ offset: 9, line: 1, checksum: 0xcbf43926, state: 'lines' });
    expect(await recordsAfter(folder, SOURCE, { position })).toEqual(inOrder(rows));
  });

  it('gives the rows before damage in order, and then fails', async () => {
    const folder = scratch({ 'in.ndjson': gzipSync(ndjson(rows)).subarray(0, -4) });
    const blocks = [];
    const reading = async () => {
      for await (const block of createFileSource(specOf(folder, SOURCE), context).read(undefined)) blocks.push(block);
    };
    await expect(reading()).rejects.toThrow('gzip data is damaged');
    expect(decoded(folder, SOURCE, blocks).records).toEqual(inOrder(rows));
  });

  it('stops sorting when it is told to', async () => {
    const source = createFileSource(specOf(scratch({ 'in.ndjson': ndjson(rows) }), SOURCE), context);
    const blocks = source.read(undefined, { signal: AbortSignal.abort() })[Symbol.asyncIterator]();
    await expect(blocks.next()).rejects.toThrow('aborted');
  });

  it('loses and repeats nothing over kills, and leaves no spill behind', async () => {
    const many = scattered(150_000).map((row) => ({ ...row, note: 'x'.repeat(100) }));
    const cwd = scratch({ 'in.ndjson': ndjson(many), 'workflow.yaml': workflowOf(SOURCE) });
    const args = ['run', 'workflow.yaml', '--port', '0', '--data-dir', 'data'];
    const written = () => statSync(join(cwd, 'out.ndjson'), { throwIfNoEntry: false })?.size ?? 0;
    for (let kill = 0; kill < 2; kill++) {
      const before = written();
      const run = spawnCli(args, { cwd });
      await run.waitFor(() => written() > before + 2e6);
      const open = `/proc/${run.child.pid}/fd`;
      if (kill === 0 && existsSync(open)) {
        expect(
          readdirSync(open).map((fd) => existsSync(join(open, fd)) && readlinkSync(join(open, fd))),
        ).toContainEqual(expect.stringMatching(/\/data\/sort-.*\(deleted\)$/));
      }
      expect((await run.kill()).code).toBe(null);
      expect(readdirSync(join(cwd, 'data')).filter((name) => name.startsWith('sort'))).toEqual([]);
    }
    expect((await cli(args, { cwd })).code).toBe(0);
    expect(readLines(cwd).map(({ n }) => n)).toEqual(inOrder(many).map(({ n }) => n));
  });
});

describe('a glob', () => {
  const FIELDS = { time: 't', lat: 'lat', lon: 'lon' };
  const GLOB = { path: 'logs (2)/*.csv*', fields: FIELDS };
  /** A fix every 10 s, northwards at 11 m/s. */
  const drive = (steps: number[]) =>
    steps.map((n) => `${START + n * 10_000},${(50 + n / 1000).toFixed(3)},10\n`).join('');
  const logOf = (steps: number[]) => `t,lat,lon\n${drive(steps)}`;
  const fleet = () => ({
    'logs (2)/van1.csv': logOf(count(1500)),
    'logs (2)/van2.csv.gz': gzipSync(logOf(count(1500))),
  });
  const named = (records) => records.map(({ vehicle, time }) => `${vehicle}@${(time - START) / 10_000}`);

  it('gives each vehicle its one trip, though the files cover the same hours', async () => {
    const services = { cleaning: { from: 'in', use: 'cleaning' }, trips: { from: 'cleaning', use: 'trips' } };
    const folder = scratch({ ...fleet(), 'workflow.yaml': workflowOf(GLOB, services) });
    expect((await runToEnd(folder)).deadLetters).toBe(0);
    const trips = readLines(folder).filter(({ type }) => type === 'trip');
    // 1.499 degrees of latitude, at 111.195 km each.
    expect(trips.map(({ vehicle, distanceM }) => `${vehicle} ${Math.round(distanceM / 1000)}`).sort()).toEqual([
      'van1 167',
      'van2 167',
    ]);
  });

  it.each([{}, { lateness: '1s' }])('is merged by time and resumes after every block, with %j', async (more) => {
    const [folder, source] = [scratch(fleet()), { ...GLOB, ...more }];
    const blocks = await blocksAfter(folder, source);
    expect(named(decoded(folder, source, blocks).records)).toEqual(
      count(1500).flatMap((n) => [`van1@${n}`, `van2@${n}`]),
    );
    for (const [index, block] of blocks.entries()) {
      expect(plain(await blocksAfter(folder, source, block))).toEqual(plain(blocks.slice(index + 1)));
    }
    rmSync(join(folder, 'logs (2)/van1.csv'));
    expect(named(await recordsAfter(folder, source, blocks[0]))).toEqual(count(1000, 500).map((n) => `van2@${n}`));
  });

  it('resumes in files that follow one another, and keeps its position small', async () => {
    const folder = scratch(Object.fromEntries(count(300, 100).map((n) => [`${n}.csv`, logOf(count(7, n * 7))])));
    const source = { path: '*.csv', fields: FIELDS };
    const blocks = await blocksAfter(folder, source);
    expect(Math.max(...blocks.map(({ position }) => position.length))).toBeLessThan(100);
    appendFileSync(join(folder, '399.csv'), drive([2800]));
    const rest = await recordsAfter(folder, source, blocks[0]);
    expect(rest.map(({ time }) => (time - START) / 10_000)).toEqual(count(1101, 1700));
  });

  it('reads only what is new in a second run, and names the file and line of each dead letter', async () => {
    const folder = scratch({
      'a.csv': `${logOf([0, 2])}soon,50,10\n`,
      'more/b.csv': `${logOf([1])}1,2,3,4\n`,
      'workflow.yaml': workflowOf({ path: '**/*.csv', fields: FIELDS }),
    });
    await runToEnd(folder);
    appendFileSync(join(folder, 'more/b.csv'), drive([4]));
    writeFileSync(join(folder, 'c.csv'), logOf([5, 3]));
    await runToEnd(folder);
    await runToEnd(folder);
    expect(named(readLines(folder))).toEqual(['a@0', 'b@1', 'a@2', 'c@3', 'b@4', 'c@5']);
    expect((await storedDeadLetters(folder)).map(({ place }) => place)).toEqual([
      { file: join(folder, 'more/b.csv'), line: 3 },
      { file: join(folder, 'a.csv'), line: 4 },
    ]);
  });

  it("leaves out the workflow's own output", async () => {
    const folder = scratch({ 'a.ndjson': '{"n":1}\n', 'workflow.yaml': workflowOf({ path: '*.ndjson' }) });
    await runToEnd(folder);
    await runToEnd(folder);
    expect(readLines(folder)).toEqual([{ n: 1 }]);
  });

  it('takes a name that exists as it is written', async () => {
    const folder = scratch({ 'van[1].csv': logOf([0]), 'van1.csv': logOf([1]) });
    expect(named(await recordsAfter(folder, { path: 'van[1].csv', fields: FIELDS }))).toEqual(['van[1]@0']);
    expect(named(await recordsAfter(folder, { path: 'van[12].{csv,tsv}', fields: FIELDS }))).toEqual(['van1@1']);
  });

  it('is understood by check', async () => {
    const check = (path: string) =>
      cli(['check', 'workflow.yaml'], {
        cwd: scratch({
          'a.csv': logOf([0]),
          'b.csv': 't,lat,long\n1,2,3\n',
          'workflow.yaml': workflowOf({ path, fields: FIELDS }),
        }),
      });
    expect((await check('a*.csv')).code).toBe(0);
    expect((await check('*.csv')).stderr).toMatch(/b\.csv: fields\.lon names the column "lon"/);
    expect((await check('*.gpx')).stderr).toMatch(/workflow\.yaml:1:\d+: no file matches .*\*\.gpx/);
    expect((await check('*')).stderr).toContain('does not end in one extension');
  });
});
