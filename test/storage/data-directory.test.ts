import '../../src/app/connectors.js';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { buildSync } from 'esbuild';
import { expect, onTestFinished, test } from 'vitest';
import { packageFile } from '../../src/base/machine.js';
import { ByteWriter } from '../../src/storage/byte-writer.js';
import { openDataDirectory } from '../../src/storage/data-directory.js';
import { EntryCursor, EntryKind } from '../../src/storage/entries.js';
import { Outbox } from '../../src/storage/outbox.js';
import { writeOutputRecord } from '../../src/storage/output-records.js';
import { scratch, until } from '../support/scratch.js';

async function open(folder, name = 'fleet') {
  const directory = await openDataDirectory(folder);
  onTestFinished(() => directory.close());
  return { directory, storage: await directory.workflow(name, expect.unreachable) };
}

function records(...ids) {
  const out = new ByteWriter();
  for (const id of ids) writeOutputRecord(out, id, 'route', 'payload');
  return { count: ids.length, bytes: out.bytes() };
}

test('the journal numbers from 1, syncs by itself and resumes after a restart', async () => {
  const folder = scratch();
  const first = await open(folder);
  const { journal } = first.storage;
  expect(journal.append(EntryKind.message, 1, { payload: 'a' })).toBe(1);
  expect(() => journal.append(EntryKind.message, -1, { payload: 'bad' })).toThrow();
  journal.append(EntryKind.message, 1, { topic: 't', payload: 'b' });
  await new Promise((resolve) => journal.onProgress(() => journal.synced > 0 && resolve(true)));
  expect([journal.readable, journal.synced]).toEqual([2, 2]);
  await first.directory.close();

  const { directory, storage } = await open(folder);
  expect(directory.instanceId).toBe(first.directory.instanceId);
  const range = await storage.journal.read(2);
  const cursor = new EntryCursor(range.bytes);
  cursor.next();
  expect([range.first, range.count, cursor.topic(), cursor.text()]).toEqual([2, 1, 't', 'b']);
});

test('an outbox keeps its numbering, `through` and cursor once everything is delivered', async () => {
  const folder = scratch();
  const options = { onFailure: expect.unreachable, segmentBytes: 40 };
  const outbox = await Outbox.open(folder, options);
  for (const [index, batch] of [records('a', 'b'), records('c'), records()].entries()) {
    outbox.append(index + 10, batch);
    await outbox.sync();
  }
  expect((await outbox.read(1)).map((record) => record.id)).toEqual(['b', 'c']);
  outbox.advance({ delivered: 3, mark: 'm' });
  await until(() => readdirSync(folder).filter((name) => name.endsWith('.log')).length === 1);
  await outbox.close();

  const reopened = await Outbox.open(folder, options);
  expect([reopened.through, reopened.synced, reopened.cursor]).toEqual([12, 3, { delivered: 3, mark: 'm' }]);
  await reopened.close();
});

test('any name is safe, and files are private', async () => {
  const parent = scratch();
  const folder = join(parent, 'data');
  const { storage } = await open(folder, '../../escape');
  const names = ['$dead-letters', '..', '', 'a/b', 'A', 'a', '%41', 'nul', 'x.tmp', '🚌'.repeat(200)];
  for (const name of names) {
    await storage.plans.put(name, { name });
    const outbox = await storage.outbox(name);
    expect(await storage.outbox(name)).toBe(outbox);
    outbox.append(1, records(name));
  }
  expect(await storage.plans.names()).toEqual(names.toSorted());
  for (const name of names) expect(await storage.plans.get(name)).toEqual({ name });
  await storage.plans.delete('a');
  await storage.deleteOutbox('a');
  expect(await storage.plans.get('a')).toBeUndefined();
  expect([(await storage.outbox('a')).appended, (await storage.outbox('A')).appended]).toEqual([0, 1]);
  expect(readdirSync(parent)).toEqual(['data']);
  expect(statSync(folder).mode & 0o777).toBe(0o700);
  expect(statSync(join(folder, 'workflows/%2e%2e%2f%2e%2e%2fescape/plans/%41.json')).mode & 0o777).toBe(0o600);
});

test.each([
  ['{"format":3,"document":1}', 'newer release'],
  ['{"format":1,"docu', 'not valid JSON'],
])('the document %s is refused', async (text, reason) => {
  const { storage } = await open(scratch({ 'workflows/fleet/plans/p.json': text }));
  await expect(storage.plans.get('p')).rejects.toThrow(reason);
});

test.each(['data', 'long'.repeat(40)])('a directory is held until its process is killed (%#)', async (name) => {
  const parent = scratch();
  const folder = join(parent, name);
  const contents = `import { lockDirectory } from './directory-lock.ts';
    lockDirectory(process.argv[2]).then(() => { console.log('held'); process.stdin.resume(); });`;
  const stdin = { contents, resolveDir: packageFile('src/storage') };
  const script = join(parent, 'holder.cjs');
  writeFileSync(script, buildSync({ stdin, bundle: true, platform: 'node', write: false }).outputFiles[0].text);
  await (await openDataDirectory(folder)).close();
  const holder = spawn(process.execPath, [script, folder]);
  onTestFinished(() => void holder.kill('SIGKILL'));
  await once(holder.stdout, 'data');
  await expect(openDataDirectory(folder)).rejects.toThrow(`in use by process ${holder.pid}`);
  holder.kill('SIGKILL');
  await once(holder, 'exit');
  await (await openDataDirectory(folder)).close();
  expect(readdirSync(folder)).toEqual(['instance.json', 'keys']);
});
