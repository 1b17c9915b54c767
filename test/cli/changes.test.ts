import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { cli, parseLines, readRecords, startRun } from '../support/cli.js';
import { counter, fails, mapper, project, send, succeeds } from './fixtures.js';

it('shadows, promotes and rolls back a version, and keeps the history', async () => {
  const { workflow } = project(undefined, {
    'v2.ts': counter(2),
    'throws.ts': counter(3).replace('map((total) => ({', 'map((total) => total.no.such ?? ({'),
  });
  const run = await startRun([workflow]);
  let n = (await send(run)).n;

  expect(await fails(run, 'promote', 'counter')).toContain('--shadow');
  expect(await fails(run, 'deploy', 'counter', 'throws.ts')).toMatch(/throws\.ts:9/);
  expect(await succeeds(run, 'deploy', 'counter', 'throws.ts', '--no-trial', '--dry-run')).toContain('1 -> 3');

  let report = '';
  const shadow = succeeds(run, 'deploy', 'counter', 'v2.ts', '--shadow', '2s');
  shadow.then(
    (text) => (report = text),
    () => (report = 'failed'),
  );
  while (!report) expect(await send(run)).toEqual({ vehicle: 'a', n: ++n, version: 1 });
  await shadow;
  expect(report).toMatch(/^Shadow of counter: \d+ records?, .*[1-9]\d* with different output, 0 errors/);
  expect(report).toMatch(/^old v1 .* µs\nnew v2 .* µs$/m);
  expect(report).toMatch(/in {3}\{"vehicle":"a"\}\n +old .*"version":1\}\n +new .*"version":2\}/);
  const [, id] = /--shadow (\w+)/.exec(report) as RegExpExecArray;
  expect(report).toContain(`contraflow promote counter --shadow ${id} --url ${run.url}\n`);
  expect(report).not.toContain(run.token);

  await succeeds(run, 'deploy', 'counter', 'throws.ts', '--shadow', '1ms');
  expect(await fails(run, 'promote', 'counter')).toMatch(
    new RegExp(`2 versions .*${id} \\(version 2 of .*--shadow`, 's'),
  );
  await succeeds(run, 'promote', 'counter', '--shadow', id);
  expect(await send(run)).toEqual({ vehicle: 'a', n: ++n, version: 2 });
  await fails(run, 'rollback', 'counter', '--if-revision', '1');
  const back = JSON.parse(await succeeds(run, 'rollback', 'counter', '--json'));
  expect(await send(run)).toEqual({ vehicle: 'a', n: ++n, version: 1 });

  const text = await succeeds(run, 'history');
  expect(text).toMatch(/deploy .*refused: .*throws\.ts:9.*promote .* ms +service counter: version 1 -> 2/s);
  const { history } = JSON.parse(await succeeds(run, 'history', '--limit', '1', '--json'));
  expect(history).toMatchObject([{ action: 'rollback', outcome: 'applied', revision: back.revision, seq: back.seq }]);
});

it('inserts and removes services', async () => {
  const { workflow } = project(undefined, {
    'depot.ts': mapper('{ ...record, depot: params.depots[0].name }'),
    'depots.csv': 'name\nnorth\n',
  });
  const run = await startRun([workflow]);
  const services = async () => (await run.status()).workflows[0].services;
  const insert = ['insert', 'depot', 'depot.ts', '--from', 'counter', '--before', 'out', '--replicas', '2', '--params'];
  expect(await fails(run, ...insert, '{"depots":{"$file":"absent.csv"}}')).toMatch(/--params: .*absent\.csv/);
  await succeeds(run, ...insert, '{"depots":{"$file":"depots.csv"}}');
  expect(await send(run)).toEqual({ vehicle: 'a', n: 1, version: 1, depot: 'north' });
  expect((await services())[1]).toMatchObject({ name: 'depot', replicas: 2 });
  expect(await succeeds(run, 'deploy', 'depot', '--params', '{"unit":"km"}')).toContain('depot: new params');
  expect(await send(run)).toEqual({ vehicle: 'a', n: 2, version: 1, depot: 'north' });

  expect(await fails(run, 'remove', 'counter')).toMatch(/service depot, sink out.*--subtree/s);
  await succeeds(run, 'remove', 'depot', '--bypass');
  expect(await send(run)).toEqual({ vehicle: 'a', n: 3, version: 1 });

  await succeeds(run, 'insert', 'sample', 'counter.ts', '--from', 'vehicles', '--share', '30%');
  const fleet = Array.from({ length: 1000 }, (_, index) => ({ vehicle: `v${index}` }));
  await run.ingest('fleet', 'vehicles', fleet);
  await run.waitFor(() => parseLines(run.output.stdout).length === 1003);
  expect(Math.abs((await services())[1].in - 300)).toBeLessThan(60);

  expect(await fails(run, 'insert', 'trips', 'tripz', '--from', 'vehicles')).toContain('Did you mean "trips"');
  await succeeds(run, 'insert', 'idle', 'idling', '--from', 'sample', '--no-trial');
  await succeeds(run, 'deploy', 'idle', '--use', 'trips', '--reset-state');
  expect(await succeeds(run, 'remove', 'sample', '--subtree')).toMatch(/remove service sample\nremove service idle/);
  expect((await services()).map(({ name }) => name)).toEqual(['counter']);
});

