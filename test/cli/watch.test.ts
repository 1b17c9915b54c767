import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { startRun } from '../support/cli.js';
import { mapper, project, send, succeeds } from './fixtures.js';

it('applies each save of a workflow, its modules, their imports and its data, and outlives a bad one', async () => {
  const { cwd, workflow } = project(undefined, {
    'counter.ts': mapper('{ label, ...params }', "import { label } from './lib/index.js';"),
    'lib/index.ts': "export * from './label.js';",
    'lib/label.ts': "export const label = 'one';",
    'rule.sql': 'SELECT vehicle AS warm FROM vehicles WHERE hot',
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

  // Live changes outlast a save that does not touch them.
  await succeeds(run, 'deploy', 'counter', '--params', '{"limit":7}');
  await succeeds(run, 'insert', 'rule', 'rule.sql', '--to', 'out');
  const withQuery = yaml.replace('services:', 'services:\n  none: { sql: SELECT vehicle FROM vehicles WHERE n = 1 }');
  expect(await save('fleet.yaml', withQuery.replace('[counter]', '[counter, none]'))).toBe('is live');
  expect(await send(run)).toEqual({ label: 'three', limit: 7 });
  await run.ingest('fleet', 'vehicles', [{ vehicle: 'b', hot: true }]);
  await run.waitFor(() => run.output.stdout.includes('{"warm":"b"}'));

  // A version that was rolled back stays out, though a remark makes its file new.
  expect(await save('lib/later.ts', "export const label = 'four';")).toBe('is live');
  await succeeds(run, 'rollback', 'counter');
  expect(await save('lib/later.ts', "// a remark\nexport const label = 'four';")).toBe('changes nothing');
  expect(await send(run)).toEqual({ label: 'three', limit: 7 });
  expect(await succeeds(run, 'apply', workflow)).toContain('remove service rule');
  expect(await send(run)).toEqual({ label: 'four', limit: 2 });
  expect((await run.stop()).code).toBe(0);
});
