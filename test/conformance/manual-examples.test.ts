/** The connectors that the manual shows pass the suite, as they are printed there. */

import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { sinkSuite, sourceSuite } from 'contraflow/testing';
import { describe, expect, it } from 'vitest';
import { defineSink, defineSource } from '../../src/index.js';
import { evaluateConnector } from '../../src/runtime/load/load-connector.js';
import { compileConnector } from '../../src/runtime/modules/compile.js';
import { freePort, scratch } from '../support/scratch.js';
import { httpServer, passes } from './support.js';

const page = readFileSync(new URL('../../docs/writing-connectors.md', import.meta.url), 'utf8');

/** Compiles the block whose first line names this file. */
async function example(section: 'sources' | 'sinks', name: string) {
  const code = page.split(/```ts\n|```\n/).find((block) => block.startsWith(`// ${name}\n`));
  const folder = mkdtempSync(join(tmpdir(), 'contraflow-example-'));
  writeFileSync(join(folder, name), code);
  const bundle = await compileConnector(join(folder, name)).finally(() => rmSync(folder, { recursive: true }));
  return evaluateConnector(section, bundle);
}

describe('the webhook sink', async () =>
  passes(
    sinkSuite(await example('sinks', 'webhook.ts'), async () => {
      const values = [];
      let mode = 'up';
      let unanswered = 0;
      const url = await httpServer(async (request, response) => {
        const records = JSON.parse(Buffer.concat(await request.toArray()).toString());
        if (mode === 'hung') return void unanswered++;
        if (mode === 'up') values.push(...records.map(({ value }) => value));
        response.writeHead(mode === 'up' ? 204 : 503).end();
      });
      return {
        settings: { url, token: 'secret' },
        received: () => values,
        spoil() {
          mode = 'spoilt';
        },
        hang() {
          mode = 'hung';
          return () => unanswered > 0;
        },
      };
    }),
  ));

describe('the polling source', async () =>
  passes(
    sourceSuite(await example('sources', 'events.ts'), async () => {
      const events = [];
      const url = await httpServer((request, response) => {
        const after = Number(new URL(request.url, url).searchParams.get('after'));
        response.end(JSON.stringify(events.slice(after, after + 400)));
      });
      return {
        settings: { url, every: '10ms' },
        record: (index) => ({ id: index + 1, vehicle: 'bus-1' }),
        send: (payloads) => events.push(...payloads.map((payload) => JSON.parse(payload))),
      };
    }),
  ));

describe('the listening source', async () =>
  passes(
    sourceSuite(await example('sources', 'lines.ts'), async () => {
      const port = await freePort();
      let socket: Socket | undefined;
      let acknowledged = 0;
      return {
        settings: { port },
        send(payloads) {
          if (!socket) {
            socket = connect(port, '127.0.0.1').on('error', () => {});
            socket.on('data', (answers) => (acknowledged += String(answers).split('\n').length - 1));
          }
          socket.write(payloads.map((payload) => `${payload}\n`).join(''));
        },
        acknowledged: () => acknowledged,
        refused: () => socket.destroyed,
        cleanUp: () => socket?.destroy(),
      };
    }),
  ));

describe('the finite source', async () =>
  passes(
    sourceSuite(await example('sources', 'archive.ts'), () => {
      const file = join(scratch(), 'archive.json');
      return { settings: { file }, send: (payloads) => writeFileSync(file, `{"rows":[${payloads}]}`) };
    }),
  ));

describe('the suite', () => {
  const failures = async (cases) =>
    (
      await Promise.all(
        cases.map(({ name, run }) =>
          run().then(
            () => [],
            () => [name],
          ),
        ),
      )
    ).flat();

  it('fails a sink that hides its errors', async () => {
    const sink = defineSink({ open: () => ({ write() {} }) });
    expect(await failures(sinkSuite(sink, () => ({ received: () => [], spoil() {} })))).toContain(
      'fails, or says why it waits, when the destination fails, and settles nothing',
    );
  });

  it('fails a source that acknowledges before its messages are stored', async () => {
    const source = defineSource({
      open: ({ peer }) => ({
        start(inlet) {
          peer.take = (payload) => inlet.append({ payload });
          inlet.connected(true);
        },
      }),
    });
    const cases = sourceSuite(source, () => {
      const peer = { acknowledged: 0 };
      const send = (payloads) => {
        for (const payload of payloads) peer.take(payload);
        peer.acknowledged += payloads.length;
      };
      return { settings: { peer }, send, acknowledged: () => peer.acknowledged, refused: () => true };
    });
    expect(await failures(cases)).toEqual([
      'acknowledges nothing until it is stored',
      'acknowledges nothing if storing fails',
    ]);
  });
});
