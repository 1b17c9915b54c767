import { connect } from 'node:net';
import fc from 'fast-check';
import { generate } from 'mqtt-packet';
import { expect, onTestFinished, test, vi } from 'vitest';
import { FilterTree } from '../../src/mqtt/broker/sessions.js';
import { covers, topicMatcher } from '../../src/workflow/topics.js';
import { scratch, until } from '../support/scratch.js';
import { LASTING, scriptedClient, startBroker } from './embedded-support.js';
import { numbers, plainClient, records } from './support.js';

/** The broker counts time by one interval. */
function countSeconds() {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
  onTestFinished(() => void vi.useRealTimers());
  return (seconds) => vi.advanceTimersByTime(seconds * 1000);
}

test.each([3, 4, 5])('protocol level %i publishes and subscribes at each QoS', async (protocolVersion) => {
  const { url, inlet, warnings } = await startBroker();
  const options = { protocolVersion, protocolId: protocolVersion === 3 ? 'MQIsdp' : 'MQTT' };
  const [watcher, { client }] = [await plainClient(url, options), await plainClient(url, options)];
  await watcher.client.subscribeAsync(['fleet/+', '#'], { qos: 2 });
  for (const qos of [0, 1, 2]) await client.publishAsync('fleet/1', String(qos), { qos });
  await until(() => watcher.seen.packets.length >= 3);
  await watcher.client.unsubscribeAsync(['fleet/+', '#']);
  await client.publishAsync('fleet/1', '3', { qos: 1 });
  await watcher.client.publishAsync('elsewhere', '', { qos: 1 });
  expect([inlet.payloads, watcher.payloads(), warnings]).toEqual([numbers(4), numbers(3), []]);
});

test('MQTT 5 properties reach subscribers, and a sink gives each record its id', async () => {
  const { port, sink } = await startBroker();
  const watcher = await scriptedClient(port, { clientId: '' });
  expect(watcher.connack.properties.assignedClientIdentifier).toMatch(/.{16}/);
  await watcher.subscribe('#');
  const properties = {
    contentType: 'text/plain',
    correlationData: Buffer.from('c'),
    userProperties: { a: ['1', '2'] },
  };
  await (await scriptedClient(port)).publish('fleet/1', 'x', { properties });
  await sink.write(records(['y'], 'out/1'));
  await watcher.ping();
  expect(watcher.of('publish').map((packet) => packet.properties)).toEqual([
    properties,
    { userProperties: { id: 'id-y' } },
  ]);
});

test("a subscriber's Receive Maximum and Maximum Packet Size hold", async () => {
  const { port, warnings } = await startBroker();
  const watcher = await scriptedClient(port, {
    clientId: 'w',
    properties: { receiveMaximum: 2, maximumPacketSize: 99 },
  });
  await watcher.subscribe('#');
  const sender = await scriptedClient(port);
  for (const payload of ['0', 'x'.repeat(100), '1', '2', '3']) await sender.publish('fleet/1', payload);
  await watcher.ping();
  expect(watcher.payloads()).toEqual(['0', '1']);
  watcher.send({ cmd: 'puback', messageId: watcher.of('publish')[0].messageId });
  await watcher.ping();
  expect(watcher.payloads()).toEqual(['0', '1', '2']);
  expect(warnings).toEqual([expect.stringContaining('Maximum Packet Size')]);
});

test('No Local and the options for retained messages hold', async () => {
  const { port } = await startBroker();
  const client = await scriptedClient(port);
  await client.publish('a', 'kept', { retain: true });
  await client.publish('b', 'cleared', { retain: true });
  await client.publish('b', '', { retain: true });
  await client.subscribe('#', { rh: 2, nl: true });
  await client.publish('c', 'own');
  await client.subscribe('+', { rh: 1, rap: true });
  await client.subscribe('+', { rh: 1, rap: true });
  await client.publish('d', 'live', { retain: true });
  await client.ping();
  expect(client.of('publish').map(({ payload, retain }) => `${payload} ${retain}`)).toEqual(['kept true', 'live true']);
});

test('an oversized MQTT 5 message is acknowledged as a dead letter', async () => {
  const { port, inlet } = await startBroker();
  const client = await scriptedClient(port);
  await client.publish('fleet/1', Buffer.alloc(17 << 20, 'x'), { properties: { contentType: 'text/plain' } });
  expect(inlet.messages).toMatchObject([{ payload: 'x'.repeat(1024), fault: expect.stringContaining('16 MiB') }]);
});

