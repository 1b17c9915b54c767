/** Ten times the sustainable rate for a minute must leave memory flat, and all of it must arrive afterwards. */
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { connectAsync } from 'mqtt';
import { pace } from '../support/pace.js';
import { percentile, report } from '../support/report.js';
import { freePort, readOutput, start, until, workbench } from '../support/workbench.js';

const WAIT_MS = 50;
const CONCURRENCY = 5;
const RATE = (10 * CONCURRENCY * 1000) / WAIT_MS;
const SECONDS = 60;
const PADDING = 'x'.repeat(1000);

const service = (concurrency: number): string => `
  import { defineService, mapAsync } from 'contraflow';
  const lookUp = ({ index }) => new Promise((resolve) => setTimeout(resolve, ${WAIT_MS}, { index }));
  export default defineService({
    version: '${concurrency}',
    pipeline: (fixes$) => fixes$.pipe(mapAsync(lookUp, { concurrency: ${concurrency} })),
  });`;

const port = await freePort();
const folder = workbench({
  'workflow.json': JSON.stringify({
    name: 'overload',
    broker: { port },
    sources: { in: { type: 'mqtt', topic: 'fleet' } },
    services: { step: { from: ['in'], module: './slow.ts', replicas: 1 } },
    sinks: { out: { from: ['step'], type: 'file', path: 'out.ndjson' } },
  }),
  'slow.ts': service(CONCURRENCY),
  'wide.ts': service(100 * CONCURRENCY),
});
const runtime = await start(folder, 1);
const workflow = runtime.workflow();
await until(() => runtime.status().ready, 'the broker');
const publisher = await connectAsync(`mqtt://127.0.0.1:${port}`);

const total = RATE * SECONDS;
// Left alone, garbage rises and falls by more than the backlog weighs, and the result tells only when V8 last collected.
setFlagsFromString('--expose-gc');
const collectGarbage: () => void = runInNewContext('gc');
const resident: number[] = [];
const retained: number[] = [];
const sampling = setInterval(() => {
  collectGarbage();
  const { rss, heapUsed, external } = process.memoryUsage();
  resident.push(rss / 1e6);
  retained.push((heapUsed + external) / 1e6);
}, 1000);
let index = 0;
let acknowledged = 0;
const publish = (): unknown =>
  publisher.publish('fleet', `{"index":${index++},"padding":"${PADDING}"}`, { qos: 1 }, (error) => {
    if (!error) acknowledged++;
  });
await pace(RATE, publish, (sent) => sent === total);
await until(() => acknowledged === total, 'every acknowledgement');
clearInterval(sampling);
await publisher.endAsync();
const { backlog, storage, sinks } = workflow.status();
const processed = sinks[0].out;

// At its own pace the service would need nine more minutes.
await workflow.deploy('step', { file: join(folder, 'wide.ts') }, { trial: false });
const began = performance.now();
await until(() => workflow.status().sinks[0].out === total, 'the catch-up');
const catchUpMs = performance.now() - began;
await runtime.stop();
const expected = Array.from({ length: total }, (_, at) => ({ index: at }));
assert.deepEqual(readOutput(folder), expected);

const early = (megabytes: number[]): number => percentile(megabytes.slice(15, 25), 0.5);
const growth = (megabytes: number[]): number => percentile(megabytes.slice(-10), 0.5) - early(megabytes);
report('offered', RATE, 'messages/s');
report('processed under overload', processed / SECONDS, 'messages/s');
report('backlog', backlog, 'messages');
report('journal', storage.stores[0].bytes / 1e6, 'MB');
report('resident memory at 20 s', early(resident), 'MB');
report('growth of resident memory from then to the end', growth(resident), 'MB', { under: 20 });
report('growth of the main heap and its buffers', growth(retained), 'MB', { under: 5 });
report('catch-up', catchUpMs, 'ms');
