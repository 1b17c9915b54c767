import { spawnSync } from 'node:child_process';
import { expect, it } from 'vitest';

it('systemd finds nothing wrong with the unit', () => {
  const result = spawnSync('systemd-analyze', ['verify', 'deploy/systemd/contraflow.service'], { encoding: 'utf8' });
  expect(result.status, result.stderr).toBe(0);
  // A misspelt key is only a warning.
  expect(result.stderr).not.toContain('contraflow.service');
});
