import mqtt from 'mqtt';
import { expect, onTestFinished } from 'vitest';
import { connectPublisher } from '../../src/mqtt/publisher.js';
import { Senders } from '../../src/runtime/io/once/redelivery.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { createMqttSink, createMqttSource } from '../support/connectors.js';
import { until } from '../support/scratch.js';

/** A journal in memory whose syncs the test can hold up. */
export class FakeInlet {
  messages = [];
  problems = [];
  up = false;
  urgent = 0;
  latency = 8;
  failure;
  position;
  /** What a restart would be given. */
  storedPosition;
  note;
  #senders = new Senders(new Map(), () => {});
  #gate = Promise.resolve();

  get payloads() {
    return this.messages.map(({ payload }) => payload);
  }

  append({ topic, payload, retained = false, fault }) {
    this.messages.push({ topic: String(topic), payload: String(payload), retained, fault });
  }

  appendOnce(_id, message) {
    this.append(message);
  }

  sender(name, resumed) {
    return this.#senders.open(name, resumed, (message) => {
      this.append(message);
      return true;
    });
  }

  reached(position) {
    this.position = position;
  }

  async stored(withinMs = 0) {
    const { position } = this;
    this.#senders.save();
    if (withinMs < Infinity) this.urgent++;
    await this.#gate;
    if (this.failure) throw this.failure;
    this.storedPosition = position;
  }

  connected(up, problem) {
    this.up = up;
    if (problem) this.problems.push(problem);
  }

  block() {
    const gate = {};
    this.#gate = new Promise((resolve) => Object.assign(gate, { resolve }));
    onTestFinished(() => gate.resolve());
    return gate.resolve;
  }

  received(count) {
    return until(() => this.messages.length >= count, `${count} messages`);
  }
}

const connection = { type: 'mqtt', format: 'json', qos: 1, keepalive: 60_000 };

function context({ port = 0, workflow = 'fleet', name, log = silentLogger }) {
  return { workflow, name, instanceId: 'test', broker: { host: '127.0.0.1', port }, log };
}

export async function startSource(spec, where = {}, inlet = new FakeInlet()) {
  const source = createMqttSource(
    { ...connection, topic: ['fleet/{vehicle}'], sessionExpiry: 60_000, idleTimeout: 30_000, ...spec },
    context({ name: 'in', ...where }),
  );
  onTestFinished(() => source.stop());
  await source.start(inlet);
  return { source, inlet };
}

export async function subscribedSource(spec, where, inlet = new FakeInlet()) {
  inlet.up = false;
  const started = await startSource(spec, where, inlet);
  await until(() => started.inlet.up || started.inlet.problems.length > 0);
  if (!started.inlet.up) throw new Error(started.inlet.problems[0]);
  return started;
}

export async function openSink(spec, where = {}) {
  const sink = createMqttSink({ ...connection, retain: false, ...spec }, context({ name: 'out', ...where }));
  onTestFinished(() => sink.close());
  await sink.open(undefined);
  const strict = {
    reject: (_record, cause) => expect.unreachable(cause),
    settled: async () => {},
    waiting: () => {},
  };
  return { write: (batch, receipt = strict) => sink.write(batch, receipt), close: () => sink.close() };
}

export const numbers = (count, from = 0) => Array.from({ length: count }, (_, index) => String(from + index));

export const records = (payloads, route = 'fleet/1') =>
  payloads.map((payload) => ({ id: `id-${payload}`, route, payload: Buffer.from(payload) }));

export async function publishAll(url, payloads, options = {}) {
  const publisher = await connectPublisher(url, options);
  for (const payload of payloads) await publisher.publish(options.topic ?? 'fleet/1', payload);
  await publisher.end();
}

/** A stock MQTT.js client, which shares no code with the connectors. */
export async function plainClient(url, options = {}) {
  const client = await mqtt.connectAsync(url, { reconnectPeriod: 0, ...options });
  onTestFinished(() => client.endAsync());
  const seen = { packets: [], acks: 0, pongs: 0 };
  client.on('message', (_topic, _payload, packet) => seen.packets.push(packet));
  client.on('packetreceive', ({ cmd }) => {
    if (cmd === 'puback') seen.acks++;
    if (cmd === 'pingresp') seen.pongs++;
  });
  return { client, seen, payloads: () => seen.packets.map(({ payload }) => String(payload)) };
}
