import { readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { statusLines } from '../../src/cli/status-text.js';
import { HeldTables } from '../../src/runtime/engine/tables.js';
import { TableFeed } from '../../src/runtime/executor/table-feed.js';
import { TableRows } from '../../src/runtime/io/table-rows.js';
import { restoreBackup } from '../../src/storage/backup.js';
import { TableStore } from '../../src/storage/table-store.js';
import { project } from '../changes/support.js';
import { readRecords, startRun } from '../support/cli.js';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { setRows, TABLE_FILES, tableWorkflow } from './rows-file.js';

const vans = (plate: string) => [
  { id: 7, plate },
  { id: 'other', plate: 'X' },
];

async function fleet(rows?: unknown) {
  const files = { ...TABLE_FILES, ...(rows ? { 'vans.json': JSON.stringify(rows) } : {}) };
  const run = await project(JSON.stringify(tableWorkflow()), files);
  const table = () => run.workflow.status().tables[0];
  return Object.assign(run, {
    table,
    plates: (name = 'out') => readLines(run.folder, `${name}.ndjson`).map(({ plate }) => plate),
    async change(rows: unknown) {
      const { version } = table();
      setRows(run.folder, rows);
      await until(() => table().version > version);
    },
    documents: () => readdirSync(join(run.folder, 'data/workflows/workflow/tables')),
  });
}

test('processing waits for the first load, and an outage then keeps the rows and shows their age', async () => {
  const run = await fleet();
  await run.send([{ vehicle: '7' }]);
  await sleep(300);
  expect(run.plates()).toEqual([]);
  expect(statusLines(run.workflow.status()).join('\n')).toMatch(
    /table vans: not loaded yet, so processing waits: ENOENT/,
  );
  await run.change(vans('A'));
  await run.settled();
  expect([run.plates(), run.plates('slow')]).toEqual([['A'], ['A']]);

  await sleep(100);
  expect(run.documents()).toHaveLength(1);
  rmSync(join(run.folder, 'vans.json'));
  await until(() => run.table().problem && run.table().ageMs > 200);
  await run.restart();
  await run.send([{ vehicle: 7 }, { vehicle: 'unknown' }]);
  await run.settled();
  expect(run.plates()).toEqual(['A', 'A', null]);
  expect(run.table()).toMatchObject({ rows: 2, version: 1, problem: expect.stringContaining('ENOENT') });
});

test('a branch that is behind, a restart and a restored backup all see the rows that each record met', async () => {
  const run = await fleet(vans('P0'));
  const down = join(run.folder, 'down');
  writeFileSync(down, '');
  const expected = [];
  for (let round = 0; round < 12; round++) {
    await run.change(round % 4 === 3 ? [{ id: 'other', plate: `X${round}` }] : vans(`P${round + 1}`));
    await run.send([
      { vehicle: 7, down },
      { vehicle: 7, down },
    ]);
    expected.push(...Array(2).fill(round % 4 === 3 ? null : `P${round + 1}`));
    if (round === 5) await run.workflow.scale('named', 3);
  }
  await until(() => run.plates().length === 24);
  expect([run.plates(), run.plates('slow')]).toEqual([expected, []]);
  await run.workflow.backup(join(run.folder, 'backup'));
  rmSync(down);
  await run.restart();
  await run.settled();
  expect(run.plates('slow')).toEqual(expected);

  const copy = scratch({ ...TABLE_FILES, 'workflow.yaml': JSON.stringify(tableWorkflow()) });
  await restoreBackup(join(run.folder, 'backup'), { dataDir: join(copy, 'data') });
  setRows(copy, vans('later'));
  await (await start(copy)).settled();
  expect(readLines(copy, 'slow.ndjson').map(({ plate }) => plate)).toEqual(expected);
});

test('old versions go once no part can need them', async () => {
  const run = await project(
    JSON.stringify(tableWorkflow()),
    { ...TABLE_FILES, 'vans.json': '[]' },
    { tuning: { checkpointMs: 20 } },
  );
  const documents = () => readdirSync(join(run.folder, 'data/workflows/workflow/tables'));
  for (let version = 2; version <= 10; version++) {
    setRows(run.folder, [{ id: 7, plate: `P${version}` }]);
    await until(() => run.workflow.status().tables[0].version === version);
  }
  await until(async () => {
    await run.send([{ vehicle: 7 }]);
    return documents().length === 1;
  });
  await run.restart();
  await run.settled();
  expect(new Set(readLines(run.folder).map(({ plate }) => plate))).toEqual(new Set(['P10']));
});

test('a replay after a kill gives what the live run gave, though the table has changed since', async () => {
  const count = `import { defineService, keyedScan } from 'contraflow';
    export default defineService({
      key: () => 'all',
      pipeline: (fixes$, { tables }) => fixes$.pipe(keyedScan('sum', (sum) => sum + tables.vans.get(7).plate, () => '')),
    });`;
  const { services, sinks, ...rest } = tableWorkflow();
  const workflow = {
    ...rest,
    services: { named: { ...services.named, module: './count.ts' } },
    sinks: { out: sinks.out },
  };
  const folder = scratch({ ...TABLE_FILES, 'count.ts': count, 'fleet.json': JSON.stringify(workflow) });
  setRows(folder, vans('a'));
  let run = await startRun([join(folder, 'fleet.json')]);
  for (const [at, plate] of [...'abc'].entries()) {
    setRows(folder, vans(plate));
    await run.waitFor(async () => (await run.status()).workflows[0].tables[0].version === at + 1);
    await run.ingest('fleet', 'in', [{}, {}]);
  }
  await run.kill();
  setRows(folder, vans('d'));
  run = await startRun([join(folder, 'fleet.json')]);
  await run.ingest('fleet', 'in', [{}]);
  await run.waitFor(() => readRecords(join(folder, 'out.ndjson')).length === 7);
  expect(readRecords(join(folder, 'out.ndjson')).at(-1)).toBe('aabbccd');
});

test('a change loads its new table first, tries new code on the rows, and is refused if they cannot be read', async () => {
  const run = await fleet(vans('A'));
  await run.send([{ vehicle: 7 }]);
  await run.settled();
  const moved = JSON.stringify(tableWorkflow({ path: 'moved.json' }));
  await expect(run.apply(moved)).rejects.toThrow('the table "vans" cannot be read: ENOENT');
  setRows(run.folder, [{ van: 7 }], 'moved.json');
  await expect(run.apply(moved)).rejects.toThrow(/No row has the field "id"; set "key"/);
  setRows(run.folder, vans('B'), 'moved.json');
  run.save('named.ts', TABLE_FILES['named.ts'].replace('?.plate ?? null', '.plate.toLowerCase()'));
  const { trials, summary } = await run.apply(moved);
  expect(summary).toContain('table vans: new path');
  expect(trials[0].differences).toMatchObject([{ old: [{ plate: 'A' }], new: [{ plate: 'b' }] }]);
  await run.send([{ vehicle: 7 }]);
  await run.settled();
  expect([run.plates(), run.plates('slow')]).toEqual([
    ['A', 'b'],
    ['A', 'B'],
  ]);

  run.save('early.ts', TABLE_FILES['named.ts'].replace('=> fixes$', '=> tables.vans.size && fixes$'));
  await expect(run.workflow.deploy('named', run.code('early.ts'))).rejects.toThrow(
    'has no rows yet when pipeline() runs',
  );
  run.save('typo.ts', TABLE_FILES['named.ts'].replace('tables.vans', 'tables.van'));
  await expect(run.workflow.deploy('named', run.code('typo.ts'))).rejects.toThrow(
    'has no table "van". Did you mean "vans"?',
  );
});

test('rows with no key and repeated keys are reported, and a key is found however it is spelt', async () => {
  const rows = new TableRows();
  const change = await rows.changeTo([{ 'Van ID': ' a ', n: 1 }, { n: 2 }, { 'Van ID': 'a', n: 3 }], 'vanId');
  expect(JSON.parse(change.rows)).toEqual([['a', { 'Van ID': 'a', n: 3 }]]);
  expect(rows.warnings).toEqual([
    'it leaves out 1 row with no key, the first being row 2',
    '1 row had the key of an earlier one, such as "a"; the last of each counts',
  ]);
  await expect(rows.changeTo([{ id: null }, { id: '' }], undefined)).rejects.toThrow('Every row\'s "id" is empty.');
});

test('a worker gets any version, with its rows in one order, from whichever stored changes it is given', async () => {
  const key = fc.constantFrom('a', 'b', 'c', '"],\n["', '\\', '__proto__', 'é');
  const contents = fc.array(
    fc.uniqueArray(fc.tuple(key, fc.constantFrom(1, 2, ',\n', null)), { selector: ([key]) => key }),
  );
  const property = fc.asyncProperty(contents, fc.array(fc.tuple(fc.nat(), fc.nat(3))), async (reads, asked) => {
    const documents = new Map();
    const store = new TableStore({
      get: async (name) => documents.get(name),
      put: async (...it) => void documents.set(...it),
    });
    const [rows, expected] = [new TableRows(), [] as [string, unknown][][]];
    const model = new Map();
    for (const read of reads) {
      const change = await rows.changeTo(new Map(read), undefined);
      const before = JSON.stringify([...model]);
      for (const name of model.keys()) if (!read.some(([key]) => key === name)) model.delete(name);
      for (const [name, row] of read) model.set(name, row);
      expect(change !== undefined).toBe(expected.length === 0 || JSON.stringify([...model]) !== before);
      if (!change) continue;
      await store.put('t', change);
      await rows.apply(change);
      expected.push([...model]);
    }
    const held = new HeldTables();
    const feed = new TableFeed(async (...change) => held.add(...change));
    for (const [first, more] of expected.length > 0 ? asked : []) {
      const from = 1 + (first % expected.length);
      const to = Math.min(from + more, expected.length);
      await feed.provide(store, new Map([['t', [from, to]]]));
      for (let version = from; version <= to; version++)
        expect([...held.rows({ id: 't', version })]).toEqual(expected[version - 1]);
    }
  });
  await fc.assert(property, { seed: 18, numRuns: 300 });
});
