import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ndjson, readLines, runToEnd, start, storedDeadLetters } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

const FILE = '{ type: file, path: in.ndjson }';
const service = (operators: string, extra = '') => `import { defineService, keyedScan, mapAsync } from 'contraflow';
import { bufferTime, mergeMap } from 'rxjs';
export default defineService({ pipeline: (in$) => in$.pipe(${operators}), ${extra} });`;

test('a payload that does not decode and a record that throws become dead letters, and leave no state', async () => {
  const folder = scratch({
    'workflow.yaml': oneService(FILE),
    'count.ts': counter(1, '', `map((fix) => { if (fix.bad) throw new Error('no good'); return fix; })`),
    'in.ndjson': `{"vehicle":"a"}\n{"vehicle":\n{"vehicle":"a","bad":true}\n{"speed":1}\n{"vehicle":"a"}\n`,
  });
  const status = await runToEnd(folder);

  expect(readLines(folder).map(({ n }) => n)).toEqual([1, 2]);
  expect(status.sources[0]).toMatchObject({ in: 5, out: 4, deadLetters: { decode: 1 } });
  expect(status.services[0]).toMatchObject({ in: 4, out: 2, pending: 0, deadLetters: { error: 2 } });
  expect(await storedDeadLetters(folder)).toMatchObject([
    { node: 'in', place: { file: join(folder, 'in.ndjson'), line: 2 }, message: { payload: '{"vehicle":' } },
    { node: 'count', key: 'a', error: 'no good', place: { file: join(folder, 'count.ts'), line: 11 } },
    { node: 'count', error: expect.stringContaining('key() gave undefined'), record: { speed: 1 } },
  ]);
});

test('a version that does not compile or load is refused with its line, and the old one runs on', async () => {
  const folder = scratch({
    'workflow.yaml': oneService(),
    'count.ts': counter(1),
    'syntax.ts': 'export default {\n  pipeline: (,\n};',
    'throws.ts': `const a = 1;\nthrow new Error('at load ' + a);`,
  });
  const { workflow, send, settled } = await start(folder);
  await send([{ vehicle: 'a' }]);
  await expect(workflow.deploy('count', { file: join(folder, 'syntax.ts') })).rejects.toThrow(/syntax\.ts:2:/);
  await expect(workflow.deploy('count', { file: join(folder, 'throws.ts') })).rejects.toThrow(
    /throws\.ts:2:.*at load 1/,
  );
  await expect(workflow.deploy('cuont', { file: join(folder, 'count.ts') })).rejects.toThrow(/Did you mean "count"/);
  await send([{ vehicle: 'a' }]);
  await settled();
  expect(readLines(folder)).toMatchObject([
    { n: 1, version: '1' },
    { n: 2, version: '1' },
  ]);
});

test('a call that times out is aborted, and the calls around it keep their order', async () => {
  const call = `mapAsync((r, { signal }) => r.hang ? new Promise(() => { globalThis.signal = signal; }) : { ...r, aborted: globalThis.signal?.aborted }, { timeout: '30ms' })`;
  const folder = scratch({
    'workflow.yaml': oneService(FILE, ', replicas: 1'),
    'count.ts': service(call),
    'in.ndjson': ndjson([{ i: 0 }, { hang: true }, { i: 2 }]),
  });
  const status = await runToEnd(folder);
  expect(readLines(folder)).toEqual([{ i: 0 }, { i: 2, aborted: true }]);
  expect(status.services[0].deadLetters).toEqual({ timeout: 1 });
});

test.each(['mergeMap(async (r) => r)', 'bufferTime(60000)'])('%s loses nothing, tracked or not', async (operator) => {
  const files = { 'workflow.yaml': oneService(FILE), 'in.ndjson': ndjson([{ i: 0 }, { i: 1 }, { i: 2 }]) };
  for (const extra of ['', 'untracked: true']) {
    const folder = scratch({ ...files, 'count.ts': service(operator, extra) });
    await runToEnd(folder);
    expect(readLines(folder).flat()).toEqual([{ i: 0 }, { i: 1 }, { i: 2 }]);
    expect(await storedDeadLetters(folder)).toEqual([]);
  }
});

test('a value that leaves its turn in a way that no check can see is a dead letter that says what to use', async () => {
  const folder = scratch({
    'workflow.yaml': oneService(),
    'node_modules/later/index.js': `exports.later = (Observable) => (in$) =>
      new Observable((out) => in$.subscribe((value) => setImmediate(() => out.next(value))));`,
    'count.ts': `import { Observable } from 'rxjs'; import { later } from 'later';
      export default { pipeline: later(Observable) };`,
  });
  const { runtime, workflow } = await start(folder);
  await workflow.ingest('in', [{ payload: '{"i":0}' }]);
  await until(() => workflow.status().services[0].deadLetters.untracked === 1);
  await runtime.stop();
  expect(await storedDeadLetters(folder)).toMatchObject([
    { record: { i: 0 }, error: expect.stringContaining('mapAsync') },
  ]);
});

test.each([
  [`keyedScan('n', (n) => n + 1, () => 0)`, '', /has no `key`/],
  [`keyedScan('n', (n) => n, () => 0), keyedScan('n', (n) => n, () => 0)`, 'key: () => 1', /two states are named 'n'/],
  [`keyedScan('n', (n) => n + 1, 0)`, 'key: () => 1', /must be a function/],
])('%s is refused at the start, with its line', async (operators, extra, message) => {
  const folder = scratch({ 'workflow.yaml': oneService(), 'count.ts': service(operators, extra) });
  const error = await start(folder).catch((refusal) => refusal);
  expect(error.message).toMatch(message);
  expect(error.message).toMatch(/count\.ts:3:/);
});

test('a source drops what its dedupe fields have seen, and counts it', async () => {
  const fixes = [1, 2, 1, 3, 2].map((i) => ({ vehicle: 'a', i }));
  const folder = scratch({
    'workflow.yaml': oneService('{ type: file, path: in.ndjson, dedupe: [vehicle, i] }'),
    'count.ts': counter(1),
    'in.ndjson': ndjson(fixes),
  });
  const status = await runToEnd(folder);
  expect(readLines(folder).map(({ i }) => i)).toEqual([1, 2, 3]);
  expect(status.sources[0]).toMatchObject({ in: 5, out: 3, skipped: { duplicate: 2 } });
});

test('a deployment does not wait out the timeout of every record queued for a silent backend', async () => {
  const call = `mapAsync((r) => (r.hang ? new Promise(() => {}) : r), { timeout: '500ms' })`;
  const folder = scratch({
    'workflow.yaml': oneService(undefined, ', replicas: 1'),
    'count.ts': service(call),
    'v2.ts': service(''),
  });
  const { workflow, send, settled, service: status } = await start(folder, { tuning: { epochSize: () => 5000 } });
  await send(Array(2000).fill({ hang: true }));
  await workflow.deploy('count', { file: join(folder, 'v2.ts') });
  await send([{ hang: true }]);
  await settled();
  expect(status('count')).toMatchObject({ in: 2001, out: 1, deadLetters: { timeout: 2000 } });
});
