import { once } from 'node:events';
import { connect } from 'node:net';
import { generate, parser } from 'mqtt-packet';
import { onTestFinished } from 'vitest';
import { silentLogger } from '../../src/telemetry/logger.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { createMqttSink, createMqttSource } from '../support/connectors.js';
import { freePort, until } from '../support/scratch.js';
import { FakeInlet } from './support.js';

export function warningLog() {
  const warnings = [];
  const log = { ...silentLogger, warn: (_fields, message) => warnings.push(message), child: () => log };
  return { log, warnings };
}

/** A broker with a source on `fleet/#` and a sink on `out/…`, and no runtime behind them. */
export async function startBroker({
  users = undefined,
  dataDir = undefined,
  port = 0,
  retain = false,
  sourceLate = false,
} = {}) {
  const broker = { port: port || (await freePort()), users };
  const text = JSON.stringify({
    broker,
    sources: { in: { type: 'mqtt', topic: 'fleet/#' } },
    sinks: { out: { from: 'in', type: 'mqtt', topic: 'out/{vehicle}', retain } },
  });
  const { spec } = parseWorkflow(text, { file: 'w.json' });
  const { log, warnings } = warningLog();
  const context = { workflow: 'w', instanceId: 'test', broker: spec.broker, currentSpec: () => spec, dataDir, log };
  const inlet = new FakeInlet();
  const source = createMqttSource(spec.sources.in, { ...context, name: 'in' });
  const sink = createMqttSink(spec.sinks.out, { ...context, name: 'out' });
  const stop = async () => {
    await source.stop();
    await sink.close();
  };
  onTestFinished(stop);
  if (!sourceLate) await source.start(inlet);
  await sink.open(undefined);
  return { port: broker.port, url: `mqtt://127.0.0.1:${broker.port}`, inlet, source, sink, warnings, stop };
}

/** A client that sends exactly the packets that a test gives it, and answers nothing by itself. */
export async function scriptedClient(port, options = {}) {
  const { protocolVersion = 5 } = options;
  const socket = connect(port, '127.0.0.1').on('error', () => {});
  onTestFinished(() => void socket.destroy());
  const packets = [];
  const reader = parser({ protocolVersion }).on('packet', (packet) => packets.push(packet));
  socket.on('data', (chunk) => reader.parse(chunk));
  const of = (cmd) => packets.filter((packet) => packet.cmd === cmd);
  const send = (...given) => socket.write(Buffer.concat(given.map((packet) => generate(packet, { protocolVersion }))));
  const ask = async (packet, answer) => {
    const before = of(answer).length;
    send(packet);
    return until(() => of(answer)[before], answer);
  };
  const closed = new Promise((resolve) => socket.once('close', resolve));
  await once(socket, 'connect');
  const protocolId = protocolVersion === 3 ? 'MQIsdp' : 'MQTT';
  const connack = await ask({ cmd: 'connect', clientId: 'c', protocolId, ...options, protocolVersion }, 'connack');
  return {
    socket,
    connack,
    closed,
    of,
    send,
    ask,
    payloads: () => of('publish').map(({ payload }) => String(payload)),
    publish: (topic, payload, more = {}) =>
      ask({ cmd: 'publish', topic, payload, qos: 1, messageId: 1, ...more }, 'puback'),
    subscribe: async (topic, more = {}) =>
      (await ask({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic, qos: 1, ...more }] }, 'suback')).granted[0],
    /** A ping's answer follows all that the broker had sent. */
    ping: () => ask({ cmd: 'pingreq' }, 'pingresp'),
    leave: () => {
      send({ cmd: 'disconnect' });
      return closed;
    },
  };
}

export const LASTING = { clean: false, properties: { sessionExpiryInterval: 3600 } };
