/** From the start of a new process, after a kill -9, until a new message has been counted on top of the old state. */
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import { type Served, serve } from '../support/process.js';
import { report } from '../support/report.js';
import { workbench } from '../support/workbench.js';

const BATCH = 10_000;
const REPLAYED = 50_000;

const files = {
  'workflow.json': JSON.stringify({
    name: 'recovery',
    sources: { in: { type: 'http' } },
    services: { count: { from: ['in'], module: './count.ts', replicas: 1 } },
    sinks: { out: { from: ['count'], type: 'stdout' } },
  }),
  'count.ts': `
    import { defineService, keyedScan } from 'contraflow';
    import { filter } from 'rxjs';
    export default defineService({
      key: (fix) => fix.vehicle,
      pipeline: (fixes$) =>
        fixes$.pipe(keyedScan('count', ({ n }, fix) => ({ ...fix, n: n + 1 }), () => ({ n: 0 })), filter((fix) => fix.probe)),
    });`,
};

/** Sends one more fix of the vehicle, and gives its count. */
async function probe(running: Served, vehicle: string): Promise<number> {
  const lines = createInterface(running.child.stdout as Readable);
  const counted = once(lines, 'line');
  await running.ingest('in', [{ vehicle, probe: true }]);
  const [line] = await counted;
  lines.close();
  return JSON.parse(line).n;
}

const run = (folder: string): Promise<Served> => serve('run', folder, 'data');

async function drive(running: Served, vehicles: number): Promise<void> {
  for (let from = 0; from < vehicles; from += BATCH) {
    const fix = { time: Date.now(), lat: 60.171691, lon: 24.941684, speed: 12.5, heading: 270 };
    await running.ingest(
      'in',
      Array.from({ length: BATCH }, (_, index) => ({ vehicle: `bus-${from + index}`, ...fix })),
    );
  }
}

async function recoveryMs(keys: number): Promise<number> {
  const folder = workbench(files);
  const first = await run(folder);
  await drive(first, keys);
  await first.end('SIGTERM');
  const second = await run(folder);
  await drive(second, REPLAYED);
  await second.end('SIGKILL');

  const started = performance.now();
  const third = await run(folder);
  assert.equal(await probe(third, `bus-${REPLAYED - 1}`), 3);
  const elapsed = performance.now() - started;
  assert.equal(await probe(third, `bus-${keys - 1}`), 2);
  await third.end('SIGKILL');
  return elapsed;
}

const small = await recoveryMs(100_000);
report('recovery with 100,000 keys', small, 'ms', { under: 3000 });
const large = await recoveryMs(400_000);
report('recovery with 400,000 keys', large, 'ms', { under: 4 * small });
