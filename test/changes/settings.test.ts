import { join } from 'node:path';
import { expect, it } from 'vitest';
import { loadWorkflow, startRuntime } from '../../src/app/runtime.js';
import { loadSpec } from '../../src/runtime/load/load-workflow.js';
import { parseSpec, parseWorkflow } from '../../src/workflow/parse.js';
import { blocks } from '../docs/pages.js';
import { readLines } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { oneService } from '../support/services.js';
import { project } from './support.js';

const echo = `import { defineService } from 'contraflow';
import { map } from 'rxjs';
export default defineService({ pipeline: (fixes$, { params }) => fixes$.pipe(map(() => params)) });`;

it('merges params by name, at a deploy and at a restart', async () => {
  const withParams = (depot: string) =>
    oneService(undefined, `, params: { limitKmh: 50, depot: ${depot}, zones: { a: 1 }, unit: km }`);
  const run = await project(withParams('north'), { 'count.ts': echo });
  const params = async () => {
    await run.send([{}]);
    await run.settled();
    return readLines(run.folder).at(-1);
  };
  await run.workflow.deploy('count', run.code('count.ts'), { params: { limitKmh: 80, depot: undefined } });
  expect(await params()).toEqual({ limitKmh: 80, depot: 'north', zones: { a: 1 }, unit: 'km' });
  await run.workflow.deploy('count', undefined, { params: { unit: null, zones: { b: null } } });
  expect(await params()).toEqual({ limitKmh: 80, depot: 'north', zones: { b: null } });
  await run.restart(() => run.save('workflow.yaml', withParams('south')));
  expect(await params()).toEqual({ limitKmh: 80, depot: 'south', zones: { b: null } });
});

it("hands a pool back to the scheduler within the file's bounds", async () => {
  const run = await project(oneService(undefined, ', replicas: { min: 2, max: 3 }'));
  const scale = async (replicas: number | 'auto') => (await run.workflow.scale('count', replicas)).summary;
  expect(await scale('auto')).toEqual([]);
  await scale(1);
  await run.restart();
  expect(await scale('auto')).toEqual(['service count: replicas 1 -> 2 to 3']);
  await run.apply(oneService(undefined, ', replicas: 2'));
  expect(await scale('auto')).toEqual(['service count: replicas 2 -> auto']);
  await run.workflow.insert('more', run.code('count.ts'), { from: ['in'], replicas: { min: 1, max: 4 } });
  await run.workflow.scale('more', 2);
  expect((await run.workflow.scale('more', 'auto')).summary).toEqual(['service more: replicas 2 -> 1 to 4']);
});

it('refuses a spec for all that it refuses in a file, and stores nothing of it', async () => {
  const run = await project(oneService());
  const { spec } = await loadWorkflow(run.file);
  const from = [{ node: 'count' }];
  const faults: [object, string][] = [
    [{ sinks: { out: { type: 'mqtt', from, topic: 'out', format: 'yaml' } } }, 'sinks.out.format cannot be "yaml"'],
    [{ sinks: { out: { type: 'smtp', from } } }, 'sinks.out.type cannot be "smtp"'],
    [{ sinks: { out: { type: 'kafka', from, topic: 'out' } } }, 'sinks.out.brokers is missing'],
    [{ sinks: { ...spec.sinks, twin: spec.sinks.out } }, 'writes too'],
    [{ sources: { in: { type: 'http', profile: 'nmea' } } }, 'sources.in.profile cannot be "nmea"'],
    [{ sources: { in: { type: 'http', lateness: -1 } } }, 'sources.in.lateness'],
    [{ sources: { in: { type: 'http', proto: 'a.proto', schema: { message: 'A', types: {} } } } }, 'sources.in.schema'],
    [{ sources: { in: { type: 'file', path: join(run.folder, 'absent.csv') } } }, 'absent.csv'],
    [{ broker: { host: '0.0.0.0', port: 0 } }, 'users'],
    [{ storage: { ...spec.storage, bundles: 5 } }, 'storage.bundles is too small'],
  ];
  for (const [edit, message] of faults) {
    const faulty = { ...spec, ...edit };
    await expect(run.workflow.apply({ spec: faulty })).rejects.toThrow(message);
    await expect(startRuntime({ workflows: [faulty], dataDir: join(run.folder, 'other') })).rejects.toThrow(message);
  }
  const insert = run.workflow.insert('more', run.code('count.ts'), { from: [{ node: 'in', as: 7, by: [] }] as never });
  await expect(insert).rejects.toThrow('from[0].by cannot be a list');
  await run.restart();
  expect(await run.workflow.apply({ spec })).toMatchObject({ applied: false, revision: 1 });
});

it('leaves a loaded workflow as it is', async () => {
  const env = new Proxy({}, { get: () => 'value' });
  const ofManual = blocks('yaml').flatMap(({ code }) => {
    try {
      return [parseWorkflow(code, { file: 'fleet.yaml', env }).spec];
    } catch {
      // A fragment, or another kind of file.
      return [];
    }
  });
  expect(ofManual.length).toBeGreaterThan(5);
  for (const spec of ofManual) expect(parseSpec(spec)).toEqual(spec);

  const folder = scratch({
    'fix.proto': 'syntax = "proto3"; message Fix { string vehicle = 1; }',
    'rows.csv': 'a;1',
    'workflow.yaml': `
broker: { users: { bus: one-password, desk: { password: another-one, publish: [], subscribe: "out/#" } } }
storage: { journal: 1.5GB, outbox: { size: 64kB, whenFull: drop-oldest }, syncInterval: 2.5ms }
scheduling: { objective: { lag: 1s }, budget: 0.0000001, sites: { edge: { slots: 2, boot: 5s }, cloud: } }
sources:
  cars: { type: mqtt, profile: teslamate, lateness: 0s, version: 5, qos: 0 }
  packed: { type: http, proto: fix.proto, protoDefaults: true }
  rows: { type: file, path: rows.csv, delimiter: tab, fields: { vehicle: 0, speed: { from: 1, unit: mph } } }
services:
  count: { from: [cars, { node: rows, as: old, share: 29% }], use: trips, replicas: 2, params: { n: 1, on: true } }
sinks:
  one: { from: [count.late, packed], type: http, url: "http://127.0.0.1/", method: put, body: record }
  two: { from: count, type: http, url: "http://127.0.0.1/", body: record, batchSize: 1, headers: { A: 1 } }`,
  });
  const { spec } = await loadWorkflow(join(folder, 'workflow.yaml'));
  expect(await loadSpec(structuredClone(spec))).toEqual(spec);
});
