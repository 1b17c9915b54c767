import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { connectAsync } from 'mqtt';
import { expect, test } from 'vitest';
import { caller } from '../changes/support.js';
import { type Run, readRecords } from '../support/cli.js';
import { freePort } from '../support/scratch.js';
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

test('a backlog is decoded by the settings under which it arrived, on a node that starts later too', async () => {
  const port = await freePort();
  const on = (topic: string, field: string) => ({
    ...workflow({ type: 'http', fields: { vehicle: field } }),
    broker: { port },
    sources: { in: { type: 'http', fields: { vehicle: field } }, bus: { type: 'mqtt', topic } },
    services: { count: { from: ['in', 'bus'], module: './v1.ts' } },
  });
  const project = clusterProject(on('fleet/{vehicle}', 'id'), { 'v1.ts': caller(1) });
  const node = await project.start('a');
  await balanced(node, 1);
  const publish = async (topic: string, payloads: object[]) => {
    const client = await connectAsync(`mqtt://127.0.0.1:${port}`, { reconnectPeriod: 0 });
    await Promise.all(payloads.map((payload) => client.publishAsync(topic, JSON.stringify(payload), { qos: 1 })));
    await client.endAsync();
  };
  await publish('fleet/a', Array(200).fill({ ms: 40 }));
  await node.ingest('fleet', 'in', Array(50).fill({ id: 'b', unit: 'wrong' }));
  project.write('workflow.json', on('buses/{depot}/{vehicle}', 'unit'));
  await succeeds(node, 'apply', 'workflow.json');
  await node.ingest('fleet', 'in', [{ id: 'wrong', unit: 'c' }]);
  expect((await statusOf(node)).backlog).toBeGreaterThan(50);
  await node.stop();

  const next = await project.start('b');
  await balanced(next, 1);
  await publish('buses/north/d', [{}]);
  const out = () => readRecords(join(project.folder, 'out.ndjson'));
  await next.waitFor(() => out().some(({ vehicle }) => vehicle === 'd'));
  await next.waitFor(async () => (await statusOf(next)).backlog === 0);
  expect(Object.fromEntries(out().map(({ vehicle, n }) => [vehicle, n]))).toEqual({ a: 200, b: 50, c: 1, d: 1 });
});

test('a failing version with no revert is rolled back by the next node', async () => {
  const fussy = "map((total) => { if (total.bad) throw new Error('bad fix'); return total; })";
  const project = clusterProject(workflow({ type: 'http' }), {
    'v1.ts': counter(1),
    'v2.ts': counter(2, 'migrate: { total: ({ n }) => ({ n: n * 100 }) }', fussy),
  });
  const out = () => readRecords(join(project.folder, 'out.ndjson')).map(({ n, version }) => `${n} v${version}`);
  const count = async (node: Run) => {
    const before = out().length;
    await node.ingest('fleet', 'in', [{ vehicle: 'a' }]);
    return node.waitFor(() => out()[before]);
  };
  const node = await project.start('a');
  await balanced(node, 1);
  await count(node);
  await succeeds(node, 'deploy', 'count', 'v2.ts');
  expect(await count(node)).toBe('101 v2');
  await node.stop();

  const next = await project.start('b');
  await balanced(next, 1);
  expect(await count(next)).toBe('102 v2');
  await next.ingest('fleet', 'in', Array(20).fill({ vehicle: 'b', bad: true }));
  await next.waitFor(async () => (await statusOf(next)).services[0].version === '1');
  await next.ingest('fleet', 'in', [{ vehicle: 'a', last: true }]);
  const last = await next.waitFor(() => readRecords(join(project.folder, 'out.ndjson')).find((total) => total.last));
  expect(last).toMatchObject({ n: 2, version: '1' });
});

test('a query keeps its open windows through a new version and the loss of a node', async () => {
  const query = (having: string) => `SELECT * FROM (
    SELECT vehicle, n, ROW_NUMBER() OVER (PARTITION BY depot, window_start ORDER BY n DESC) AS place FROM (
      SELECT depot, vehicle, window_start, count(*) AS n FROM TUMBLE(in, time, INTERVAL '1 hour')
      GROUP BY depot, vehicle, window_start ${having})) WHERE place <= 2`;
  const workflow = {
    name: 'fleet',
    cluster: { partitions: 2 },
    sources: { in: { type: 'http', time: 'time', lateness: '0s', idleTimeout: '1h' } },
    services: { top: { sql: query('') } },
    sinks: { out: { from: 'top', type: 'file', path: 'out.ndjson' } },
  };
  const project = clusterProject(workflow, { 'top.sql': query('HAVING count(*) < 9') });
  const [a, b] = await Promise.all([project.start('a'), project.start('b')]);
  await balanced(a, 2);
  const time = Date.UTC(2026, 0, 1);
  // The vehicle at each place of a depot sends that many fixes.
  const round = [0, 1, 2, 3].flatMap((depot) =>
    [1, 2, 3].flatMap((place) => Array(place).fill({ depot, vehicle: `${depot}-${place}`, time })),
  );
  await a.ingest('fleet', 'in', round);
  await succeeds(a, 'deploy', 'top', 'top.sql');
  await a.ingest('fleet', 'in', round);
  await b.kill();
  await balanced(a, 1);
  await a.ingest('fleet', 'in', [...round, ...round.map((fix) => ({ ...fix, time: time + 3_700_000 }))]);
  const rows = () => readRecords(join(project.folder, 'out.ndjson'));
  await a.waitFor(() => rows().length >= 8);
  expect(rows().sort((x, y) => x.vehicle.localeCompare(y.vehicle))).toEqual(
    [0, 1, 2, 3].flatMap((depot) => [
      { vehicle: `${depot}-1`, n: 3, place: 2 },
      { vehicle: `${depot}-2`, n: 6, place: 1 },
    ]),
  );
});
