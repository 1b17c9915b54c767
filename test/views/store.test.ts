import { copyFileSync, readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { afterEach, beforeEach, expect, it, onTestFinished, vi } from 'vitest';
import { ByteWriter } from '../../src/storage/byte-writer.js';
import { disk } from '../../src/storage/disk.js';
import { writeOutputRecord } from '../../src/storage/output-records.js';
import { changesFrom, latestPage, pastPage } from '../../src/storage/views/queries.js';
import { View } from '../../src/storage/views/view.js';
import { scratch } from '../support/scratch.js';
import { filesMatching } from '../support/stored-bytes.js';

const [HOUR, DAY] = [3_600_000, 86_400_000];
const START = Date.UTC(2026, 0, 31);

beforeEach(() => void vi.useFakeTimers({ toFake: ['Date'], now: START }));
afterEach(() => void vi.useRealTimers());
const pass = (ms: number) => vi.setSystemTime(Date.now() + ms);

async function open(settings = {}, folder = scratch()) {
  const view = await View.open(folder, { key: ['k'], keep: DAY, size: 1e9, ...settings }, () => {});
  onTestFinished(() => view.close());
  let next = 0;
  /** A record's `t` is its event time. */
  const write = async (values, { position = next, origin = 'first' } = {}) => {
    const out = new ByteWriter();
    for (const [at, value] of values.entries())
      writeOutputRecord(out, `id-${position + at}`, String(value.t ?? Date.now()), JSON.stringify(value));
    next = position + values.length;
    const [refusals] = await view.write([{ origin, position, at: Date.now(), bytes: out.bytes() }]);
    await view.tidy();
    return refusals;
  };
  const all = (read, query) => {
    const records = [];
    for (let cursor: string | undefined, more = true; more; more = cursor !== undefined) {
      const page = JSON.parse(read(view.slices, { ...query, cursor }));
      expect(page.records.length).toBeLessThanOrEqual(query.limit ?? 1000);
      records.push(...page.records.map(({ value }) => value));
      cursor = page.next;
    }
    return records;
  };
  const latest = (query = {}) => all(latestPage, query);
  const past = (query = {}) => all(pastPage, { order: 'oldest', ...query });
  return { view, folder, write, latest, past };
}

const slicesIn = (folder: string) =>
  readdirSync(folder).flatMap((file) => (file.endsWith('.mdb') ? join(folder, file) : []));

it('answers as a sorted list would, however its records fall into slices and pages', async () => {
  const long = 'x'.repeat(3000);
  const key = fc.constantFrom('', 'a', 'ab', 'a\0', 'a/b', 'Ü🚐', 7, '7', `${long}1`, `${long}2`);
  const time = fc.oneof(fc.integer({ min: -3, max: 3 }), fc.integer({ min: START - 3, max: START }));
  const batch = fc.record({
    records: fc.array(fc.record({ k: key, t: time })),
    hours: fc.constantFrom(0, 2),
    indexed: fc.boolean(),
  });
  const question = fc.record({ a: time, b: time, key: fc.option(key), limit: fc.integer({ min: 1, max: 6 }) });
  const property = fc.asyncProperty(
    fc.array(batch, { maxLength: 6 }),
    fc.array(question),
    async (batches, questions) => {
      const { view, write, latest, past } = await open();
      const sent = [];
      for (const { records, hours, indexed } of batches) {
        pass(hours * HOUR);
        const numbered = records.map((record, at) => ({ ...record, n: sent.length + at }));
        // The record before them comes again, as after a crash.
        await write([...sent.slice(-1), ...numbered], { position: Math.max(0, sent.length - 1) });
        sent.push(...numbered);
        if (indexed) view.slices.at(-1).index();
      }
      const sorted = sent.toSorted((a, b) => a.t - b.t);
      const newest = [...new Map(sorted.map((record) => [String(record.k), record])).values()];
      for (const { a, b, key, limit } of questions) {
        const query = { since: Math.min(a, b), until: Math.max(a, b), key: key?.toString(), limit };
        const ofKey = ({ k }) => key === null || String(k) === String(key);
        const wanted = sorted.filter(ofKey).filter(({ t }) => t >= query.since && t < query.until);
        expect(past(query)).toEqual(wanted);
        expect(past({ ...query, order: 'newest' })).toEqual(wanted.toReversed());
        const byNumber = (x, y) => x.n - y.n;
        expect(latest({ key: query.key, limit }).sort(byNumber)).toEqual(newest.filter(ofKey).sort(byNumber));
      }
      expect(past({ limit: 7 })).toEqual(sorted);
      expect(changesFrom(view.slices, 0, undefined).changes.map(({ value }) => value)).toEqual(sent);
      await view.close();
    },
  );
  await fc.assert(property, { seed: 20, numRuns: 30 });
});

it("lets a time in the future stand only until its key's next record", async () => {
  const { write, latest } = await open();
  const n = () => latest().map(({ n }) => n);
  await write([
    { k: 'a', n: 1, t: START - 1000 },
    { k: 'a', n: 2, t: Date.UTC(2099, 0) },
  ]);
  expect(n()).toEqual([2]);
  pass(2 * HOUR);
  await write([{ k: 'a', n: 3, t: START - 2000 }]);
  expect(n()).toEqual([1]);
  // A clock that is always ahead still moves its vehicle.
  for (const number of [4, 5]) await write([{ k: 'a', n: number, t: Date.now() + 3 * HOUR + number }]);
  expect(n()).toEqual([5]);
});

it('hides a record once its time is up, and soon leaves no byte of it', async () => {
  const { view, folder, write, latest, past } = await open();
  await write([{ k: 'parked-van', t: 0 }]);
  pass(HOUR / 2);
  await write([{ k: 'b', n: 1 }]);
  pass(DAY - HOUR / 2 - 1);
  await write([{ k: 'b', n: 2 }]);
  expect(past()).toHaveLength(3);

  pass(2);
  await view.tidy();
  expect([past().length, view.usage.records, latest({ limit: 1 })]).toEqual([2, 2, [{ k: 'b', n: 2 }]]);
  expect(changesFrom(view.slices, 0, undefined)).toMatchObject({
    gap: true,
    changes: [{ position: 2 }, { position: 3 }],
  });
  expect(filesMatching(/parked-van/, folder)).toHaveLength(1);
  vi.setSystemTime(view.expiresAt);
  expect(Date.now()).toBe(START + DAY + HOUR / 2);
  await view.tidy();
  expect(filesMatching(/parked-van/, folder)).toEqual([]);

  // With nothing left, it still knows what it has had.
  pass(DAY);
  await view.tidy();
  await view.close();
  const again = await open({}, folder);
  await again.write(
    [
      { k: 'b', n: 2 },
      { k: 'b', n: 3 },
    ],
    { position: 2 },
  );
  expect(again.past()).toEqual([{ k: 'b', n: 3 }]);
});

it("gives up the oldest past to keep within its budget, but not a silent key's latest record", async () => {
  const size = 1_000_000;
  const { view, folder, write, latest, past } = await open({ size });
  for (let round = 0; round < 40; round++) {
    pass(1000);
    const moving = Array.from({ length: 200 }, (_, at) => ({
      k: `van-${at % 5}`,
      n: round * 200 + at,
      pad: '.'.repeat(200),
    }));
    await write([{ k: `parked-${round}` }, ...moving]);
    expect(slicesIn(folder).reduce((sum, file) => sum + statSync(file).size, 0)).toBeLessThanOrEqual(size);
  }
  expect(latest()).toHaveLength(45);
  const kept = past().flatMap(({ n }) => n ?? []);
  expect(kept.length).toBeGreaterThan(1000);
  expect(kept).toEqual(Array.from(kept, (_, at) => 8000 - kept.length + at));
  expect(view.usage).toMatchObject({ records: kept.length + 40, dropped: 8000 - kept.length });

  // Keys that never come again cannot all stay.
  for (let round = 0; round < 20; round++)
    await write(Array.from({ length: 300 }, (_, at) => ({ k: `trip-${round}-${at}`, pad: '.'.repeat(200) })));
  expect(view.usage.bytes).toBeLessThanOrEqual(size);
  expect(view.usage.records + view.usage.dropped).toBe(8040 + 6000);
  expect(latest({ key: 'trip-19-299' })).toHaveLength(1);
});

it('stops growing before it fills a small disk, and keeps what it has when others fill that', async () => {
  const { view, write, latest } = await open();
  let others = 0;
  const room = vi
    .spyOn(disk, 'room')
    .mockImplementation(async () => ({ total: 2e6, free: 2e6 - others - view.usage.bytes }));
  onTestFinished(() => room.mockRestore());
  for (let round = 0; round < 12; round++)
    await write(Array.from({ length: 20 }, () => ({ k: 'a', round, pad: '.'.repeat(9000) })));
  const { bytes, budget, records, dropped } = view.usage;
  expect([budget, records + dropped, latest()[0].round]).toEqual([1_850_000, 240, 11]);
  expect(bytes).toBeLessThanOrEqual(budget);
  others = 2e6 - bytes;
  await write([{ k: 'b' }]);
  expect(view.usage.records).toBeGreaterThan(records / 2);
});

it('files its records anew under a changed key, and loses none if that is changed back', async () => {
  const { view, write, latest, past } = await open();
  const records = [{ k: 'a', driver: 'ann' }, { k: 'b', driver: 'ann' }, { k: 'c' }];
  for (const record of records) {
    await write([record]);
    pass(2 * HOUR);
  }
  view.settings.key = ['driver'];
  await view.tidy();
  expect([latest(), past({ key: 'ann' }), past({ key: 'a' })]).toEqual([[records[1]], records.slice(0, 2), []]);
  view.settings.key = ['k'];
  await view.tidy();
  expect(latest()).toEqual(records);
});

it('takes the records of an outbox that starts anew or goes back in time, and refuses a repeat as before', async () => {
  const { write, past } = await open();
  const first = [{ k: 1 }, { other: 2 }, { k: 3 }];
  const refusal = [[1, `The record has no "k", which is the view's key; its fields are other`]];
  expect([await write(first), await write(first, { position: 0 })]).toEqual([refusal, refusal]);
  await write([{ k: 4 }, { k: 5 }], { position: 2 });
  await write([{ k: 6 }], { position: 0, origin: 'second' });
  await write([{ k: 6 }, { k: 7 }], { position: 0, origin: 'second' });
  expect(past().map(({ k }) => k)).toEqual([1, 3, 4, 5, 6, 7]);
});

it('clears away what a crash left half done', async () => {
  const { view, folder, write } = await open();
  await write([{ k: 'a' }]);
  await view.close();
  const [slice] = slicesIn(folder);
  copyFileSync(slice, `${slice}.tmp`);
  copyFileSync(slice, join(folder, '000000000002.mdb'));
  writeFileSync(join(folder, '000000000003.mdb'), '');
  expect((await open({}, folder)).past()).toEqual([{ k: 'a' }]);
  expect(filesMatching(/id-0/, folder)).toEqual([slice]);
});

it.each([
  ['cut short', (file: string) => truncateSync(file, 12_288)],
  ['overwritten', (file: string) => writeFileSync(file, 'text'.repeat(10_000))],
  [
    'changed',
    (file: string) => writeFileSync(file, readFileSync(file, 'latin1').replace('van-1"', 'van-2"'), 'latin1'),
  ],
])('names a file that was %s', async (_, damage) => {
  const { view, folder, write } = await open();
  await write([{ k: 'van-1' }]);
  await view.close();
  const [file] = slicesIn(folder);
  damage(file);
  await expect(open({}, folder).then(({ past }) => past())).rejects.toThrow(`${file}: is damaged`);
});
