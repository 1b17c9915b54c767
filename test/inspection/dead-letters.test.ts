import { cpSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { basename, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

const refusing = (test: string) => `map((total) => { if (${test}) throw new Error('no'); return total; })`;
const buses = Array.from({ length: 20 }, (_, at) => `bus-${at}`);
const numbersOf = ({ letters }: { letters: { number: number }[] }) => letters.map(({ number }) => number);
const neverCheckpoint = { tuning: { checkpointMs: 1e9 } };

test('failed records are retried once, by key, and a crash replays the retry alike', async () => {
  const folder = scratch({
    'workflow.yaml': oneService('{ type: http }', ', replicas: 2'),
    'count.ts': counter(1, '', refusing('total.odd')),
    'fixed.ts': counter(2, '', refusing("total.odd && total.vehicle === 'bus-7'")),
  });
  const { workflow, send, settled, service } = await start(folder, neverCheckpoint);
  await send([...buses.map((vehicle) => ({ vehicle })), ...buses.map((vehicle) => ({ vehicle, odd: true })), '{']);
  await settled();
  expect(new Set(service('count')?.placement).size).toBe(2);
  expect(await workflow.deadLetters({ limit: 2 })).toMatchObject({
    total: 21,
    letters: [
      { number: 20, node: 'count', reason: 'error', key: 'bus-19', retried: false },
      { number: 21, node: 'in', reason: 'decode', message: { payload: '{' } },
    ],
  });
  expect(await workflow.deadLetters({ node: 'count', limit: 0 })).toEqual({ total: 20, letters: [] });
  expect(numbersOf(await workflow.deadLetters({ reason: 'error', numbers: [21, 3, 99, 5] }))).toEqual([3, 5]);
  await expect(workflow.deadLetters({ numbers: [0] })).rejects.toThrow('count from 1');

  await workflow.deploy('count', { file: join(folder, 'fixed.ts') });
  const numbers = numbersOf(await workflow.deadLetters());
  const both = await Promise.all([workflow.retryDeadLetters({ numbers }), workflow.retryDeadLetters({ numbers })]);
  expect(both[0].retried + both[1].retried).toBe(21);
  await settled();
  const mended = buses.filter((vehicle) => vehicle !== 'bus-7');
  expect(readLines(folder).slice(20)).toEqual(mended.map((vehicle) => ({ vehicle, odd: true, n: 2, version: '2' })));
  expect(workflow.status()).toMatchObject({ backlog: 0, sources: [{ in: 42, pending: 0 }], services: [{ in: 60 }] });
  const failedAgain = [
    { number: 22, key: 'bus-7', version: '2' },
    { number: 23, reason: 'decode' },
  ];
  expect(await workflow.deadLetters()).toMatchObject({ total: 2, letters: failedAgain });

  // What a power cut would leave: the journal, and no checkpoint.
  const image = scratch();
  cpSync(folder, image, { recursive: true, filter: (path) => !/^lock-|\.tmp$/.test(basename(path)) });
  for (const n of [3, 4]) {
    // The second start follows a clean stop, so it has the marks from its checkpoint.
    const after = await start(image, neverCheckpoint);
    expect(await after.workflow.retryDeadLetters({ numbers: [1, 21, 99] })).toEqual({
      retried: 0,
      left: [
        { number: 1, why: 'it was already retried' },
        { number: 21, why: 'it was already retried' },
        { number: 99, why: 'there is no dead letter with this number' },
      ],
    });
    await after.send(mended.map((vehicle) => ({ vehicle })));
    await after.settled();
    expect(readLines(image).slice(39 + 19 * (n - 3))).toEqual(mended.map((vehicle) => ({ vehicle, n, version: '2' })));
    expect(await after.workflow.deadLetters()).toMatchObject({ total: 2, letters: failedAgain });
    const { letters } = await after.workflow.deadLetters({ includeRetried: true });
    expect(letters.map(({ retried }) => retried)).toEqual([...Array(21).fill(true), false, false]);
    await after.runtime.stop();
  }
});

test('records that a server refused are sent again, page after page, and made values are left', async () => {
  const received: { at: number }[] = [];
  let status = 400;
  const server = createServer(async (request, response) => {
    const body = JSON.parse(Buffer.concat(await request.toArray()).toString());
    if (status === 200) received.push(...body);
    response.writeHead(body.some(({ padding }) => padding) ? status : 200).end();
  });
  await new Promise<void>((listening) => server.listen(0, '127.0.0.1', listening));
  onTestFinished(() => void server.close());
  const folder = scratch({
    'workflow.yaml': `
sources:
  in: { type: http }
services:
  sort: { from: [in], module: ./sort.ts }
sinks:
  out: { from: [sort], type: http, url: 'http://127.0.0.1:${(server.address() as AddressInfo).port}/' }
`,
    'sort.ts': `
import { defineService, keyedProcess } from 'contraflow';
export default defineService({
  key: () => 'all',
  pipeline: (records$) => records$.pipe(keyedProcess('sort', {
    onRecord(record, context) {
      if (record.kind === 'made') context.divert('odd', { from: record });
      else if (record.kind === 'timer') context.setTimer(context.time);
      else context.emit(record);
    },
    onTimer() { throw new Error('no'); },
  })),
});`,
  });
  const { workflow, send, settled } = await start(folder);
  // Together they are several reads of the outbox.
  const records = Array.from({ length: 30 }, (_, at) => ({ at, padding: 'x'.repeat(100_000) }));
  await send([...records, { accepted: true }]);
  await settled();
  await send([{ kind: 'made' }, { kind: 'timer' }]);
  await until(() => workflow.status().deadLetters === 32);
  expect(numbersOf(await workflow.deadLetters({ reason: 'rejected', limit: 3 }))).toEqual([28, 29, 30]);

  status = 200;
  expect(await workflow.retryDeadLetters()).toEqual({
    retried: 30,
    left: [
      { number: 31, why: 'it is a value that the service made, not one that it was given' },
      { number: 32, why: 'it came from a timer, not from a record' },
    ],
  });
  await settled();
  expect(received.map(({ at }) => at)).toEqual(records.map(({ at }) => at));
  expect((await workflow.retryDeadLetters({ node: 'out' })).retried).toBe(0);
});

test('a retry whose service is removed while it waits is a dead letter again', async () => {
  const slow = `mapAsync(async (total) => {
    if (total.odd) throw new Error('no');
    await new Promise((done) => setTimeout(done, 50));
    return total;
  }, { concurrency: 1 })`;
  const folder = scratch({
    'workflow.yaml': oneService('{ type: http }', ', replicas: 1'),
    'count.ts': counter(1, '', slow),
  });
  const { workflow, send, settled } = await start(folder);
  await send([{ vehicle: 'bus', odd: true }]);
  await settled();
  await send(Array(2000).fill({ vehicle: 'bus' }));
  expect((await workflow.retryDeadLetters()).retried).toBe(1);
  const { backlog, sources } = workflow.status();
  expect(backlog).toBe(sources[0].pending + 1);
  await workflow.remove('count', { bypass: true });
  await settled();

  expect(readLines(folder)).toHaveLength(2000);
  expect((await workflow.deadLetters()).letters).toMatchObject([
    { number: 2, node: 'count', reason: 'node-removed', record: { vehicle: 'bus', odd: true } },
  ]);
  expect((await workflow.retryDeadLetters()).left).toEqual([
    { number: 2, why: '"count" is no longer in the workflow' },
  ]);
});
