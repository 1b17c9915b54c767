import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { cli, type Run } from '../support/cli.js';
import { counter } from '../support/services.js';
import { classpath, clientPath } from './support/broker.js';
import { balanced, clusterProject, readTopic, statusOf, succeeds } from './support/cluster.js';

const counting = (service = {}) => ({
  cluster: { partitions: 2 },
  sources: { in: { type: 'http' } },
  services: { count: { from: ['in'], module: './v1.ts', ...service } },
  sinks: { out: { from: ['count'], type: 'kafka', topic: '$PREFIX.out', key: 'vehicle' } },
});
const fixes = (count: number, extra = {}) =>
  Array.from({ length: count }, (_, at) => ({ vehicle: `bus-${at}`, ...extra }));

test('state comes back from a topic that Kafka has compacted, and follows its service to another site', async () => {
  const scheduling = { sites: { cloud: {}, gateway: {} } };
  const project = clusterProject({ ...counting(), scheduling }, { 'v1.ts': counter(1) });
  const first = await project.start('a');
  await balanced(first, 1);
  const out = await readTopic(project.brokers, `${project.prefix}.out`);
  // Ids go to the source, the service and the sink, and the next names the table.
  const topic = `${project.prefix}.state.6`;
  const alter = ['--alter', '--topic', topic, '--add-config', 'segment.ms=1,min.cleanable.dirty.ratio=0.01'];
  await promisify(execFile)('java', [
    '-cp',
    classpath(),
    'kafka.admin.ConfigCommand',
    '--bootstrap-server',
    project.brokers,
    ...alter,
  ]);

  let rounds = 0;
  const round = async (node: Run) => {
    await node.ingest('fleet', 'in', fixes(10));
    rounds++;
    await node.waitFor(() => out.length >= 10 * rounds);
  };
  // The first round's rows lie at the lowest offsets until the cleaner has run.
  await first.waitFor(async () => {
    await round(first);
    await sleep(1000);
    const stored = await readTopic(project.brokers, topic, () => undefined);
    await first.waitFor(() => stored.length >= 10);
    return stored.every(({ offset }) => offset !== 1);
  });
  await first.kill();

  const [second, gateway] = await Promise.all([
    project.start('b'),
    project.start('g', ['--site', 'gateway', '--pinned-only']),
  ]);
  await round(second);
  project.write('moved.json', { ...counting({ site: 'gateway' }), scheduling });
  await succeeds(second, 'apply', 'moved.json');
  await round(gateway);
  const { nodes } = await balanced(gateway, 2);
  expect(nodes?.map(({ tasks }) => tasks)).toEqual([['_any.1'], ['gateway.0', 'gateway.1']]);
  const counts = Array.from({ length: rounds }, (_, at) => at + 1);
  for (const { vehicle } of fixes(10))
    expect(out.filter(({ key }) => key === vehicle).map(({ value }) => value.n)).toEqual(counts);

  project.write('more.json', { ...counting(), cluster: { partitions: 3 } });
  const refused = await cli(['node', join(project.folder, 'more.json'), '--port', '0'], {
    env: { NODE_PATH: clientPath },
  });
  expect(refused).toMatchObject({ code: 1, stderr: expect.stringContaining('has 2 partitions, where 3 are expected') });
});

test('an endless loop costs one record, a failing version is rolled back, and racing changes both apply', async () => {
  const looping = 'map((total) => { while (total.loop); return total; })';
  const failing = "map(() => { throw new Error('broken'); })";
  const project = clusterProject(counting(), {
    'v1.ts': counter(1, '', looping),
    'v2.ts': counter(2, 'trial: false,', failing),
  });
  const [a, b] = await Promise.all(['a', 'b'].map((name) => project.start(name, ['--stall-timeout', '3s'])));
  await balanced(a, 2);
  const out = await readTopic(project.brokers, `${project.prefix}.out`);
  await a.ingest('fleet', 'in', [...fixes(20), { vehicle: 'bus-0', loop: true }, ...fixes(20)]);
  await a.waitFor(() => out.length >= 40);
  const { letters } = JSON.parse((await b.cli(['dead-letters', '--json'])).stdout);
  expect(letters).toMatchObject([
    { reason: 'watchdog', record: { loop: true }, error: expect.stringContaining('v1.ts:') },
  ]);

  await succeeds(b, 'deploy', 'count', 'v2.ts');
  await a.ingest('fleet', 'in', fixes(20));
  await a.waitFor(async () => (await statusOf(a)).revision === 3);
  await Promise.all([
    succeeds(a, 'insert', 'left', 'v1.ts', '--from', 'in'),
    succeeds(b, 'insert', 'right', 'v1.ts', '--from', 'in'),
  ]);
  await a.ingest('fleet', 'in', fixes(20));
  await a.waitFor(() => out.length >= 60);
  expect(out.filter(({ key }) => key === 'bus-0').map(({ value }) => `${value.n} v${value.version}`)).toEqual([
    '1 v1',
    '2 v1',
    '3 v1',
  ]);
  const status = await statusOf(a);
  expect(status.services.map(({ name }) => name).sort()).toEqual(['count', 'left', 'right']);
  expect((await b.cli(['history'])).stdout).toMatch(/watchdog.*auto-rollback.*v2\.ts:\d+.*broken/s);
});
