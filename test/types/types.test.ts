import { spawnSync } from 'node:child_process';
import { expect, test } from 'vitest';

test('types infer through a pipe', () => {
  const { status, stdout } = spawnSync('npx tsc --noEmit -p test/types', { shell: true, encoding: 'utf8' });
  expect({ status, stdout }).toEqual({ status: 0, stdout: '' });
});
