/** Each kind of change, made while configs/traffic.yaml works through a town's traffic, against a run without it. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { expect, it } from 'vitest';
import { parse } from 'yaml';
import { createFleet } from '../../src/demo/fleet.js';
import { roadsideReports } from '../../src/demo/town.js';
import type { ChangeResult, WorkflowHandle } from '../../src/runtime/public/handles.js';
import { ndjson, readLines, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';
import { throttle } from '../support/throttle.js';

const START = Date.UTC(2026, 0, 5, 7);
const VEHICLES = 30;
const SECONDS = 300;
const BEFORE_THE_CHANGE = 10_000;
const AFTER_ANALYSIS = ['congestion', 'traffic-controller', 'traffic-modelling', 'event-alerts', 'accident-risk'];

const projectFile = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const { services } = parse(readFileSync(projectFile('configs/traffic.yaml'), 'utf8'));
const names = Object.keys(services);
const inputs = town();

function town() {
  const fleet = createFleet({ seed: 1, vehicles: VEHICLES, start: START, quietShare: 1 });
  const records: Record<string, object[]> = { vehicles: [], cameras: [], weather: [], 'traffic-lights': [] };
  for (let from = START; from < START + SECONDS * 1000; from += 1000) {
    const fixes = fleet.fixesBetween(from, from + 1000);
    records.vehicles.push(...fixes);
    for (const { source, record } of roadsideReports(START, from, from + 1000, fixes)) records[source].push(record);
  }
  // Files take turns by the thousand, so these two repeat themselves to last beyond the change.
  for (const name of ['cameras', 'weather']) {
    const times = Math.ceil(4000 / records[name].length);
    records[name] = records[name].flatMap((record) => Array(times).fill(record));
  }
  return records;
}

/** Writes down what it is given, and passes on all but raw camera reports. */
const witness = `
import { appendFileSync } from 'node:fs';
import { filter, tap } from 'rxjs';
export default {
  pipeline: (records$, { params }) => records$.pipe(
    tap((record) => appendFileSync(params.log, JSON.stringify(record) + '\\n')),
    filter((record) => !record.camera || 'cell' in record),
  ),
};`;

const costlier = `
import { tap } from 'rxjs';
import analysis from ${JSON.stringify(projectFile('src/services/traffic-analysis.ts'))};
const toil = () => { for (const end = performance.now() + 0.02; performance.now() < end; ); };
export default { ...analysis, pipeline: (records$, context) => analysis.pipeline(records$.pipe(tap(toil)), context) };`;

type Change = (workflow: WorkflowHandle, folder: string) => Promise<ChangeResult>;

/** Every service has a sink of its own. Checks the books that must balance whatever the change. */
async function run(change?: Change, edit: (folder: string) => object = () => ({})) {
  const folder = scratch({
    ...Object.fromEntries(Object.entries(inputs).map(([name, records]) => [`${name}.ndjson`, ndjson(records)])),
    'witness.ts': witness,
    'costlier.ts': costlier,
  });
  const spec = {
    sources: Object.fromEntries(
      Object.keys(inputs).map((name) => [name, { type: 'file', path: `${name}.ndjson`, time: 'time' }]),
    ),
    services: { ...services, ...edit(folder) },
    sinks: Object.fromEntries(
      names.map((name) => [`${name}-out`, { type: 'file', path: `${name}.out`, from: [name] }]),
    ),
  };
  writeFileSync(join(folder, 'workflow.yaml'), JSON.stringify(spec));
  const input = throttle(100, () => 250);
  const { runtime, workflow } = await start(folder, { tuning: { epochSize: input.epochSize } });
  if (change) {
    await input.allow(BEFORE_THE_CHANGE);
    const { applied, seq } = await change(workflow, folder);
    expect(applied).toBe(true);
    expect(seq).toBeGreaterThan(BEFORE_THE_CHANGE / 2);
    expect(workflow.status().backlog).toBeGreaterThan(1000);
  }
  input.open();
  await runtime.finished;
  const status = workflow.status();
  await runtime.stop();

  const outputs = Object.fromEntries(names.map((name) => [name, readLines(folder, `${name}.out`)]));
  expect(status.deadLetters).toBe(0);
  for (const { name, out } of status.sources) expect(out, name).toBe(inputs[name].length);
  const all: Record<string, object[]> = { ...inputs, ...outputs };
  for (const service of status.services.filter(({ name }) => names.includes(name))) {
    const offered = services[service.name].from.reduce((sum: number, from: string) => sum + all[from].length, 0);
    expect([service.in, service.out], service.name).toEqual([offered, outputs[service.name].length]);
  }
  const driven = outputs.congestion.reduce((sum, { seconds }) => sum + seconds, 0);
  expect(Math.round(driven)).toBe(VEHICLES * (SECONDS - 1));
  return { outputs: all, witnessed: readLines(folder, 'witnessed.ndjson') };
}

