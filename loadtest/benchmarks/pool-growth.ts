/** A stateless 50 ms task whose rate jumps from 10 to 130 a second, which takes seven replicas or more. */
import assert from 'node:assert/strict';
import { pace } from '../support/pace.js';
import { report } from '../support/report.js';
import { readOutput, start, workbench } from '../support/workbench.js';

const folder = workbench({
  'workflow.json': JSON.stringify({
    name: 'pool-growth',
    sources: { in: { type: 'http' } },
    services: { task: { from: ['in'], module: './task.ts', replicas: { min: 1, max: 16 } } },
    sinks: { out: { from: ['task'], type: 'file', path: 'out.ndjson' } },
  }),
  'task.ts': `
    import { defineService, mapAsync } from 'contraflow';
    export default defineService({
      version: '1',
      pipeline: (tasks$) => tasks$.pipe(mapAsync((task) => new Promise((resolve) => setTimeout(resolve, 50, task)))),
    });`,
});
const runtime = await start(folder, 2);
const workflow = runtime.workflow();
const replicas = (): number => workflow.status().services[0].replicas;

let index = 0;
const send = (): unknown => workflow.ingest('in', [{ payload: JSON.stringify({ index: index++ }) }]);
async function offer(rate: number, seconds: number): Promise<void> {
  for (let second = 0; second < seconds; second++) {
    await pace(rate, send, (sent) => sent === rate);
    console.log(`  ${rate}/s: ${replicas()} replicas, ${workflow.status().backlog} waiting`);
  }
}
await offer(10, 3);
const quiet = replicas();
await offer(130, 8);
const busy = replicas();
const { backlog } = workflow.status();
await runtime.stop();

assert.deepEqual(
  readOutput(folder),
  Array.from({ length: index }, (_, index) => ({ index })),
);
report('at 10 a second', quiet, 'replicas', { under: 3 });
report('at 130 a second', busy, 'replicas', { atLeast: 7 });
report('backlog at the end', backlog, 'records', { under: 130 });
