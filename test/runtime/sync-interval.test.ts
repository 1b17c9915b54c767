import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { connectAsync } from 'mqtt';
import { expect, onTestFinished, test } from 'vitest';
import { readLines, start } from '../support/runtime.js';
import { freePort, scratch } from '../support/scratch.js';
import { counter, oneService } from '../support/services.js';

/** Each frame of the journal is one sync: 32 bytes that start with the size of what follows them. */
function syncs(folder) {
  const [segment] = readdirSync(folder, { recursive: true }).filter((name) => /journal.*\.log$/.test(name));
  const bytes = readFileSync(join(folder, segment));
  let frames = 0;
  for (let at = 28; at + 32 <= bytes.length; at += 32 + bytes.readUInt32LE(at)) frames++;
  return frames;
}

/** Forty devices report once each, 20 ms apart. Gives the syncs that this takes, and the time. */
async function reports(settings: string, summary: string, step: string) {
  const port = await freePort();
  const workflow = `broker: { port: ${port} }\n${oneService("{ type: mqtt, topic: 'fleet/{vehicle}' }")}`;
  const service = counter(1, '', step).replace('{ identity,', '{ identity, ignoreElements,');
  const folder = scratch({ 'workflow.yaml': workflow, 'count.ts': service });
  const running = await start(folder, { workers: 1 });
  const file = join(folder, 'workflow.yaml');
  writeFileSync(file, `${settings}\n${workflow}`);
  expect((await running.workflow.apply({ file })).summary).toEqual([summary]);

  const devices = await Promise.all(Array.from({ length: 40 }, () => connectAsync(`mqtt://127.0.0.1:${port}`)));
  onTestFinished(() => Promise.all(devices.map((device) => device.endAsync(true))));
  // A device that reports as soon as it has connected may be waiting for the answer.
  await sleep(2600);
  const [began, before] = [performance.now(), syncs(folder)];
  const acknowledged = [];
  for (const [index, device] of devices.entries()) {
    acknowledged.push(device.publishAsync(`fleet/${index}`, '{}', { qos: 1 }));
    await sleep(20);
  }
  await Promise.all(acknowledged);
  const taken = { count: syncs(folder) - before, ms: performance.now() - began };
  await running.settled();
  expect(running.service('count').keys).toBe(40);
  return { ...taken, results: readLines(folder).length };
}

test('a new syncInterval applies live, and gathers the messages of many devices into few syncs', async () => {
  const { count, ms } = await reports(
    'storage: { syncInterval: 250ms }',
    'storage: new syncInterval',
    'ignoreElements()',
  );
  expect(count).toBeLessThanOrEqual(2 + ms / 250);
});

test('a new latency applies live, and after a first burst gathers the results into few syncs', async () => {
  const { count, ms, results } = await reports('latency: 500ms', 'new latency', 'identity');
  expect(results).toBe(40);
  expect(count).toBeLessThanOrEqual(20 + ms / 125);
});

test.each([
  ['0ms', /syncInterval.*cannot be 0/],
  ['50', /syncInterval.*needs a unit/],
  ['1000', /needs a unit.*Write 1000ms for/s],
  ['never', /such as 250ms, up to 5s/],
  ['1s, latency: 1s', /latency.*top level/s],
  ['6s', /syncInterval.*too long.*5s/s],
])('a syncInterval of %s is refused', async (value, problem) => {
  const workflow = `storage: { syncInterval: ${value} }\n${oneService()}`;
  await expect(start(scratch({ 'workflow.yaml': workflow, 'count.ts': counter(1) }))).rejects.toThrow(problem);
});
