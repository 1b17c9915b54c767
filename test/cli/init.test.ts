import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { cli } from '../support/cli.js';
import { scratch } from '../support/scratch.js';

// scripts/check-package.mjs installs such a project and runs it.
it("makes a valid project that holds its own Contraflow, and keeps the folder's README", async () => {
  const cwd = scratch({ 'My Fleet/README.md': 'mine' });
  const folder = join(cwd, 'My Fleet');
  expect(await cli(['init', 'My Fleet'], { cwd })).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("cd 'My Fleet'"),
  });
  expect(readFileSync(join(folder, 'README.md'), 'utf8')).toBe('mine');
  expect(readFileSync(join(folder, '.gitignore'), 'utf8')).toContain('.contraflow');

  const { name, dependencies } = JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));
  expect(name).toBe('my-fleet');
  expect(dependencies.contraflow).toMatch(/^file:vendor\//);
  const packed = execFileSync('tar', ['-tzf', dependencies.contraflow.slice(5)], { cwd: folder, encoding: 'utf8' });
  expect(packed.split('\n')).toEqual(
    expect.arrayContaining(['package/dist/cli.js', 'package/deploy/docker/.dockerignore']),
  );
  expect((await cli(['check', 'fleet.yaml'], { cwd: folder })).stdout).toContain('odometer v1, keyed');
});

it.each([
  ['package.json', 'already has package.json'],
  ['services', 'services is a file'],
])('writes nothing beside a file named %s', async (name, cause) => {
  const cwd = scratch({ [name]: '{}' });
  expect(await cli(['init'], { cwd })).toMatchObject({ code: 1, stderr: expect.stringContaining(cause) });
  expect(readdirSync(cwd)).toEqual([name]);
  expect(readFileSync(join(cwd, name), 'utf8')).toBe('{}');
});
