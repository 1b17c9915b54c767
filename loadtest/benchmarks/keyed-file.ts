/** A count for each vehicle, from file to file on one worker, timed from start to stop. */
import assert from 'node:assert/strict';
import { report } from '../support/report.js';
import { readOutput, start, workbench } from '../support/workbench.js';

const RECORDS = 500_000;
const VEHICLES = 1000;

function fix(index: number): string {
  const vehicle = `bus-${index % VEHICLES}`;
  const time = 1_700_000_000_000 + index;
  return `${JSON.stringify({ vehicle, time, lat: 60.171691, lon: 24.941684, speed: index % 30, heading: index % 360 })}\n`;
}

const folder = workbench({
  'in.ndjson': Array.from({ length: RECORDS }, (_, index) => fix(index)).join(''),
  'workflow.json': JSON.stringify({
    name: 'keyed-file',
    sources: { in: { type: 'file', path: 'in.ndjson', time: 'time' } },
    services: { count: { from: ['in'], module: './count.ts', replicas: 1 } },
    sinks: { out: { from: ['count'], type: 'file', path: 'out.ndjson' } },
  }),
  'count.ts': `
    import { defineService, keyedScan } from 'contraflow';
    export default defineService({
      version: '1',
      key: (fix) => fix.vehicle,
      pipeline: (fixes$) =>
        fixes$.pipe(keyedScan('count', ({ n }, { vehicle }) => ({ vehicle, n: n + 1 }), () => ({ n: 0 }))),
    });`,
});

const started = performance.now();
const cpuBefore = process.cpuUsage();
const runtime = await start(folder, 1);
await runtime.finished;
await runtime.stop();
const seconds = (performance.now() - started) / 1000;
const { user, system } = process.cpuUsage(cpuBefore);

const results = readOutput<{ vehicle: string; n: number }>(folder);
assert.equal(results.length, RECORDS);
for (const [index, result] of results.entries()) {
  assert.deepEqual(result, { vehicle: `bus-${index % VEHICLES}`, n: Math.floor(index / VEHICLES) + 1 });
}
report('throughput', RECORDS / seconds, 'records/s', { atLeast: 100_000 });
report('CPU on all threads', (1000 * (user + system)) / RECORDS, 'ns a record');
