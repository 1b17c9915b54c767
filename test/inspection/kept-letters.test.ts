import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { SegmentFiles } from '../../src/storage/segments.js';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

const PADDING = 'x'.repeat(1000);
const range = (count: number, from = 0) => Array.from({ length: count }, (_, at) => from + at);
const failing = (count: number, from = 0) =>
  range(count, from).map((at) => ({ vehicle: 'bus', bad: true, at, PADDING }));
const junk = (count: number) => range(count).map(() => `{${PADDING}`);
const storeOf = (workflow) => workflow.status().storage.stores.find(({ kind }) => kind === 'dead-letters');
const project = () =>
  scratch({
    'workflow.yaml': `storage: { deadLetters: 64kB }\n${oneService()}`,
    'count.ts': counter(1, '', `map((fix) => { if (fix.bad) throw new Error('no'); return fix; })`),
    'fixed.ts': counter(2),
  });

test('a flood of junk neither stops the workflow nor pushes a readable record out, before or after a restart', async () => {
  const folder = project();
  const first = await start(folder, { workers: 1 });
  await first.send([...junk(300), ...failing(3), ...junk(300)]);
  await first.settled();
  await first.runtime.stop();

  const { workflow, send, settled } = await start(folder, { workers: 1 });
  for (const at of [3, 4]) {
    await send([...junk(300), ...failing(1, at), { vehicle: 'tram' }]);
    await settled();
  }
  expect(readLines(folder)).toHaveLength(2);
  expect(storeOf(workflow).bytes).toBeLessThan(64_000);
  expect((await workflow.deadLetters({ reason: 'decode' })).total + storeOf(workflow).dropped).toBe(1200);
  await workflow.deploy('count', { file: join(folder, 'fixed.ts') });
  expect(await workflow.retryDeadLetters({ node: 'count' })).toEqual({ retried: 5, left: [] });
  await settled();
  expect(readLines(folder).map(({ at }) => at)).toEqual([undefined, undefined, ...range(5)]);

  // With nothing readable left, the newest junk is kept again.
  await until(async () => {
    await send(['{newest']);
    await settled();
    return (await workflow.deadLetters({ limit: 1 })).letters[0]?.message?.payload === '{newest';
  });
});

test('on a slow disk, a readable record does not keep the junk that came just before it', async () => {
  const { commit } = SegmentFiles.prototype;
  const slow = vi.spyOn(SegmentFiles.prototype, 'commit').mockImplementation(async function (...frame) {
    if (this.folder.endsWith('dead-letters')) await sleep(300);
    return commit.apply(this, frame);
  });
  onTestFinished(() => slow.mockRestore());
  const folder = project();
  const first = await start(folder, { workers: 1, tuning: { epochSize: () => 100 } });
  await first.send([...junk(300), ...failing(3)]);
  await first.settled();
  await first.runtime.stop();

  const { workflow, send, settled } = await start(folder, { workers: 1 });
  await send([{ vehicle: 'tram' }]);
  await settled();
  await until(() => storeOf(workflow).bytes < 64_000);
  expect((await workflow.deadLetters({ node: 'count' })).total).toBe(3);
});

test('readable letters that fill the budget make processing wait, and a retry lets it go on with all of them', async () => {
  const folder = project();
  const { workflow, send, settled } = await start(folder, { workers: 1 });
  await send(failing(80));
  await until(() => workflow.status().storage.problems.length > 0);
  expect(workflow.status().storage.problems).toEqual([
    'the dead letters are at the budget of 64kB, so processing waits; retry or purge them',
  ]);
  await send(failing(20, 80));
  await workflow.deploy('count', { file: join(folder, 'fixed.ts') });
  await workflow.retryDeadLetters();
  await settled();
  expect(
    readLines(folder)
      .map(({ at }) => at)
      .sort((a, b) => a - b),
  ).toEqual(range(100));
  expect(storeOf(workflow).dropped).toBe(0);
});

test('a retry gives the service its record exactly as it was, after a restart too', async () => {
  const exotic = `({ at: new Date(5), seen: new Map([[1, new Set([2n ** 70n])]]), bytes: Float32Array.of(1.5),
    none: undefined, speed: NaN, zero: -0 })`;
  const folder = scratch({
    'workflow.yaml': `
sources:
  in: { type: http }
services:
  make: { from: [in], module: ./make.ts }
  check: { from: [make], module: ./check.ts, params: { broken: true } }
sinks:
  out: { from: [check], type: file, path: out.ndjson }`,
    'make.ts': `import { map } from 'rxjs';
      export default { pipeline: map(({ empty }) => (empty ? undefined : ${exotic})) };`,
    'check.ts': `import { isDeepStrictEqual } from 'node:util';
      import { map } from 'rxjs';
      export default { pipeline: (records$, { params }) => records$.pipe(map((record) => {
        if (params.broken) throw new Error('no');
        return { same: isDeepStrictEqual(record, ${exotic}), empty: record === undefined };
      })) };`,
  });
  const first = await start(folder, { workers: 1 });
  await first.send([{}, { empty: true }]);
  await first.settled();
  expect((await first.workflow.deadLetters()).letters[0].record).toMatchObject({ at: new Date(5), speed: Number.NaN });
  await first.runtime.stop();

  const file = join(folder, 'workflow.yaml');
  writeFileSync(file, readFileSync(file, 'utf8').replace('broken: true', 'broken: false'));
  const { workflow, settled } = await start(folder, { workers: 1 });
  expect(await workflow.retryDeadLetters()).toEqual({ retried: 2, left: [] });
  await settled();
  expect(readLines(folder)).toEqual([
    { same: true, empty: false },
    { same: false, empty: true },
  ]);
});
