import { join } from 'node:path';
import { test } from 'vitest';
import { freePort } from '../support/scratch.js';
import { expectCountedOnce } from '../support/unanswered-clients.js';
import { balanced, clusterProject } from './support/cluster.js';

test('what real clients send again counts once, also when another node takes the embedded broker over', async () => {
  const port = await freePort();
  const project = clusterProject({
    cluster: { partitions: 1 },
    broker: { port },
    sources: { in: { type: 'mqtt', topic: 'fleet/{vehicle}' } },
    sinks: { out: { from: ['in'], type: 'file', path: 'out.ndjson' } },
  });
  const first = await project.start('a');
  await balanced(first, 1);
  const failOver = () => first.kill().then(() => project.start('b'));
  await expectCountedOnce(port, join(project.folder, 'out.ndjson'), failOver);
});
