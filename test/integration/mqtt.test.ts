import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { describe, expect, onTestFinished, test } from 'vitest';
import { numbers, openSink, plainClient, publishAll, records, subscribedSource } from '../mqtt/support.js';
import { startMosquitto } from '../support/mosquitto.js';
import { scratch, until } from '../support/scratch.js';

async function mosquitto(options) {
  const broker = await startMosquitto(options);
  onTestFinished(() => broker.stop());
  return broker;
}

function certificate() {
  const folder = scratch();
  const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  const request = 'req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  execFileSync('openssl', [...request.split(' '), '-out', cert, '-keyout', key], { stdio: 'ignore' });
  return { cert, key };
}

async function expectRoundTrip(spec, count = 2000) {
  const { inlet } = await subscribedSource(spec);
  await (await openSink(spec)).write(records(numbers(count)));
  await inlet.received(count);
  expect(inlet.payloads).toEqual(numbers(count));
}

describe.each(['3.1.1', '5'])('MQTT %s', (version) => {
  test.each([0, 1])('a burst arrives once and in order at QoS %i', async (qos) => {
    await expectRoundTrip({ url: (await mosquitto()).url, version, qos }, 10_000);
  });

  test('what is published during a stop arrives afterwards, and a retained message only once', async () => {
    const { url } = await mosquitto();
    await (await plainClient(url)).client.publishAsync('fleet/9', 'kept', { qos: 1, retain: true });
    const first = await subscribedSource({ url, version });
    const published = publishAll(url, numbers(5000));
    await first.inlet.received(100);
    await first.source.stop();
    await published;
    await publishAll(url, numbers(100, 5000));
    const second = await subscribedSource({ url, version }, {}, first.inlet);
    await publishAll(url, ['last']);
    await until(() => second.inlet.payloads.includes('last'));
    expect(second.inlet.payloads).toEqual(['kept', ...numbers(5100), 'last']);
    expect(first.inlet.messages.slice(0, 2).map(({ retained }) => retained)).toEqual([true, false]);
  });

  test('what was not acknowledged comes again after the broker restarts, and is stored once', async () => {
    const broker = await mosquitto();
    const { inlet } = await subscribedSource({ url: broker.url, version });
    const sync = inlet.block();
    await publishAll(broker.url, numbers(500));
    const window = version === '5' ? 500 : 20;
    await inlet.received(window);
    expect(inlet.urgent).toBeGreaterThan(0);
    await broker.restart(() => until(() => !inlet.up));
    expect(inlet.messages).toHaveLength(window);
    sync();
    await publishAll(broker.url, ['500']);
    await until(() => inlet.payloads.includes('500'));
    expect(inlet.payloads).toEqual(numbers(501));
  });

  test('a password works from the URL or a setting, and a wrong one is reported but not shown', async () => {
    const { url } = await mosquitto({ users: { bus: 'p@ss:w/rd' } });
    const wrong = await subscribedSource({ url: url.replace('//', '//bus:guess@'), version }).catch(String);
    expect(wrong).toMatch(/not authorized/i);
    expect(wrong).not.toMatch(/guess/);
    await subscribedSource({ url, version, username: 'bus', password: 'p@ss:w/rd' }, { name: 'other' });
    await expectRoundTrip({ url: url.replace('//', '//bus:p%40ss%3Aw%2Frd@'), version }, 10);
  });
});

test('WebSocket', async () => {
  await expectRoundTrip({ url: (await mosquitto({ webSocket: true })).url });
});

test.each([false, true])('TLS checks the certificate (WebSocket: %s)', async (webSocket) => {
  const tls = certificate();
  const { url } = await mosquitto({ tls, webSocket });
  await expect(subscribedSource({ url }, { name: 'other' })).rejects.toThrow(/self.signed/);
  await expectRoundTrip({ url, tls: { ca: tls.cert } });
});

