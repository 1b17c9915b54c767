import { join } from 'node:path';
import { expect, test } from 'vitest';
import { cli, startRun } from '../support/cli.js';
import { ndjson } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';

const doubter = `import { defineService, keyedProcess } from 'contraflow';
export default defineService({
  key: (record) => record.vehicle,
  pipeline: (in$, { params }) => in$.pipe(keyedProcess('doubt', {
    onRecord(record, context) {
      if (params.doubt) context.warn(params.doubt);
      context.emit(record);
    },
  })),
});`;

const workflow = (source: string, service = '') => `name: fleet
sources: { feed: ${source} }
services: { zones: { from: [feed], ${service || 'module: ./doubter.ts, params: { doubt: "Swapped?\\e[2J" }'} } }
sinks: { out: { from: [zones], type: stdout } }
`;

const vans = Array.from({ length: 30 }, (_, index) => ({ vehicle: `van${index}` }));
const logged = (stderr: string, text: string) =>
  stderr.split('\n').filter((line) => line.startsWith('{"level":"warn"') && line.includes(text));

test("a service's warning is logged once and ends a file run's report, with no terminal code", async () => {
  const cwd = scratch({
    'fleet.yaml': workflow('{ type: file, path: in.ndjson }'),
    'doubter.ts': doubter,
    'in.ndjson': ndjson(vans),
  });
  const { code, stderr } = await cli(['run', 'fleet.yaml'], { cwd });
  expect(code).toBe(0);
  expect(logged(stderr, 'Swapped?')).toHaveLength(1);
  expect(stderr).toContain('zones: warning: Swapped?\\u001b[2J\n');
  expect(stderr).not.toContain('\u001b');
});

test("a service's warning shows in the status until its params change", async () => {
  const cwd = scratch({ 'fleet.yaml': workflow('{ type: http }'), 'doubter.ts': doubter });
  const run = await startRun([join(cwd, 'fleet.yaml')]);
  await run.ingest('fleet', 'feed', vans);
  await run.waitFor(() => logged(run.output.stderr, 'Swapped?').length > 0);
  expect((await run.cli(['status'])).stdout).toContain('zones: warning: Swapped?');
  await run.ingest('fleet', 'feed', vans);
  expect((await run.cli(['deploy', 'zones', '--params', '{"doubt": null}'])).code).toBe(0);
  expect((await run.status()).workflows[0].services[0].warnings).toBeUndefined();
  expect(logged((await run.stop()).stderr, 'Swapped?')).toHaveLength(1);
});

const MAPPED = 'fields: { vehicle: vehicle, speed: gps.sped, heading: course }';
const UNSEEN = 'feed: warning: No record has had "gps.sped", which is mapped to speed. Did you mean "gps.speed"?\n';
const moving = vans.map((van) => ({ ...van, gps: { speed: 3 } }));

test('a file run names a mapped field that no row had, but not one that only its last row has', async () => {
  const many = Array.from({ length: 1000 }, () => moving).flat();
  const cwd = scratch({
    'fleet.yaml': workflow(`{ type: file, path: in.ndjson, ${MAPPED} }`, 'module: ./doubter.ts'),
    'doubter.ts': doubter,
    'in.ndjson': ndjson([...many, { vehicle: 'last', course: 90 }]),
  });
  const { code, stderr } = await cli(['run', 'fleet.yaml'], { cwd });
  expect(code).toBe(0);
  expect(stderr).toContain(UNSEEN);
  expect(stderr).not.toContain('course');
});

test('a live source names such a field after 20 records, until one has it, and remembers that', async () => {
  const cwd = scratch({
    'fleet.yaml': workflow(`{ type: http, ${MAPPED} }`, 'module: ./doubter.ts'),
    'doubter.ts': doubter,
  });
  let run = await startRun([join(cwd, 'fleet.yaml')]);
  const warningsAfter = async (records: object[]) => {
    const source = async () => (await run.status()).workflows[0].sources[0];
    const before = (await source()).in;
    await run.ingest('fleet', 'feed', records);
    await run.waitFor(async () => (await source()).in === before + records.length);
    return (await source()).warnings ?? [];
  };
  expect(await warningsAfter(moving.slice(0, 19))).toEqual([]);
  expect(await warningsAfter(moving.slice(0, 1))).toHaveLength(2);
  await run.waitFor(() => logged(run.output.stderr, 'gps.sped').length > 0);
  expect(await warningsAfter([{ vehicle: 'a', course: 1 }])).toHaveLength(1);
  expect((await run.cli(['status'])).stdout).toContain(UNSEEN);
  expect(logged((await run.stop()).stderr, 'gps.sped')).toHaveLength(1);
  run = await startRun([join(cwd, 'fleet.yaml')]);
  expect(await warningsAfter(moving)).toEqual([expect.stringContaining('gps.sped')]);
});
