import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readRecords, spawnCli } from '../support/cli.js';
import { counter } from '../support/services.js';
import { balanced, clusterProject, readTopic, statusOf, succeeds } from './support/cluster.js';

const picky = "map((total) => { if (total.bad) throw new Error('bad fix'); return total; })";
const stamp = `import { defineService } from 'contraflow';
import { map } from 'rxjs';
export default defineService({ pipeline: (fixes$) => fixes$.pipe(map((fix) => ({ ...fix, stamped: true }))) });`;

test('any node takes records, changes and questions for the whole cluster', async () => {
  const project = clusterProject(
    {
      cluster: { partitions: 4 },
      sources: { in: { type: 'http' } },
      services: { count: { from: ['in'], module: './v1.ts' } },
      sinks: {
        out: { from: ['count'], type: 'kafka', topic: '$PREFIX.out', key: 'vehicle' },
        file: { from: ['count'], type: 'file', path: 'out.ndjson' },
      },
    },
    { 'v1.ts': counter(1, '', picky), 'v2.ts': counter(2), 'stamp.ts': stamp },
  );
  const [a, b] = await Promise.all([project.start('a'), project.start('b')]);
  await balanced(a, 2);
  const out = await readTopic(project.brokers, `${project.prefix}.out`);
  const vehicles = Array.from({ length: 20 }, (_, at) => `bus-${at}`);
  const expected = new Map(vehicles.map((vehicle) => [vehicle, [] as string[]]));
  const round = async (node: typeof a, label: string) => {
    await node.ingest(
      'fleet',
      'in',
      vehicles.map((vehicle) => ({ vehicle })),
    );
    for (const seen of expected.values()) seen.push(`${seen.length + 1} ${label}`);
    await node.waitFor(() => out.length >= [...expected.values()].flat().length);
  };

  await round(a, 'v1');
  await round(b, 'v1');
  await b.ingest('fleet', 'in', [{ vehicle: 'van', bad: true }]);
  await a.waitFor(async () => (await statusOf(a)).deadLetters === 1);
  expect((await succeeds(a, 'dead-letters')).letters).toMatchObject([{ node: 'count', error: 'bad fix' }]);
  for (const node of [a, b]) expect((await succeeds(node, 'state', 'count', 'bus-7')).states.total.value.n).toBe(2);

  expect((await succeeds(b, 'deploy', 'count', 'v2.ts')).trials[0].records).toBeGreaterThan(0);
  await round(a, 'v2');
  await succeeds(a, 'insert', 'stamp', 'stamp.ts', '--from', 'in', '--before', 'count');
  await round(b, 'v2 stamped');

  // Its file still says version 1, and it must not bring that back.
  writeFileSync(join(project.folder, 'v2.ts'), 'gone');
  const c = await project.start('c');
  await balanced(c, 3);
  await round(c, 'v2 stamped');
  expect((await a.stop()).code).toBe(0);
  await succeeds(c, 'remove', 'stamp', '--bypass');
  const tap = spawnCli(['tap', 'count', '--json', '--url', b.url, `--token=${b.token}`]);
  while (new Set(tap.output.stdout.match(/bus-\d+/g)).size < vehicles.length) await round(c, 'v2');

  const label = ({ n, version, stamped }: Record<string, unknown>) => `${n} v${version}${stamped ? ' stamped' : ''}`;
  for (const [vehicle, seen] of expected) {
    expect(out.filter(({ key }) => key === vehicle).map(({ value }) => label(value))).toEqual(seen);
  }
  expect(await succeeds(b, 'dead-letters', 'retry', '--all')).toEqual({ retried: 1, left: [] });
  await b.waitFor(() => out.some(({ key }) => key === 'van'));
  expect((await succeeds(c, 'dead-letters')).total).toBe(0);
  await b.waitFor(() => readRecords(join(project.folder, 'out.ndjson')).length >= out.length);
  expect(readRecords(join(project.folder, 'out.ndjson'))).toHaveLength(out.length);

  const history = await (await b.request('/api/v1/history')).json();
  expect(JSON.stringify(history).match(/"action":"(start|deploy|insert|remove)"/g)).toHaveLength(4);
  const status = await balanced(b, 2);
  expect(status.services).toMatchObject([{ name: 'count', version: '2', out: out.length, keys: 21 }]);
  expect((await b.cli(['status'])).stdout).toMatch(/MACHINE.*\nb .*\nc /);
});
