import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { startRun } from '../support/cli.js';
import { mapper, project, send } from './fixtures.js';

it('applies each save of a workflow, its modules, their imports and its data, and outlives a bad one', async () => {
  const { cwd, workflow } = project(undefined, {
    'counter.ts': mapper('{ label, ...params }', "import { label } from './lib/index.js';"),
    'lib/index.ts': "export * from './label.js';",
    'lib/label.ts': "export const label = 'one';",
    'params.json': '{ "limit": 1 }',
  });
  const run = await startRun([workflow], { args: ['--watch'] });
  const outcomes = () => [...run.output.stderr.matchAll(/The save (is live|is refused|changes nothing)/g)];
  const save = async (name: string, text: string, byRename = true) => {
    const before = outcomes().length;
    writeFileSync(join(cwd, byRename ? 'draft.tmp' : name), text);
    if (byRename) renameSync(join(cwd, 'draft.tmp'), join(cwd, name));
    return (await run.waitFor(() => outcomes()[before]))[1];
  };

  expect(await save('lib/label.ts', "export const label = 'two';")).toBe('is live');
  expect(await send(run)).toEqual({ label: 'two' });

  expect(await save('lib/index.ts', "export * from './later';")).toBe('is refused');
  expect(run.output.stderr).toContain('index.ts:1:');
  expect(await send(run)).toEqual({ label: 'two' });
  expect(await save('lib/later.ts', "export const label = 'three';", false)).toBe('is live');

  const yaml = readFileSync(workflow, 'utf8').replace('./counter.ts', './counter.ts, params: { $file: params.json }');
  expect(await save('fleet.yaml', 'services: [')).toBe('is refused');
  expect(await save('fleet.yaml', yaml)).toBe('is live');
  expect(await save('params.json', '{ "limit": 2 }')).toBe('is live');
  expect(await send(run)).toEqual({ label: 'three', limit: 2 });
  expect(await save('fleet.yaml', `# a remark\n${yaml}`)).toBe('changes nothing');
  expect((await run.stop()).code).toBe(0);
});
