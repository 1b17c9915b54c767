/** Puts each built-in sink through the suite that users get. The Kafka sink's turn is in test/cluster. */
import { existsSync, mkdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Writable } from 'node:stream';
import { sinkSuite } from 'contraflow/testing';
import { describe, expect, it } from 'vitest';
import { fileSink } from '../../src/sinks/file.js';
import { httpSink } from '../../src/sinks/http.js';
import { mqttSink } from '../../src/sinks/mqtt/sink.js';
import { lineWriter, stdoutSink } from '../../src/sinks/stdout.js';
import { records, startSource } from '../mqtt/support.js';
import { createFileSink } from '../support/connectors.js';
import { freePort, scratch } from '../support/scratch.js';
import { httpServer, outsideBroker, passes } from './support.js';

const linesOf = (text: string) => text.split('\n').slice(0, -1);
const asBytes = (payloads: string[]) => payloads.map((payload) => Buffer.from(payload));

/** A destination in memory. `take` answers through `done`, unless it hangs. */
function destination() {
  const payloads: string[] = [];
  let mode = 'up';
  let unanswered = 0;
  return {
    take(more: string[], done: (error?: Error) => void) {
      if (mode === 'hung') unanswered++;
      else if (mode === 'spoilt') done(new Error('out of order'));
      else {
        payloads.push(...more);
        done();
      }
    },
    received: () => asBytes(payloads),
    hang() {
      mode = 'hung';
      return () => unanswered > 0;
    },
    spoil() {
      mode = 'spoilt';
    },
  };
}

describe('the remote MQTT sink', () =>
  passes(
    sinkSuite(mqttSink, async () => {
      const { take, ...rest } = destination();
      const { aedes, port } = await outsideBroker();
      aedes.authorizePublish = (_client, { payload }, done) => take([String(payload)], done);
      return { ...rest, settings: { type: 'mqtt', from: 'in', url: `mqtt://127.0.0.1:${port}`, topic: 'suite/1' } };
    }),
  ));

describe('the embedded MQTT sink', () =>
  passes(
    sinkSuite(mqttSink, async () => {
      const broker = { host: '127.0.0.1', port: await freePort() };
      const { inlet } = await startSource({ topic: ['suite/+'] }, broker);
      return {
        settings: { type: 'mqtt', from: 'in', topic: 'suite/1' },
        context: { broker },
        received: () => asBytes(inlet.payloads),
        hang() {
          inlet.block();
          return () => inlet.messages.length > 0;
        },
        spoil() {
          inlet.failure = new Error('out of order');
        },
      };
    }),
  ));

describe('the HTTP sink', () =>
  passes(
    sinkSuite(httpSink, async () => {
      const { take, ...rest } = destination();
      const url = await httpServer(async (request, response) => {
        const lines = linesOf(Buffer.concat(await request.toArray()).toString());
        take(lines, (error) => response.writeHead(error ? 503 : 204).end());
      });
      return { ...rest, settings: { type: 'http', from: 'in', url, body: 'ndjson' } };
    }),
  ));

describe('the stdout sink', () => {
  let output: Writable;
  passes(
    sinkSuite({ ...stdoutSink, open: () => lineWriter(output) }, () => {
      const { take, ...rest } = destination();
      output = new Writable({ write: (chunk, _encoding, done) => take(linesOf(String(chunk)), done) });
      return { ...rest, settings: { type: 'stdout', from: 'in' } };
    }),
  );
});

describe('the file sink', () =>
  passes(
    sinkSuite(fileSink, () => {
      const path = join(scratch(), 'out.ndjson');
      return {
        settings: { type: 'file', from: 'in', path },
        received: () => (existsSync(path) ? asBytes(linesOf(readFileSync(path, 'utf8'))) : []),
        spoil: () => mkdirSync(path),
      };
    }),
  ));

// The suite lets such a write fail, as it must for a sink whose requests the closing aborts.
it('the file sink delivers a write during which it is closed', async () => {
  const path = join(scratch(), 'out.ndjson');
  const sink = createFileSink({ type: 'file', from: [], path }, {});
  await sink.open(undefined);
  const outcome = sink.write(records(['1']), {}).then(
    () => linesOf(readFileSync(path, 'utf8')),
    (error) => error.code,
  );
  await sink.close();
  expect(await outcome).toEqual(['1']);
});
