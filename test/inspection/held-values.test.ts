import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { aggregates, countWindow, mapAsync, reorder, tumblingWindow } from 'contraflow';
import { map, pipe } from 'rxjs';
import { expect, test } from 'vitest';
import { drive, fix } from '../operators/drive.js';
import { ndjson, readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { oneService } from '../support/services.js';

const range = (count: number) => Array.from({ length: count }, (_, at) => at);
const refusing = (isBad) => (value) => {
  if (isBad(value)) throw new Error('no');
  return value;
};
const STEPS = { map, mapAsync: (project) => mapAsync(async (value) => project(value), { concurrency: 3 }) };

test.each([
  ['fleet', 'map'],
  ['key', 'map'],
  ['fleet', 'mapAsync'],
  ['key', 'mapAsync'],
] as const)('a held record that fails further on costs only itself (%s clock, %s)', async (clock, step) => {
  const check = STEPS[step](refusing(({ time }) => time === 2 || time === 4));
  const count = tumblingWindow('count', { size: 1000, allowedLateness: 1000, aggregate: aggregates.collect() });
  const driver = drive(pipe(reorder('held', { delay: 10, clock }), check, count));
  await driver.send([3, 1, 2, 5, 4, 0, 50, 51, 90].map((time) => fix(time)));
  await driver.advanceTo(100);
  await driver.end();
  expect(driver.output.map(({ value }) => value.map(({ time }) => time))).toEqual([[0, 1, 3, 5, 50, 51, 90]]);
  expect(driver.deadLetters).toMatchObject(
    [2, 4].map((time) => ({ reason: 'error', time, record: fix(time), stage: { state: 'held', side: 'after' } })),
  );
});

test('a window whose result cannot be made, or fails further on, holds up no later one', async () => {
  const aggregate = { ...aggregates.max(({ time }) => time), result: refusing((max) => max === 3) };
  for (const window of [tumblingWindow('w', { size: 2, aggregate }), countWindow('w', { size: 2, aggregate })]) {
    const driver = drive(pipe(window, map(refusing(({ value }) => value === 5))));
    await driver.send(range(8).map((time) => fix(time)));
    await driver.end();
    expect(driver.output.map(({ value }) => value)).toEqual([1, 7]);
    expect(driver.deadLetters.map(({ record }) => record)).toEqual([
      { start: 2, end: 4, accumulator: 3 },
      { key: 'a', start: 4, end: 6, value: 5 },
    ]);
  }
});

test('when thousands are released at once and all fail, each is a dead letter, after a bounded number of tries', async () => {
  let tries = 0;
  const driver = drive(pipe(reorder('held', { delay: 5000, clock: 'key' }), map(refusing(() => ++tries))));
  await driver.send([...range(3000), 9000].map((time) => fix(time)));
  expect(driver.deadLetters.map(({ time }) => time)).toEqual(range(3000));
  expect(tries).toBeLessThan(5100);
});

test('a retry enters the pipeline where its value left it, on the worker that has its key', async () => {
  const folder = scratch({
    'workflow.yaml': `
sources:
  in: { type: http, time: time, lateness: 0s }
services:
  sum: { from: [in], module: ./sum.ts, replicas: 2, params: { broken: true } }
sinks:
  out: { from: [sum], type: file, path: out.ndjson }`,
    'sum.ts': `import { aggregates, countWindow, keyedProcess, keyedScan } from 'contraflow';
      import { map } from 'rxjs';
      export default { key: (r) => r.bus, pipeline: (records$, { params }) => records$.pipe(
        map((r) => ({ n: r.n * 10 })),
        keyedProcess('gate', { onRecord: (r, c) => (params.broken && r.n === 30 ? c.divert('odd', r) : c.emit(r)) }),
        countWindow('pairs', { size: 2, aggregate: aggregates.sum((r) => r.n) }),
        map((window) => { if (params.broken) throw new Error('no'); return window; }),
        keyedScan('total', (total, { value }) => ({ ...total, sum: total.sum + value }), (bus) => ({ bus, sum: 0 })),
      ) };`,
  });
  const { workflow, send, settled } = await start(folder);
  const buses = range(8).map(String);
  await send(buses.flatMap((bus) => [1, 2, 3, 4].map((n) => ({ bus, n, time: Date.now() }))));
  await until(() => workflow.status().deadLetters === 16);
  // They fail again, and keep their place.
  expect(await workflow.retryDeadLetters()).toEqual({ retried: 16, left: [] });
  await until(() => workflow.status().deadLetters === 32);

  const file = join(folder, 'workflow.yaml');
  writeFileSync(file, readFileSync(file, 'utf8').replace('broken: true', 'broken: false'));
  await workflow.apply({ file });
  expect(await workflow.retryDeadLetters()).toEqual({ retried: 16, left: [] });
  await settled();
  expect(readLines(folder)).toEqual(buses.flatMap((bus) => [30, 100].map((sum) => ({ bus, sum }))));
});

test('a held record that hangs its worker costs only itself, and one worker', async () => {
  const folder = scratch({
    'in.ndjson': ndjson(range(6).map((at) => ({ at, time: 1_700_000_000_000 + at }))),
    'workflow.yaml': oneService('{ type: file, path: in.ndjson, time: time }'),
    'count.ts': `import { reorder } from 'contraflow';
      import { tap } from 'rxjs';
      export default { key: () => 'bus', pipeline: (records$) =>
        records$.pipe(reorder('held', { delay: '1m' }), tap(({ at }) => { while (at === 2); })) };`,
  });
  const { runtime, workflow } = await start(folder, { workers: 1, stallMs: 2500 });
  await runtime.finished;
  expect(readLines(folder).map(({ at }) => at)).toEqual([0, 1, 3, 4, 5]);
  expect((await workflow.deadLetters()).letters).toMatchObject([
    { reason: 'watchdog', record: { at: 2 }, stage: { state: 'held', side: 'after' } },
  ]);
  expect((await workflow.history()).filter(({ action }) => action === 'watchdog')).toHaveLength(1);
});
