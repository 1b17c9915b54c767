import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { balanced, clusterProject, statusOf } from './support/cluster.js';

test('refused records wait, and good ones get past more bad ones than a node holds in memory', async () => {
  const received = [];
  const server = createServer(async (request, response) => {
    const records = JSON.parse(Buffer.concat(await request.toArray()).toString());
    const bad = records.some(({ padding }) => padding);
    if (!bad) received.push(...records);
    response.writeHead(bad ? 400 : 200).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  const node = await clusterProject({
    cluster: { partitions: 1 },
    sources: { in: { type: 'http' } },
    sinks: { out: { from: ['in'], type: 'http', url: `http://127.0.0.1:${server.address().port}` } },
  }).start('a');
  await balanced(node, 1);
  for (let n = 0; n < 14; n++) await node.ingest('fleet', 'in', [{ n, padding: 'x'.repeat(1e6) }]);
  await node.waitFor(async () => /refuses every record.*400/.test((await statusOf(node)).sinks[0].problem));
  expect(await statusOf(node)).toMatchObject({ deadLetters: 0 });

  const good = [{ n: 14 }, { n: 15 }];
  await node.ingest('fleet', 'in', good);
  await node.waitFor(async () => (await statusOf(node)).sinks[0].out === 2);
  expect(received).toEqual(good);
  await node.waitFor(async () => (await statusOf(node)).deadLetters === 14);
});
