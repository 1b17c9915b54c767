import { join } from 'node:path';
import { expect, test } from 'vitest';
import { type Run, readRecords } from '../support/cli.js';
import { balanced, clusterProject, statusOf } from './support/cluster.js';

async function post(node: Run, key: string, body: unknown) {
  const init = { method: 'POST', headers: { 'idempotency-key': key }, body: JSON.stringify(body) };
  const answer = await node.request('/ingest/fleet/in', init);
  await answer.text();
  return answer.status;
}

test('a request with an Idempotency-Key counts once, whichever nodes take it', async () => {
  const project = clusterProject(
    {
      cluster: { partitions: 2, settings: { 'session.timeout.ms': 3000 } },
      sources: { in: { type: 'http' } },
      services: { slim: { from: ['in'], module: './slim.ts' } },
      sinks: { file: { from: ['slim'], type: 'file', path: 'out.ndjson' } },
    },
    {
      'slim.ts': `import { defineService } from 'contraflow';
        import { map } from 'rxjs';
        export default defineService({ pipeline: (records$) => records$.pipe(map(({ n }) => ({ n }))) });`,
    },
  );
  const written = () => readRecords(join(project.folder, 'out.ndjson')).map(({ n }) => n);
  const [a, b] = await Promise.all([project.start('a'), project.start('b')]);
  await balanced(a, 2);
  const small = Array.from({ length: 20 }, (_, n) => n);
  const answers = await Promise.all(small.flatMap((n) => [a, b, a].map((node) => post(node, `key-${n}`, { n }))));
  expect(new Set(answers)).toEqual(new Set([202]));
  const rivals = await Promise.all([post(a, 'rival', { n: 20, from: 'a' }), post(b, 'rival', { n: 20, from: 'b' })]);
  expect(rivals.sort()).toEqual([202, 422]);
  // More than one Kafka message can hold.
  const large = Array.from({ length: 16 }, (_, at) => ({ n: 21 + at, pad: 'x'.repeat(500_000) }));
  expect(await Promise.all([post(a, 'large', large), post(b, 'large', large)])).toEqual([202, 202]);
  await a.waitFor(async () => written().length >= 37 && (await statusOf(a)).backlog === 0);

  await Promise.all([a.stop(), b.stop()]);
  const c = await project.start('c');
  await balanced(c, 1);
  expect([await post(c, 'key-3', { n: 3 }), await post(c, 'key-3', { n: 99 })]).toEqual([202, 422]);
  expect(await post(c, 'last', { n: 37 })).toBe(202);
  await c.waitFor(() => written().includes(37));
  expect(written().sort((x, y) => x - y)).toEqual(Array.from({ length: 38 }, (_, n) => n));
});