test('QoS 2 sent again before its release is stored once, and an unknown release is completed', async () => {
  const { port, inlet } = await startBroker();
  const client = await scriptedClient(port);
  const publish = { cmd: 'publish', topic: 'fleet/1', payload: 'x', qos: 2, messageId: 7 };
  await client.ask(publish, 'pubrec');
  await client.ask({ ...publish, dup: true }, 'pubrec');
  await client.ask({ cmd: 'pubrel', messageId: 7 }, 'pubcomp');
  expect(inlet.payloads).toEqual(['x']);
  await client.ask(publish, 'pubrec');
  expect(inlet.payloads).toEqual(['x', 'x']);
  expect(await client.ask({ cmd: 'pubrel', messageId: 9 }, 'pubcomp')).toMatchObject({ messageId: 9, reasonCode: 0 });
});

const publish = { cmd: 'publish', topic: 'fleet/1', payload: 'x', qos: 0 };

test.each([
  [{ ...publish, topic: 'fleet/+' }, 0x90, 'which is not a topic'],
  [{ ...publish, properties: { topicAlias: 1 } }, 0x94, 'topic aliases'],
  [{ ...publish, properties: { contentType: ['a', 'b'] } }, 0x81, 'malformed properties'],
  [{ cmd: 'connect', clientId: 'c', protocolVersion: 5 }, 0x82, 'CONNECT out of turn'],
])('a client that sends %j is told why it is disconnected', async (packet, reasonCode, cause) => {
  const { port, warnings, inlet } = await startBroker();
  const client = await scriptedClient(port);
  expect(await client.ask(packet, 'disconnect')).toMatchObject({ reasonCode });
  await client.closed;
  expect([warnings, inlet.messages]).toEqual([[expect.stringContaining(cause)], []]);
});

test.each([
  ['GET / HTTP/1.1\r\n\r\n', '', 'does not start with an MQTT CONNECT'],
  ['\x10\x0d\0\x04MQTT\x06\x02\0\0\0\x01c', '20020001', 'protocol version'],
  ['\x10\x0c\0\x04MQTT\x04\0\0\0\0\0', '20020002', 'has no client id'],
])('a connection that starts with %j is refused in the log', async (bytes, answer, cause) => {
  const { port, warnings } = await startBroker();
  const socket = connect(port, '127.0.0.1');
  socket.write(bytes, 'latin1');
  expect(Buffer.concat(await socket.toArray()).toString('hex')).toBe(answer);
  expect(warnings).toEqual([expect.stringContaining(cause)]);
});

test('a shared subscription is refused, to the client and in the log', async () => {
  const { port, warnings } = await startBroker();
  expect(await (await scriptedClient(port)).subscribe('$share/g/out/#')).toBe(0x9e);
  expect(await (await scriptedClient(port, { protocolVersion: 4 })).subscribe('$share/g/out/#')).toBe(0x80);
  expect(warnings).toEqual([expect.stringContaining('refused a subscription to "$share/g/out/#"')]);
});

test('a will is published when its client falls silent, and not when it says goodbye or the broker stops', async () => {
  const pass = countSeconds();
  const { port, inlet, stop } = await startBroker();
  const withWill = (clientId, more = {}) =>
    scriptedClient(port, { clientId, will: { topic: 'fleet/gone', payload: clientId }, ...more });
  await (await withWill('polite')).leave();
  await withWill('staying');
  const silent = await withWill('silent', { keepalive: 10 });
  pass(15);
  await silent.ping();
  pass(17);
  await silent.closed;
  await inlet.received(1);
  await stop();
  expect([inlet.payloads, silent.of('disconnect')[0].reasonCode]).toEqual([['silent'], 0x8d]);
});

test('a delayed will waits for its client to come back, and a session ends at its expiry', async () => {
  const pass = countSeconds();
  const { port, inlet } = await startBroker();
  const will = { topic: 'fleet/gone', payload: 'x', properties: { willDelayInterval: 60 } };
  const visit = async (seconds) => {
    const client = await scriptedClient(port, { ...LASTING, will });
    client.send({ cmd: 'disconnect', reasonCode: 4 });
    await client.closed;
    pass(seconds);
    await (await scriptedClient(port, { clientId: 'other' })).publish('elsewhere', '');
    return [client.connack.sessionPresent, inlet.messages.length];
  };
  expect([await visit(59), await visit(61), await visit(3601), await visit(0)]).toEqual([
    [false, 0],
    [true, 1],
    [true, 2],
    [false, 2],
  ]);
});

test('a client that is not read for a full journal keeps its connection', async () => {
  const pass = countSeconds();
  const { port, inlet } = await startBroker();
  const sync = inlet.block();
  const client = await scriptedClient(port, { keepalive: 10 });
  client.send({ ...publish, payload: Buffer.alloc(9 << 20) });
  await inlet.received(1);
  pass(20);
  await until(() => client.of('pingresp').length === 4);
  sync();
  expect(await client.publish('fleet/1', 'x')).toMatchObject({ reasonCode: 0 });
});

