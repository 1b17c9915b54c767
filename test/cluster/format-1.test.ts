import { expect, test } from 'vitest';
import { ANY_SECRET, expectToCarryOn } from '../compatibility/support.js';
import { startRun } from '../support/cli.js';
import { clientPath } from './support/broker.js';
import { balanced, statusOf } from './support/cluster.js';
import { openClusterFixture } from './support/format-1.js';
import { textOfTopics } from './support/topic-text.js';

test('upgraded nodes take over the topics of format 1, and carry on with nothing lost', async () => {
  const fixture = await openClusterFixture();
  const topics = () => textOfTopics(fixture.brokers, fixture.prefix);
  expect((await topics()).control).toMatch(ANY_SECRET);
  const start = (name: string) =>
    startRun([fixture.file], {
      command: 'node',
      dataDir: name,
      args: ['--name', name, '--workers', '1'],
      env: { ...fixture.env, NODE_PATH: clientPath },
    });
  const [node] = await Promise.all([start('a'), start('b')]);
  // One node describes the services of revision 3 again.
  await balanced(node, 2);
  await node.waitFor(async () => (await statusOf(node)).revision === 4);

  await expectToCarryOn(node, fixture);

  const after = await topics();
  expect(Object.keys(after).filter((name) => ANY_SECRET.test(after[name]))).toEqual([]);
  // A node of that release reads this as a plan of a newer format, and stops.
  expect(after.control).toContain('plan/moved \u0002');
});
