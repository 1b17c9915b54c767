import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { checkExposure, RateLimit } from '../../src/api/auth.js';
import { startApi } from '../../src/api/server.js';
import { startRuntime } from '../../src/app/runtime.js';
import { isLoopback } from '../../src/base/listening.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { cli, startRun } from '../support/cli.js';
import { scratch, until } from '../support/scratch.js';

const tokens = { full: 'the-full-token-0001', read: 'the-read-token-0002', ingest: 'the-ingest-token-0003' };
const WORKFLOW = { 'w.yaml': 'sources: { in: { type: http } }\nsinks: { out: { from: in, type: stdout } }' };

const ask = (url, token, method = 'GET', body = undefined) =>
  fetch(url, { method, body, headers: token ? { authorization: `Bearer ${token}` } : {} });

const basic = (user, password) => `Basic ${btoa(`${user}:${password}`)}`;

/** The API with no runtime behind it, and one route that the guard has never heard of. */
async function bareApi(options = {}) {
  const routes = [];
  const collect = ({ fastify }) => {
    fastify.addHook('onRoute', ({ method, url }) => routes.push(...[method].flat().map((verb) => [verb, url])));
    fastify.register(async (app) => app.get('/api/v1/added-later', async () => ({})));
  };
  subscribe('fastify.initialization', collect);
  const api = await startApi({ host: '127.0.0.1', port: 0, tokens, log: silentLogger, ...options });
  unsubscribe('fastify.initialization', collect);
  onTestFinished(() => api.close());
  return { url: api.url, routes };
}

test('every registered route admits only the tokens meant for it', async () => {
  const { url, routes } = await bareApi();
  expect(routes.length).toBeGreaterThan(20);
  expect(routes).toContainEqual(['GET', '/api/v1/added-later']);
  for (const [method, route] of routes) {
    const verdicts = [];
    for (const token of [undefined, `${tokens.full}x`, tokens.ingest, tokens.read, tokens.full]) {
      const { status } = await ask(url + route.replace(/:\w+/g, '1'), token, method);
      verdicts.push(status === 401 || status === 403 ? status : 'in');
    }
    const reads =
      method !== 'POST' &&
      /(metrics|status|history|tap|state|model|graph|openapi\.json|dashboard\/(settings|overview|map|events|events\/news|track)|views(\/:view(\/:key)?)?|dead-letters(\/:number)?)$/.test(
        route,
      );
    const expected = /^\/(healthz|readyz|dashboard\/:file)?$/.test(route)
      ? Array(5).fill('in')
      : [401, 401, route.startsWith('/ingest/') ? 'in' : 403, reads ? 'in' : 403, 'in'];
    expect(verdicts, `${method} ${route}`).toEqual(expected);
  }
  expect((await ask(`${url}/nothing`)).status).toBe(401);
});

test('Basic authentication opens ingest alone, and not to a browser', async () => {
  const { url, routes } = await bareApi();
  const send = (method, route, password, more = {}) =>
    fetch(url + route.replace(/:\w+/g, '1'), { method, headers: { authorization: basic('a', password), ...more } });
  const guarded = routes.filter(([, route]) => !/^\/(healthz|readyz|ingest.*|dashboard\/:file)?$/.test(route));
  expect(guarded.length).toBeGreaterThan(20);
  for (const [method, route] of guarded) {
    const { status, headers } = await send(method, route, tokens.full);
    expect([status, headers.get('www-authenticate')], `${method} ${route}`).toEqual([401, 'Bearer']);
  }
  const post = async (password, more) => {
    const { status, headers } = await send('POST', '/ingest/w/in', password, more);
    return [status, headers.get('www-authenticate')];
  };
  // 503 is from the route itself, which has no runtime behind it.
  expect(await post(tokens.ingest)).toEqual([503, null]);
  expect(await post(tokens.read)).toEqual([403, null]);
  expect(await post('wrong')).toEqual([401, expect.stringContaining('Basic realm=')]);
  expect(await post(tokens.ingest, { origin: 'https://example.org' })).toEqual([401, 'Bearer']);
});

