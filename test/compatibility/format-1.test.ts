import { expect, test } from 'vitest';
import { cli, startRun } from '../support/cli.js';
import { expectToCarryOn, openFixture, releasedIds } from './support.js';

test.each(['data-directory', 'backup'])('the %s of format 1 opens, and carries on with nothing lost', async (name) => {
  const fixture = await openFixture(name);
  const { folder, file, receiver } = fixture;
  if (name === 'backup') expect(await cli(['restore', 'fleet.backup'], { cwd: folder })).toMatchObject({ code: 0 });
  const run = await startRun([file], { env: receiver.env, args: ['--workers', '1'] });

  await expectToCarryOn(run, fixture);

  const ids = receiver.events.filter(({ record }) => record.type === 'count').map(({ id }) => id);
  expect(ids.slice(0, releasedIds().length)).toEqual(releasedIds());
  expect(run.output.stderr).not.toContain('refused');
});
