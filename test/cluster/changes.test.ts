import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { caller } from '../changes/support.js';
import { readRecords } from '../support/cli.js';
import { counter } from '../support/services.js';
import { balanced, clusterProject, statusOf, succeeds } from './support/cluster.js';

const workflow = (source: object) => ({
  cluster: { partitions: 2 },
  sources: { in: source },
  services: { count: { from: ['in'], module: './v1.ts' } },
  sinks: { out: { from: ['count'], type: 'file', path: 'out.ndjson' } },
});

test('a version whose calls hang is replaced, and no record is lost', async () => {
  const project = clusterProject(workflow({ type: 'http' }), { 'v1.ts': caller(1), 'v2.ts': counter(2) });
  const node = await project.start('a');
  await balanced(node, 1);
  const [called, mended] = ['called', 'mended'].map((name) => join(project.folder, name));
  await node.ingest('fleet', 'in', Array(200).fill({ vehicle: 'a', called, until: mended }));
  await node.waitFor(() => existsSync(called));
  await succeeds(node, 'deploy', 'count', 'v2.ts');
  const out = () => readRecords(join(project.folder, 'out.ndjson'));
  await node.waitFor(async () => out().length + (await statusOf(node)).deadLetters === 200);
  await succeeds(node, 'dead-letters', 'retry', '--all');
  await node.waitFor(() => out().length >= 200);
  expect(out().map(({ n }) => n)).toEqual(Array.from({ length: 200 }, (_, at) => at + 1));
});
