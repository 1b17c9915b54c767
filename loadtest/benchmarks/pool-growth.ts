/** A stateless 50 ms task whose rate jumps from 10 to 130 a second, which takes seven replicas or more, and falls again. */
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
/** Gives the pool's size at the end of each second. */
async function offer(rate: number, seconds: number): Promise<number[]> {
  const sizes: number[] = [];
  const first = index;
  await pace(
    rate,
    () => {
      send();
      if ((index - first) % rate === 0) sizes.push(replicas());
    },
    () => sizes.length === seconds,
  );
  console.log(`  ${rate}/s: ${sizes.join(' ')}`);
  return sizes;
}
const quiet = await offer(10, 3);
const busy = await offer(130, 35);
const { backlog } = workflow.status();
const fallen = await offer(10, 20);
await runtime.stop();

assert.deepEqual(
  readOutput(folder),
  Array.from({ length: index }, (_, index) => ({ index })),
);
const settled = busy.slice(15);
const steps = settled
  .slice(1)
  .map((size, second) => Math.sign(size - settled[second]))
  .filter(Boolean);
report('at 10 a second', Math.max(...quiet), 'replicas', { under: 3 });
report('within 5 s of the step', Math.max(...busy.slice(0, 5)), 'replicas', { atLeast: 7 });
report('settled, from 15 s on, at most', Math.max(...settled), 'replicas', { under: 15 });
report('settled, at least', Math.min(...settled), 'replicas', { atLeast: 7 });
report(
  'turns from growing to shrinking or back',
  steps.filter((step, at) => at > 0 && step !== steps[at - 1]).length,
  'times',
  { under: 1 },
);
report('backlog before the fall', backlog, 'records', { under: 130 });
report('20 s after the fall', fallen[fallen.length - 1], 'replicas', { under: 3 });
