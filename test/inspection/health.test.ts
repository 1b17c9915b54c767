import { once } from 'node:events';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { metricsOf, prometheusText } from '../../src/api/metrics.js';
import { statusLines } from '../../src/cli/status-text.js';
import { OutboxWatch } from '../../src/runtime/observe/outbox-watch.js';
import { start } from '../support/runtime.js';
import { freePort, scratch, until } from '../support/scratch.js';

const service = (operator: string) => `
  import { defineService, mapAsync } from 'contraflow';
  import { map } from 'rxjs';
  export default defineService({ version: '1', pipeline: (records$) => records$.pipe(${operator}) });`;
const pass = service('map((record) => record)');
// It blocks its thread as an endless loop does, and burns no processor.
const block = service('map(() => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 4000))');
const records = Array.from({ length: 400 }, (_, n) => ({ n }));
const byName = (nodes) => Object.fromEntries(nodes.map((node) => [node.name, node]));

test('each fault shows on its own node with its cause, and goes when it is mended', async () => {
  let answers = false;
  const held = [];
  const server = createServer((request, response) => {
    request.resume();
    if (answers) response.end();
    else if (request.url === '/refuses') response.writeHead(503).end();
    else held.push(response);
  });
  const url = `http://127.0.0.1:${await freePort()}`;
  await once(server.listen(Number(new URL(url).port), '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  const flow = (name, rest) => `name: ${name}\nsources: { in: { type: http } }\n${rest}`;
  const files = {
    'pass.ts': pass,
    'block.ts': block,
    'hang.ts': service('mapAsync(() => new Promise(() => {}))'),
    'slow.ts': service('mapAsync(() => new Promise((done) => setTimeout(done, 50, {})), { concurrency: 1 })'),
    'sinks.yaml': flow(
      'sinks',
      `sinks:
  refuses: { from: in, type: http, url: "${url}/refuses" }
  silent: { from: in, type: http, url: "${url}/silent" }
  works: { from: in, type: file, path: out.parquet }`,
    ),
    'calls.yaml': flow(
      'calls',
      `services:
  hangs: { from: in, module: hang.ts }
  after: { from: hangs, module: pass.ts }
  slow: { from: in, module: slow.ts, replicas: 2 }`,
    ),
    'loop.yaml': flow(
      'loop',
      'services: { blocks: { from: in, module: block.ts }, idle: { from: in, module: pass.ts } }',
    ),
  };
  const folder = scratch(files);
  const workflows = ['sinks', 'calls', 'loop'].map((name) => join(folder, `${name}.yaml`));
  const { runtime } = await start(folder, { workflows });
  const [sinks, calls, loop] = ['sinks', 'calls', 'loop'].map((name) => runtime.workflow(name));
  expect(runtime.status().workflows.flatMap(({ faults = [] }) => faults)).toEqual([]);
  const send = (workflow, some) =>
    workflow.ingest(
      'in',
      some.map((record) => ({ payload: JSON.stringify(record) })),
    );
  const began = performance.now();
  await Promise.all([send(sinks, records), send(calls, records), send(loop, records.slice(0, 1))]);
  const having = (workflow, count) => until(() => [workflow.status()].find(({ faults }) => faults?.length === count));

  const looping = await having(loop, 1);
  expect(looping.faults).toMatchObject([
    { kind: 'service-stuck', node: 'blocks', cause: expect.stringMatching(/has run for \d/) },
  ]);
  expect(byName(looping.services)).toMatchObject({ blocks: { load: 1, pending: 1 }, idle: { pending: 0 } });

  const calling = await having(calls, 2);
  expect(calling.faults).toMatchObject([
    { kind: 'service-stuck', severity: 'error', node: 'hangs', cause: expect.stringContaining('for a call') },
    { kind: 'pool-at-maximum', severity: 'warning', node: 'slow', cause: expect.stringContaining('fixed at 2') },
  ]);
  expect(byName(calling.services)).toMatchObject({
    hangs: { load: 1, pending: 400 },
    after: { load: 0, pending: 0 },
    slow: { replicaRange: { min: 2, max: 2 } },
  });
  // A stop would wait for these calls.
  const mended = Promise.all(
    ['hangs', 'slow'].map((name) => calls.deploy(name, { file: join(folder, 'pass.ts') }, { trial: false })),
  );

  const failing = await having(sinks, 2);
  expect(failing.faults).toMatchObject([
    { kind: 'sink-failing', node: 'refuses', cause: expect.stringContaining('503') },
    { kind: 'sink-failing', node: 'silent', cause: expect.stringContaining('No write has finished') },
  ]);
  expect(failing.lagMs).toBeGreaterThanOrEqual(5000);
  expect(failing.lagMs).toBeLessThan(performance.now() - began);
  expect(byName(failing.sinks)).toMatchObject({ silent: { pending: 400 }, works: { pending: 0, lagMs: 0 } });
  expect(statusLines(failing)).toContain('error: silent cannot deliver');
  expect(prometheusText(metricsOf([failing]))).toContain(
    'contraflow_workflow_fault{workflow="sinks",fault="sink-failing",severity="error",node="silent"} 1',
  );
  answers = true;
  for (const response of held) response.end();
  await mended;
  await until(() => runtime.status().workflows.every(({ faults, lagMs }) => !faults && lagMs === 0));
});

test('a version in quarantine is a fault, though nothing waits for it', async () => {
  const flow = 'sources: { in: { type: http } }\nservices: { blocks: { from: in, module: block.ts } }';
  const { workflow, send, settled } = await start(scratch({ 'workflow.yaml': flow, 'block.ts': block }), {
    stallMs: 200,
  });
  await send(records.slice(0, 4));
  await settled();
  expect(workflow.status().faults).toMatchObject([
    { kind: 'service-quarantined', node: 'blocks', cause: expect.stringContaining('without finishing') },
  ]);
});

test("an outbox's lag is that of its oldest record, through a long outage too", () => {
  const watch = new OutboxWatch();
  // A record a second, for a day.
  for (let second = 1; second <= 86_400; second++) watch.look(second, 0, second * 1000);
  expect(watch.look(86_400, 0, 86_400_000)).toEqual({ lagMs: 86_399_000, stillMs: 86_399_000 });
  const { lagMs, stillMs } = watch.look(86_400, 43_200, 86_400_000);
  expect([Math.round(lagMs / 3_600_000), stillMs]).toEqual([12, 0]);
  expect(watch.look(86_400, 86_400, 86_401_000)).toEqual({ lagMs: 0, stillMs: 0 });
});
