import { cpSync, mkdirSync, readdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { backupStopped } from '../../src/app/runtime.js';
import { openDataDirectory } from '../../src/storage/data-directory.js';
import { readDocument } from '../../src/storage/documents.js';
import { start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

const files = { 'workflow.yaml': oneService(), 'count.ts': counter(1) };
const HOME = 'data/workflows/workflow';
const SEGMENT = 'journal/000000000001.log';
const remove = (path) => rmSync(path, { recursive: true });
const replace = (from, to) => (path) =>
  writeFileSync(path, readFileSync(path, 'latin1').replaceAll(from, to), 'latin1');

/** `copy` gives a folder with a workflow that has stopped cleanly. `early` is its checkpoint from before any input. */
async function stopped() {
  const folder = scratch(files);
  const { runtime, send } = await start(folder, { workers: 1 });
  const early = readFileSync(join(folder, HOME, 'checkpoint.mdb'));
  await send(Array.from({ length: 500 }, (_, n) => ({ vehicle: `bus-${n}` })));
  await runtime.stop();
  const copy = () => {
    const target = scratch();
    cpSync(folder, target, { recursive: true });
    return target;
  };
  return { copy, early };
}

test('a missing, altered or mismatched part is refused by name, at every start', async () => {
  const { copy, early } = await stopped();
  const emptyJournal = (path) => truncateSync(join(path, '..', SEGMENT), 28);
  const behindOutbox = (path) => {
    emptyJournal(path);
    writeFileSync(join(path, '../checkpoint.mdb'), early);
  };
  const outbox = `outboxes/${readdirSync(join(copy(), HOME, 'outboxes')).find((name) => name.startsWith('out'))}`;
  const cases = [
    ['plans', remove, 'missing'],
    ['journal', remove, 'missing'],
    ['checkpoint.mdb', remove, 'missing'],
    ['checkpoint.mdb', (path) => truncateSync(path, 0), 'empty'],
    ['checkpoint.mdb', replace('bus-499', 'bus-498'), 'checksum'],
    ['plans/0000000001.json', replace('out.ndjson', 'oot.ndjson'), 'checksum'],
    [`${outbox}/cursor.json`, replace('500', '400'), 'checksum'],
    [outbox, remove, 'empty folder'],
    ['journal', emptyJournal, 'checkpoint.mdb has seen'],
    ['journal', behindOutbox, 'the outbox'],
  ] as const;
  for (const [part, damage, reason] of cases) {
    const folder = copy();
    const path = join(folder, HOME, part);
    damage(path);
    for (let attempt = 0; attempt < 2; attempt++) {
      const error = await start(folder).catch((error) => error);
      expect(error, `${part}: ${reason}`).toMatchObject({
        code: 'STORAGE_CORRUPT',
        message: expect.stringContaining(reason),
      });
      expect(error.problems[0].place.file).toBe(path);
    }
  }

  const folder = copy();
  remove(join(folder, HOME, outbox));
  mkdirSync(join(folder, HOME, outbox));
  writeFileSync(join(folder, HOME, 'plans/history.json'), 'garbled');
  const { workflow, runtime } = await start(folder);
  await workflow.scale('count', 2);
  await runtime.stop();
  expect(readFileSync(join(folder, HOME, 'plans/history.json'), 'utf8')).toBe('garbled');

  const rotten = copy();
  replace('CFLG', 'CFLH')(join(rotten, HOME, SEGMENT));
  await expect(backupStopped(join(rotten, 'backup'), { dataDir: join(rotten, 'data') })).rejects.toThrow(SEGMENT);
  expect(readdirSync(rotten).filter((name) => name.startsWith('backup'))).toEqual([]);
});

test('a damaged bundle is rebuilt if its source is unchanged, and refused if not', async () => {
  const { copy } = await stopped();
  const [same, edited] = [copy(), copy()];
  const bundleIn = (folder) => join(folder, HOME, 'bundles', readdirSync(join(folder, HOME, 'bundles'))[0]);
  const codeIn = async (folder) => (await readDocument<{ code: string }>(bundleIn(folder)))?.document.code;
  const sound = await codeIn(same);
  for (const folder of [same, edited]) replace('total', 'tutal')(bundleIn(folder));
  await (await start(same, { workers: 1 })).runtime.stop();
  expect(await codeIn(same)).toBe(sound);

  writeFileSync(join(edited, 'count.ts'), counter(2));
  await expect(start(edited, { workers: 1 })).rejects.toThrow(`${bundleIn(edited)}: is damaged`);
});

test('a damaged instance id costs no workflow its state', async () => {
  const folder = (await stopped()).copy();
  const path = join(folder, 'data/instance.json');
  truncateSync(path, 0);
  await expect(start(folder)).rejects.toThrow(/instance.json: is damaged.*Move this file aside/s);
  remove(path);
  const { workflow } = await start(folder, { workers: 1 });
  expect((await workflow.state('count', 'bus-7')).states.total.value).toMatchObject({ n: 1 });
});

test('a checkpoint with a lost or garbled page is refused or read right, and never ends the process', async () => {
  const { copy } = await stopped();
  const folder = copy();
  const path = join(folder, HOME, 'checkpoint.mdb');
  const read = async () => {
    const directory = await openDataDirectory(join(folder, 'data'));
    try {
      const snapshot = await directory.snapshot('workflow');
      const parts = [];
      for await (const part of snapshot.parts()) parts.push(`${part.name} ${part.content.toString('hex')}`);
      return parts;
    } finally {
      await directory.close();
    }
  };
  const sound = readFileSync(path);
  const expected = await read();
  const garbled = (page, from) => Buffer.from(sound).fill('\x7fjunk', page * 4096 + from, page * 4096 + from + 200);
  const last = sound.length / 4096 - 1;
  let refused = 0;
  for (const bytes of [
    sound.subarray(0, -4096),
    sound.subarray(0, -100),
    garbled(2, 0),
    garbled(4, 20),
    garbled(last, 20),
    garbled(last - 1, 3890),
  ]) {
    writeFileSync(path, bytes);
    const result = await read().catch((error) => error);
    if (Array.isArray(result)) expect(result).toEqual(expected);
    else {
      expect(result).toMatchObject({ code: 'STORAGE_CORRUPT', message: expect.stringContaining(path) });
      refused++;
    }
    expect(readFileSync(path).equals(bytes)).toBe(true);
  }
  expect(refused).toBeGreaterThanOrEqual(3);
});
