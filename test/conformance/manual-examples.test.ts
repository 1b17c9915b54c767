/** The connectors that the manual shows pass the suite, as they are printed there. */

import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { loadSink, loadSource, sinkSuite, sourceSuite } from 'contraflow/testing';
import { describe, expect, it } from 'vitest';
import { defineSink, defineSource } from '../../src/index.js';
import { freePort, scratch } from '../support/scratch.js';
import { httpServer, passes } from './support.js';

const page = readFileSync(new URL('../../docs/writing-connectors.md', import.meta.url), 'utf8');

/** The block whose first line names this file. */
const block = (name: string) => page.split(/```[jt]s\n|```\n/).find((code) => code.startsWith(`// ${name}\n`));

function example(section: 'sources' | 'sinks', name: string) {
  const folder = mkdtempSync(join(tmpdir(), 'contraflow-example-'));
  writeFileSync(join(folder, name), block(name));
  const load = section === 'sinks' ? loadSink : loadSource;
  return load(join(folder, name)).finally(() => rmSync(folder, { recursive: true }));
}

/** Runs a test file with Node's own runner, beside the built package. */
function nodeTest(files: Record<string, string>): string {
  const cwd = scratch({ 'package.json': '{"type":"module"}', 'node_modules/.keep': '', ...files });
  symlinkSync(resolve('.'), join(cwd, 'node_modules/contraflow'));
  const args = ['--test', '--test-reporter=tap', 'webhook.test.js'];
  return spawnSync(process.execPath, args, { cwd, encoding: 'utf8' }).stdout;
}

describe("the manual's test file", () => {
  const files = { 'webhook.ts': block('webhook.ts'), 'webhook.test.js': block('webhook.test.js') };

  it('passes as it is printed', () => {
    expect(nodeTest(files)).toMatch(/# pass 6\n# fail 0\n# cancelled 0\n# skipped 0\n/);
  });

  it('shows a case as skipped if the set-up lacks its key', () => {
    const report = nodeTest({ ...files, 'webhook.test.js': files['webhook.test.js'].replace(/ *spoil:.*\n/, '') });
    expect(report).toMatch(/when the destination fails.* # SKIP the set-up gives no spoil\n/);
    expect(report).toMatch(/# pass 5\n# fail 0\n# cancelled 0\n# skipped 1\n/);
  });
});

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

  it('skips the cases of a source that it cannot try, and says why', async () => {
    const source = defineSource({ open: () => ({ start: (inlet) => inlet.connected(true) }) });
    const cases = sourceSuite(source, () => ({ send() {} })).slice(2);
    const reasons = [];
    for (const { run } of cases) await run({ skip: (reason) => reasons.push(reason) });
    const lacking = (key: string) => Array(3).fill(`the set-up gives no ${key}`);
    expect(reasons).toEqual([...lacking('acknowledged'), ...lacking('anyBytes')]);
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
