import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readRecords } from '../support/cli.js';
import { clockOffBy } from '../support/wrong-clock.js';
import { balanced, clusterProject, statusOf, succeeds } from './support/cluster.js';

const counter = `import { aggregates, defineService, tumblingWindow } from 'contraflow';
export default defineService({
  key: (fix) => fix.vehicle,
  pipeline: (fixes$) => fixes$.pipe(tumblingWindow('w', { size: '1s', aggregate: aggregates.count() })),
});`;

test("nodes whose clocks are 20 s apart lose no record, and say so; one sender's wrong date is still refused", async () => {
  const project = clusterProject(
    {
      cluster: { partitions: 2 },
      sources: { in: { type: 'http' }, dated: { type: 'http', time: 'time' } },
      services: { count: { from: ['in'], module: './count.ts' } },
      sinks: {
        out: { from: ['count'], type: 'file', path: 'out.ndjson' },
        passed: { from: ['dated'], type: 'file', path: 'passed.ndjson' },
      },
    },
    { 'count.ts': counter },
  );
  const right = await project.start('right');
  const slow = await project.start('slow', [], clockOffBy(-20_000));
  await balanced(right, 2);
  const warning = /This node's clock is 2[01] s (behind|ahead of) that of the node that leads/;
  await right.waitFor(() => warning.test(right.output.stderr + slow.output.stderr));

  for (let round = 0; round < 10; round++) {
    await Promise.all([
      right.ingest('fleet', 'in', [{ vehicle: 'a' }]),
      slow.ingest('fleet', 'in', [{ vehicle: 'b' }]),
    ]);
  }
  const results = () => readRecords(join(project.folder, 'out.ndjson'));
  const total = (key: string) => results().reduce((sum, result) => sum + (result.key === key ? result.value : 0), 0);
  await right.waitFor(() => total('a') === 10 && total('b') === 10);
  expect((await statusOf(right)).deadLetters).toBe(0);

  const now = Date.now() - 20_000;
  const fixes = [now, now + 86_400_000, now].map((time, at) => ({ vehicle: `v${at}`, time }));
  await slow.ingest('fleet', 'dated', fixes);
  await right.waitFor(() => readRecords(join(project.folder, 'passed.ndjson')).length === 2);
  await right.waitFor(async () => (await statusOf(right)).deadLetters > 0);
  expect((await succeeds(right, 'dead-letters')).letters).toMatchObject([{ node: 'dated', reason: 'future' }]);
  expect(readRecords(join(project.folder, 'passed.ndjson'))).toEqual([fixes[0], fixes[2]]);
});
