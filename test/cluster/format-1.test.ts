import { expect, test } from 'vitest';
import { expectToCarryOn } from '../compatibility/support.js';
import { startRun } from '../support/cli.js';
import { clientPath } from './support/broker.js';
import { balanced } from './support/cluster.js';
import { openClusterFixture } from './support/format-1.js';

test('upgraded nodes take over the topics of format 1, and carry on with nothing lost', async () => {
  const fixture = await openClusterFixture();
  const start = (name: string) =>
    startRun([fixture.file], {
      command: 'node',
      dataDir: name,
      args: ['--name', name, '--workers', '1'],
      env: { ...fixture.env, NODE_PATH: clientPath },
    });
  const [node] = await Promise.all([start('a'), start('b')]);
  expect((await balanced(node, 2)).revision).toBe(3);

  await expectToCarryOn(node, fixture);
});
