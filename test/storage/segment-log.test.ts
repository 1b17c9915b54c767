import {
  constants,
  existsSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import fc from 'fast-check';
import { afterEach, expect, test, vi } from 'vitest';
import { disk } from '../../src/storage/disk.js';
import { SegmentLog } from '../../src/storage/segment-log.js';
import { scratch } from '../support/scratch.js';

afterEach(() => vi.restoreAllMocks());

const itemEnd = (bytes, at) => at + 4 + bytes.readUInt32LE(at);
const open = (folder, options = {}) => SegmentLog.open(folder, { itemEnd, onFailure: expect.unreachable, ...options });
const segments = (folder) =>
  readdirSync(folder)
    .sort()
    .map((name) => join(folder, name));

function add(log, items, mark = 0) {
  for (const item of items) log.staging.field(item);
  log.added(items.length, mark);
  return log.sync();
}

function decode(bytes) {
  const items = [];
  for (let at = 0; at < bytes.length; at = itemEnd(bytes, at))
    items.push(bytes.toString('utf8', at + 4, itemEnd(bytes, at)));
  return items;
}

async function readAll(log, from = 0) {
  let items = [];
  while (from + items.length < log.synced) {
    const { count, bytes } = await log.readItems(from + items.length);
    expect(decode(bytes)).toHaveLength(count);
    items = items.concat(decode(bytes));
  }
  return items;
}

async function written(batches, options = {}) {
  const folder = scratch();
  const log = await open(folder, options);
  for (const batch of batches) await add(log, batch);
  await log.close();
  return folder;
}

const batches = fc.array(fc.array(fc.string({ maxLength: 30 }), { maxLength: 5 }), { minLength: 1, maxLength: 8 });

test('cut at any byte, it keeps exactly the commits that were whole, and carries on', async () => {
  const tears = fc.constantFrom('cut', 'zeros', 'junk');
  const property = fc.asyncProperty(
    batches,
    fc.nat(),
    tears,
    fc.constantFrom(150, 1e6),
    async (all, pick, tear, segmentBytes) => {
      const folder = scratch();
      const log = await open(folder, { segmentBytes });
      const ends = [];
      for (const [index, batch] of all.entries()) {
        await add(log, batch, index + 1);
        const path = segments(folder).at(-1);
        ends.push({ path, size: statSync(path).size });
      }
      await log.close();
      const { path, size } = ends.at(-1);
      // A segment gets its name only once its 28-byte header is on disk.
      const cut = 28 + (pick % (size - 27));
      const whole = ends.filter((end) => end.path !== path || end.size <= cut).length;
      // A disk can also keep the torn frame's length without its content.
      const rest = readFileSync(path).subarray(cut, ends[whole]?.size ?? cut);
      const tail = { cut: Buffer.alloc(0), zeros: Buffer.alloc(rest.length), junk: rest.map((byte) => ~byte) }[tear];
      fc.pre(tail.length === 0 || !tail.equals(rest));
      truncateSync(path, cut);
      writeFileSync(path, tail, { flag: 'a' });

      const repaired = await open(folder, { segmentBytes });
      expect(repaired.mark).toBe(whole);
      await add(repaired, ['after']);
      await repaired.close();
      const reopened = await open(folder);
      expect(await readAll(reopened)).toEqual([...all.slice(0, whole).flat(), 'after']);
      await reopened.close();
    },
  );
  await fc.assert(property, { seed: 2, numRuns: 120 });
});

test('it reads from any item, whatever is cached', async () => {
  const property = fc.asyncProperty(
    batches,
    fc.array(fc.nat()),
    fc.constantFrom(0, 1500, 1e6),
    async (all, picks, cacheBytes) => {
      const log = await open(scratch(), { segmentBytes: 200, cacheBytes });
      for (const batch of [...all, ['last']]) await add(log, batch);
      const items = [...all.flat(), 'last'];
      for (const from of picks.map((pick) => pick % items.length))
        expect(await readAll(log, from)).toEqual(items.slice(from));
      await log.close();
    },
  );
  await fc.assert(property, { seed: 3, numRuns: 50 });
});

test('a flipped byte anywhere before the last frame is refused, and the file is kept', async () => {
  const folder = await written([['one', 'two'], ['three']]);
  const [path] = segments(folder);
  const sound = readFileSync(path);
  for (let at = 0; at < sound.length - (32 + 4 + 'three'.length); at++) {
    const flipped = Buffer.from(sound);
    flipped[at] ^= 0x10;
    writeFileSync(path, flipped);
    await expect(open(folder)).rejects.toMatchObject({
      code: 'STORAGE_CORRUPT',
      message: expect.stringContaining(path),
    });
    expect(readFileSync(path)).toEqual(flipped);
  }
});

test.each([[[]], [['a', 'b']]])('a segment of format 1 that holds %j is read, and never added to', async (items) => {
  const folder = await written([items]);
  const [old] = segments(folder);
  const bytes = readFileSync(old);
  bytes.writeUInt32LE(1, 4);
  bytes.writeUInt32LE(crc32(bytes.subarray(0, 24)), 24);
  writeFileSync(old, bytes);

  const log = await open(folder);
  add(log, ['c']);
  await log.close();

  expect(readFileSync(old)).toEqual(bytes);
  expect(segments(folder).map((path) => readFileSync(path).readUInt32LE(4))).toEqual([1, 2]);
  const reopened = await open(folder);
  expect(await readAll(reopened)).toEqual([...items, 'c']);
  await reopened.close();
});

test('a newer format, a cut header, a cut older segment and a missing segment are each refused', async () => {
  const folder = await written([['a'], ['b'], ['c']], { segmentBytes: 40 });
  const [first, second, third] = segments(folder);
  const sound = readFileSync(third);
  writeFileSync(third, Buffer.from(sound).fill(3, 4, 5));
  await expect(open(folder)).rejects.toThrow(/has format 3.*\n.*newer release/);
  writeFileSync(third, sound.subarray(0, 27));
  await expect(open(folder)).rejects.toThrow(`${third}: is damaged`);
  writeFileSync(third, sound);

  truncateSync(first, statSync(first).size - 1);
  const log = await open(folder);
  await expect(log.readItems(0)).rejects.toThrow(`${first}: is damaged`);
  await log.close();

  rmSync(second);
  await expect(open(folder)).rejects.toThrow(`${second} is missing`);
});

test('a reader that keeps up never touches the disk, and a backlog of tiny frames takes one read', async () => {
  const folder = scratch();
  const log = await open(folder);
  const reads = vi.spyOn(disk, 'read');
  for (let n = 0; n < 200; n++) {
    await add(log, [`${n}`, 'x']);
    expect(await readAll(log, n * 2)).toEqual([`${n}`, 'x']);
  }
  expect(reads).not.toHaveBeenCalled();
  for (let n = 0; n < 200; n++) expect(decode((await log.readItems(n * 2)).bytes)[0]).toBe(`${n}`);
  expect(reads).toHaveBeenCalledTimes(1);
  await log.close();
});

test('a huge commit is read about a megabyte at a time, and a huge item whole', async () => {
  const items = Array.from({ length: 6000 }, (_, n) => `${n}`.padEnd(1000));
  const huge = 'h'.repeat(3_000_000);
  const log = await open(await written([items, [huge], ['end']]));
  expect((await log.readItems(17)).bytes.length).toBeLessThan(1_100_000);
  expect((await readAll(log, 17)).join() === [...items.slice(17), huge, 'end'].join()).toBe(true);
  await log.close();
});

test('after a failed sync nothing more counts as synced, and the owner is told once', async () => {
  const openFile = disk.open;
  let full = false;
  vi.spyOn(disk, 'open').mockImplementation(async (...args) => {
    const file = await openFile(...args);
    return { ...file, sync: () => (full ? Promise.reject(new Error('EIO: i/o error')) : file.sync()) };
  });
  const onFailure = vi.fn();
  const log = await open(scratch(), { onFailure, cacheBytes: 0 });
  await add(log, ['kept']);
  full = true;
  await expect(add(log, ['unsure'])).rejects.toMatchObject({ code: 'STORAGE_FAILED' });
  full = false;
  await expect(add(log, ['later'])).rejects.toThrow('EIO');
  expect(await readAll(log)).toEqual(['kept']);
  expect(onFailure).toHaveBeenCalledTimes(1);
  await log.close();
});

test.runIf(process.platform === 'linux')(
  'a file whose syncs are left out is one that the kernel syncs at each write',
  async () => {
    const folder = scratch();
    const log = await open(folder, { segmentBytes: 100 });
    for (const item of ['a'.repeat(200), 'b']) {
      await add(log, [item]);
      const isNewest = (fd) =>
        existsSync(`/proc/self/fd/${fd}`) && readlinkSync(`/proc/self/fd/${fd}`) === segments(folder).at(-1);
      const info = readFileSync(`/proc/self/fdinfo/${readdirSync('/proc/self/fd').find(isNewest)}`, 'utf8');
      expect(Number.parseInt(/flags:\s*(\d+)/.exec(info)[1], 8) & constants.O_DSYNC).toBe(constants.O_DSYNC);
    }
    expect(segments(folder)).toHaveLength(2);
    await log.close();
  },
);
