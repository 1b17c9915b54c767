import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { statusLines } from '../../src/cli/status-text.js';
import { History } from '../../src/runtime/changes/history.js';
import { openDataDirectory } from '../../src/storage/data-directory.js';
import { readLines } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { entries, FAST, numbered, oneTask, start, waiting, warnings } from './live-support.js';

const scheduler = (plan: string, later = plan) => `
const pools = (model, size) => ({
  allocation: Object.fromEntries(model.services.map(({ name }) => [name, Array(size).fill({ site: 'local', offer: 'replica' })])),
  reason: 'Each gets ' + size + '.',
});
const later = (model) => { ${later} };
export default () => ({ plan(model) { ${plan} }, rateChanged: later, costChanged: later, servicesAdded: later });`;

const withScheduler = (code: string) =>
  scratch({ 'workflow.yaml': oneTask({ scheduler: './mine.ts' }), 'task.ts': waiting(1), 'mine.ts': code });

test.each([
  ['throws', 'throw new Error("no idea " + model.at);', /no idea/],
  ['hangs', 'for (;;);', /3 s/],
  ['is infeasible', 'return pools(model, 0);', /infeasible: "task" must have at least 1/],
])('a scheduler that %s is reported once, and its last good plan stays', async (_how, fault, problem) => {
  const folder = withScheduler(scheduler('return pools(model, 3);', fault));
  const { lines, log } = warnings();
  const { workflow, service, send, settled } = await start(folder, { ...FAST, log });
  expect(await until(() => workflow.status().scheduling.problem)).toMatch(problem);
  await workflow.insert('extra', { file: join(folder, 'task.ts') }, { from: ['task'], before: ['out'] });
  await send(numbered(20));
  await settled();
  expect(readLines(folder)).toEqual(numbered(20));
  expect([service('task').replicas, service('extra').replicas]).toEqual([3, 1]);
  expect(statusLines(workflow.status()).join('\n')).toMatch(/mine\.ts is failing/);
  expect(await entries(workflow, 'scheduler')).toMatchObject([{ reason: expect.stringMatching(problem) }]);
  expect(lines.filter((line) => line.includes('last good plan'))).toHaveLength(1);
});

test('a workflow starts though its scheduler cannot plan, and apply replaces that scheduler', async () => {
  const folder = withScheduler(scheduler('throw new Error("no plan");'));
  const { workflow, service, send } = await start(folder, FAST);
  const applyWith = (name: string, content: string) => {
    writeFileSync(join(folder, name), content);
    return workflow.apply({ file: join(folder, 'workflow.yaml') });
  };
  expect(workflow.status()).toMatchObject({
    scheduling: { problem: expect.stringContaining('no plan') },
    services: [{ replicas: 1 }],
  });

  await applyWith('mine.ts', scheduler('return pools(model, 4);'));
  expect(service('task').replicas).toBe(4);
  expect(workflow.status().scheduling.problem).toBeUndefined();
  expect((await entries(workflow, 'rescale')).at(-1)?.reason).toBe('Each gets 4.');

  await expect(applyWith('mine.ts', 'export default 7;')).rejects.toThrow(/mine\.ts/);
  expect(service('task').replicas).toBe(4);

  await applyWith('workflow.yaml', oneTask({ scheduler: 'threshold' }));
  // The rule releases a worker only once it knows what one can do.
  await until(() => send(numbered(1)).then(() => workflow.model().model.services[0].mi));
  await until(() => service('task').replicas === 1);
  expect((await entries(workflow, 'rescale')).at(-1)?.decision?.scheduler).toBe('threshold');
});

test('decisions push out older decisions, never a deploy, and are saved', async () => {
  const directory = await openDataDirectory(scratch());
  const storage = await directory.workflow('workflow', () => {});
  const history = await History.open(storage);
  await history.add({ action: 'deploy', outcome: 'applied', summary: ['first'] });
  for (let index = 0; index < 700; index++)
    history.note({ action: 'rescale', outcome: 'applied', summary: [`${index}`] });
  await history.flush();
  const kept = (await History.open(storage)).list().map(({ summary }) => summary[0]);
  await directory.close();
  expect(kept).toEqual(['first', ...Array.from({ length: 200 }, (_, index) => `${500 + index}`)]);
});
