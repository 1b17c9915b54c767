import '../../src/app/connectors.js';
import { readFileSync } from 'node:fs';
import { Validator } from '@seriousme/openapi-schema-validator';
import { Ajv2020 } from 'ajv/dist/2020.js';
import type { FastifyInstance } from 'fastify';
import { afterAll, expect, it, vi } from 'vitest';
import { startApi } from '../../src/api/server.js';
import { packageFile } from '../../src/base/machine.js';
import { silentLogger } from '../../src/telemetry/logger.js';

const registered = vi.hoisted((): string[] => []);
vi.mock('fastify', async (original) => {
  const real = await original<{ fastify(options: object): FastifyInstance }>();
  const fastify = (options: object) =>
    real.fastify(options).addHook('onRoute', ({ method, url }) => void registered.push(`${method} ${url}`));
  return { ...real, fastify };
});

const tokens = { full: 'the-full-token', read: 'the-read-token', ingest: 'the-ingest-token' };
const api = await startApi({ host: '127.0.0.1', port: 0, tokens, log: silentLogger });
afterAll(() => api.close());
const headers = { authorization: `Bearer ${tokens.read}` };
const document = await (await fetch(`${api.url}/api/v1/openapi.json`, { headers })).json();
const operations = Object.keys(document.paths).flatMap((path) =>
  Object.keys(document.paths[path]).map((method) => ({ path, method, ...document.paths[path][method] })),
);

it('is valid OpenAPI 3.1', async () => {
  const validator = new Validator();
  expect(await validator.validate(structuredClone(document))).toEqual({ valid: true });
  expect(validator.version).toBe('3.1');
  expect(new Set(operations.map(({ operationId }) => operationId)).size).toBe(operations.length);
});

it('describes every registered route', () => {
  const described = operations
    .filter(({ summary }) => summary)
    .map(({ method, path }) => `${method.toUpperCase()} ${path.replace(/\{(\w+)\}/g, ':$1')}`);
  expect(registered).toContain('POST /api/v1/services/:service/deploy');
  const routes = registered.filter((route) => !route.startsWith('HEAD'));
  expect(described.sort(), 'Give each route `about(...)` from src/api/route.ts').toEqual(routes.sort());
});

it('gives every route the schema of its success', () => {
  const described = operations.flatMap(({ method, path, responses }) => {
    const { content } = responses[200] ?? responses[202];
    const whole = Object.values(content).every(({ schema }) => Object.keys(schema ?? {}).length > 0);
    return whole ? `${method.toUpperCase()} ${path.replace(/\{(\w+)\}/g, ':$1')}` : [];
  });
  const routes = registered.filter((route) => !route.startsWith('HEAD')).sort();
  expect(described.sort(), 'Give each route a line in src/api/answers.ts').toEqual(routes);
  const { Answers } = JSON.parse(readFileSync(packageFile('dist', 'answers.json'), 'utf8'));
  expect(Object.keys(Answers).sort(), 'A line in src/api/answers.ts has no route').toEqual(routes);
});

it('gives the parameters and bodies that the routes check', () => {
  expect(document.paths['/healthz'].get.security).toEqual([]);
  expect(document.paths['/api/v1/services/{service}/state'].get.parameters).toMatchObject([
    { name: 'service', in: 'path', required: true },
    { name: 'workflow', in: 'query', required: false },
    { name: 'key', in: 'query', required: false },
  ]);
  const { schema } = document.paths['/api/v1/services/{service}/insert'].post.requestBody.content['application/json'];
  const accepts = new Ajv2020({ allowUnionTypes: true }).compile(schema);
  const body = { use: 'trips', from: ['speeds.late', { node: 'vehicles', share: 0.3 }], replicas: { min: 1, max: 2 } };
  expect(accepts(body)).toBe(true);
  expect(accepts({ sql: 'SELECT * FROM vehicles' })).toBe(true);
  for (const slip of [{ from: [] }, { from: [{ name: 'a' }] }, { replicas: 0 }, { dryrun: true }]) {
    expect(accepts({ ...body, ...slip }), JSON.stringify(slip)).toBe(false);
  }
});
