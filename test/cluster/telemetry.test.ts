import { expect, it } from 'vitest';
import { counter } from '../cli/fixtures.js';
import { SENDER_SPAN, startCollector, traceId, traceparent } from '../support/collector.js';
import { until } from '../support/scratch.js';
import { balanced, clusterProject, statusOf } from './support/cluster.js';
import { testTopic } from './support/topics.js';

it('traces messages from Kafka and HTTP across nodes, and gives latency through any node', async () => {
  const [collector, topic] = await Promise.all([startCollector(), testTopic()]);
  await topic.create();
  const cluster = clusterProject(
    {
      cluster: { partitions: 2 },
      sources: { posted: { type: 'http' }, vehicles: { type: 'kafka', topic: topic.name, start: 'earliest' } },
      services: { counter: { from: ['posted', 'vehicles'], module: './counter.ts' } },
      sinks: { out: { from: ['counter'], type: 'http', url: `${collector.url}/sink`, body: 'record' } },
    },
    { 'counter.ts': counter(1) },
  );
  const nodes = [await cluster.start('a', [], collector.env), await cluster.start('b', [], collector.env)];
  await balanced(nodes[0], 2);
  const { send, flush } = await topic.producer();
  for (let n = 0; n < 8; n++) {
    send('{"vehicle":"untraced"}', undefined, null, undefined, [{ traceparent: traceparent(100 + n, '00') }]);
    send(`{"vehicle":"bus-${n}"}`, undefined, null, undefined, [{ traceparent: traceparent(n) }]);
  }
  await flush();
  const headers = { traceparent: traceparent(8) };
  await nodes[1].request('/ingest/fleet/posted', { method: 'POST', body: '{"vehicle":"bus-8"}', headers });

  const delivered = () => collector.requests.filter(({ path }) => path === '/sink');
  await until(() => delivered().length >= 17);
  for (const node of nodes) {
    await until(async () => {
      const { lagMs, latencyHistogram } = await statusOf(node);
      return lagMs === 0 && latencyHistogram?.counts.reduce((a, b) => a + b) === 17;
    });
  }
  await Promise.all(nodes.map((node) => node.stop()));

  const spans = collector.spans();
  for (let n = 0; n <= 8; n++) {
    const own = spans.filter((span) => span.traceId === traceId(n));
    const source = n < 8 ? 'vehicles' : 'posted';
    const expected = [`receive ${source}`, `decode ${source}`, 'process counter', 'encode out'];
    expect(own.map(({ name }) => name)).toEqual(expect.arrayContaining(expected));
    expect(own.find(({ name }) => name === expected[0]).parentSpanId).toBe(SENDER_SPAN);
  }
  const hosts = spans
    .filter(({ name }) => name === 'process counter')
    .map((it) => it.attributes['contraflow.cluster.node']);
  expect(new Set(hosts)).toEqual(new Set(['a', 'b']));
  const passedOn = delivered().filter(({ headers }) => headers.traceparent);
  expect(passedOn.length).toBeGreaterThan(0);
  for (const { body, headers } of passedOn)
    expect(headers.traceparent).toContain(traceId(Number(JSON.parse(body).vehicle.slice(4))));
});
