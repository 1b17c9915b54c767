import assert from 'node:assert/strict';
import { connectAsync } from 'mqtt';
import { pace } from './pace.js';
import { percentile, report } from './report.js';
import { freePort, start, until, workbench } from './workbench.js';

const RATE = 2000;
const SECONDS = 10;
const VEHICLES = 200;

/**
 * Publishes at QoS 1 to the embedded broker, through one replica of `service` and back to a subscriber.
 * The service must pass each record on. Delay counts from when a message was due, so a backlog anywhere shows.
 */
export async function holdSteadyLoad(service: string): Promise<void> {
  const port = await freePort();
  const workflow = {
    name: 'steady',
    broker: { port },
    sources: { in: { type: 'mqtt', topic: 'fleet/{vehicle}' } },
    services: { step: { from: ['in'], module: './step.ts', replicas: 1 } },
    sinks: { out: { from: ['step'], type: 'mqtt', topic: 'results/{vehicle}' } },
  };
  const runtime = await start(workbench({ 'workflow.json': JSON.stringify(workflow), 'step.ts': service }), 1);
  await until(() => runtime.status().ready, 'the broker');
  const url = `mqtt://127.0.0.1:${port}`;
  const [publisher, subscriber] = await Promise.all([connectAsync(url), connectAsync(url)]);
  await subscriber.subscribeAsync('results/#', { qos: 1 });

  const total = RATE * SECONDS;
  const delays: number[] = [];
  const started = performance.now();
  subscriber.on('message', (_topic, payload) => {
    const { index } = JSON.parse(payload.toString());
    assert.equal(index, delays.length, 'a result is missing, repeated or out of order');
    delays.push(performance.now() - started - (1000 * index) / RATE);
  });
  let index = 0;
  const publish = (): unknown => publisher.publish(`fleet/${index % VEHICLES}`, `{"index":${index++}}`, { qos: 1 });
  await pace(RATE, publish, (sent) => sent === total);
  await until(() => delays.length === total, 'every result');
  await Promise.all([publisher.endAsync(), subscriber.endAsync()]);
  await runtime.stop();

  const medianIn = (second: number): number => percentile(delays.slice(second * RATE, (second + 1) * RATE), 0.5);
  const seconds = Array.from({ length: SECONDS }, (_, second) => Math.round(medianIn(second)));
  console.log(`  median delay in each second, ms: ${seconds.join(' ')}`);
  report('delay, median', percentile(delays, 0.5), 'ms');
  report('delay, 99th percentile', percentile(delays, 0.99), 'ms');
  // Falling 2% short of the rate would add 140 ms over these seven seconds.
  report('growth of delay, third second to last', medianIn(SECONDS - 1) - medianIn(2), 'ms', { under: 140 });
}

/** A service that waits 200 ms for each record, 500 at once. */
export const slowLookup = (keyed: boolean): string => `
  import { defineService, mapAsync } from 'contraflow';
  export default defineService({
    version: '1',
    ${keyed ? 'key: (fix) => fix.vehicle,' : ''}
    pipeline: (fixes$) =>
      fixes$.pipe(mapAsync((fix) => new Promise((resolve) => setTimeout(resolve, 200, fix)), { concurrency: 500 })),
  });`;
