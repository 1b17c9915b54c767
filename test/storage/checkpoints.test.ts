import '../../src/app/connectors.js';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { ByteWriter } from '../../src/storage/byte-writer.js';
import { CheckpointThread, DiskCheckpoints } from '../../src/storage/checkpoints.js';
import { openDataDirectory } from '../../src/storage/data-directory.js';
import { readStateRows, writeStateRow } from '../../src/storage/state-rows.js';
import { scratch } from '../support/scratch.js';

const allGroups = Array.from({ length: 129 }, (_, group) => group);

async function open(folder = scratch()) {
  const directory = await openDataDirectory(folder);
  onTestFinished(() => directory.close());
  const { checkpoints } = await directory.workflow('fleet', expect.unreachable);
  return { directory, checkpoints };
}

function encode(rows) {
  const out = new ByteWriter();
  for (const row of rows) writeStateRow(out, { due: Infinity, unsaved: true, ...row, value: Buffer.from(row.value) });
  return out.bytes();
}

const decode = (bytes) =>
  [...readStateRows(bytes)].map((row) => ({ ...row, value: Buffer.from(row.value).toString() }));

test('a checkpoint survives reopening, and loads by group into a transferable buffer', async () => {
  const folder = scratch();
  const first = await open(folder);
  expect(await first.checkpoints.latest()).toBeUndefined();
  const rows = encode([
    { group: 0, key: 'tram', value: 'a', due: 5 },
    { group: 128, key: 'bus', value: 'b' },
  ]);
  await first.checkpoints.commit({ seq: 2 ** 40, summary: '{"ä":1}', changes: [{ table: 0, rows }], tables: [0] });
  await first.directory.close();

  const { checkpoints } = await open(folder);
  expect(await checkpoints.latest()).toEqual({ seq: 2 ** 40, summary: '{"ä":1}' });
  const loaded = await checkpoints.rows(0, [0, 1]);
  expect(decode(structuredClone(loaded, { transfer: [loaded.buffer] }))).toEqual([
    { group: 0, key: 'tram', value: 'a', due: 5, unsaved: false },
  ]);
});

test('any run of commits matches a Map, whatever the keys', async () => {
  const { checkpoints } = await open();
  const long = 'x'.repeat(5000);
  const key = fc.oneof(
    fc.constantFrom('', '\0', 'a', 'a\0', '__proto__', long, `${long}y`),
    fc.string({ unit: 'binary' }),
  );
  const row = fc.record({ group: fc.constantFrom(0, 1, 127, 128), key, value: fc.constantFrom('', 'v', long) });
  const tableIds = [0, 1, 256, 2 ** 33];
  const change = fc.record({ table: fc.constantFrom(...tableIds), rows: fc.array(row, { maxLength: 20 }) });
  const commit = fc.record({ changes: fc.array(change), tables: fc.subarray(tableIds, { minLength: 2 }) });
  const model = new Map(tableIds.map((table) => [table, new Map()]));
  for (const { changes, tables } of fc.sample(commit, { seed: 7, numRuns: 60 })) {
    for (const { table, rows } of changes) {
      for (const { group, key, value } of rows) {
        if (value) model.get(table).set(`${group}/${key}`, value);
        else model.get(table).delete(`${group}/${key}`);
      }
    }
    const encoded = changes.map(({ table, rows }) => ({ table, rows: encode(rows) }));
    await checkpoints.commit({ seq: 1, summary: '', changes: encoded, tables });
    for (const [table, expected] of model) {
      if (!tables.includes(table)) expected.clear();
      const found = decode(await checkpoints.rows(table, allGroups));
      expect(new Map(found.map((row) => [`${row.group}/${row.key}`, row.value]))).toEqual(expected);
    }
  }
});

test('100,000 rows are stored, loaded and dropped', async () => {
  const { checkpoints } = await open();
  const rows = encode(Array.from({ length: 100_000 }, (_, n) => ({ group: n % 128, key: `bus-${n}`, value: `${n}` })));
  await checkpoints.commit({ seq: 1, summary: '', changes: [{ table: 3, rows }], tables: [3] });
  const found = decode(await checkpoints.rows(3, allGroups));
  expect(new Set(found.filter((row) => row.key === `bus-${row.value}`).map((row) => row.key)).size).toBe(100_000);
  await checkpoints.commit({ seq: 2, summary: '', changes: [], tables: [] });
  expect(await checkpoints.rows(3, allGroups)).toHaveLength(0);
});

test('a commit that fails half way leaves nothing behind', async () => {
  const { checkpoints } = await open();
  const rows = encode([{ group: 1, key: 'tram', value: 'abc' }]);
  const changes = [rows, rows.subarray(0, -1)].map((rows) => ({ table: 1, rows }));
  await expect(checkpoints.commit({ seq: 1, summary: '', changes, tables: [1] })).rejects.toThrow('cut short');
  expect(await checkpoints.latest()).toBeUndefined();
  expect(await checkpoints.rows(1, [1])).toHaveLength(0);
});

test.each([
  ['overwritten', (bytes) => Buffer.alloc(bytes.length, 'junk')],
  ['cut to a few bytes', (bytes) => bytes.subarray(0, 100)],
  ['cut in half', (bytes) => bytes.subarray(0, bytes.length / 2)],
])('a database that was %s is refused and kept', async (_, damage) => {
  const folder = scratch();
  const first = await open(folder);
  const rows = encode(Array.from({ length: 2000 }, (_, n) => ({ group: 1, key: `bus-${n}`, value: 'v' })));
  await first.checkpoints.commit({ seq: 1, summary: '', changes: [{ table: 1, rows }], tables: [1] });
  await first.directory.close();
  const path = join(folder, 'workflows/fleet/checkpoint.mdb');
  const damaged = damage(readFileSync(path));
  writeFileSync(path, damaged);

  const { checkpoints } = await open(folder);
  await expect(checkpoints.latest()).rejects.toMatchObject({
    code: 'STORAGE_CORRUPT',
    message: expect.stringContaining(path),
  });
  expect(readFileSync(path).equals(damaged)).toBe(true);
});

test('calls are answered in order, also while the file is being opened', async () => {
  const { checkpoints } = await open();
  const commit = (seq) => checkpoints.commit({ seq, summary: '', changes: [], tables: [] });
  const answers = await Promise.all([commit(1), checkpoints.latest(), commit(2), checkpoints.latest()]);
  expect(answers.map((answer) => answer?.seq)).toEqual([undefined, 1, undefined, 2]);
});

test('a call that the thread does not live to answer fails by the name of its file, and the next starts it again', async () => {
  const path = join(scratch(), 'checkpoint.mdb');
  const thread = new CheckpointThread();
  const checkpoints = new DiskCheckpoints(thread, path);
  onTestFinished(() => checkpoints.close().finally(() => thread.stop()));
  const failure = checkpoints.latest().catch((error) => error);
  await thread.stop();
  expect(await failure).toMatchObject({ code: 'STORAGE_FAILED', problems: [{ place: { file: path } }] });
  expect(await checkpoints.latest()).toBeUndefined();
});
