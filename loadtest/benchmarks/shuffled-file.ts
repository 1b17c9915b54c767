/** A file of some 300 MB in no order of time, sorted on disk and counted in windows on one worker. */
import assert from 'node:assert/strict';
import { appendFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { report } from '../support/report.js';
import { readOutput, start, workbench } from '../support/workbench.js';

const FIXES = 2_400_000;
const VEHICLES = 1000;
const START = Date.UTC(2026, 0, 5, 7);
/** A prime, so that stepping by it visits every fix once. */
const STRIDE = 1_000_003;
const WRITTEN_AT_ONCE = 2000;

const folder = workbench({
  'workflow.json': JSON.stringify({
    sources: { in: { type: 'file', path: 'in.ndjson', time: 'time' } },
    services: { count: { from: ['in'], module: 'count.ts' } },
    sinks: { out: { from: ['count'], type: 'file', path: 'out.ndjson' } },
  }),
  'count.ts': `import { aggregates, defineService, tumblingWindow } from 'contraflow';
    export default defineService({
      version: '1',
      key: (fix) => fix.vehicle,
      pipeline: (fixes) => fixes.pipe(tumblingWindow('minute', { size: '1m', aggregate: aggregates.count() })),
    });`,
});
const input = join(folder, 'in.ndjson');
for (let from = 0; from < FIXES; from += WRITTEN_AT_ONCE) {
  let lines = '';
  for (let row = from; row < from + WRITTEN_AT_ONCE; row++) {
    const n = (row * STRIDE) % FIXES;
    const [vehicle, time] = [`vehicle-${n % VEHICLES}`, START + Math.floor(n / VEHICLES) * 1000];
    lines += `${JSON.stringify({ vehicle, time, lat: 60.170123, lon: 24.941234, speed: 12.5, heading: 270, odometer: n, kind: 'bus' })}\n`;
  }
  appendFileSync(input, lines);
}

const started = performance.now();
const runtime = await start(folder, 1);
await runtime.finished;
await runtime.stop();
const seconds = (performance.now() - started) / 1000;
const peakMb = process.resourceUsage().maxRSS / 1000;

// A fix that came late would be missing from its minute.
const minutes = readOutput<{ value: number }>(folder);
assert.equal(minutes.length, FIXES / 60);
assert.ok(minutes.every(({ value }) => value === 60));
report('input', statSync(input).size / 1e6, 'MB');
report('throughput', FIXES / seconds, 'records/s');
report('peak resident memory', peakMb, 'MB', { under: 400 });
