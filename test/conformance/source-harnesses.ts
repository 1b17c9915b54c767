/** To put a new source through the suite, add a harness here. */
import { once } from 'node:events';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { Aedes } from 'aedes';
import mqtt from 'mqtt';
import { onTestFinished } from 'vitest';
import { type FakeInlet, startSource } from '../mqtt/support.js';
import { context } from '../sources/support.js';
import { createFileSource } from '../support/connectors.js';
import { freePort, scratch } from '../support/scratch.js';
import { serveIngest } from './ingest-api.js';

export interface LiveHarness {
  /** Sends in order, and does not wait for an answer. */
  send(payloads: string[]): void;
  /** How many messages the source has acknowledged to its sender. */
  acknowledged(): number;
  /** Whether the source has dropped the connection or answered with an error. */
  refused(): boolean;
  stop(): Promise<void>;
}

async function publisher(port: number) {
  const client = await mqtt.connectAsync(`mqtt://127.0.0.1:${port}`, { reconnectPeriod: 0 });
  client.on('error', () => {});
  onTestFinished(() => client.endAsync(true));
  let acks = 0;
  client.on('packetreceive', ({ cmd }) => cmd === 'puback' && acks++);
  const send = (payloads: string[]) => {
    for (const payload of payloads) client.publish('fleet/1', payload, { qos: 1 });
  };
  return { send, acknowledged: () => acks, refused: () => !client.connected };
}

export async function outsideBroker() {
  const aedes = await Aedes.createBroker();
  const server = createServer({ noDelay: true }, aedes.handle).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => aedes.close(() => server.close()));
  return { aedes, port: server.address().port };
}

export const liveSources: Record<string, (inlet: FakeInlet) => Promise<LiveHarness>> = {
  async 'remote MQTT'(inlet) {
    const { aedes, port } = await outsideBroker();
    let acks = 0;
    aedes.on('ack', () => acks++);
    const { source } = await startSource({ url: `mqtt://127.0.0.1:${port}` }, {}, inlet);
    const { send } = await publisher(port);
    return { send, acknowledged: () => acks, refused: () => inlet.problems.length > 0, stop: () => source.stop() };
  },
  async 'embedded MQTT'(inlet) {
    const port = await freePort();
    const { source } = await startSource({}, { port }, inlet);
    return { ...(await publisher(port)), stop: () => source.stop() };
  },
  HTTP: serveIngest,
};

/** Each gives a source that holds these payloads. */
export const finiteSources = {
  file(payloads: string[]) {
    const path = join(scratch({ data: payloads.join('\n') }), 'data');
    return createFileSource({ type: 'file', path, format: 'ndjson' }, context);
  },
};