test.each([
  ['a WebSocket', { webSocket: true }, 65_000, 1000],
  ['TLS', { secure: true }, 65_000, 1000],
  ['a window of 100', {}, 100, 10],
])('pacing does not hold back a backlog that comes through %s', async (_, { webSocket, secure }, window, size) => {
  const tls = secure ? certificate() : undefined;
  const { url } = await mosquitto({ tls, webSocket, config: [`max_inflight_messages ${window}`] });
  const spec = { url, version: '3.1.1', ...(tls && { tls: { ca: tls.cert } }) };
  const { inlet } = await subscribedSource(spec);
  inlet.latency = 250;
  const payloads = numbers(20_000).map((number) => number.padEnd(size));
  const sink = await openSink(spec);
  // A burst shows that the broker's window is wide, and a trickle then starts the pacing.
  await sink.write(records(payloads.slice(0, 200)));
  for (let sent = 200; sent < 1000; sent += 10) await sink.write(records(payloads.slice(sent, sent + 10)));
  await sink.write(records(payloads.slice(1000)));
  await inlet.received(payloads.length);
  expect(inlet.payloads).toEqual(payloads);
});

test('a client certificate, in files as Windows saves them', async () => {
  const [server, client] = [certificate(), certificate()];
  const { url } = await mosquitto({ tls: { ...server, ca: client.cert } });
  const tls = { ca: server.cert, ...client };
  for (const file of Object.values(tls)) {
    writeFileSync(file, `\ufeff${readFileSync(file, 'utf8').replaceAll('\n', '\r\n')}`);
  }
  await expectRoundTrip({ url, tls }, 10);
});

test.each([
  ['once, as it starts', (_level, count) => count === 1, 'id-7'],
  ['on MQTT 5 every time', (level) => level === 5, undefined],
])('a sink takes the newest version that works with a broker that hangs up %s', async (_, hangsUp, id) => {
  const { url, port } = await mosquitto();
  let count = 0;
  const front = createServer((near) =>
    near.once('data', (hello) => {
      if (hangsUp(hello[hello.indexOf('MQTT') + 4], ++count)) return near.destroy();
      const far = connect(port, '127.0.0.1');
      far.write(hello);
      pipeline(near, far, near, () => {});
    }),
  );
  await once(front.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void front.close());
  const { client, seen } = await plainClient(url, { protocolVersion: 5 });
  await client.subscribeAsync('#', { qos: 1 });
  await (await openSink({ url: `mqtt://127.0.0.1:${front.address().port}` })).write(records(['7']));
  const { payload, properties } = await until(() => seen.packets[0]);
  expect([String(payload), properties?.userProperties?.id]).toEqual(['7', id]);
});

test('a sink sends record ids and keeps within the Receive Maximum', async () => {
  const { url } = await mosquitto({ config: ['max_inflight_messages 2'] });
  const watcher = await plainClient(url, { protocolVersion: 5 });
  await watcher.client.subscribeAsync('#');
  await (await openSink({ url })).write(records(numbers(300)));
  await until(() => watcher.seen.packets.length >= 300);
  const ids = watcher.seen.packets.map(({ properties }) => properties.userProperties.id);
  expect(ids).toEqual(numbers(300).map((n) => `id-${n}`));
});

test('a write names a record that the broker refuses, outlasts its restart, and fails while it is gone', async () => {
  const broker = await mosquitto({ acl: 'topic readwrite fleet/#\n' });
  const refused = await openSink({ url: broker.url });
  const causes = [];
  await refused.write(records(['a'], 'closed'), { reject: (_, cause) => causes.push(cause), settled: async () => {} });
  expect(causes).toEqual([expect.stringMatching(/refused "closed".*Not authorized/)]);
  const sink = await openSink({ url: broker.url }, { name: 'other' });
  await broker.restart();
  await sink.write(records(['a']));
  await broker.restart(() => expect(sink.write(records(['b']))).rejects.toThrow(/Cannot connect/));
});
