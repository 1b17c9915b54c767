import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { Aedes } from 'aedes';
import { expect, onTestFinished, test } from 'vitest';
import { freePort, scratch, until } from '../support/scratch.js';
import { numbers, openSink, publishAll, records, startSource, subscribedSource } from './support.js';

async function outsideBroker(options = {}, port = 0) {
  const aedes = await Aedes.createBroker(options);
  const server = createServer({ noDelay: true }, aedes.handle).listen(port, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => aedes.close(() => server.close()));
  const seen = { acks: 0, pings: 0, clients: [] };
  aedes.on('ack', () => seen.acks++);
  aedes.on('ping', () => seen.pings++);
  aedes.on('client', (client) => seen.clients.push(client));
  return { seen, url: `mqtt://127.0.0.1:${server.address().port}` };
}

test('sink and source fall back to 3.1.1 and keep order', async () => {
  const { url } = await outsideBroker();
  const { inlet } = await subscribedSource({ url });
  await (await openSink({ url })).write(records(numbers(3000)));
  await inlet.received(3000);
  expect(inlet.payloads).toEqual(numbers(3000));
  await expect(openSink({ url, version: '5' })).rejects.toThrow(/protocol version/i);
});

test('acknowledgements wait for the sync while the connection stays up', async () => {
  const { url, seen } = await outsideBroker();
  const { inlet } = await subscribedSource({ url, keepalive: 1000 });
  const sync = inlet.block();
  await publishAll(url, numbers(100));
  await inlet.received(100);
  await until(() => seen.pings >= 3);
  expect([inlet.messages.length, seen.acks, inlet.problems]).toEqual([100, 0, []]);
  sync();
  await until(() => seen.acks === 100);
});

test('QoS 0 is left unread under push-back, without losing the connection', async () => {
  const { url, seen } = await outsideBroker();
  const { inlet } = await subscribedSource({ url, qos: 0, keepalive: 2000 });
  const sync = inlet.block();
  const published = publishAll(url, Array(40).fill('x'.repeat(1 << 20)));
  await inlet.received(16);
  const before = seen.pings;
  await until(() => seen.pings >= before + 4 || inlet.problems.length > 0);
  expect(inlet.messages.length).toBeLessThan(20);
  sync();
  await Promise.all([published, inlet.received(40)]);
  expect(inlet.problems).toEqual([]);
});

test('a source waits for a broker that is not yet there', async () => {
  const port = await freePort();
  const { inlet } = await startSource({ url: `mqtt://127.0.0.1:${port}` });
  expect(await until(() => inlet.problems[0])).toMatch(/ECONNREFUSED/);
  await outsideBroker({}, port);
  await until(() => inlet.up);
});

test('a failed sync leaves the message with the broker', async () => {
  const { url, seen } = await outsideBroker();
  const { inlet } = await subscribedSource({ url });
  inlet.failure = new Error('disk full');
  await publishAll(url, ['a']);
  expect(await until(() => inlet.problems[0])).toMatch(/disk full/);
  expect(seen.acks).toBe(0);
  inlet.failure = undefined;
  await until(() => seen.acks === 1);
});

test('a refused subscription is reported', async () => {
  const { url } = await outsideBroker({ authorizeSubscribe: (_client, _subscription, done) => done(null, null) });
  await expect(subscribedSource({ url })).rejects.toThrow(/refused the subscription to "fleet\/\+"/);
});

test('a removed topic is unsubscribed, and what was queued for it is marked as a fault', async () => {
  const { url } = await outsideBroker();
  const { source, inlet } = await subscribedSource({ url });
  await source.stop();
  await publishAll(url, ['queued']);
  await subscribedSource({ url, topic: ['buses/#'] }, {}, inlet);
  await publishAll(url, ['old']);
  await publishAll(url, ['new'], { topic: 'buses/1' });
  await inlet.received(2);
  expect(inlet.payloads).toEqual(['queued', 'new']);
  expect(inlet.messages.map(({ fault }) => fault)).toEqual([expect.stringMatching(/clientId/), undefined]);
});

test('settings that no retry can mend fail the start, and do not show the password', async () => {
  const ca = join(scratch({ 'ca.der': 'binary' }), 'ca.der');
  for (const [spec, message] of [
    [{ url: 'http://me:secret@127.0.0.1' }, /^(?!.*secret).*URL is not valid/s],
    [{ url: 'mqtt://me:secret@127.0.0.1:1', tls: { ca } }, /mqtt:\/\/127.0.0.1:1 is not encrypted/],
    [{ url: 'mqtts://127.0.0.1:1', tls: { ca } }, /ca\.der, is not a PEM file/],
    [{ url: 'mqtts://127.0.0.1:1', tls: { ca: `${ca}.gone` } }, /ENOENT.*ca\.der\.gone/],
  ]) {
    await expect(startSource(spec)).rejects.toThrow(message);
  }
});

test('closing a sink settles a write that the broker never answers', async () => {
  const offered = [];
  const { url } = await outsideBroker({ authorizePublish: (_client, packet) => offered.push(packet) });
  const sink = await openSink({ url });
  const outcome = expect(sink.write(records(numbers(2000)))).rejects.toMatchObject({ code: 'SINK_FAILED' });
  await until(() => offered.length > 0);
  await Promise.all([sink.close(), outcome]);
  expect(offered.length).toBeLessThanOrEqual(1024);
});
