import '../../src/app/connectors.js';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { hider } from '../../src/base/redaction.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { secretsOf } from '../../src/workflow/secrets.js';
import { cli, startRun } from '../support/cli.js';
import { freePort, scratch, until } from '../support/scratch.js';

const CANARY = /canary/i;

// It quotes its params in every way that it can.
const CARELESS = `import { defineService, keyedScan } from 'contraflow';
export default defineService({
  version: '1',
  key: (record) => record.vehicle,
  pipeline: (input, { params }) => {
    const all = JSON.stringify(params);
    if (params.refuse) throw new Error('cannot use ' + all);
    return input.pipe(keyedScan('seen', (_state, record) => {
      console.log('printed ' + all);
      console.error('complained ' + all);
      if (record.fail) throw new Error('failed with ' + all + encodeURIComponent(params.apiKey));
      return all;
    }, () => ''));
  },
});`;

test('no secret shows in anything that a run, its commands or its routes print', async () => {
  let bad: unknown;
  const echo = createServer((request, response) => {
    let status = 401;
    if (request.url.startsWith('/rejects')) {
      const ids = request.headers['contraflow-ids'].split(',');
      bad ??= ids[0];
      status = ids.includes(bad) ? 400 : 200;
    }
    response.writeHead(status).end(request.url + request.rawHeaders);
  });
  await once(echo.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void echo.close().closeAllConnections());
  const [web, closed] = [`127.0.0.1:${echo.address().port}`, `127.0.0.1:${await freePort()}`];
  const workflow = (more = '') => `name: w
broker: { port: 0, users: { vans: canary-user } }
sources:
  in: { type: http }
  local: { type: mqtt, topic: a }
  remote: { type: mqtt, url: "mqtt://fleet:canary%2Furl@${closed}", topic: a }
  socket: { type: mqtt, url: "ws://${web}/mqtt?token=canary-query", password: canary-setting, topic: a }
services:
  careless:
    from: [in, local, remote, socket]
    module: careless.ts
    params: { apiKey: "\${KEY}", db: { password: canary-nested }, feed: "https://u:canary-feed@${web}/", ${more} }
sinks:
  rejects: { from: careless, type: http, url: "http://${web}/rejects/\${HOOK}", headers: { X-Fleet: "v-\${HEADER}" } }
  denies: { from: careless, type: http, url: "http://u:canary-basic@${web}/", headers: { Authorization: Bearer canary-bearer } }`;
  const env = {
    KEY: 'canary "key"/+',
    HOOK: 'canaryhook',
    HEADER: 'canary1',
    CONTRAFLOW_TOKEN: 'canary-full',
    CONTRAFLOW_READ_TOKEN: 'canary-read',
    CONTRAFLOW_LOG_LEVEL: 'debug',
  };
  const cwd = scratch({ 'w.yaml': workflow(), 'careless.ts': CARELESS });
  const run = await startRun([join(cwd, 'w.yaml')], { env, ready: false });
  const get = async (path) => (await run.request(path)).text();
  const tap = await run.request('/api/v1/nodes/careless/tap?count=1');
  await run.ingest('w', 'in', [{ vehicle: 'a' }, { vehicle: 'b', fail: true }, { vehicle: 'c' }]);
  await until(async () => JSON.parse(await get('/api/v1/dead-letters')).letters.length === 2);
  await until(async () => /ECONNREFUSED.*response: 401.*answered 401/.test(await get('/api/v1/status')));

  writeFileSync(join(cwd, 'bad.yaml'), workflow('refuse: true, token: canary-refused'));
  const command = async (...args) => JSON.stringify(await cli(args, { cwd, env }));
  const body = JSON.stringify({ file: join(cwd, 'careless.ts'), params: { refuse: true, secret: 'canary-posted' } });
  const [check, apply] = await Promise.all([command('check', 'bad.yaml', '--json'), command('apply', 'bad.yaml')]);
  const quoting = {
    check,
    apply,
    deploy: await (await run.request('/api/v1/services/careless/deploy', { method: 'POST', body })).text(),
    tap: await tap.text(),
    history: await get('/api/v1/history'),
    state: await get('/api/v1/services/careless/state?key=a'),
    letters: await get('/api/v1/dead-letters'),
    letter: await get('/api/v1/dead-letters/1'),
    missing: await get('/nothing?token=canary-read'),
  };
  const others = await Promise.all(['/healthz', '/readyz', '/metrics', '/api/v1/status'].map(get));
  const { stdout, stderr } = await run.kill();

  // Each of these did quote a secret, so its silence proves something.
  for (const [name, text] of Object.entries({ ...quoting, stderr })) {
    expect(text, name).toContain('***');
    expect(text, name).not.toMatch(CANARY);
  }
  expect(stderr).toMatch(/printed .*\*\*\*/);
  expect(stderr).toMatch(/complained .*\*\*\*/);
  expect([...others, stdout].join()).not.toMatch(CANARY);
  expect(readFileSync(join(run.dataDir, 'api.json'), 'utf8')).not.toMatch(CANARY);
});

test.each([
  'password: !canary1',
  'password: *canary2',
  'password: >canary3',
  'password: |canary4',
  'password: {canary5}',
  `password: "a\${canary-6}"`,
  'password: !canary8!x',
  'headers: Bearer canary9',
  'url: mqtt://u:canary/10@host',
])('a slip in writing a secret does not print it: %s', (line) => {
  const parse = () => parseWorkflow(`sources:\n  in:\n    type: mqtt\n    topic: a\n    ${line}\n`, { file: 'w.yaml' });
  expect(parse).toThrow('w.yaml:5');
  expect(parse).not.toThrow(CANARY);
});

test('ordinary settings are not taken for secrets', () => {
  const spec = {
    sources: {
      token: { key: 'vehicle', url: 'wss://fleet.example.org/mqtt', username: 'fleet', tls: { key: '/k.pem' } },
    },
    services: { auth: { params: { key: 'route', passengers: 'many', bypass: 'north', author: 'someone' } } },
    sinks: { out: { url: 'https://example.org/notifications?format=json', headers: { Accept: 'application/json' } } },
  };
  expect([...secretsOf(spec)].filter(Boolean)).toEqual([]);
  expect(hider(['fleet', 'a'])('a fleet of fleets')).toBe('a *** of fleets');
});
