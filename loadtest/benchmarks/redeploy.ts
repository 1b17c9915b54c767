/** 500 deploys of a service that leaks a timer, a listener and a megabyte with each version. Every tenth has a trial. */
import assert from 'node:assert/strict';
import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { report } from '../support/report.js';
import { readOutput, start, until, workbench } from '../support/workbench.js';

const DEPLOYS = 500;
const FIFTH = DEPLOYS / 5;

const leaky = (version: number): string => `
  import { getHeapStatistics } from 'node:v8';
  import { defineService, keyedScan } from 'contraflow';
  import { map } from 'rxjs';
  const ballast = new Array(131_072).fill(${version});
  setInterval(() => ballast.length, 1000);
  process.setMaxListeners(0).on('leak', () => ballast.length);
  export default defineService({
    version: ${version},
    key: (fix) => fix.vehicle,
    pipeline: (fixes$) => fixes$.pipe(
      keyedScan('count', ({ n }) => ({ n: n + 1 }), () => ({ n: 0 })),
      map(({ n }) => ({
        n,
        version: ${version},
        heap: getHeapStatistics().used_heap_size,
        timers: process.getActiveResourcesInfo().filter((kind) => kind === 'Timeout').length,
        listeners: process.listenerCount('leak'),
      })),
    ),
  });`;

const folder = workbench({
  'count.ts': leaky(0),
  'workflow.json': JSON.stringify({
    name: 'redeploy',
    sources: { in: { type: 'http' } },
    services: { count: { from: ['in'], module: './count.ts', replicas: 1 } },
    sinks: { out: { from: ['count'], type: 'file', path: 'out.ndjson' } },
  }),
});
const runtime = await start(folder, 1);
const workflow = runtime.workflow();
const main: Record<string, number>[] = [];
for (let version = 1; version <= DEPLOYS; version++) {
  writeFileSync(join(folder, 'count.ts'), leaky(version));
  await workflow.deploy('count', { file: join(folder, 'count.ts') }, { trial: version % 10 === 0 });
  await workflow.ingest('in', [{ payload: '{"vehicle":"bus"}' }]);
  await until(() => workflow.status().sinks[0].out === version, 'the new version to answer');
  const { heapUsed, rss } = process.memoryUsage();
  const handles = process.getActiveResourcesInfo().length;
  const listeners = process.eventNames().reduce((sum: number, event) => sum + process.listenerCount(event), 0);
  const threads = process.platform === 'linux' ? readdirSync('/proc/self/task').length : 0;
  main.push({ heapUsed, rss, handles, listeners, threads });
}
await runtime.stop();

const worker = readOutput<Record<string, number>>(folder);
assert.deepEqual(
  worker.map(({ n, version }) => [n, version]),
  Array.from({ length: DEPLOYS }, (_, at) => [at + 1, at + 1]),
);

/** The peak of the last hundred deploys against that of the second hundred. */
function reportLevel(label: string, samples: Record<string, number>[], figure: string, unit = ''): void {
  const peak = (fifth: number): number =>
    Math.max(...samples.slice(fifth * FIFTH, (fifth + 1) * FIFTH).map((sample) => sample[figure])) /
    (unit === 'MB' ? 2 ** 20 : 1);
  report(`${label}, from ${Math.round(peak(1))} to`, peak(4), unit, { under: 1.15 * peak(1) + 3 });
}
reportLevel("worker's heap", worker, 'heap', 'MB');
reportLevel("worker's timers", worker, 'timers');
reportLevel("worker's listeners", worker, 'listeners');
reportLevel('main heap', main, 'heapUsed', 'MB');
reportLevel('main timers and handles', main, 'handles');
reportLevel('main listeners', main, 'listeners');
reportLevel('resident size', main, 'rss', 'MB');
if (process.platform === 'linux') reportLevel('threads', main, 'threads');
