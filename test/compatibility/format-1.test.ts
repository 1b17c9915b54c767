import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { cli, startRun } from '../support/cli.js';
import { filesMatching } from '../support/stored-bytes.js';
import { ANY_SECRET, expectToCarryOn, openFixture, releasedIds } from './support.js';

test.each(['data-directory', 'backup'])('the %s of format 1 opens, and carries on with nothing lost', async (name) => {
  const fixture = await openFixture(name);
  const { folder, file, receiver } = fixture;
  const dataDir = join(folder, '.contraflow');
  expect(filesMatching(ANY_SECRET, folder)).not.toEqual([]);
  const command = name === 'backup' ? ['restore', 'fleet.backup'] : ['backup', 'new.backup'];
  expect(await cli(command, { cwd: folder })).toMatchObject({ code: 0 });
  expect(filesMatching(ANY_SECRET, name === 'backup' ? dataDir : join(folder, 'new.backup'))).toEqual([]);
  const run = await startRun([file], { env: receiver.env, args: ['--workers', '1'] });
  expect(filesMatching(ANY_SECRET, dataDir)).toEqual([]);

  await expectToCarryOn(run, fixture);

  const ids = receiver.events.filter(({ record }) => record.type === 'count').map(({ id }) => id);
  expect(ids.slice(0, releasedIds().length)).toEqual(releasedIds());
  expect(run.output.stderr).not.toContain('refused');
});

test('the dead letters of format 1 are listed while stopped, with no secret and no upgrade', async () => {
  const { folder } = await openFixture('data-directory');
  const before = filesMatching(ANY_SECRET, folder);
  const { code, stdout } = await cli(['dead-letters', '--all', '--json'], { cwd: folder });
  expect(code).toBe(0);
  expect(JSON.parse(stdout).total).toBeGreaterThan(0);
  expect(stdout).not.toMatch(ANY_SECRET);
  expect(filesMatching(ANY_SECRET, folder)).toEqual(before);
  expect(existsSync(join(folder, '.contraflow/keys'))).toBe(false);
});
