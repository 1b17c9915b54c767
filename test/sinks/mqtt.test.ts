/** The MQTT sink behind the real delivery, against a broker that each test scripts. */
import { once } from 'node:events';
import { createServer } from 'node:net';
import { generate, parser } from 'mqtt-packet';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { Delivery } from '../../src/runtime/io/delivery.js';
import { ByteWriter } from '../../src/storage/byte-writer.js';
import { writeOutputRecord } from '../../src/storage/output-records.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { openStorage } from '../io/storage.js';
import { numbers } from '../mqtt/support.js';
import { context } from '../sources/support.js';
import { createMqttSink } from '../support/connectors.js';
import { until } from '../support/scratch.js';
import { slowLink } from '../support/slow-link.js';

type Answer = { puback: number } | { disconnect: number } | 'hang up' | 'nothing' | undefined;

async function scriptedBroker(answer: (payload: string, packet) => Answer = () => undefined, properties = {}) {
  const seen = { port: 0, accepted: [], connections: 0, pings: 0 };
  const server = createServer({ noDelay: true }, (socket) => {
    seen.connections++;
    let protocolVersion = 5;
    const send = (packet) => socket.write(generate(packet, { protocolVersion }));
    const packets = parser().on('packet', (packet) => {
      if (!socket.writable) return;
      if (packet.cmd === 'connect') {
        protocolVersion = packet.protocolVersion;
        send({ cmd: 'connack', reasonCode: 0, returnCode: 0, properties });
      } else if (packet.cmd === 'pingreq') {
        seen.pings++;
        send({ cmd: 'pingresp' });
      } else if (packet.cmd === 'publish') {
        const how = answer(String(packet.payload), packet) ?? { puback: 0 };
        if (how === 'nothing') return;
        if (how.puback === 0) seen.accepted.push(String(packet.payload));
        if (how.disconnect) send({ cmd: 'disconnect', reasonCode: how.disconnect });
        if (how.puback === undefined) socket.end();
        else if (packet.qos > 0) send({ cmd: 'puback', messageId: packet.messageId, reasonCode: how.puback });
      }
    });
    socket.on('data', (bytes) => packets.parse(bytes)).on('error', () => {});
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  seen.port = server.address().port;
  return seen;
}

async function deliver({ port }, payloads: string[], settings = {}) {
  const outbox = await (await openStorage()).outbox('out');
  const out = new ByteWriter();
  for (const [at, payload] of payloads.entries()) writeOutputRecord(out, `${at}`, 'fleet/1', payload);
  outbox.append(1, { count: payloads.length, bytes: out.bytes() });
  const spec = { type: 'mqtt', url: `mqtt://127.0.0.1:${port}`, qos: 1, retain: false, keepalive: 30_000, ...settings };
  const [letters, warn] = [[], vi.fn()];
  const log = { ...silentLogger, warn };
  const keep = async (rejections) => void letters.push(...rejections.map((it) => [`${it.record.payload}`, it.error]));
  const delivery = new Delivery({ outbox, open: () => createMqttSink(spec, { ...context, log }), keep, log });
  onTestFinished(() => delivery.stop(0));
  const delivered = () => until(() => outbox.cursor.delivered === payloads.length);
  return { delivery, letters, warnings: () => JSON.stringify(warn.mock.calls), delivered };
}

const without = (payloads: string[], ...bad: string[]) => payloads.filter((payload) => !bad.includes(payload));

describe('one record that the broker will not take', () => {
  test.each([
    [{ disconnect: 0x99 }, {}, /payload format invalid/i],
    [{ disconnect: 0x87 }, {}, /not authorized/i],
    [{ disconnect: 0x95 }, { qos: 0 }, /too large/i],
    ['hang up', { version: '3.1.1' }, /closed the connection/],
    [{ puback: 0x87 }, {}, /Not authorized/],
    [{ puback: 0x83 }, {}, /Implementation specific/],
  ])('by %j, with %j, is a dead letter, and the rest arrive in order', async (answer, settings, cause) => {
    const broker = await scriptedBroker((payload) => (payload === '70' ? answer : undefined));
    const { delivered, letters } = await deliver(broker, numbers(200), settings);
    await delivered();
    expect(letters).toEqual([['70', expect.stringMatching(cause)]]);
    // At QoS 0 nothing says which of those before it arrived.
    expect(settings.qos === 0 ? [...new Set(broker.accepted)] : broker.accepted).toEqual(without(numbers(200), '70'));
  });

  test('is not blamed when the broker hangs up once, or says that it is going away', async () => {
    const answers: Answer[] = ['hang up', ...Array(3).fill({ disconnect: 0x8b })];
    const broker = await scriptedBroker((payload) => (payload === '5' ? answers.shift() : undefined));
    const { delivered, letters } = await deliver(broker, numbers(10));
    await delivered();
    expect([broker.accepted, letters]).toEqual([numbers(10), []]);
  });
});

test.each([{ puback: 0x87 }, { disconnect: 0x87 }])('a broker that answers %j to all is down', async (refusal) => {
  let [mending, mended] = [false, false];
  const broker = await scriptedBroker((payload) => {
    mended ||= mending && payload === '0';
    return mended ? undefined : refusal;
  });
  const { delivery, delivered, letters } = await deliver(broker, numbers(100));
  await until(() => /refuses every record.*not authorized/i.test(delivery.problem));
  mending = true;
  await delivered();
  expect([broker.accepted, letters]).toEqual([numbers(100), []]);
});

test.each([
  [false, ['0', '2', '3', '1']],
  [true, ['0', '2', '3', '1', '2', '3']],
])('a record whose PUBACK never comes is reported and sent again (retain: %s)', async (retain, accepted) => {
  const answers: Answer[] = ['nothing'];
  const broker = await scriptedBroker((payload) => (payload === '1' ? answers.shift() : undefined));
  const { delivered, warnings, letters } = await deliver(broker, numbers(4), { keepalive: 1000, retain });
  await delivered();
  expect([broker.accepted, letters]).toEqual([accepted, []]);
  expect(warnings()).toContain('a message was not acknowledged within 1 s');
});

test('a quota slows it down on the same connection, with no repeat and in order', async () => {
  let tokens = 300;
  const broker = await scriptedBroker(() => {
    if (tokens-- > 0) return undefined;
    if (tokens === -1) setTimeout(() => (tokens = 300), 200);
    return { puback: 0x97 };
  });
  const { delivered, letters } = await deliver(broker, numbers(1000));
  await delivered();
  expect([broker.accepted, broker.connections, letters]).toEqual([numbers(1000), 1, []]);
});

test('a quota that stays used up shows as the problem', async () => {
  const broker = await scriptedBroker(() => ({ puback: 0x97 }));
  const { delivery, letters } = await deliver(broker, numbers(10));
  expect(await until(() => delivery.problem)).toMatch(/refused "fleet\/1": Quota exceeded/);
  expect([broker.connections, letters]).toEqual([1, []]);
});

test('it keeps to Maximum QoS and Retain Available, and says so', async () => {
  const broker = await scriptedBroker(
    (_payload, { qos, retain }) => (qos > 0 || retain ? { disconnect: retain ? 0x9a : 0x9b } : undefined),
    { maximumQoS: 0, retainAvailable: false },
  );
  const { delivered, warnings } = await deliver(broker, numbers(3000), { retain: true });
  await delivered();
  expect([broker.accepted, broker.connections]).toEqual([numbers(3000), 1]);
  expect(warnings()).toMatch(/only QoS 0.*not retained/);
});

test.each([0, 1])('a slow link that takes longer than the keepalive to drain is kept (QoS %i)', async (qos) => {
  const broker = await scriptedBroker();
  const link = await slowLink(broker.port, { bytesPerSecond: 100_000 });
  const payloads = numbers(250).map((n) => n.padEnd(1000));
  const { delivered, warnings } = await deliver(link, payloads, { keepalive: 1000, qos });
  await delivered();
  expect([broker.accepted, broker.connections, warnings()]).toEqual([payloads, 1, '[]']);
});

test("an idle connection is pinged at the broker's Server Keep Alive", async () => {
  const broker = await scriptedBroker(undefined, { serverKeepAlive: 1 });
  await deliver(broker, ['0'], { keepalive: 3_600_000 });
  await until(() => broker.pings >= 2);
  expect(broker.connections).toBe(1);
});