let unchanged: ReturnType<typeof run> | undefined;

async function compare(change: Change, touched: string[] = [], edit?: (folder: string) => object) {
  unchanged ??= run();
  const { outputs: without } = await unchanged;
  const changed = await run(change, edit);
  for (const name of names.filter((other) => !touched.includes(other))) {
    expect(changed.outputs[name], name).toEqual(without[name]);
  }
  return { ...changed, without };
}

function expectPart(part: object[], whole: object[], end: 'start' | 'end') {
  expect(part.length).toBeGreaterThan(0);
  expect(part.length).toBeLessThan(whole.length);
  expect(part).toEqual(end === 'start' ? whole.slice(0, part.length) : whole.slice(-part.length));
}

it('deploys a version that costs more', async () => {
  await compare((workflow, folder) => workflow.deploy('traffic-analysis', { file: join(folder, 'costlier.ts') }));
}, 120_000);

it('deploys a version that emits more', async () => {
  const { outputs, without } = await compare(
    (workflow) => workflow.deploy('traffic-analysis', { use: 'traffic-analysis' }, { params: { window: '10s' } }),
    ['traffic-analysis', ...AFTER_ANALYSIS],
  );
  expect(outputs['traffic-analysis'].length).toBeGreaterThan(without['traffic-analysis'].length);
  expect(outputs['traffic-analysis'][0]).toEqual(without['traffic-analysis'][0]);
}, 120_000);

it.each([
  ['a leaf fed by one service', ['traffic-controller'], []],
  ['a leaf fed by several', ['traffic-controller', 'traffic-modelling'], []],
  ['a service after a source', ['weather'], ['road-weather']],
  ['a service between two', ['vehicle-detection'], ['vehicle-classification', 'velocity-classification']],
  ['a service between two, with a further input', ['vehicle-detection', 'cameras'], ['velocity-classification']],
])(
  'inserts %s',
  async (_, from, before) => {
    const { outputs, witnessed } = await compare((workflow, folder) => {
      // A trial would write to the log too.
      const options = { from, before, replicas: 1, trial: false, params: { log: join(folder, 'witnessed.ndjson') } };
      return workflow.insert('witness', { file: join(folder, 'witness.ts') }, options);
    });
    let accounted = 0;
    for (const input of from) {
      const known = new Set(outputs[input].map((record) => JSON.stringify(record)));
      const part = witnessed.filter((record) => known.has(JSON.stringify(record)));
      expectPart(part, outputs[input], 'end');
      accounted += part.length;
    }
    expect(accounted).toBe(witnessed.length);
  },
  120_000,
);

it.each([
  ['a leaf', ['accident-risk']],
  ['a service and its descendants', ['traffic-modelling', 'event-alerts', 'accident-risk']],
])(
  'removes %s',
  async (_, gone) => {
    const options = { subtree: gone.length > 1, windows: 'discard' as const };
    const { outputs, without } = await compare((workflow) => workflow.remove(gone[0], options), gone);
    expectPart(outputs[gone[0]], without[gone[0]], 'start');
    for (const name of gone) expect(outputs[name], name).toEqual(without[name].slice(0, outputs[name].length));
  },
  120_000,
);

it('bypasses a service', async () => {
  const { witnessed } = await compare(
    (workflow) => workflow.remove('witness', { bypass: true }),
    [],
    (folder) => ({
      witness: {
        from: ['weather'],
        module: './witness.ts',
        replicas: 1,
        params: { log: join(folder, 'witnessed.ndjson') },
      },
      'road-weather': { ...services['road-weather'], from: ['witness'] },
    }),
  );
  expectPart(witnessed, inputs.weather, 'start');
}, 120_000);
