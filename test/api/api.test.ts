import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { expect, it } from 'vitest';
import { counter, project } from '../cli/fixtures.js';
import { parseLines, startRun } from '../support/cli.js';
import { freePort } from '../support/scratch.js';

const failure = async (answer: Response) => {
  const { error } = await answer.json();
  expect(error.problems.length).toBeGreaterThan(0);
  return `${answer.status} ${error.code} ${error.message}`;
};

it('listens on loopback, and needs the token everywhere but the probes', async () => {
  const run = await startRun([project().workflow]);
  expect(run.url).toMatch(/^http:\/\/127\.0\.0\.1:\d+$/);
  for (const path of ['/healthz', '/readyz']) expect((await fetch(run.url + path)).status).toBe(200);
  for (const [method, path] of [
    ['GET', '/metrics'],
    ['GET', '/api/v1/status'],
    ['GET', '/unknown'],
    ['POST', '/ingest/fleet/vehicles'],
    ['POST', '/api/v1/services/counter/deploy'],
    ['POST', '/api/v1/services/counter/scale'],
    ['POST', '/api/v1/apply'],
    ['GET', '/api/v1/nodes/counter/tap'],
    ['GET', '/api/v1/dead-letters'],
  ]) {
    expect(await failure(await fetch(run.url + path, { method }))).toMatch(/^401 UNAUTHORIZED .*missing/);
    const wrong = await run.request(path, { method, headers: { authorization: `Bearer ${run.token}x` } });
    expect(await failure(wrong)).toMatch(/^401 UNAUTHORIZED .*wrong/);
  }
  expect(await failure(await run.request('/unknown'))).toMatch(/^404 NOT_FOUND/);
});

it('ingests objects, arrays, NDJSON and gzip of any content type, and counts them in the metrics', async () => {
  const run = await startRun([project().workflow]);
  const post = (body: string | Buffer, headers = {}, path = '/ingest/fleet/vehicles') =>
    run.request(path, { method: 'POST', body, headers });
  const gzip = { 'content-encoding': 'gzip' };
  const fix = '{"vehicle":"a"}';
  for (const [body, headers, accepted] of [
    [Buffer.from(fix), {}, 1],
    [`[${fix},${fix}]`, { 'content-type': 'application/x-www-form-urlencoded' }, 2],
    [`${fix}\n{broken\n${fix}\n`, { 'content-type': 'application/x-ndjson' }, 3],
    [gzipSync(fix), { 'content-type': 'application/json', ...gzip }, 1],
  ] as const) {
    const answer = await post(body, headers);
    expect([answer.status, await answer.json()]).toEqual([202, { accepted }]);
  }
  expect(await failure(await post(fix, gzip))).toMatch(/^400 BAD_REQUEST .*gzip/);
  expect(await failure(await post(gzipSync(Buffer.alloc(33 * 2 ** 20)), gzip))).toMatch(/^413 TOO_LARGE .*32 MiB/);
  expect(await failure(await post(fix, {}, '/ingest/fleet/nobody'))).toMatch(/^404 NOT_FOUND .*nobody/);

  await run.waitFor(() => parseLines(run.output.stdout).length === 6);
  const metrics = await (await run.request('/metrics')).text();
  expect(metrics).toContain('contraflow_records_in_total{workflow="fleet",node="counter",kind="service"} 6\n');
  expect(metrics).toMatch(/^contraflow_dead_letters_total\{.*node="vehicles".*\} 1$/m);
  for (const line of metrics.trimEnd().split('\n'))
    expect(line).toMatch(/^# (HELP|TYPE) |^(\w+\{.+\}|contraflow_process_\w+) [\d.e-]+$/);
});

it('validates changes, and picks a workflow among several', async () => {
  const { cwd, workflow } = project(undefined, {
    'v2.ts': counter(2),
    'other.yaml': `name: other
sources: { down: { type: mqtt, url: "mqtt://127.0.0.1:${await freePort()}", topic: a } }
sinks: { out: { from: [down], type: stdout } }`,
  });
  const run = await startRun([workflow, join(cwd, 'other.yaml')], { ready: false });
  const change = (verb: string, body: unknown, query = '?workflow=fleet') =>
    run.request(`/api/v1/services/counter/${verb}${query}`, { method: 'POST', body: JSON.stringify(body) });

  expect(await failure(await run.request('/readyz'))).toMatch(/^503 UNAVAILABLE/);
  expect(await failure(await change('scale', { replicas: 0 }))).toMatch(/^400 BAD_REQUEST body.replicas: must be/);
  expect(await failure(await change('scale', undefined))).toMatch(/^400 BAD_REQUEST body.replicas: must be/);
  const notJson = await run.request('/api/v1/services/counter/scale', { method: 'POST', body: 'replicas=2' });
  expect(await failure(notJson)).toMatch(/^400 BAD_REQUEST .*not JSON/);
  expect(await failure(await change('insert', { use: 'trips' }))).toMatch(/^400 BAD_REQUEST body.from: is missing/);
  expect(await failure(await change('shadow', { use: 'trips' }))).toMatch(/^400 BAD_REQUEST body.durationMs/);
  const apply = (body: unknown) => run.request('/api/v1/apply', { method: 'POST', body: JSON.stringify(body) });
  expect(await failure(await apply({}))).toMatch(/^400 .*either "file"/);
  expect(await failure(await apply({ spec: { name: 'fleet' } }))).toMatch(/^400 .*body.spec.sources/s);
  expect(await failure(await change('scale', { replicas: 2 }, ''))).toMatch(/^40[04] .*fleet.*other/s);
  expect(await failure(await change('deploy', { use: 'a', file: '/a.ts' }))).toMatch(/^400 .*exactly one/);
  expect(await failure(await change('deploy', { use: 'a', resetstate: true }))).toMatch(/^400 .*resetstate/);
  expect(await failure(await change('deploy', { file: join(cwd, 'absent.ts') }))).toMatch(/^422 MODULE_INVALID/);
  expect(await failure(await run.request('/ingest/other/down', { method: 'POST', body: '{}' }))).toMatch(/^400 .*mqtt/);

  expect((await change('deploy', { file: join(cwd, 'v2.ts') })).status).toBe(200);
  expect(await (await run.request('/api/v1/status?workflow=fleet')).json()).toMatchObject({
    ready: true,
    workflows: [{ name: 'fleet', services: [{ version: '2' }] }],
  });
});

it('delivers everything, and stops, while a tap is not read', async () => {
  const run = await startRun([project().workflow]);
  const unread = await run.request('/api/v1/nodes/vehicles/tap');
  expect(unread.headers.get('content-type')).toBe('application/x-ndjson');
  // More than the sockets' buffers hold.
  const batch = Array(20).fill({ vehicle: 'a', padding: 'x'.repeat(50_000) });
  for (let round = 1; round <= 20; round++) {
    await run.ingest('fleet', 'vehicles', batch);
    await run.waitFor(() => parseLines(run.output.stdout).length === round * batch.length);
  }
  expect((await run.stop()).code).toBe(0);
  await unread.body?.cancel().catch(() => {});
});