test('a subscriber that takes nothing holds a sink up only briefly, and a slow one loses nothing', async () => {
  const pass = countSeconds();
  const { port, sink } = await startBroker();
  const slow = await scriptedClient(port, { properties: { receiveMaximum: 1 } });
  await slow.subscribe('out/#');
  let done = false;
  const written = sink.write(records(numbers(3), 'out/1')).then(() => {
    done = true;
  });
  await until(() => slow.of('publish')[0]);
  await slow.ping();
  expect(done).toBe(false);
  pass(3);
  await written;
  for (const at of [0, 1, 2])
    slow.send({ cmd: 'puback', messageId: (await until(() => slow.of('publish')[at])).messageId });
  expect(slow.payloads()).toEqual(numbers(3));
});

test('a port that a sink opened first, as in a cluster, loses nothing that is for the source', async () => {
  const { port, source, inlet } = await startBroker({ sourceLate: true });
  const client = await scriptedClient(port);
  client.send({ ...publish, payload: '0' }, { ...publish, payload: '1', qos: 1, messageId: 1 });
  await client.ping();
  expect(client.of('puback')).toEqual([]);
  await source.start(inlet);
  await until(() => client.of('puback')[0]);
  expect(inlet.payloads).toEqual(numbers(2));
});

test('mangled packets cost only their own connection', async () => {
  const { port } = await startBroker({ dataDir: scratch() });
  const watcher = await scriptedClient(port, { clientId: 'watcher', ...LASTING });
  await watcher.subscribe('#');
  const properties = { userProperties: { a: 'b' }, messageExpiryInterval: 99, correlationData: Buffer.from('c') };
  const sound = Buffer.concat(
    [
      { cmd: 'connect', clientId: 'c', protocolVersion: 5, ...LASTING, will: { topic: 'w', payload: 'x', properties } },
      { ...publish, qos: 2, messageId: 1, retain: true, properties },
      { cmd: 'pubrel', messageId: 1, reasonCode: 0 },
      { cmd: 'subscribe', messageId: 2, subscriptions: [{ topic: 'fleet/+', qos: 1 }] },
      { cmd: 'unsubscribe', messageId: 3, unsubscriptions: ['fleet/+'] },
    ].map((packet) => generate(packet, { protocolVersion: 5 })),
  );
  const edits = fc.array(fc.tuple(fc.nat(sound.length - 1), fc.nat(255)), { minLength: 1, maxLength: 3 });
  for (const sample of fc.sample(edits, { seed: 1, numRuns: 300 })) {
    const bytes = Buffer.from(sound);
    for (const [at, value] of sample) bytes[at] = value;
    await connect(port, '127.0.0.1').end(bytes).toArray();
  }
  const notText = await scriptedClient(port, { clientId: 'other' });
  const answer = await notText.ask({ ...publish, topic: Buffer.alloc(60_000, 0xff) }, 'disconnect');
  expect(answer.reasonCode).toBe(0x90);
  await (await scriptedClient(port)).publish('fleet/1', 'last');
  await until(() => watcher.payloads().includes('last'));
});

test('filters match and cover as the matcher of sources does', () => {
  const levels = (...names) => fc.array(fc.constantFrom(...names), { minLength: 1, maxLength: 3 });
  const filter = fc
    .tuple(levels('a', '', '$a', '+'), fc.constantFrom('', '/#', '#'))
    .map(([names, end]) => (end === '#' ? end : names.join('/') + end));
  const topics = ['a', 'b', '', '$a'].flatMap((x) => [
    x,
    ...['a', 'b', '', '$a'].flatMap((y) => [`${x}/${y}`, `${x}/${y}/a`, `${x}/${y}/b/b`]),
  ]);
  fc.assert(
    fc.property(filter, filter, filter, (one, other, removed) => {
      const tree = new FilterTree();
      for (const [key, text] of [one, other, removed].entries()) tree.set(text, key, text);
      tree.delete(removed, 2);
      for (const topic of topics) {
        const expected = [one, other].filter((text) => topicMatcher([text])(topic));
        expect(
          tree
            .match(topic)
            .map(([, text]) => text)
            .sort(),
        ).toEqual(expected.sort());
        expect(covers(one, topic)).toBe(expected.includes(one));
        if (covers(one, other) && expected.includes(other)) expect(expected).toContain(one);
      }
    }),
    { seed: 1, numRuns: 80 },
  );
});
