import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { counter } from '../support/services.js';
import { balanced, clusterProject, statusOf, succeeds } from './support/cluster.js';

const writing = "map((total) => (require('node:fs').appendFileSync(__dirname + '/rows', 'row'), total))";
const checked = "require('rxjs').filter((total) => total.n === total.round + 1)";

test('a cluster tries a version on state from before the records, sealed, and any node promotes it', async () => {
  const project = clusterProject(
    {
      cluster: { partitions: 4 },
      sources: { in: { type: 'http', time: 'time' } },
      services: { count: { from: ['in'], module: './v1.ts' }, alerts: { from: ['in'], use: 'speeding' } },
      sinks: { out: { from: ['count', 'alerts'], type: 'file', path: 'out.ndjson' } },
    },
    {
      'v1.ts': counter(1),
      'v2.ts': counter(2, '', checked),
      'v3.ts': counter(3),
      'writes.ts': counter(4, '', writing),
    },
  );
  const [a, b] = await Promise.all([project.start('a'), project.start('b')]);
  await balanced(a, 2);
  const start = Date.now() - 3_600_000;
  let round = 0;
  const send = () => {
    const fixes = [0, 1, 2, 3, 4, 5].map((at) => ({
      vehicle: `bus-${at}`,
      time: start + round * 1000,
      speed: 20,
      round,
    }));
    round++;
    return a.ingest('fleet', 'in', fixes);
  };
  while (round < 10) await send();
  await a.waitFor(async () => (await statusOf(a)).services.every((service) => service.in === 60));

  const lower = await succeeds(b, 'deploy', 'alerts', '--params', '{"limitKmh":50}', '--dry-run');
  expect(lower.trials).toMatchObject([{ records: 60, differing: 12, old: { outputs: 0 }, new: { outputs: 12 } }]);
  const { stdout } = await b.cli(['deploy', 'count', 'writes.ts', '--dry-run']);
  expect(stdout).toContain('Trial of count: not tried, because it calls fs.appendFileSync.');
  expect(existsSync(join(project.folder, 'rows'))).toBe(false);

  let over = false;
  const shadow = succeeds(a, 'deploy', 'count', 'v2.ts', '--shadow', '3s').finally(() => {
    over = true;
  });
  while (!over) await send();
  const { id, records, new: figures } = await shadow;
  expect(records).toBeGreaterThan(0);
  expect(figures).toMatchObject({ errors: 0, outputs: records });

  await succeeds(b, 'deploy', 'count', 'v3.ts', '--shadow', '1ms');
  expect((await a.cli(['promote', 'count'])).stderr).toContain('2 versions of "count" have been shadowed');
  expect((await succeeds(b, 'promote', 'count', '--shadow', id)).summary[0]).toContain('version 1 -> 2');
});
