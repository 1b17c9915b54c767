import { join } from 'node:path';
import { defineService, withBroadcast } from 'contraflow';
import { testService, testWorkflow } from 'contraflow/testing';
import { expect, test } from 'vitest';
import { ndjson, readLines, runToEnd, start } from '../support/runtime.js';
import { scratch } from '../support/scratch.js';

const conditions = `
import { defineService, withBroadcast, zoneIndex } from 'contraflow';

export default defineService({
  key: (fix) => fix.vehicle,
  broadcast: {
    weather: { seed: () => 'unknown', reduce: (_old, report) => report.sky },
    fences: {
      seed: ({ params }) => params.fences,
      reduce: (old, fences) => (zoneIndex(fences), fences),
    },
  },
  pipeline: (fixes$) =>
    fixes$.pipe(
      withBroadcast('weather', (fix, sky) => ({ ...fix, sky })),
      withBroadcast('fences', (fix, fences) => ({ ...fix, zone: zoneIndex(fences).at(fix)[0]?.id })),
    ),
});
`;
const fence = (id: string) => ({
  type: 'Feature',
  id,
  geometry: {
    type: 'Polygon',
    coordinates: [
      [
        [24, 60],
        [25, 60],
        [25, 61],
        [24, 61],
        [24, 60],
      ],
    ],
  },
});

test('every key sees broadcast weather and geofences through a rescale across workers and a restart', async () => {
  const folder = scratch({
    'conditions.ts': conditions,
    'depot.geojson': JSON.stringify(fence('depot')),
    'workflow.yaml': `
sources:
  in: { type: http }
  station: { type: http }
  fences: { type: http }
services:
  conditions:
    from: [in, { node: station, as: weather }, fences]
    module: conditions.ts
    params: { fences: { $file: depot.geojson } }
    replicas: 1
sinks:
  out: { from: conditions, type: file, path: out.ndjson }
`,
  });
  let run = await start(folder);
  const expected = [];
  const drive = async (sky: string, zone: string) => {
    const fixes = Array.from({ length: 40 }, (_, n) => ({ vehicle: `bus-${n}`, lat: 60.5, lon: 24.5 }));
    await run.send(fixes);
    expected.push(...fixes.map((fix) => ({ ...fix, sky, zone })));
  };
  await drive('unknown', 'depot');
  await run.send([{ sky: 'rain' }], 'station');
  await run.send([fence('roadworks')], 'fences');
  await drive('rain', 'roadworks');
  await run.workflow.scale('conditions', 4);
  await drive('rain', 'roadworks');
  await run.send([{ sky: 'snow' }], 'station');
  await run.send([{ type: 'Point' }], 'fences');
  await drive('snow', 'roadworks');
  await run.settled();
  expect(new Set(run.service('conditions').placement).size).toBe(2);
  expect(run.workflow.status().deadLetters).toBe(1);
  await run.runtime.stop();

  run = await start(folder);
  await drive('snow', 'roadworks');
  await run.workflow.scale('conditions', 1);
  await drive('snow', 'roadworks');
  await run.settled();
  expect(readLines(folder)).toEqual(expected);
});

test('the test kit keeps broadcast state through a restart', async () => {
  const driver = testService(
    defineService({
      key: () => 'bus',
      broadcast: { weather: { seed: () => 'unknown', reduce: (_old, sky) => sky } },
      pipeline: (fixes$) => fixes$.pipe(withBroadcast('weather', (_fix, sky) => sky)),
    }),
  );
  await driver.send('rain', { input: 'weather' });
  driver.restart();
  await driver.send({});
  expect(driver.output).toEqual(['rain']);
});

const joining = (fixes: string, reports: string) => ({
  'join.ts': `
import { defineService, latestJoin } from 'contraflow';

export default defineService({
  key: (record) => record.road,
  pipeline: (all$) => all$.pipe(latestJoin('weather', { left: 'fixes', right: 'weather', maxAge: '1h' })),
});
`,
  'workflow.yaml': `
sources:
  fixes: { ${fixes}, time: time }
  reports: { ${reports}, time: time }
services:
  join: { from: [fixes, { node: reports, as: weather }], module: join.ts, replicas: 2 }
sinks:
  out: { from: join, type: file, path: out.ndjson }
  tardy: { from: join.late, type: file, path: late.ndjson }
`,
});
const NOON = Date.UTC(2024, 0, 1, 12);

test('a sparse file that runs far ahead of a dense one does not leak its future', async () => {
  const fixes = Array.from({ length: 5000 }, (_, n) => ({ road: n % 5, time: NOON + n * 1000 }));
  const reports = Array.from({ length: 1500 }, (_, n) => ({ road: n % 5, time: NOON + Math.floor(n / 5) * 60_000 }));
  const folder = scratch({
    ...joining('type: file, path: fixes.ndjson, lateness: 5s', 'type: file, path: reports.ndjson'),
    'fixes.ndjson': ndjson([...fixes, fixes[0]]),
    'reports.ndjson': ndjson(reports),
  });
  await runToEnd(folder);
  const joined = readLines(folder).sort((a, b) => a.time - b.time);
  expect(joined.map(({ left, right }) => [left, right])).toEqual(
    fixes.map((fix) => [fix, { road: fix.road, time: fix.time - (fix.time % 60_000) }]),
  );
  expect(readLines(folder, 'late.ndjson')).toEqual([fixes[0]]);
});

test('the test kit runs a join with renamed inputs and a side output', async () => {
  const driver = await testWorkflow(join(scratch(joining('type: http', 'type: http')), 'workflow.yaml'));
  expect(driver.output('out')).toEqual([]);
  await driver.send('fixes', { road: 1, time: NOON + 1000 });
  await driver.send('reports', { road: 1, time: NOON });
  await driver.advanceBy('1s');
  await driver.send('fixes', { road: 1, time: NOON + 500 });
  expect(driver.output('out')).toMatchObject([{ right: { time: NOON } }]);
  expect(driver.output('tardy')).toEqual([{ road: 1, time: NOON + 500 }]);
});

test('a service reads two outputs of one node, and two inputs under one name, across workers', async () => {
  const service = (onRecord: string) => `
import { defineService, keyedProcess } from 'contraflow';
export default defineService({
  key: ({ n }) => n,
  pipeline: (all$) => all$.pipe(keyedProcess('step', { onRecord: (record, context) => ${onRecord} })),
});`;
  const records = Array.from({ length: 50 }, (_, n) => ({ n }));
  const folder = scratch({
    'in.ndjson': ndjson(records),
    'split.ts': service("(record.n % 2 ? context.divert('odd', record) : context.emit(record))"),
    'label.ts': service("context.emit(context.input + ' ' + record.n)"),
    'workflow.yaml': `
sources:
  in: { type: file, path: in.ndjson }
services:
  split: { from: in, module: split.ts, replicas: 2 }
  label: { from: [{ node: in, as: plain }, { node: split, as: plain }, split.odd], module: label.ts, replicas: 2 }
sinks:
  out: { from: label, type: file, path: out.ndjson }
`,
  });
  await runToEnd(folder);
  const expected = records.flatMap(({ n }) => [`plain ${n}`, `${n % 2 ? 'split.odd' : 'plain'} ${n}`]);
  expect(readLines(folder).sort()).toEqual(expected.sort());
});
