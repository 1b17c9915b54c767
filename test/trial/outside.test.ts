import { existsSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { scratch } from '../support/scratch.js';
import { fixes, LINE, running, service, shadowing } from './support.js';

/** A server and a file that count what reaches them. */
async function outside() {
  let connections = 0;
  const paths: string[] = [];
  const server = createServer(({ url }, response) => response.end(void paths.push(String(url))));
  server.on('connection', () => connections++);
  await new Promise<void>((listening) => server.listen(0, '127.0.0.1', listening));
  onTestFinished(() => void server.close().closeAllConnections());
  const { port } = server.address() as { port: number };
  const path = join(scratch({}), 'rows');
  return {
    port,
    file: JSON.stringify(path),
    calls: (route: string) => `mapAsync((total) => fetch('http://127.0.0.1:${port}${route}').then(() => total))`,
    count: (route: string) => paths.filter((other) => other === route).length,
    rows: () => (existsSync(path) ? readFileSync(path, 'utf8') : ''),
    touched: () => connections > 0 || existsSync(path),
  };
}

test('a dry run stops at each way to the outside world, and says which and where', async () => {
  const { port, file, calls, touched } = await outside();
  const { deploy, feed } = await running(undefined, undefined, {
    'node_modules/client/index.js': `const net = require('net');
      exports.Client = class extends require('events') { query() { new net.Socket().connect(${port}, '127.0.0.1'); } };`,
    'node_modules/native/index.js': `require('fs').writeFileSync(${file}, ''); exports.open = () => ({ insert() {} });`,
  });
  await feed(fixes(10));
  const write = `require('node:fs').appendFileSync(${file}, 'row')`;
  const url = `'http://127.0.0.1:${port}'`;
  const native = "import { createRequire } from 'node:module'; const load = createRequire(import.meta.url);";
  const WAYS: [Parameters<typeof service>[0], string, number][] = [
    [{ after: calls('/') }, 'calls fetch', LINE.after],
    [{ after: `rx.tap(() => new Function('return this')()['fet' + 'ch'](${url}))` }, 'calls fetch', LINE.after],
    [{ after: `rx.tap(() => { try { ${write}; } catch {} })` }, 'calls fs.appendFileSync', LINE.after],
    [{ after: `rx.tap(() => require('fs').promises.open(${file}, 'a'))` }, 'calls fs/promises.open', LINE.after],
    [{ after: `rx.tap(() => setTimeout(() => require('http').get(${url}), 10))` }, 'calls http.get', LINE.after],
    [
      { after: `rx.tap(() => require('child_process').execSync('touch ' + ${file}))` },
      'calls child_process.execSync',
      LINE.after,
    ],
    [
      { top: "import { Client } from 'client'; const db = new Client();", after: 'rx.tap(() => db.query())' },
      'calls net.Socket',
      LINE.after,
    ],
    [{ extra: `migrate: { total: (old) => (${write}, old) },` }, 'calls fs.appendFileSync', LINE.extra],
    [{ key: `(fix) => (${write}, fix.vehicle)`, version: 3 }, 'calls fs.appendFileSync', LINE.key],
    [
      { top: `${native} const db = load('native').open();`, after: 'rx.tap(() => db.insert())' },
      'loads the unbundled module "native"',
      LINE.top,
    ],
  ];
  for (const [parts, what, line] of WAYS) {
    const { trials, warnings } = await deploy(service(parts), { dryRun: true, resetState: 'key' in parts });
    expect(trials, what).toMatchObject([
      { records: 0, notTried: { side: 'new', reason: `it ${what}`, place: { line } } },
    ]);
    expect(warnings.at(-1)).toMatchObject({
      message: `the new version of "count" was not tried, because it ${what}`,
      hint: expect.stringContaining('trial: true'),
    });
  }
  await expect(deploy(service({ key: `(fix) => (${write}, fix.vehicle)` }))).rejects.toThrow(
    'reaches the outside world',
  );
  expect(touched()).toBe(false);
});

test('a version that only imports, or only reads, is tried and can be refused', async () => {
  const { deploy, feed } = await running(undefined, undefined, {
    'limits.json': '{ "most": 1 }',
    'node_modules/pure/index.js': `const { Socket } = require('net'); require('https'); require('child_process');
      class Unused extends Socket {}
      exports.isMap = process.binding('util').isMap;
      exports.online = typeof fetch === 'function' && Unused;
      exports.hash = (text) => require('crypto').createHash('sha1').update(text).digest('hex');`,
  });
  await feed(fixes(10));
  const top = `import { hash } from 'pure'; import { readFileSync } from 'node:fs'; const { most } = JSON.parse(readFileSync(new URL('limits.json', import.meta.url), 'utf8'));`;
  const { trials, warnings } = await deploy(service({ top, after: "rx.filter(({ n }) => hash('') && n <= most)" }), {
    dryRun: true,
  });
  expect(warnings).toEqual([]);
  expect(trials).toMatchObject([{ records: 10, differing: 5 }]);
  await expect(deploy(service({ top, after: "rx.map(() => hash('').no.such)" }))).rejects.toThrow('10 of 10');
});

test('the running version is left out unless it has opted in itself', async () => {
  const { calls, count } = await outside();
  const rig = await running(service({ version: 1, after: calls('/old') }));
  const { deploy, feed } = rig;
  await feed(fixes(10));
  const alone = { side: 'old', reason: 'it calls fetch' };
  await expect(deploy(service({ after: 'rx.map((total) => total.no.such)' }))).rejects.toThrow('10 of 10');

  const optedIn = service({ after: calls('/new'), extra: 'trial: true,' });
  const { trials } = await deploy(optedIn, { dryRun: true });
  expect(trials).toMatchObject([{ records: 10, notTried: alone, new: { outputs: 10 } }]);
  expect(trials[0].old).toBeUndefined();
  expect(count('/new')).toBeGreaterThanOrEqual(10);
  expect(count('/old')).toBe(10);

  const shadow = shadowing(rig, 10);
  await expect(shadow.of(service({ after: calls('/never') }))).rejects.toThrow(
    /cannot be shadowed, because it calls fetch/,
  );
  const before = count('/new');
  const report = await shadow.of(optedIn);
  expect(report).toMatchObject({ notTried: alone, new: { outputs: report.records } });
  expect(count('/new') - before).toBeGreaterThanOrEqual(report.records);
  expect([count('/old'), count('/never')]).toEqual([shadow.sent, 0]);

  await deploy(optedIn);
  const both = await deploy(service({ version: 3 }), { dryRun: true });
  expect(both).toMatchObject({ warnings: [], trials: [{ old: { version: '2', errors: 0 } }] });
});

test('a top level that reaches outside runs only for a version that goes live or has opted in', async () => {
  const { file, rows } = await outside();
  const { deploy, feed, workflow } = await running();
  await feed(fixes(10));
  const top = `require('node:fs').appendFileSync(${file}, 'x');`;
  expect(await deploy(service({ top }), { dryRun: true })).toMatchObject({
    summary: [expect.stringContaining('version 1 -> 2')],
    warnings: [{ message: expect.stringContaining('not loaded in full'), place: { line: LINE.top } }, {}],
  });
  await expect(deploy(service({ top, key: '(fix) => fix.route' }), { dryRun: true })).rejects.toThrow('has changed');
  const needsAnswer = `${top} JSON.parse(require('node:child_process').execSync('echo 1'));`;
  const { warnings } = await deploy(service({ top: needsAnswer }), { dryRun: true });
  expect(warnings[0].message).toContain('its version and its states are unknown');
  expect(rows()).toBe('');

  const optedIn = await deploy(service({ top: needsAnswer, extra: 'trial: true,' }), { dryRun: true });
  expect(optedIn).toMatchObject({ warnings: [], trials: [{ records: 10, new: { version: '2' } }] });
  await deploy(service({ top: needsAnswer }));
  await feed(fixes(5));
  expect(workflow.status().services).toMatchObject([{ version: '2', out: 15 }]);

  const written = rows();
  await deploy(service({ version: 3 }));
  await workflow.rollback('count', { dryRun: true });
  expect(rows()).toBe(written);
});
