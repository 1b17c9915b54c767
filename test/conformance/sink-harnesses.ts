/** To put a new sink through the suite, add a harness here. */
import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { Writable } from 'node:stream';
import { onTestFinished } from 'vitest';
import type { Sink } from '../../src/connector/connector.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { startSource } from '../mqtt/support.js';
import { context } from '../sources/support.js';
import { createFileSink, createHttpSink, createMqttSink, createStdoutSink } from '../support/connectors.js';
import { freePort, scratch } from '../support/scratch.js';
import { outsideBroker } from './source-harnesses.js';

export interface SinkHarness {
  /** A new sink for the same destination. */
  create(): Sink;
  /** The payloads that the destination has. */
  received(): string[] | Promise<string[]>;
  /** Makes the destination stop answering. The check tells whether a write has reached it since. */
  hang?(): (() => boolean) | Promise<() => boolean>;
  /** Makes the destination fail. Call it before `create`. */
  spoil(): unknown;
}

function specOf(sink: object) {
  const workflow = { sources: { in: { type: 'http' } }, sinks: { out: { from: 'in', ...sink } } };
  return parseWorkflow(JSON.stringify(workflow), { file: 'w.yaml' }).spec.sinks.out;
}

const linesOf = (text: string) => text.split('\n').slice(0, -1);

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
    received: () => payloads,
    hang() {
      mode = 'hung';
      return () => unanswered > 0;
    },
    spoil() {
      mode = 'spoilt';
    },
  };
}

export const sinks: Record<string, () => Promise<SinkHarness>> = {
  async 'remote MQTT'() {
    const { take, ...rest } = destination();
    const { aedes, port } = await outsideBroker();
    aedes.authorizePublish = (_client, { payload }, done) => take([String(payload)], done);
    const spec = specOf({ type: 'mqtt', url: `mqtt://127.0.0.1:${port}`, topic: 'fleet/1' });
    return { ...rest, create: () => createMqttSink(spec, context) };
  },
  async 'embedded MQTT'() {
    const broker = { host: '127.0.0.1', port: await freePort() };
    const { inlet } = await startSource({}, broker);
    return {
      create: () => createMqttSink(specOf({ type: 'mqtt', topic: 'fleet/1' }), { ...context, broker }),
      received: () => inlet.payloads,
      hang() {
        inlet.block();
        return () => inlet.messages.length > 0;
      },
      spoil() {
        inlet.failure = new Error('out of order');
      },
    };
  },
  async HTTP() {
    const { take, ...rest } = destination();
    const server = createServer(async (request, response) => {
      const lines = linesOf(Buffer.concat(await request.toArray()).toString());
      take(lines, (error) => response.writeHead(error ? 503 : 204).end());
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => void server.close().closeAllConnections());
    const spec = specOf({ type: 'http', url: `http://127.0.0.1:${server.address().port}`, body: 'ndjson' });
    return { ...rest, create: () => createHttpSink(spec) };
  },
  async stdout() {
    const { take, ...rest } = destination();
    const output = new Writable({ write: (chunk, _encoding, done) => take(linesOf(String(chunk)), done) });
    return { ...rest, create: () => createStdoutSink(specOf({ type: 'stdout' }), context, output) };
  },
  async file() {
    const path = join(scratch(), 'out.ndjson');
    return {
      create: () => createFileSink({ type: 'file', from: [], path }, context),
      received: () => (existsSync(path) ? linesOf(readFileSync(path, 'utf8')) : []),
      spoil: () => mkdirSync(path),
    };
  },
};
