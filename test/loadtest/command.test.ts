import { readFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { expect, it } from 'vitest';
import { readRecords, startRun } from '../support/cli.js';
import { startPlainBroker } from '../support/plain-broker.js';
import { freePort, scratch, until } from '../support/scratch.js';

const service = (operator: string) => `
  import { defineService } from 'contraflow';
  import { map, mergeMap } from 'rxjs';
  export default defineService({ version: '2', pipeline: (fixes$) => fixes$.pipe(${operator}) });`;

it('measures the shipped workflow over MQTT across a deploy, and over HTTP', async () => {
  const relay = readFileSync('configs/services/relay.ts', 'utf8');
  const cwd = scratch({ 'next.ts': relay.replace("version: '1'", "version: '2'") });
  const env = { LOADTEST_BROKER_PORT: `${await freePort()}` };
  const run = await startRun([resolve('configs/loadtest.yaml')], { cwd, env });
  const flags = '--live --shape ramp --base-rate 100 --rate 300 --duration 1 --vehicles 7 --deploy relay=next.ts';
  const mqtt = await run.cli(['loadtest', ...flags.split(' '), '--html', 'load.html', '--json']);
  expect(mqtt.stderr).toContain('The test records enter the real state of "loadtest" and reach its sinks (results)');
  const result = JSON.parse(mqtt.stdout);
  expect(result).toMatchObject({ passed: true, by: 'results', sent: 200, results: 200, lost: 0, repeated: 0 });
  expect(result.deploy).toMatchObject({ service: 'relay', revision: 2 });
  expect(result.latency.toResult.p50).toBeGreaterThan(0);
  expect(mqtt.code).toBe(0);
  expect((await run.status()).workflows[0].services[0]).toMatchObject({ in: 200, version: '2' });
  expect(readFileSync(join(cwd, 'load.html'), 'utf8')).toMatch(/Messages a second.*Latency to the result.*Replicas/s);

  const http = await run.cli([
    'loadtest',
    ...'--live --source posts --rate 20 --connections 4 --duration 1'.split(' '),
  ]);
  expect(http.stdout).toMatch(/to result.*Passed: each acknowledged message gave one result/s);
  expect(http.code).toBe(0);
});

it('catches a service that drops or doubles, and falls back on counts where the mark is gone', async () => {
  const folder = scratch({
    'faulty.ts': service(`mergeMap((fix) => ({ 3: [], 5: [fix, fix], 6: [fix, fix] })[fix.vehicle.at(-1)] ?? [fix])`),
    'unmarked.ts': service('map(({ vehicle }) => ({ vehicle }))'),
    'flow.json': JSON.stringify({
      name: 'flow',
      broker: { port: await freePort() },
      sources: { a: { type: 'mqtt', topic: 'a/{vehicle}' }, b: { type: 'mqtt', topic: 'b/#' } },
      services: { faulty: { from: ['a'], module: './faulty.ts' }, unmarked: { from: ['b'], module: './unmarked.ts' } },
      sinks: {
        first: { from: ['faulty'], type: 'file', path: 'a.ndjson' },
        second: { from: ['unmarked'], type: 'file', path: 'b.ndjson' },
      },
    }),
  });
  const run = await startRun([join(folder, 'flow.json')]);
  const load = (flags: string) =>
    run.cli(`loadtest --live --rate 200 --duration 500ms --vehicles 10 ${flags}`.split(' '));
  const [faulty, unmarked] = await Promise.all([load('--source a --json'), load('--source b')]);

  const result = JSON.parse(faulty.stdout);
  expect(result).toMatchObject({ passed: false, acknowledged: 100, results: 90, lost: 10, repeated: 20 });
  expect(result.problems[0]).toContain('serials 3, 13, 23, 33, 43');
  expect(readRecords(join(folder, 'a.ndjson'))).toHaveLength(110);
  expect(faulty.code).toBe(1);

  expect(unmarked.stdout).toContain("falls back on the runtime's own counts");
  expect(unmarked.stdout).toMatch(/100 +100 +\d+ +100 +- +0 +-/);
  expect(unmarked.code).toBe(0);
});

it('makes no swap once its broker is gone, and refuses a sink that it would not read', async () => {
  const broker = await startPlainBroker();
  const folder = scratch({
    'first.ts': service('map((fix) => fix)'),
    'next.ts': service('map((fix) => ({ ...fix }))'),
    'flow.json': JSON.stringify({
      name: 'flow',
      sources: { a: { type: 'mqtt', url: broker.url, topic: 'a/{vehicle}' } },
      services: { pass: { from: ['a'], module: './first.ts' } },
      sinks: { out: { from: ['pass'], type: 'file', path: 'out.ndjson' } },
    }),
  });
  const run = await startRun(['flow.json'], { cwd: folder });
  await until(async () => (await run.status()).ready);
  const unread = await run.cli(['loadtest', '--audit', 'counts', '--sink', 'out']);
  expect([unread.code, unread.stderr]).toEqual([1, expect.stringContaining('--audit counts reads no results')]);

  const test = run.cli('loadtest --live --rate 50 --duration 1h --patience 1 --deploy pass=next.ts --json'.split(' '));
  await until(async () => (await run.status()).workflows[0].services[0].in > 0);
  await broker.stop();
  expect(JSON.parse((await test).stdout).problems[0]).toContain('The connection to the broker was lost');
  expect((await run.status()).workflows[0].revision).toBe(1);
});
