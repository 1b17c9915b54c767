import { expect, it } from 'vitest';
import { cli, startRun } from '../support/cli.js';
import { freePort } from '../support/scratch.js';
import { counter, project, send } from './fixtures.js';

it('deploys, refuses, scales and reports on a running workflow', async () => {
  const { workflow } = project(undefined, { 'v2.ts': counter(2), 'broken.ts': '// a typo follows\nconst = 1;\n' });
  const run = await startRun([workflow]);
  expect(await send(run)).toEqual({ vehicle: 'a', n: 1, version: 1 });

  const refused = await run.cli(['deploy', 'counter', 'broken.ts']);
  expect(refused.code).toBe(1);
  expect(refused.stderr).toContain('broken.ts:2:');
  expect(refused.stderr).not.toMatch(/^\s+at /m);
  expect(await send(run)).toEqual({ vehicle: 'a', n: 2, version: 1 });

  expect((await run.cli(['deploy', 'counter', 'v2.ts', '--params', '{"depot":7}'])).stdout).toContain('is live');
  expect(await send(run)).toEqual({ vehicle: 'a', n: 3, version: 2, depot: 7 });

  const reset = await run.cli(['deploy', 'counter', 'counter.ts', '--reset-state', '--json']);
  expect(JSON.parse(reset.stdout)).toMatchObject({ revision: expect.any(Number), warnings: [] });
  expect(await send(run)).toEqual({ vehicle: 'a', n: 1, version: 1, depot: 7 });

  expect((await run.cli(['scale', 'counter', '3'])).code).toBe(0);
  expect(JSON.parse((await run.cli(['status', '--json'])).stdout)).toMatchObject({
    workflows: [
      { name: 'fleet', services: [{ name: 'counter', version: '1', replicas: 3, in: 4, out: 4, pending: 0 }] },
    ],
  });
  expect((await run.cli(['scale', 'counter', 'auto', '--workflow', 'fleet'])).code).toBe(0);

  const unknown = await run.cli(['scale', 'cuonter', '2', '--json']);
  expect(unknown.code).toBe(1);
  expect(JSON.parse(unknown.stdout).error.code).toBe('NOT_FOUND');
});

it('checks a workflow, and says that a service which remembers is one subscription', async () => {
  const { workflow } = project(undefined, {
    'counter.ts': `import { defineService } from 'contraflow';
      import { scan } from 'rxjs';
      export default defineService({ pipeline: (in$) => in$.pipe(scan((n) => n + 1, 0)) });`,
  });
  const { code, stdout, stderr } = await cli(['check', workflow]);
  expect(code, stderr).toBe(0);
  expect(stdout).toBe('Workflow fleet is valid: 1 source, 1 service, 1 sink.\n  counter v1, one subscription\n');
  expect(stderr).toBe('');
});

it('names the line of a mistake, and escapes control characters', async () => {
  const { code, stderr } = await cli(['check', project('{ type: http, "\\e[2J": 1 }').workflow]);
  expect(code).toBe(1);
  expect(stderr).toContain('fleet.yaml:3:');
  expect(stderr).toContain('\\u001b[2J');
  expect(stderr).not.toContain('\u001b');
});

it('says so when no runtime answers', async () => {
  const url = `http://127.0.0.1:${await freePort()}`;
  expect(await cli(['status', '--url', url, '--token', 'x'])).toEqual({
    code: 1,
    stdout: '',
    stderr: `error: No runtime answers at ${url}: connection refused\n`,
  });
});

it.each([
  [['scale', 'counter', '0'], 'a whole number from 1, or auto'],
  [['deploy', 'counter', 'v2.ts', '--params', '[1]'], 'a JSON object'],
  [['run', 'fleet.yaml', '--port', '70000'], 'from 0 to 65535'],
  [['run', 'fleet.yaml', '--stall-timeout', '0'], 'from 1ms'],
  [['deploy', 'counter'], 'or --use NAME'],
  [['deploy', 'counter', 'v2.ts', '--shadow', '1m', '--dry-run'], 'cannot be used with'],
  [['tap', 'counter', '--where', 'speed>=3'], 'field=value'],
  [['dead-letters', 'retry'], 'needs numbers'],
  [['insert', 'a', 'trips', '--from', 'b', '--share', '30'], '--share cannot be "30"'],
  [['stauts'], 'Did you mean status?'],
])('explains what is wrong with %j', async (args, explanation) => {
  expect(await cli(args)).toMatchObject({ code: 1, stderr: expect.stringContaining(explanation) });
});

it('has an example in the help of every command', async () => {
  const listed = (await cli(['--help'])).stdout.split('Commands:')[1].matchAll(/^ {2}(?!help)([\w-]+)/gm);
  const names = [...listed].map(([, name]) => name);
  expect(names).toContain('deploy');
  const helps = await Promise.all(names.map((name) => cli([name, '--help'])));
  for (const [index, name] of names.entries()) {
    const [usage, examples] = helps[index].stdout.split('Examples:');
    expect(examples).toContain(`  contraflow ${name}`);
    for (const flag of examples.match(/ --[\w-]+/g) ?? []) expect(usage, name).toMatch(new RegExp(`${flag}\\s`));
  }
});
