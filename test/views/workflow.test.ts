import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import { get } from 'node:http';
import { join } from 'node:path';
import { expect, it, onTestFinished, vi } from 'vitest';
import { startApi } from '../../src/api/server.js';
import { backupStopped, loadWorkflow, restoreBackup } from '../../src/app/runtime.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { ndjson, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';

const workflow = (view = 'key: vehicle', source = 'type: http') =>
  `sources:\n  in: { ${source} }\nsinks:\n  seen: { type: view, from: in, ${view} }\n`;
const numbered = (from: number, to: number, pad = '') =>
  Array.from({ length: to - from }, (_, at) => ({ vehicle: `van-${at % 3}`, n: from + at, pad }));
const numbersIn = async ({ views }) =>
  (await views.past('seen', { order: 'oldest', limit: 10_000 })).records.map(({ value }) => value.n);
const upTo = (count: number) => Array.from({ length: count }, (_, n) => n);

it('keeps the records of an old file, under their own times, and follows a changed key', async () => {
  const fixes = [
    { vehicle: 'a', driver: 'ann', time: '2019-05-01T10:00:00Z' },
    { vehicle: 'b', driver: 'ann', time: '2019-05-01T10:01:00Z' },
  ];
  const source = 'type: file, path: in.ndjson, time: time';
  const folder = scratch({ 'in.ndjson': ndjson(fixes), 'workflow.yaml': workflow('key: vehicle', source) });
  const first = await start(folder, { workers: 1 });
  await first.runtime.finished;
  expect(await first.workflow.views.get('seen', 'a')).toMatchObject({
    time: Date.UTC(2019, 4, 1, 10),
    value: fixes[0],
  });
  await first.runtime.stop();

  writeFileSync(join(folder, 'workflow.yaml'), workflow('key: driver', source));
  const { views } = (await start(folder, { workers: 1 })).workflow;
  expect((await views.latest('seen')).records).toMatchObject([{ key: 'ann', value: fixes[1] }]);
  expect((await views.past('seen', { key: 'ann' })).records).toHaveLength(2);
});

it('is in a backup, taken while it is written or stopped, and goes on from it with no record twice', async () => {
  const folder = scratch({ 'workflow.yaml': workflow('key: vehicle, size: 6MB') });
  const original = await start(folder, { workers: 1 });
  for (let from = 0; from < 3000; from += 1000) {
    await original.send(numbered(from, from + 1000, '.'.repeat(200)));
    await original.settled();
  }
  await original.send(numbered(3000, 6000));
  await original.workflow.backup(join(folder, 'running.backup'));
  await original.runtime.stop();
  await backupStopped(join(folder, 'stopped.backup'), { dataDir: join(folder, 'data') });

  for (const backup of ['running.backup', 'stopped.backup']) {
    rmSync(join(folder, 'data'), { recursive: true });
    await restoreBackup(join(folder, backup), { dataDir: join(folder, 'data') });
    const restored = await start(folder, { workers: 1 });
    await restored.send(numbered(6000, 6010));
    await restored.settled();
    expect(await numbersIn(restored.workflow)).toEqual(upTo(6010));
    await restored.runtime.stop();
  }
});

it('reads no further than a slow client has taken, and then gives it every record', async () => {
  const {
    runtime,
    workflow: handle,
    send,
    settled,
  } = await start(scratch({ 'workflow.yaml': workflow() }), { workers: 1 });
  const tokens = { full: 'the-full-token', read: 'the-read-token', ingest: 'the-ingest-token' };
  const api = await startApi({ host: '127.0.0.1', port: 0, tokens, log: silentLogger });
  onTestFinished(() => api.close());
  api.serve(runtime);
  let taken = 0;
  const follow = handle.views.follow.bind(handle.views);
  vi.spyOn(handle.views, 'follow').mockImplementation(async (...args) => {
    const updates = await follow(...args);
    return (async function* () {
      for await (const update of updates) {
        taken = update.position;
        yield update;
      }
    })();
  });
  const headers = { authorization: `Bearer ${tokens.read}` };
  const [response] = await once(get(`${api.url}/api/v1/views/seen?follow=true`, { headers }), 'response');

  // Far more than the sockets' buffers hold.
  await send(numbered(0, 300, '.'.repeat(100_000)));
  await settled();
  await handle.views.get('seen', 'van-0');
  expect(taken).toBeLessThan(150);
  const chunks: string[] = [];
  response.setEncoding('latin1').on('data', (chunk: string) => chunks.push(chunk.replace(/\.+/g, '')));
  await until(() => chunks.join('').includes('"position":300'));
  expect([...chunks.join('').matchAll(/"n":(\d+)/g)].map(([, n]) => Number(n))).toEqual(upTo(300));
});

it.each([
  ['keep: 1d', 'sinks.seen.key is missing'],
  ['key: a, keep: 7', 'sinks.seen.keep needs a unit'],
  ['key: a, keep: 0s', 'sinks.seen.keep cannot be 0'],
  ['key: a, size: 100kB', 'sinks.seen.size is too small'],
  ['key: a, show: alert', 'Did you mean "alerts"?'],
])('refuses { %s }', async (view, message) => {
  await expect(loadWorkflow(join(scratch({ 'w.yaml': workflow(view) }), 'w.yaml'))).rejects.toThrow(message);
});
