import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

const onBad = (code: string) => `map((fix) => { if (fix.bad) { ${code} } return fix; })`;
const fixes = (count: number, bad: unknown) => Array.from({ length: count }, () => ({ vehicle: 'a', bad }));
const project = (first: string, second: string) =>
  scratch({ 'workflow.yaml': oneService(), 'count.ts': counter(1, '', first), 'v2.ts': counter(2, '', second) });

test.each([
  ['a loop in a timer', 'setTimeout(() => { for (;;); }, 300);', /v2\.ts:11:.*without finishing/],
  ['a leak across records', '(globalThis.kept ??= []).push(new Array(200_000).fill(1));', /memory/],
])(
  'a version with %s is rolled back, and every record counts once',
  async (_what, code, reason) => {
    const folder = project('identity', onBad(code));
    const { workflow, send, settled, service } = await start(folder, { stallMs: 2500, workerMemoryMb: 128 });
    await workflow.deploy('count', { file: join(folder, 'v2.ts') });
    let sent = 0;
    while (service('count')?.version === '2') {
      await send(fixes(10, true));
      sent += 10;
      await settled();
    }
    await settled();
    await workflow.retryDeadLetters();
    await until(() => readLines(folder).length >= sent);
    expect(readLines(folder).map(({ n }) => n)).toEqual(Array.from({ length: sent }, (_, index) => index + 1));
    expect((await workflow.history()).find(({ action }) => action === 'auto-rollback')?.reason).toMatch(reason);
  },
  120_000,
);

test('retried dead letters that fail again do not roll a partial fix back', async () => {
  const folder = project(onBad(`throw new Error('any');`), onBad(`if (fix.bad === 2) throw new Error('the rest');`));
  const { workflow, send, settled, service } = await start(folder);
  await send([...fixes(20, 1), ...fixes(20, 2), ...fixes(2000, false)]);
  await settled();
  await workflow.deploy('count', { file: join(folder, 'v2.ts') });
  await workflow.retryDeadLetters();
  await until(() => service('count')?.deadLetters.error === 60);
  // A rollback that had been decided would come before this in the queue of changes.
  await workflow.scale('count', 2);
  expect(service('count')?.version).toBe('2');
});

test('a trial has the heap of a live worker, and the history lists each start', async () => {
  const folder = project('identity', 'identity');
  const table = 'globalThis.table = Array.from({ length: 200 }, () => new Array(200_000).fill(1));';
  const big = scratch({ 'big.ts': `${table}${counter(2)}` });
  const { runtime, workflow } = await start(folder, { workerMemoryMb: 128 });
  await expect(workflow.deploy('count', { file: join(big, 'big.ts') })).rejects.toThrow(/loading.*memory/);
  await runtime.stop();
  expect(await (await start(folder)).workflow.history()).toMatchObject([
    { action: 'start', summary: ['first start'], revision: 1 },
    { action: 'deploy', outcome: 'refused' },
    { action: 'start', summary: ['restarted'], revision: 1 },
  ]);
});
