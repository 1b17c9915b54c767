import { expect, test } from 'vitest';
import { byTime, countsUpTo, DOOR_ALERTS, doorFixes, doors, fleet, groups, STATELESS_STEP } from '../rxjs/examples.js';
import type { Run } from '../support/cli.js';
import { balanced, clusterProject, readTopic, statusOf, succeeds } from './support/cluster.js';

test("each van's timer, and the groups of a service with no key, outlive the nodes that had them", async () => {
  const project = clusterProject(
    {
      cluster: { partitions: 2 },
      sources: { fixes: { type: 'http', time: 'time' }, vans: { type: 'http' } },
      services: {
        doors: { from: ['fixes'], module: './doors.ts' },
        groups: { from: ['vans'], module: './groups.ts', replicas: 4 },
      },
      sinks: {
        alerts: { from: ['doors'], type: 'kafka', topic: '$PREFIX.alerts' },
        counts: { from: ['groups'], type: 'kafka', topic: '$PREFIX.counts', key: 'vehicle' },
      },
    },
    { 'doors.ts': doors(), 'v2.ts': doors(STATELESS_STEP), 'groups.ts': groups },
  );
  const [a, b] = await Promise.all([project.start('a'), project.start('b')]);
  await balanced(a, 2);
  const alerts = await readTopic(project.brokers, `${project.prefix}.alerts`);
  const counts = await readTopic(project.brokers, `${project.prefix}.counts`);
  let rounds = 0;
  const round = async (node: Run, from: number, to: number) => {
    await node.ingest('fleet', 'fixes', doorFixes(from, to));
    await node.ingest('fleet', 'vans', fleet(100));
    rounds++;
    await node.waitFor(() => counts.length >= 100 * rounds);
  };

  await round(a, 0, 5);
  await a.waitFor(async () => (await statusOf(a)).services.find(({ name }) => name === 'groups').replicas === 1);
  await succeeds(a, 'deploy', 'doors', 'v2.ts');
  await round(b, 5, 9);
  await a.kill();
  await round(b, 9, 12);
  const c = await project.start('c');
  await balanced(c, 2);
  await b.kill();
  await round(c, 12, 15);
  await round(c, 15, 40);

  await c.waitFor(() => alerts.length >= DOOR_ALERTS.length);
  expect(byTime(alerts.map(({ value }) => value))).toEqual(DOOR_ALERTS);
  const byVan = (records) => records.toSorted((x, y) => x.vehicle.localeCompare(y.vehicle));
  expect(byVan(counts.map(({ value }) => value))).toEqual(byVan(countsUpTo(5, 100)));
  const { states } = await succeeds(c, 'state', 'groups');
  expect(states['mergeMap#1'].inner[0]).toEqual({ group: 'van-0', states: { 'scan#1': { value: 5, timers: [] } } });
});
