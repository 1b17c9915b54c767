import { once } from 'node:events';
import { createServer } from 'node:net';
import { generate, parser } from 'mqtt-packet';
import { expect, onTestFinished, test } from 'vitest';
import { silentLogger } from '../../src/telemetry/logger.js';
import { until } from '../support/scratch.js';
import { FakeInlet, numbers, startSource, subscribedSource } from './support.js';

/** A broker that answers what it must, notes what it is sent, and publishes only when told to. */
async function scriptedBroker() {
  const broker = {
    url: '',
    connack: { sessionPresent: false } as object,
    hangUps: 0,
    seen: [],
    hangUp: () => {},
    publish: (_packet: object) => {},
    connected: () => {},
    all: (cmd: string) => broker.seen.filter((packet) => packet.cmd === cmd),
  };
  const server = createServer({ noDelay: true }, (socket) => {
    let protocolVersion = 5;
    const send = (packet) => socket.write(generate(packet, { protocolVersion }));
    const packets = parser().on('packet', (packet) => {
      const { cmd, messageId } = packet;
      broker.seen.push(packet);
      if (cmd === 'connect') {
        if (broker.hangUps-- > 0) return socket.destroy();
        ({ protocolVersion } = packet);
        broker.hangUp = () => socket.destroy();
        broker.publish = (fields) => send({ cmd: 'publish', topic: 'fleet/1', qos: 1, ...fields });
        send({ cmd: 'connack', returnCode: 0, reasonCode: 0, ...broker.connack });
        broker.connack = { ...broker.connack, sessionPresent: true };
        broker.connected();
      }
      if (cmd === 'subscribe') send({ cmd: 'suback', messageId, granted: [1] });
      if (cmd === 'unsubscribe') send({ cmd: 'unsuback', messageId, granted: [0] });
      if (cmd === 'pingreq') send({ cmd: 'pingresp' });
      if (cmd === 'disconnect') socket.end();
    });
    socket.on('data', (bytes) => packets.parse(bytes)).on('error', () => {});
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  broker.url = `mqtt://127.0.0.1:${server.address().port}`;
  return broker;
}

function recordingLog() {
  const warnings: string[] = [];
  return { warnings, log: { ...silentLogger, warn: (_fields, message) => warnings.push(message) } };
}

test.each([
  ['the same topics', ['fleet/{vehicle}']],
  ['wider topics', ['fleet/#']],
])('a resumed 3.1.1 session with %s takes queued messages that have RETAIN set', async (_name, topic) => {
  const broker = await scriptedBroker();
  const spec = { url: broker.url, version: '3.1.1' };
  const { source, inlet } = await subscribedSource(spec);
  await source.stop();
  const queue = (from: number) => {
    for (const payload of numbers(100, from)) broker.publish({ payload, messageId: +payload + 1, retain: true });
  };
  broker.connected = () => queue(0);
  await subscribedSource({ ...spec, topic }, {}, inlet);
  queue(100);
  await until(() => broker.all('puback').length === 200);
  expect(inlet.payloads).toEqual(numbers(200));
});

test('a resumed 3.1.1 session that stays silent is subscribed again, without its retained messages', async () => {
  const broker = await scriptedBroker();
  const spec = { url: broker.url, version: '3.1.1' };
  const { source, inlet } = await subscribedSource(spec);
  await source.stop();
  await subscribedSource(spec, {}, inlet);
  await until(() => broker.all('subscribe').length === 2);
  broker.publish({ payload: 'kept', messageId: 1, retain: true });
  broker.publish({ payload: 'live', messageId: 2 });
  await until(() => broker.all('puback').length === 2);
  expect(inlet.payloads).toEqual(['live']);
});

test('a packet that follows an answered ping is new, though it equals the last and has DUP set', async () => {
  const broker = await scriptedBroker();
  const { inlet } = await subscribedSource({ url: broker.url, keepalive: 1000 });
  const sendAgain = async () => {
    const acknowledged = broker.all('puback').length;
    broker.connected = () => broker.publish({ payload: 'open', messageId: 1, dup: true });
    broker.hangUp();
    await until(() => broker.all('puback').length > acknowledged);
  };
  const sync = inlet.block();
  broker.publish({ payload: 'open', messageId: 1 });
  await inlet.received(1);
  const again = sendAgain();
  await until(() => !inlet.up);
  sync();
  await again;
  expect(inlet.payloads).toEqual(['open']);
  const pings = broker.all('pingreq').length;
  await until(() => broker.all('pingreq').length >= pings + 2);
  await sendAgain();
  expect(inlet.payloads).toEqual(['open', 'open']);
});

test('a session that the broker keeps for less long than asked is reported', async () => {
  const broker = await scriptedBroker();
  broker.connack = { sessionPresent: false, properties: { sessionExpiryInterval: 10 } };
  const { warnings, log } = recordingLog();
  const { inlet } = await subscribedSource({ url: broker.url }, { log });
  expect(inlet.problems).toEqual([expect.stringMatching(/keeps the session for only 10 s, and not 60 s/)]);
  expect(warnings).toEqual([expect.stringMatching(/grants less/)]);
});

test.each(['3.1.1', '5'])('a session that is lost during a stop is reported and made again on %s', async (version) => {
  const broker = await scriptedBroker();
  const { warnings, log } = recordingLog();
  const inlet = new FakeInlet();
  const run = async () => (await subscribedSource({ url: broker.url, version }, { log }, inlet)).source.stop();
  await run();
  await run();
  expect(warnings).toEqual([]);
  broker.connack = { sessionPresent: false };
  broker.seen.length = 0;
  await run();
  expect(warnings).toEqual([expect.stringMatching(/lost the session/)]);
  expect(broker.all('subscribe')).toHaveLength(1);
});

test("EMQX's $queue/ is no part of the topics that it brings", async () => {
  const broker = await scriptedBroker();
  broker.connack = { sessionPresent: true };
  const { inlet } = await subscribedSource({ url: broker.url, topic: ['$queue/fleet/{vehicle}'] });
  broker.publish({ payload: 'a', messageId: 1 });
  await inlet.received(1);
  expect(broker.all('subscribe')[0].subscriptions[0].topic).toBe('$queue/fleet/+');
  expect(inlet.messages).toEqual([{ topic: 'fleet/1', payload: 'a', retained: false, fault: undefined }]);
});

test('a lasting session is on MQTT 5 though its broker hung up as it started', async () => {
  const broker = await scriptedBroker();
  broker.hangUps = 1;
  const { inlet } = await startSource({ url: broker.url });
  await until(() => inlet.up);
  expect(broker.all('connect').map(({ protocolVersion }) => protocolVersion)).toEqual([5, 4, 5]);
});
