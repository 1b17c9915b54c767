import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { Patience, urgency } from '../../src/runtime/engine/patience.js';
import { readLines } from '../support/runtime.js';
import { until } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';
import { caller, project } from './support.js';

async function calling(fix: object, count = 1) {
  const run = await project(oneService(undefined, ', replicas: 1'), { 'count.ts': caller(1), 'v2.ts': counter(2) });
  const [called, mended] = ['called', 'mended'].map((name) => join(run.folder, name));
  await run.send(Array(count).fill({ vehicle: 'a', called, until: mended, ...fix }));
  await until(() => existsSync(called));
  return run;
}

it('removes a service whose call hangs', async () => {
  const { workflow } = await calling({});
  expect(await workflow.remove('count', { windows: 'discard' })).toMatchObject({ applied: true });
  const { letters } = await until(() => workflow.deadLetters().then((found) => found.total > 0 && found));
  expect(letters).toMatchObject([{ reason: 'timeout', error: expect.stringContaining('its call hung') }]);
});

it('replaces a version whose calls hang, and every record then counts once', async () => {
  const run = await calling({}, 20);
  await run.workflow.deploy('count', run.code('v2.ts'), { trial: false });
  await run.settled();
  await run.workflow.retryDeadLetters();
  await run.settled();
  expect(readLines(run.folder).map(({ n }) => n)).toEqual(Array.from({ length: 20 }, (_, at) => at + 1));
});

it('stops while a call hangs, and runs its record at the next start', async () => {
  const run = await calling({});
  await run.restart(() => run.save('mended', ''));
  await run.settled();
  expect(readLines(run.folder)).toMatchObject([{ n: 1 }]);
  expect(run.workflow.status().deadLetters).toBe(0);
  // The whole drain would take 35 s.
}, 30_000);

it('waits longer for a service that stays, and for one that is known to be slow', () => {
  const [replaced, staying, slow] = ['a', 'b', 'a'].map((name) => new Patience(name));
  slow.answered(20_000);
  const limits = () => [replaced, staying, slow].map((patience) => patience.limitMs(false));
  urgency.replaced = ['a'];
  expect(limits()).toEqual([3000, 30_000, 60_000]);
  urgency.replaced = undefined;
  expect(limits()).toEqual([Infinity, Infinity, Infinity]);
});
