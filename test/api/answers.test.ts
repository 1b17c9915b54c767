import { join } from 'node:path';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { expect, it, onTestFinished } from 'vitest';
import { startApi } from '../../src/api/server.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { counter, mapper } from '../cli/fixtures.js';
import { start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';

const WORKFLOW = `name: fleet
sources:
  in: { type: http }
tables:
  drivers: { type: file, path: drivers.json }
services:
  counter: { from: in, module: ./counter.ts, tables: [drivers] }
sinks:
  seen: { from: [in, counter], type: view, key: vehicle, show: positions }
`;

/** A client must allow for new fields, but here one that the document lacks is a fault. */
const closed = (_key: string, schema) =>
  schema?.type === 'object' && schema.properties ? { additionalProperties: false, ...schema } : schema;

it('gives answers that fit their schemas, on every route', async () => {
  const folder = scratch({
    'workflow.yaml': WORKFLOW,
    'drivers.json': '[{"id":1}]',
    'counter.ts': counter(1),
    'next.ts': counter(2),
    'same.ts': mapper('record'),
  });
  const { runtime, send, settled } = await start(folder, { workers: 1 });
  const tokens = { full: 'the-full-token', read: 'the-read-token', ingest: 'the-ingest-token' };
  const api = await startApi({ host: '127.0.0.1', port: 0, tokens, log: silentLogger });
  onTestFinished(() => api.close());
  api.serve(runtime);
  const headers = { authorization: `Bearer ${tokens.full}` };
  const text = await (await fetch(`${api.url}/api/v1/openapi.json`, { headers })).text();
  const { paths, components } = JSON.parse(text.replaceAll('"#/components', '"api#/components'), closed);
  const ajv = new Ajv2020({ strict: false }).addSchema({ components }, 'api');
  const untried = new Set(
    Object.keys(paths).flatMap((path) => Object.keys(paths[path]).map((method) => `${method} ${path}`)),
  );

  const fix = { vehicle: 'a', lat: 60, lon: 24 };
  const [SECOND_RECORD, SECOND_EVENT] = [/("value".*\n.*){2}/s, /(data: .*\n.*){2}/s];

  /** With a body it posts. A stream is fed, and read until it matches `enough`. */
  const fits = async (url: string, body?: object, enough?: RegExp) => {
    const method = body ? 'post' : 'get';
    const target = url.startsWith('/') ? url : `/api/v1/${url}`;
    const path = Object.keys(paths).find(
      (path) => paths[path][method] && new RegExp(`^${path.replace(/\{\w+\}/g, '[^/]+')}$`).test(target.split('?')[0]),
    );
    const answer = await fetch(api.url + target, { method, headers, body: body && JSON.stringify(body) });
    if (enough) await send([fix, fix]);
    let text = '';
    for await (const chunk of answer.body.pipeThrough(new TextDecoderStream())) {
      text += chunk;
      if (enough?.test(text)) break;
    }
    const type = answer.headers.get('content-type').split(';')[0];
    const { content } = paths[path][method].responses[answer.status] ?? expect.fail(`${url}: ${text}`);
    const lines = text.split('\n').slice(0, -1);
    const values = {
      'application/json': () => [JSON.parse(text)],
      'application/x-ndjson': () => lines.map((line) => JSON.parse(line)),
      'text/event-stream': () => lines.flatMap((line) => (line.startsWith('data: ') ? JSON.parse(line.slice(6)) : [])),
    }[type]?.() ?? [text];
    const validate = ajv.compile((content[type] ?? content['*/*']).schema);
    expect(values.length, url).toBeGreaterThan(0);
    for (const value of values) expect.soft(validate(value) || validate.errors, `${url}: ${text}`).toBe(true);
    expect(validate(null), `${url} has a schema that says nothing`).toBe(false);
    untried.delete(`${method} ${path}`);
  };

  await fits('dashboard/map');
  await fits('/ingest/fleet/in', [fix, { no: 'vehicle' }]);
  await send(['{broken']);
  await settled();
  await fits('nodes/counter/tap', undefined, SECOND_RECORD);
  await fits('sql', { sql: 'SELECT vehicle FROM counter' }, SECOND_RECORD);
  await fits('views/seen?follow=true', undefined, SECOND_EVENT);

  const next = { file: join(folder, 'next.ts') };
  await fits('sql', { sql: 'SELECT vehicle FROM counter', since: '1h' });
  await fits('services/counter/replay', { ...next, since: '1h', diff: true });
  await fits('services/counter/shadow', { ...next, durationMs: 1 });
  await fits('services/counter/promote', {});
  await fits('services/counter/rollback', {});
  await fits('services/counter/deploy', next);
  await fits('services/counter/scale', { replicas: 2 });
  await fits('services/same/insert', { file: join(folder, 'same.ts'), from: ['in'], trial: false });
  await fits('services/same/remove', {});
  await fits('apply', { file: join(folder, 'workflow.yaml'), dryRun: true, trial: false });

  for (const url of [
    '/',
    '/healthz',
    '/readyz',
    '/metrics',
    '/dashboard/index.html',
    'openapi.json',
    'status',
    'workflows/fleet/model',
    'graph',
    'connectors',
    'scratch-copy?source=in',
    'history',
    'services/counter/state?key=a',
    'services/counter/code',
    'dead-letters',
    'dead-letters/1',
    'views',
    'views/seen',
    'views/seen?since=1h&limit=1',
    'views/seen/a',
    'views/seen/a?since=1h',
    'dashboard/settings',
    'dashboard/overview',
    'dashboard/map',
    'dashboard/events?view=seen',
    'dashboard/events/news?view=seen&position=0',
    'dashboard/track?view=seen&vehicle=a&since=0',
  ])
    await fits(url);
  await fits('dead-letters/retry', { all: true });
  await fits('dead-letters/discard', { numbers: [1] });
  await fits('dead-letters/purge', {});
  await fits('backup', {});
  expect([...untried], 'Ask each route here').toEqual([]);
});
