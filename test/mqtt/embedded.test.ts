import { once } from 'node:events';
import { createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { holdEmbeddedBrokers } from '../../src/mqtt/broker/intake.js';
import { freePort, until } from '../support/scratch.js';
import { numbers, openSink, plainClient, publishAll, records, startSource } from './support.js';

async function address() {
  const port = await freePort();
  return { port, url: `mqtt://127.0.0.1:${port}` };
}

/** A ping's answer shows that the broker has read all that was sent before it. */
async function roundTrip({ client, seen }) {
  const before = seen.pongs;
  client.sendPing();
  await until(() => seen.pongs > before);
}

test.each([0, 1])('a pipelining client is journalled and forwarded in order at QoS %i', async (qos) => {
  const { port, url } = await address();
  const { inlet } = await startSource({}, { port });
  const watcher = await plainClient(url);
  await watcher.client.subscribeAsync('fleet/#', { qos });
  await publishAll(url, numbers(5000), { qos });
  await until(() => watcher.seen.packets.length >= 5000);
  expect(inlet.payloads).toEqual(numbers(5000));
  expect(watcher.payloads()).toEqual(numbers(5000));
});

test('nothing is acknowledged before the sync, and the waiting client stays connected', async () => {
  const { port, url } = await address();
  const { inlet } = await startSource({}, { port });
  const sync = inlet.block();
  const vehicle = await plainClient(url, { keepalive: 1 });
  for (const n of numbers(50)) vehicle.client.publish('fleet/1', n, { qos: 1 });
  await until(() => vehicle.seen.pongs >= 2 || !vehicle.client.connected);
  expect([vehicle.client.connected, inlet.messages.length, vehicle.seen.acks]).toEqual([true, 50, 0]);
  await publishAll(url, ['passes'], { topic: 'elsewhere' });
  sync();
  await until(() => vehicle.seen.acks === 50);
});

test('a flood at QoS 0 is not read while the journal is full, and arrives whole afterwards', async () => {
  const { port, url } = await address();
  const { inlet } = await startSource({}, { port });
  const sync = inlet.block();
  const published = publishAll(url, numbers(40_000), { qos: 0 });
  await inlet.received(10_000);
  await roundTrip(await plainClient(url));
  expect(inlet.messages.length).toBeLessThan(25_000);
  sync();
  await published;
  await inlet.received(40_000);
  expect(inlet.payloads).toEqual(numbers(40_000));
});

test('held publishes reach a source that attaches later', async () => {
  const { port, url } = await address();
  const release = holdEmbeddedBrokers();
  onTestFinished(release);
  const sink = await openSink({}, { port });
  const written = sink.write(records(['from sink']));
  const vehicle = await plainClient(url);
  for (const n of numbers(3)) vehicle.client.publish('fleet/1', n, { qos: 1 });
  await roundTrip(vehicle);
  expect(vehicle.seen.acks).toBe(0);
  const { inlet } = await startSource({}, { port, workflow: 'late' });
  release();
  await Promise.all([written, until(() => vehicle.seen.acks === 3)]);
  expect(inlet.payloads.toSorted()).toEqual([...numbers(3), 'from sink']);
});

test('a running sink drains during a hold', async () => {
  const { port, url } = await address();
  const sink = await openSink({}, { port });
  const watcher = await plainClient(url);
  await watcher.client.subscribeAsync('#', { qos: 1 });
  onTestFinished(holdEmbeddedBrokers());
  await sink.write(records(numbers(3000)));
  await until(() => watcher.seen.packets.length >= 3000);
  expect(watcher.payloads()).toEqual(numbers(3000));
});

test('what a stopped source would miss is refused from clients and kept by sinks', async () => {
  const { port, url } = await address();
  const warnings = [];
  const sink = await openSink({}, { port });
  await (await startSource({}, { port })).source.stop();
  await expect(publishAll(url, ['a'])).rejects.toThrow(/Lost the connection/);
  const written = sink.write(records(numbers(3)), { waiting: (problem) => warnings.push(problem) });
  expect(await until(() => warnings[0])).toMatch(/source in of fleet, which has stopped/);
  const { inlet } = await startSource({}, { port });
  await written;
  expect(inlet.payloads).toEqual(numbers(3));
});

test('stopping frees the port', async () => {
  const { port, url } = await address();
  await (await startSource({}, { port })).source.stop();
  await expect(publishAll(url, [])).rejects.toMatchObject({ code: 'UNREACHABLE' });
});

test('workflows share one broker, and each gets its own topics', async () => {
  const { port, url } = await address();
  const [all, one] = await Promise.all([
    startSource({}, { port }),
    startSource({ topic: ['fleet/2'] }, { port, workflow: 'other' }),
  ]);
  await publishAll(url, ['a']);
  await publishAll(url, ['b'], { topic: 'fleet/2' });
  expect([all.inlet.payloads, one.inlet.payloads]).toEqual([['a', 'b'], ['b']]);
});

test('a port in use names the setting that fixes it', async () => {
  const { port } = await address();
  const squatter = createServer().listen(port, '127.0.0.1');
  await once(squatter, 'listening');
  await expect(startSource({}, { port })).rejects.toMatchObject({
    code: 'LISTEN_FAILED',
    message: expect.stringMatching(/port is in use.*broker: \{ port/s),
  });
  await once(squatter.close(), 'close');
  expect((await startSource({}, { port })).inlet.up).toBe(true);
});
