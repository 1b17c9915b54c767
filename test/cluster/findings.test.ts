import { expect, test } from 'vitest';
import { balanced, clusterProject, statusOf } from './support/cluster.js';

const doubter = `import { defineService, keyedProcess } from 'contraflow';
export default defineService({
  key: (fix) => fix.vehicle,
  pipeline: (fixes$) => fixes$.pipe(keyedProcess('doubt', {
    onRecord(fix, context) {
      if (fix.kind === 'bad') throw new Error('no depot for ' + fix.vehicle);
      context.warn('Swapped?');
    },
  })),
});`;

test('every node shows and logs the warnings and causes of the whole cluster, once', async () => {
  const project = clusterProject(
    {
      cluster: { partitions: 4 },
      sources: { in: { type: 'http', fields: { vehicle: 'id', kind: 'kind', speed: 'sped' } } },
      services: { doubt: { from: ['in'], module: './doubter.ts' } },
      sinks: { file: { from: ['doubt'], type: 'file', path: 'out.ndjson' } },
    },
    { 'doubter.ts': doubter },
  );
  const nodes = await Promise.all([project.start('a'), project.start('b')]);
  const [a, b] = nodes;
  await balanced(a, 2);
  const fixes = Array.from({ length: 30 }, (_, at) => ({ id: `bus-${at}`, kind: at < 12 ? 'bad' : 'bus', speed: 1 }));
  await a.ingest('fleet', 'in', fixes);
  for (const node of nodes) {
    await node.waitFor(async () => (await statusOf(node)).services[0].in === 30);
    const { sources, services } = await statusOf(node);
    expect(sources[0].warnings).toEqual([expect.stringContaining('Did you mean "speed"?')]);
    expect(services[0]).toMatchObject({ warnings: ['Swapped?'], causes: [{ error: 'no depot for bus-0', count: 12 }] });
    await node.waitFor(() => ['sped', 'Swapped?', 'no depot'].every((text) => node.output.stderr.includes(text)));
  }
  await b.ingest('fleet', 'in', [{ id: 'van', sped: 2 }]);
  await a.waitFor(async () => (await statusOf(a)).sources[0].warnings === undefined);
  for (const { output } of nodes) {
    for (const text of [/sped/g, /Swapped/g, /no depot/g]) expect(output.stderr.match(text)).toHaveLength(1);
  }
});