it('flushes or discards the open windows of a removed service', async () => {
  const { cwd, workflow } = project(undefined, {
    'fleet.yaml': `sources: { vehicles: { type: http } }
services:
  kept: { from: vehicles, module: ./windows.ts, params: { name: kept } }
  lost: { from: vehicles, module: ./windows.ts, params: { name: lost } }
sinks: { out: { from: [kept, lost], type: file, path: out.ndjson }, raw: { from: vehicles, type: stdout } }`,
    'windows.ts': `import { aggregates, defineService, tumblingWindow } from 'contraflow';
import { map } from 'rxjs';
export default defineService({ key: (fix) => fix.vehicle, pipeline: (in$, { params }) => in$.pipe(
  tumblingWindow('all', { size: '36500d', aggregate: aggregates.count() }),
  map(({ value }) => ({ [params.name]: value })),
) });`,
  });
  const run = await startRun([workflow]);
  await send(run);
  await succeeds(run, 'remove', 'lost', '--discard');
  await succeeds(run, 'remove', 'kept', '--flush');
  await run.stop();
  expect(readRecords(join(cwd, 'out.ndjson'))).toEqual([{ kept: 1 }]);
});

it('applies an edited file to the workflow of that name, exactly as its dry run showed', async () => {
  const { cwd, workflow } = project(undefined, {
    'v2.ts': counter(2),
    'other.yaml': 'sources: { in: { type: http } }\nsinks: { out: { from: in, type: file, path: other.ndjson } }',
  });
  const run = await startRun([join(cwd, 'other.yaml'), workflow]);
  await send(run);
  expect(await succeeds(run, 'apply', 'fleet.yaml')).toContain('Nothing differs');

  writeFileSync(workflow, readFileSync(workflow, 'utf8').replace('./counter.ts', './v2.ts, params: { d: "${DEPOT}" }'));
  const apply = (...flags: string[]) => cli(['apply', 'fleet.yaml', ...flags], { cwd, env: { DEPOT: 'north' } });
  const dryRun = async () => {
    const { stdout } = await apply('--dry-run', '--reset-state', 'counter');
    expect(stdout).toMatch(/^service counter: version 1 -> 2.*state of 1 key is dropped/s);
    return (/--if-revision \d+ --if-digest \w+/.exec(stdout) as RegExpExecArray)[0].split(' ');
  };
  const stale = await dryRun();
  expect(await send(run)).toEqual({ vehicle: 'a', n: 2, version: 1 });
  await succeeds(run, 'scale', 'counter', '2', '--workflow', 'fleet');
  const refused = await apply(...stale, '--json');
  expect(JSON.parse(refused.stdout).error.code).toBe('CHANGE_REFUSED');

  const seen = await dryRun();
  writeFileSync(join(cwd, 'v2.ts'), counter(3));
  expect((await apply(...seen, '--reset-state', 'counter')).stderr).toContain('not the change that was previewed');
  writeFileSync(join(cwd, 'v2.ts'), counter(2));
  expect((await apply(...seen, '--reset-state', 'counter')).stdout).toContain('is live');
  expect(await send(run)).toEqual({ vehicle: 'a', n: 1, version: 2, d: 'north' });
});
