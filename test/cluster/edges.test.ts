import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readRecords } from '../support/cli.js';
import { balanced, clusterProject, statusOf, succeeds } from './support/cluster.js';

const hoarder = `import { defineService, keyedScan } from 'contraflow';
import { map } from 'rxjs';
export default defineService({
  key: (order) => order.vehicle,
  pipeline: (orders$) => orders$.pipe(
    keyedScan('hoard', (hoard, order) => ({ order, kept: hoard.kept + 'k'.repeat(order.keep ?? 0) }), () => ({ kept: '' })),
    map(({ order, kept }) => {
      if (order.fail) throw new Error('e'.repeat(order.fail));
      return { kept: kept.length, text: 't'.repeat(order.say ?? 0), ...(order.symbol && { odd: Symbol('odd') }) };
    }),
  ),
});`;

test('what is too large for Kafka, or cannot be packed, is a dead letter, and large state outlasts its node', async () => {
  const project = clusterProject(
    {
      cluster: { partitions: 1 },
      sources: { in: { type: 'http' } },
      services: { hoard: { from: ['in'], module: './hoard.ts' } },
      sinks: { file: { from: ['hoard'], type: 'file', path: 'out.ndjson' } },
    },
    { 'hoard.ts': hoarder },
  );
  const written = () => readRecords(join(project.folder, 'out.ndjson')).map(({ kept }) => kept);
  const first = await project.start('a');
  await balanced(first, 1);
  const orders = [{ pad: 'p'.repeat(9e6) }, { fail: 9e6 }, { say: 9e6 }, { symbol: true }, { keep: 9e6 }];
  await first.ingest(
    'fleet',
    'in',
    orders.map((order) => ({ vehicle: 'bus', ...order })),
  );
  await first.waitFor(() => written().length > 0);
  expect((await first.stop()).code).toBe(0);

  const second = await project.start('b');
  await second.ingest('fleet', 'in', [{ vehicle: 'bus', keep: 1 }]);
  await second.waitFor(() => written().length > 1);
  expect(written()).toEqual([9e6, 9e6 + 1]);
  const { letters } = await succeeds(second, 'dead-letters');
  expect(letters.sort((a, b) => Number.parseInt(a.id, 10) - Number.parseInt(b.id, 10))).toMatchObject([
    { node: 'in', error: "The message is larger than a cluster's limit of 7,000,000 bytes" },
    { node: 'hoard', error: 'e'.repeat(1024), record: { vehicle: 'bus', fail: 9e6 } },
    { node: 'file', reason: 'rejected', error: 'it is larger than 7000000 bytes' },
    { node: 'hoard', reason: 'error', error: 'the emitted record holds a symbol at .odd, which cannot be stored' },
  ]);
  await second.waitFor(async () => (await statusOf(second)).sinks[0].out === 2);
  expect(await succeeds(second, 'dead-letters', 'purge', '--all')).toEqual({ purged: 4 });
  expect(await statusOf(second)).toMatchObject({ deadLetters: 0, backlog: 0 });
});
