import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { cli, startRun } from '../support/cli.js';
import { scratch } from '../support/scratch.js';

const scheduler = (name) => `import { builtIn } from 'contraflow/scheduler';\nexport default () => builtIn('${name}');`;
const project = (name) =>
  scratch({
    'w.yaml': `
sources: { in: { type: http } }
services: { task: { from: in, module: ./task.ts } }
sinks: { out: { type: file, path: out.ndjson, from: task } }
scheduling: { scheduler: ./mine.ts }`,
    'task.ts': `import { defineService } from 'contraflow';\nexport default defineService({ version: '1', pipeline: (all) => all });`,
    'mine.ts': scheduler(name),
  });

test('check loads the scheduler', async () => {
  const { code, stderr } = await cli(['check', 'w.yaml'], { cwd: project('treshold') });
  expect(code).toBe(1);
  expect(stderr).toMatch(/mine\.ts:2:\d+: .*Did you mean "threshold"/s);
});

test("apply sees an edit of the scheduler's code, swaps no service, and refuses a broken one", async () => {
  const folder = project('baseline');
  const run = await startRun([join(folder, 'w.yaml')]);
  const apply = async (...flags) => JSON.parse((await run.cli(['apply', 'w.yaml', '--json', ...flags])).stdout);
  expect(await apply()).toMatchObject({ applied: false, summary: [] });
  writeFileSync(join(folder, 'mine.ts'), scheduler('threshold'));
  const change = { summary: ['scheduling: new code in mine.ts'], effects: [], trials: [] };
  expect(await apply('--dry-run')).toMatchObject({ ...change, applied: false });
  expect(await apply()).toMatchObject({ ...change, applied: true, revision: 2 });
  writeFileSync(
    join(folder, 'mine.ts'),
    `require('node:fs').writeFileSync(__dirname + '/mark', '');${scheduler('baseline')}`,
  );
  expect((await apply('--dry-run')).warnings).toMatchObject([
    { message: 'the scheduler was not loaded in full, because it calls fs.writeFileSync', place: { line: 1 } },
  ]);
  expect(existsSync(join(folder, 'mark'))).toBe(false);
  writeFileSync(join(folder, 'mine.ts'), scheduler('none'));
  expect((await apply()).error.code).toBe('MODULE_INVALID');
  expect((await run.status()).workflows[0].revision).toBe(2);
});

test('a save of the scheduler goes live under --watch, and graph shows the pool as it runs', async () => {
  const folder = project('baseline');
  const run = await startRun([join(folder, 'w.yaml')], { args: ['--watch'] });
  writeFileSync(join(folder, 'mine.ts'), scheduler('threshold'));
  await run.waitFor(() => run.output.stderr.includes('The save is live'));
  await run.cli(['scale', 'task', '3']);
  await run.waitFor(async () => (await run.status()).workflows[0].services[0].replicas === 3);
  expect((await run.cli(['graph', '--format', 'pnml'])).stdout).toMatch(/task idle.*<initialMarking><text>3</);
  expect((await cli(['graph', 'w.yaml'], { cwd: folder })).stdout).toContain('task<br>replicas: auto');
});
