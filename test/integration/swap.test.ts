import { join } from 'node:path';
import { connectAsync } from 'mqtt';
import { expect, onTestFinished, test } from 'vitest';
import { pace } from '../../loadtest/support/pace.js';
import { startRun } from '../support/cli.js';
import { startMosquitto } from '../support/mosquitto.js';
import { scratch } from '../support/scratch.js';

const RATE = 2000;
const VEHICLES = 200;
const VERSIONS = [1, 2, 3, 4, 5, 6];

const counter = (version: number) => `
  import { defineService, keyedScan, mapAsync } from 'contraflow';
  export default defineService({
    version: '${version}',
    key: (fix) => fix.vehicle,
    pipeline: (fixes$) => fixes$.pipe(
      mapAsync((fix) => new Promise((resolve) => setTimeout(resolve, 20, fix)), { concurrency: 100 }),
      keyedScan('count', ({ n }, fix) => ({ ...fix, n: n + 1, version: ${version} }), () => ({ n: 0 })),
    ),
  });`;

test('five swaps at 2,000 messages a second lose, repeat and reorder nothing', async () => {
  const broker = await startMosquitto();
  onTestFinished(() => broker.stop());
  const folder = scratch({
    ...Object.fromEntries(VERSIONS.map((version) => [`v${version}.ts`, counter(version)])),
    'workflow.yaml': JSON.stringify({
      name: 'swap',
      sources: { in: { type: 'mqtt', url: broker.url, topic: 'fleet/{vehicle}' } },
      services: { count: { from: ['in'], module: './v1.ts' } },
      sinks: { out: { from: ['count'], type: 'mqtt', url: broker.url, topic: 'counts/{vehicle}' } },
    }),
  });
  const run = await startRun([join(folder, 'workflow.yaml')], { args: ['--workers', '2'] });
  const client = await connectAsync(broker.url, { reconnectPeriod: 0 });
  onTestFinished(() => client.endAsync());
  const results = [];
  let ended = false;
  client.on('message', (topic, payload) => {
    if (topic === 'counts/end') ended = true;
    else results.push({ topic, ...JSON.parse(payload.toString()) });
  });
  await client.subscribeAsync('counts/#', { qos: 1 });

  let swapping = true;
  let next = 0;
  const publish = () => client.publish(`fleet/v${next % VEHICLES}`, JSON.stringify({ index: next++ }), { qos: 1 });
  const publishing = pace(RATE, publish, () => !swapping);
  try {
    for (const version of VERSIONS) {
      if (version > 1) expect(await run.cli(['deploy', 'count', `v${version}.ts`])).toMatchObject({ code: 0 });
      await run.waitFor(() => results.filter((result) => result.version === version).length >= RATE / 2);
    }
  } finally {
    swapping = false;
  }
  const sent = await publishing;
  await run.waitFor(async () => (await run.status()).workflows[0].sources[0].in >= sent);
  expect((await run.stop()).code).toBe(0);
  // The marker queues behind all that the runtime published, so a late repeat would be seen.
  await client.publishAsync('counts/end', '', { qos: 1 });
  await expect.poll(() => ended, { timeout: 60_000 }).toBe(true);

  expect(results.map(({ topic, index, n }) => `${topic} ${index} ${n}`)).toEqual(
    Array.from(
      { length: sent },
      (_, index) => `counts/v${index % VEHICLES} ${index} ${Math.floor(index / VEHICLES) + 1}`,
    ),
  );
  const versions = results.map((result) => result.version);
  expect(versions.filter((version, index) => version !== versions[index - 1])).toEqual(VERSIONS);
});
