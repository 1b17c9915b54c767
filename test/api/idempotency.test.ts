import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { MAX_REMEMBERED_REQUESTS } from '../../src/base/limits.js';
import { RequestKeys } from '../../src/runtime/io/once/source-notes.js';
import { requestKeyOf } from '../../src/sources/http.js';
import { type Run, readRecords, startRun } from '../support/cli.js';
import { start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

async function post(run: Run, key: string | undefined, body: unknown, source = 'in') {
  const headers = key === undefined ? {} : { 'Idempotency-Key': key };
  const answer = await run.request(`/ingest/fleet/${source}`, { method: 'POST', headers, body: JSON.stringify(body) });
  const json = await answer.json();
  return [answer.status, json.accepted ?? json.error.code];
}

test('a request with an Idempotency-Key is stored once, across a kill and a clean stop', async () => {
  const folder = scratch({
    'workflow.yaml': JSON.stringify({
      name: 'fleet',
      sources: { in: { type: 'http' }, other: { type: 'http' } },
      sinks: { out: { from: ['in', 'other'], type: 'file', path: 'out.ndjson' } },
    }),
  });
  const begin = () => startRun([join(folder, 'workflow.yaml')], { args: ['--workers', '1'] });
  const pair = [{ n: 1 }, { n: 2 }];
  let run = await begin();
  const together = await Promise.all(Array.from({ length: 10 }, () => post(run, 'a', pair)));
  expect(together).toEqual(Array(10).fill([202, 2]));
  expect(await post(run, '', pair)).toEqual([400, 'BAD_REQUEST']);
  for (const stop of [() => run.kill(), () => run.stop()]) {
    await stop();
    run = await begin();
    expect(await post(run, '"a"', pair)).toEqual([202, 2]);
    expect(await post(run, 'a', { n: 9 })).toEqual([422, 'KEY_REUSED']);
  }
  await post(run, 'b', pair);
  await post(run, 'a', { n: 3 }, 'other');
  await post(run, undefined, { n: 4 });
  await post(run, undefined, { n: 4 });
  await run.stop();
  expect(readRecords(join(folder, 'out.ndjson')).map(({ n }) => n)).toEqual([1, 2, 1, 2, 3, 4, 4]);
});

test('keys outlast the dropping of their messages from a full journal', async () => {
  const storage = 'storage: { journal: { size: 100kB, whenFull: drop-oldest }, outbox: 64kB }';
  const folder = scratch({ 'workflow.yaml': `${storage}\n${oneService()}`, 'count.ts': counter(1) });
  // The sink cannot write, so the outbox fills and then the journal.
  mkdirSync(join(folder, 'out.ndjson'));
  const messages = Array(10).fill({ payload: JSON.stringify({ vehicle: 'bus', padding: 'x'.repeat(1000) }) });
  const keys = Array.from({ length: 50 }, (_, n) => String(n));
  const send = ({ workflow }, key: string, body: string) =>
    workflow.ingest('in', messages, requestKeyOf(key, 'in', Buffer.from(body))).then(
      () => 'taken',
      ({ code }) => code,
    );
  const first = await start(folder, { workers: 1 });
  for (const key of keys) await until(async () => (await send(first, key, 'a')) === 'taken');
  await until(() => first.workflow.status().storage.stores.some(({ kind, dropped }) => kind === 'journal' && dropped));
  await first.runtime.stop();
  const second = await start(folder, { workers: 1 });
  expect(await Promise.all(keys.map((key) => send(second, key, 'b')))).toEqual(keys.map(() => 'KEY_REUSED'));
});

test('the newest keys are remembered, in bounded notes', () => {
  const notes = new Map<string, Buffer>();
  const write = (key, value) => (value.length > 0 ? notes.set(key, Buffer.from(value)) : notes.delete(key));
  const request = (n: number) => ({ key: n.toString(16).padStart(32, '0'), body: 'b'.repeat(16) });
  const live = new RequestKeys(notes, write);
  const count = MAX_REMEMBERED_REQUESTS + 1000;
  for (let n = 0; n < count; n++) live.add(request(n));
  for (const keys of [live, new RequestKeys(notes, write)]) {
    expect([0, 900, 1000, count - 1, count].map((n) => keys.has(request(n)))).toEqual([
      false,
      false,
      true,
      true,
      false,
    ]);
  }
});