test('OwnTracks posts as its apps do, and each position gets its vehicle', async () => {
  const folder = scratch({
    'w.yaml': `sources: { phones: { type: http, profile: owntracks } }
sinks: { out: { from: phones, type: file, path: out.ndjson } }`,
  });
  const runtime = await startRuntime({ workflows: [join(folder, 'w.yaml')], dataDir: scratch(), workers: 1 });
  onTestFinished(() => runtime.stop());
  const api = await startApi({ host: '127.0.0.1', port: 0, tokens, log: silentLogger });
  onTestFinished(() => api.close());
  api.serve(runtime);
  const fix = (more) => JSON.stringify({ _type: 'location', tst: 1735732800, lat: 60.17, lon: 24.94, ...more });
  const named = { 'x-limit-u': 'bo', 'x-limit-d': 'bike' };
  for (const [body, more, query = ''] of [
    [fix({ topic: 'owntracks/ann/van' }), named],
    ['', named],
    [JSON.stringify({ _type: 'status' }), named],
    [fix(), named],
    [fix(), {}, '?u=cy&d=car'],
  ]) {
    const headers = { authorization: basic('ann', tokens.ingest), 'content-type': 'application/json', ...more };
    const answer = await fetch(`${api.url}/ingest/w/phones${query}`, { method: 'POST', body, headers });
    expect([answer.status, await answer.json()]).toEqual([202, []]);
  }
  await runtime.stop();
  const lines = readFileSync(join(folder, 'out.ndjson'), 'utf8').trim().split('\n');
  expect(lines.map((line) => JSON.parse(line).vehicle).sort()).toEqual(['ann/van', 'bo/bike', 'cy/car']);
});

test('the rate limit refills evenly, and saves up no more than a second', () => {
  const limit = new RateLimit(10);
  const admitted = (now) => Array.from({ length: 50 }).filter(() => limit.admits('a', now)).length;
  expect([0, 0, 300, 60_000].map(admitted)).toEqual([10, 0, 3, 10]);
});

test('neither wrong tokens nor a flood of posts lock the operator out', async () => {
  const { url } = await bareApi({ rateLimit: 1 });
  const limited = (...request) =>
    until(async () => {
      const answer = await ask(...request);
      return answer.status === 429 && answer;
    });
  const refusal = await limited(`${url}/api/v1/added-later`, 'wrong');
  expect(refusal.headers.get('retry-after')).toBe('1');
  expect((await refusal.json()).error).toMatchObject({ code: 'RATE_LIMITED' });
  await limited(`${url}/ingest/w/in`, tokens.full, 'POST');
  expect((await ask(`${url}/api/v1/added-later`, tokens.full)).status).toBe(200);
  expect((await ask(`${url}/healthz`)).status).toBe(200);
});

test('beyond loopback, a short token is refused and plain text is warned of', () => {
  expect(['127.0.0.1', '127.8.0.1', '::1', '::ffff:127.0.0.1', 'LocalHost'].every(isLoopback)).toBe(true);
  expect(['0.0.0.0', '::', '', '0', '192.0.2.1', '127.0.0.1.example.org'].some(isLoopback)).toBe(false);
  const weak = { ...tokens, ingest: 'vans' };
  expect(() => checkExposure('0.0.0.0', weak, true)).toThrow('Set CONTRAFLOW_INGEST_TOKEN to 16');
  expect(checkExposure('127.0.0.1', weak, false)).toBeUndefined();
  expect(checkExposure('0.0.0.0', tokens, false)).toContain('--tls-cert');
  expect(checkExposure('0.0.0.0', tokens, true)).toBeUndefined();
});

test('tokens are made or given, shown by a command, and kept across a restart', async () => {
  const cwd = scratch(WORKFLOW);
  const run = await startRun([join(cwd, 'w.yaml')], { env: { CONTRAFLOW_READ_TOKEN: tokens.read } });
  const shown = JSON.parse((await cli(['token', '--json'], { cwd })).stdout);
  expect(shown).toEqual({ full: run.token, read: null, ingest: expect.stringMatching(/^[\da-f]{48}$/) });
  expect((await ask(`${run.url}/ingest/w/in`, shown.ingest, 'POST', '{"vehicle":"a"}')).status).toBe(202);
  expect((await ask(`${run.url}/metrics`, tokens.read)).status).toBe(200);
  await run.stop();

  const again = await startRun([join(cwd, 'w.yaml')], { args: ['--rate-limit', '2'], ready: false });
  expect((await cli(['token', 'ingest'], { cwd })).stdout).toBe(`${shown.ingest}\n`);
  expect((await ask(`${again.url}/metrics`, tokens.read)).status).toBe(401);
  await until(async () => (await (await again.request('/metrics')).text()).includes('the limit is 2 a second'));
});

test('one value for two tokens is refused', async () => {
  const env = { CONTRAFLOW_TOKEN: tokens.full, CONTRAFLOW_INGEST_TOKEN: tokens.full };
  const { code, stderr } = await cli(['run', 'w.yaml', '--port', '0'], { cwd: scratch(WORKFLOW), env });
  expect(code).toBe(1);
  expect(stderr).toContain('The full and ingest tokens are the same');
});
