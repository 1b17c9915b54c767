import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http2';
import { join } from 'node:path';
import { connectAsync } from 'mqtt';
import { expect, it, onTestFinished } from 'vitest';
import { counter, mapper, project, send, succeeds } from '../cli/fixtures.js';
import { parseLines, startRun } from '../support/cli.js';
import { SENDER_SPAN, startCollector, traceId, traceparent } from '../support/collector.js';
import { startMosquitto } from '../support/mosquitto.js';
import { freePort, scratch, until } from '../support/scratch.js';

function workflowOf(source: object, sink: object) {
  const folder = scratch({
    'fleet.json': JSON.stringify({
      name: 'fleet',
      sources: { vehicles: source },
      services: {
        check: { from: ['vehicles'], module: './check.ts' },
        counter: { from: ['check'], module: './counter.ts', replicas: 2 },
      },
      sinks: { out: { from: ['counter'], ...sink } },
    }),
    'check.ts': mapper('record.bad ? record.no.such : record'),
    'counter.ts': counter(1),
  });
  return join(folder, 'fleet.json');
}

const post = (run, record: unknown, parent: string) =>
  run.request('/ingest/fleet/vehicles', {
    method: 'POST',
    body: JSON.stringify(record),
    headers: { traceparent: parent },
  });

it('follows HTTP messages across workers to the sink, traces changes, and flushes at a stop', async () => {
  const collector = await startCollector();
  const workflow = workflowOf({ type: 'http' }, { type: 'http', url: `${collector.url}/sink`, body: 'record' });
  const env = {
    ...collector.env,
    OTEL_BSP_SCHEDULE_DELAY: '600000',
    OTEL_SERVICE_NAME: 'depot',
    OTEL_RESOURCE_ATTRIBUTES: 'region=north',
    OTEL_EXPORTER_OTLP_HEADERS: 'x-key=k1',
  };
  const run = await startRun([workflow], { env, args: ['--workers', '2'] });
  const delivered = () => collector.requests.filter(({ path }) => path === '/sink');
  for (let n = 0; n < 6; n++) await post(run, { vehicle: `bus-${n}` }, traceparent(n));
  await post(run, { vehicle: 'bus-bad', bad: true }, traceparent(6));
  await post(run, { vehicle: 'bus-unsampled' }, traceparent(7, '00'));
  expect((await post(run, { vehicle: 'bus-garbled' }, 'nonsense')).status).toBe(202);
  await until(() => delivered().length === 8);
  const [status] = (await run.status()).workflows;
  expect(status.lagMs).toBe(0);
  expect(status.latencyMs.p99).toBeGreaterThanOrEqual(status.latencyMs.p50);
  const text = await (await run.request('/metrics')).text();
  execFileSync('promtool', ['check', 'metrics'], { input: text });
  expect(text).toContain('contraflow_latency_seconds_count{workflow="fleet"} 9\n');
  writeFileSync(join(workflow, '../counter.ts'), counter(2));
  await succeeds(run, 'deploy', 'counter', 'counter.ts');
  expect((await run.stop()).code).toBe(0);

  const spans = collector.spans();
  const traceOf = (id: string) =>
    spans
      .filter((it) => it.traceId === id)
      .sort((a, b) => Number(BigInt(a.startTimeUnixNano) - BigInt(b.startTimeUnixNano)));
  const names = (list) => list.map(({ name }) => name);
  for (let n = 0; n < 6; n++) {
    const [first, ...rest] = traceOf(traceId(n));
    expect(first).toMatchObject({ name: 'receive vehicles', parentSpanId: SENDER_SPAN });
    expect(names(rest)).toEqual(['decode vehicles', 'process check', 'process counter', 'encode out', 'deliver out']);
    expect(rest.map((it) => it.parentSpanId)).toEqual(rest.map(() => first.spanId));
    expect(delivered()[n].headers.traceparent).toBe(`00-${traceId(n)}-${rest[4].spanId}-01`);
  }
  const threads = spans.filter(({ name }) => name === 'process counter').map((it) => it.attributes['thread.id']);
  expect(new Set(threads).size).toBe(2);
  expect(traceOf(traceId(6)).at(-1)).toMatchObject({ name: 'process check', status: { code: 2 } });
  expect(traceOf(traceId(7))).toEqual([]);
  expect(delivered()[6].headers.traceparent).toBeUndefined();
  const change = spans.find(({ name }) => name === 'change deploy');
  expect(names(traceOf(change.traceId))).toEqual(['change deploy', 'compile', 'trial', 'switch']);
  expect(change.resource).toMatchObject({ 'service.name': 'depot', region: 'north' });

  const metrics = collector.metrics();
  expect(names(metrics)).toEqual([...text.matchAll(/^# TYPE (\S+)/gm)].map(([, name]) => name));
  expect(metrics.find(({ name }) => name === 'contraflow_latency_seconds').histogram.dataPoints[0].count).toBe(9);
  for (const { path, headers, body } of collector.requests.filter(({ path }) => path !== '/sink')) {
    expect([path, headers['x-key'], body.includes('bus-')]).toEqual([
      expect.stringMatching(/traces|metrics/),
      'k1',
      false,
    ]);
  }
});

it('continues and passes on MQTT 5 traces, caps a fleet that samples everything, and replays after a kill', async () => {
  const [collector, broker] = await Promise.all([startCollector(), startMosquitto()]);
  onTestFinished(() => broker.stop());
  const mqtt = { type: 'mqtt', url: broker.url };
  const workflow = workflowOf({ ...mqtt, topic: 'in' }, { ...mqtt, topic: 'out' });
  const began = performance.now();
  const run = await startRun([workflow], { env: { ...collector.env, CONTRAFLOW_TRACE_RATE: '2' } });
  const client = await connectAsync(broker.url, { protocolVersion: 5 });
  onTestFinished(() => client.endAsync());
  const heard = new Map();
  client.on('message', (_, payload, { properties }) => {
    const { n } = JSON.parse(payload.toString());
    if (!heard.has(n)) heard.set(n, properties.userProperties.traceparent);
  });
  await client.subscribeAsync('out', { qos: 1 });
  const publish = (n: number) =>
    client.publishAsync('in', '{"vehicle":"a"}', {
      qos: 1,
      properties: { userProperties: { depot: 'x', traceparent: traceparent(n) } },
    });
  await Promise.all(Array.from({ length: 500 }, (_, n) => publish(n)));
  await until(() => heard.size === 500 && collector.spans().some(({ name }) => name === 'deliver out'));
  expect(heard.get(1)).toContain(traceId(0));
  expect([...heard.values()].filter(Boolean).length).toBeLessThanOrEqual(
    2 * Math.ceil((performance.now() - began) / 1000),
  );

  await run.kill();
  const again = await startRun([workflow]);
  await publish(500);
  await until(() => heard.has(501));
  expect((await again.status()).workflows[0].deadLetters).toBe(0);
});

it('speaks protobuf by default and gRPC if asked, and obeys the sampler', async () => {
  const collector = await startCollector();
  const run = await startRun([project().workflow], {
    env: { OTEL_EXPORTER_OTLP_ENDPOINT: collector.url, OTEL_TRACES_SAMPLER: 'always_off' },
  });
  await send(run);
  await run.stop();
  expect(collector.requests.map(({ path, headers }) => [path, headers['content-type']])).toEqual([
    ['/v1/metrics', 'application/x-protobuf'],
  ]);

  const calls = [];
  const server = createServer((request, response) => {
    calls.push(request.url.split('.').at(-1));
    request.resume().on('end', () => {
      response.writeHead(200, { 'content-type': 'application/grpc' }).addTrailers({ 'grpc-status': '0' });
      response.end(Buffer.alloc(5));
    });
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close());
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${server.address().port}`,
    OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc',
  };
  const second = await startRun([project().workflow], { env });
  await send(second);
  await second.stop();
  expect(calls.sort()).toEqual(['MetricsService/Export', 'TraceService/Export']);
});

it('runs on whatever the exporter variables say, and keeps stdout for its sink', async () => {
  const collector = await startCollector();
  const env = {
    ...collector.env,
    OTEL_TRACES_EXPORTER: 'Console, OTLP',
    OTEL_METRICS_EXPORTER: 'prometheus',
    OTEL_LOGS_EXPORTER: 'console',
    OTEL_EXPORTER_OTLP_PROTOCOL: 'HTTP/JSON',
    OTEL_TRACES_SAMPLER: 'ALWAYS_ON',
  };
  const run = await startRun([project().workflow], { env });
  await send(run);
  const { code, stdout, stderr } = await run.stop();
  expect([code, parseLines(stdout).length]).toEqual([0, 1]);
  expect(collector.spans().length).toBeGreaterThan(0);
  expect(collector.metrics()).toBeUndefined();
  expect(parseLines(stderr).flatMap(({ level, msg }) => (level === 'info' ? [] : [msg]))).toEqual([
    expect.stringContaining('"Console" in OTEL_TRACES_EXPORTER is ignored'),
    expect.stringContaining('"prometheus" in OTEL_METRICS_EXPORTER is ignored'),
  ]);

  // The SDK throws at this port.
  const broken = { OTEL_EXPORTER_OTLP_ENDPOINT: '127.0.0.1:port', OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc' };
  const second = await startRun([project().workflow], { env: broken });
  expect(await second.stop()).toMatchObject({ code: 0, stderr: expect.stringContaining('No telemetry is sent') });
});

it('runs on with a dead collector, and says so once, in JSON', async () => {
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${await freePort()}`,
    OTEL_METRIC_EXPORT_INTERVAL: '100',
    OTEL_BSP_SCHEDULE_DELAY: '50',
    OTEL_EXPORTER_OTLP_TIMEOUT: '100',
    OTEL_LOG_LEVEL: 'debug',
  };
  const run = await startRun([project().workflow], { env });
  await run.waitFor(() => run.output.stderr.includes('Telemetry cannot be sent'));
  for (let n = 1; n <= 5; n++) expect((await send(run)).n).toBe(n);
  const { code, stdout, stderr } = await run.stop();
  expect([code, parseLines(stdout).length]).toEqual([0, 5]);
  expect(parseLines(stderr).filter(({ level }) => level !== 'info')).toMatchObject([
    { level: 'warn', msg: expect.stringContaining('Telemetry') },
  ]);
});

it('has alert rules that pass their tests and name only metrics that exist', () => {
  execFileSync('promtool', ['check', 'rules', 'deploy/prometheus/alerts.yaml']);
  execFileSync('promtool', ['test', 'rules', 'deploy/prometheus/alerts.test.yaml']);
  const known = readFileSync('src/api/metrics.ts', 'utf8');
  const used = [...readFileSync('deploy/prometheus/alerts.yaml', 'utf8').matchAll(/contraflow_(\w+)/g)];
  for (const [, name] of used) expect(known).toContain(`${name.replace(/_bucket$/, '')}'`);
});
