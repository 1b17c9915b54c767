import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { until } from '../support/scratch.js';
import { filesMatching } from '../support/stored-bytes.js';
import { viewsOf } from '../views/support.js';
import { balanced, clusterProject, statusOf, succeeds } from './support/cluster.js';

it('answers alike on every node, through a kill and on a node that joins later', async () => {
  const view = { type: 'view', from: 'in', key: 'vehicle' };
  const workflow = (sinks: object) => ({
    cluster: { partitions: 2, settings: { 'session.timeout.ms': 3000 } },
    sources: { in: { type: 'http', time: 'time' } },
    sinks,
  });
  const { start, write, folder } = clusterProject(workflow({ seen: view }));
  const [a, b] = await Promise.all([start('a'), start('b')]);
  await until(async () => (await statusOf(a)).ready && (await statusOf(b)).ready);
  const now = Date.now();
  const fixes = (from: number) =>
    Array.from({ length: 500 }, (_, at) => ({ vehicle: `van-${at % 5}`, time: now + from + at, n: from + at }));
  const upTo = (count: number) => Array.from({ length: count }, (_, n) => n);
  const onA = await viewsOf(a).follow('/seen');
  await b.ingest('fleet', 'in', [...fixes(0), { time: now }]);
  await until(() => onA.events.length === 500);
  await until(async () => (await statusOf(b)).deadLetters === 1);

  await b.ingest('fleet', 'in', fixes(500));
  await a.kill();
  const onB = await viewsOf(b).follow('/seen', onA.events.at(-1).id);
  await until(() => onA.events.length + onB.events.length >= 1000);
  expect([...onA.events, ...onB.events].map(({ data }) => data.value.n)).toEqual(upTo(1000));

  // One comes back to its copy, and the other makes one when it is asked. Neither may answer with less than all.
  const expected = await viewsOf(b).all('/seen?order=oldest');
  expect(expected.map(({ value }) => value.n)).toEqual(upTo(1000));
  for (const node of await Promise.all([start('a'), start('c', ['--pinned-only'])])) {
    await until(async () => (await viewsOf(node).ask('/seen?limit=1')).status !== 503);
    expect(await viewsOf(node).all('/seen?order=oldest&limit=300')).toEqual(expected);
    expect((await statusOf(node)).storage.stores).toMatchObject([{ kind: 'view', sink: 'seen', dropped: 0 }]);
    await node.kill();
  }

  write('file.json', workflow({ seen: { type: 'file', from: 'in', path: 'out.ndjson' } }));
  expect((await b.cli(['apply', 'file.json'])).stderr).toContain('cannot stop being a view');
  await balanced(b, 1);
  write('shorter.json', workflow({ seen: { ...view, key: 'n', keep: '1d' } }));
  expect(JSON.stringify(await succeeds(b, 'apply', 'shorter.json'))).toContain(
    'set retention.ms=86400000 on the topic',
  );
  expect((await viewsOf(b).get('/seen/999')).value.vehicle).toBe('van-4');

  const copies = join(folder, 'data-b', 'view-copies');
  expect(existsSync(copies) && filesMatching(/van-4/, copies)).toHaveLength(1);
  write('other.json', workflow({ other: view }));
  await succeeds(b, 'apply', 'other.json');
  expect(await viewsOf(b).all('/other?since=1h')).toEqual([]);
  expect(filesMatching(/van-4/, copies)).toEqual([]);
});
