import { execFile } from 'node:child_process';
import { mkdirSync, readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, it } from 'vitest';
import { scratch } from '../support/scratch.js';

const root = fileURLToPath(new URL('../..', import.meta.url));

it('runs the example of docs/library.md, which then exits by itself', async () => {
  const page = readFileSync(join(root, 'docs/library.md'), 'utf8');
  const files = [...page.matchAll(/```\w+\n(?:#|\/\/) (\S+)\n(.*?)```/gs)].map(([, name, text]) => [name, text]);
  const cwd = scratch(Object.fromEntries(files));
  mkdirSync(join(cwd, 'node_modules'));
  symlinkSync(root, join(cwd, 'node_modules/contraflow'));
  const { stdout, stderr } = await promisify(execFile)(process.execPath, ['main.mjs'], { cwd, timeout: 60_000 });
  expect(stdout).toBe(/```json\n(.*?)```/s.exec(page)?.[1]);
  expect(stderr).toMatch(/^NOT_FOUND .*odometer/);
});
