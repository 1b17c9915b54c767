/** Puts each built-in source through the suite that users get. The Kafka source's turn is in test/cluster. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { sourceSuite } from 'contraflow/testing';
import Fastify from 'fastify';
import mqtt from 'mqtt';
import { describe, onTestFinished } from 'vitest';
import { ingestRoutes } from '../../src/api/routes/ingest.js';
import { MAX_BODY_BYTES } from '../../src/base/limits.js';
import { fileSource } from '../../src/sources/file/source.js';
import { httpSource } from '../../src/sources/http.js';
import { mqttSource } from '../../src/sources/mqtt/source.js';
import { freePort, scratch } from '../support/scratch.js';
import { outsideBroker, passes } from './support.js';

/** It connects at its first message, since the embedded broker starts with the source. */
function publisher(port: number) {
  let client: mqtt.MqttClient | undefined;
  let acks = 0;
  async function send(payloads: string[]) {
    if (!client) {
      client = await mqtt.connectAsync(`mqtt://127.0.0.1:${port}`, { reconnectPeriod: 0 });
      client.on('error', () => {});
      client.on('packetreceive', ({ cmd }) => cmd === 'puback' && acks++);
      onTestFinished(() => client.endAsync(true));
    }
    for (const payload of payloads) client.publish('fleet/1', payload, { qos: 1 });
  }
  return { send, acknowledged: () => acks, refused: () => !client.connected, anyBytes: true };
}

describe('the remote MQTT source', () =>
  passes(
    sourceSuite(mqttSource, async () => {
      const { aedes, port } = await outsideBroker();
      let acks = 0;
      aedes.on('ack', () => acks++);
      const settings = { type: 'mqtt', url: `mqtt://127.0.0.1:${port}`, topic: 'fleet/{vehicle}' };
      return { settings, send: publisher(port).send, acknowledged: () => acks, anyBytes: true };
    }),
  ));

describe('the embedded MQTT source', () =>
  passes(
    sourceSuite(mqttSource, async () => {
      const broker = { host: '127.0.0.1', port: await freePort() };
      return { settings: { type: 'mqtt', topic: 'fleet/{vehicle}' }, context: { broker }, ...publisher(broker.port) };
    }),
  ));

describe('the HTTP source', () => {
  let url: string;

  /** The API feeds this source, so the real route is served in front of its inlet. */
  function open(spec, context) {
    const app = Fastify({ bodyLimit: MAX_BODY_BYTES });
    app.addContentTypeParser('*', { parseAs: 'buffer' }, (_request, body, done) => done(null, body));
    return {
      async start(inlet) {
        const ingest = (_source, messages) => {
          for (const message of messages) inlet.append(message);
          return inlet.stored();
        };
        ingestRoutes(app, { runtime: () => ({ workflow: () => ({ source: () => spec, ingest }) }) });
        url = await app.listen({ host: '127.0.0.1', port: 0 });
        httpSource.open(spec, context).start(inlet);
      },
      close: () => app.close(),
    };
  }

  passes(
    sourceSuite({ ...httpSource, open }, () => {
      let acknowledged = 0;
      let refused = false;
      async function post(payloads: string[]) {
        const headers = { 'content-type': 'application/x-ndjson', connection: 'close' };
        const answer = await fetch(`${url}/ingest/w/in`, { method: 'POST', headers, body: payloads.join('\n') });
        const { accepted } = await answer.json();
        if (answer.status === 202) acknowledged += accepted;
        else refused = true;
      }
      return {
        settings: { type: 'http' },
        send: (payloads) => void post(payloads),
        acknowledged: () => acknowledged,
        refused: () => refused,
        anyBytes: true,
      };
    }),
  );
});

describe('the file source', () =>
  passes(
    sourceSuite(fileSource, () => {
      const path = join(scratch(), 'data');
      const send = (payloads: string[]) => writeFileSync(path, payloads.join('\n'));
      return { settings: { type: 'file', path, format: 'ndjson' }, send, anyBytes: true };
    }),
  ));
