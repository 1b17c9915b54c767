import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

const LIMITS = { stallMs: 2500, workerMemoryMb: 128 };
const onBad = (code: string) => `map((fix) => { if (fix.bad) { ${code} } return fix; })`;
const fixes = (pattern: string) => [...pattern].map((kind) => ({ vehicle: 'a', bad: kind === 'x' }));
const counts = (folder: string) => readLines(folder).map(({ n }) => n);

test.each([
  ['an endless loop', onBad('for (;;);'), 'watchdog', /count\.ts:11:.*without finishing/],
  ['a heap overrun', onBad('const all = []; for (;;) all.push(new Array(10000).fill(1));'), 'watchdog', /memory/],
  ['process.exit', onBad('process.exit(3);'), 'error', /process\.exit\(3\)/],
  [
    'a loop after an await',
    'mapAsync(async (fix) => { await null; while (fix.bad); return fix; })',
    'watchdog',
    /count\.ts:11:/,
  ],
])('%s costs one record, and leaves no trace in the state', async (_what, step, reason, error) => {
  const folder = scratch({ 'workflow.yaml': oneService(), 'count.ts': counter(1, '', step) });
  const { runtime, workflow, send, settled } = await start(folder, LIMITS);
  await send(fixes('..x..'));
  await settled();
  expect(counts(folder)).toEqual([1, 2, 3, 4]);
  const { letters } = await workflow.deadLetters();
  expect(letters).toMatchObject([{ reason, error: expect.stringMatching(error), record: { bad: true } }]);
  await runtime.stop();

  const again = await start(folder, LIMITS);
  await again.send(fixes('.'));
  await again.settled();
  expect(counts(folder)).toEqual([1, 2, 3, 4, 5]);
});

test('an error in a timer or a forgotten promise is a dead letter with its line, and the worker lives', async () => {
  const step = onBad(
    `setTimeout(() => { throw new Error('in a timer'); }); Promise.reject(new Error('in a promise'));`,
  );
  const folder = scratch({ 'workflow.yaml': oneService(), 'count.ts': counter(1, '', step) });
  const { workflow, send, settled } = await start(folder);
  await send(fixes('.x'));
  await until(() => workflow.status().deadLetters === 2);
  await send(fixes('.'));
  await settled();
  expect(counts(folder)).toEqual([1, 2, 3]);
  const { letters } = await workflow.deadLetters();
  expect(letters.map(({ reason, error, place }) => [reason, error, place?.line]).sort()).toEqual([
    ['uncaught', 'uncaught: in a promise', 11],
    ['uncaught', 'uncaught: in a timer', 11],
  ]);
  expect((await workflow.history()).filter(({ action }) => action === 'watchdog')).toEqual([]);
});

test.each([
  ['throws', `throw new Error('boom');`, /100%.*v2\.ts:11:.*boom|%.*v2\.ts:11:.*boom/],
  ['loops', 'for (;;);', /quarantine.*v2\.ts:11:/],
])(
  'a version that passes its trial and then %s is rolled back, and its records can be retried',
  async (_what, code, reason) => {
    const folder = scratch({
      'workflow.yaml': oneService(),
      'count.ts': counter(1),
      'v2.ts': counter(2, '', onBad(code)),
    });
    const { workflow, send, settled, service } = await start(folder, LIMITS);
    await send(fixes('...'));
    await settled();
    await workflow.deploy('count', { file: join(folder, 'v2.ts') });
    await send(fixes(`..${'x'.repeat(40)}`));
    const rollback = await until(async () =>
      (await workflow.history()).find(({ action }) => action === 'auto-rollback'),
    );
    expect(rollback).toMatchObject({ outcome: 'applied', reason: expect.stringMatching(reason) });
    expect(service('count')?.version).toBe('1');
    await settled();
    await workflow.retryDeadLetters();
    await until(() => counts(folder).length >= 45);
    expect(counts(folder)).toEqual(Array.from({ length: 45 }, (_, index) => index + 1));
  },
);

test('a version that fails no more than the one before it stays', async () => {
  const step = onBad(`throw new Error('bad input');`);
  const folder = scratch({
    'workflow.yaml': oneService(),
    'count.ts': counter(1, '', step),
    'v2.ts': counter(2, '', step),
  });
  const { workflow, send, settled, service } = await start(folder);
  await send(fixes('...x'.repeat(50)));
  await settled();
  await workflow.deploy('count', { file: join(folder, 'v2.ts') });
  await send(fixes('...x'.repeat(50)));
  await settled();
  // A rollback that had been decided would come before this in the queue of changes.
  await workflow.scale('count', 2);
  expect(service('count')).toMatchObject({ version: '2', deadLetters: { error: 100 } });
});
