import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { retryDelay } from '../../src/http/answers.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { createHttpSink } from '../support/connectors.js';
import { ndjson, runToEnd, start, storedDeadLetters } from '../support/runtime.js';
import { freePort, scratch, until } from '../support/scratch.js';

/** `answer` gives a status, or nothing to leave the request open. */
async function receiver(answer = (_request, _response): number | undefined => 204, port = 0) {
  const seen = { url: '', requests: [], accepted: [], connections: 0 };
  const server = createServer(async (incoming, response) => {
    const body = Buffer.concat(await incoming.toArray()).toString();
    const request = { method: incoming.method, url: incoming.url, headers: incoming.headers, body };
    seen.requests.push(request);
    const status = answer(request, response);
    if (status === undefined) return;
    if (status < 300) seen.accepted.push(request);
    response.writeHead(status).end(`no good: ${request.url} ${request.headers.authorization}`);
  });
  server.on('connection', () => seen.connections++);
  await once(server.listen(port, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  seen.url = `http://127.0.0.1:${server.address().port}`;
  return seen;
}

const workflowOf = (sink, source = { type: 'http' }) =>
  JSON.stringify({ sources: { in: source }, sinks: { out: { from: 'in', type: 'http', ...sink } } });
const specOf = (sink) => parseWorkflow(workflowOf(sink), { file: 'w.yaml' }).spec.sinks.out;
const values = (count) => Array.from({ length: count }, (_, n) => ({ n }));
const delivered = (server) => server.accepted.flatMap(({ body }) => JSON.parse(body));

async function open(settings) {
  const sink = createHttpSink(specOf(settings));
  onTestFinished(() => sink.close());
  await sink.open();
  const receipt = { reject: vi.fn(), waiting: vi.fn(), settled: async () => {} };
  const write = (count, id = (n) => `r${n}`) =>
    sink.write(
      values(count).map((value) => ({ id: id(value.n), route: '', payload: Buffer.from(JSON.stringify(value)) })),
      receipt,
    );
  return { sink, receipt, write };
}

describe('requests', () => {
  it.each([
    [{ batchSize: 2 }, ['[{"n":0},{"n":1}]', '[{"n":2}]'], ['r0,r1', 'r2'], 'application/json'],
    [{ body: 'ndjson' }, ['{"n":0}\n{"n":1}\n{"n":2}\n'], ['r0,r1,r2'], 'application/x-ndjson'],
    [{ body: 'record' }, ['{"n":0}', '{"n":1}', '{"n":2}'], ['r0', 'r1', 'r2'], 'application/json'],
  ])('follow %j, on one connection', async (settings, bodies, ids, type) => {
    const server = await receiver();
    await (await open({ url: server.url, ...settings })).write(3);
    expect(server.requests.map(({ body }) => body)).toEqual(bodies);
    expect(server.requests.map(({ headers }) => headers['contraflow-ids'])).toEqual(ids);
    expect(server.requests[0].headers['content-type']).toBe(type);
    expect(server.connections).toBe(1);
  });

  it('take a method, headers, credentials and an envelope', async () => {
    const server = await receiver();
    const url = `${server.url.replace('//', '//me:p%40ss@')}/a?b=c`;
    await (await open({ url, method: 'PUT', envelope: true, headers: { 'Content-Type': 'text/plain' } })).write(1);
    const headers = { authorization: `Basic ${btoa('me:p@ss')}`, 'content-type': 'text/plain' };
    const body = '[{"id":"r0","record":{"n":0}}]';
    expect(server.requests).toMatchObject([{ method: 'PUT', url: '/a?b=c', headers, body }]);
  });

  it('carry any id, in a header that servers accept', async () => {
    const server = await receiver();
    const id = (n) => `Väinö, 100% 🚌 ${n}`;
    await (await open({ url: server.url, batchSize: 1000 })).write(1000, id);
    const ids = server.accepted.flatMap(({ headers }) => headers['contraflow-ids'].split(',').map(decodeURIComponent));
    expect(ids).toEqual(values(1000).map(({ n }) => id(n)));
  });
});

describe('failures', () => {
  it.each([302, 401, 403, 404, 429, 503])('sends the same again after %i', async (status) => {
    const server = await receiver(() => (server.requests.length === 1 ? status : 200));
    const { write, receipt } = await open({ url: server.url });
    await write(2);
    expect(server.requests[1]).toEqual(server.requests[0]);
    expect(receipt.waiting.mock.calls).toEqual([[expect.stringContaining(`answered ${status}`)]]);
    expect(receipt.reject).not.toHaveBeenCalled();
  });

  it.each([409, 413])('waits out a %i that has Retry-After', async (status) => {
    const server = await receiver((_request, response) =>
      server.requests.length <= 3 ? response.setHeader('retry-after', '0') && status : 200,
    );
    const { write, receipt } = await open({ url: server.url });
    await write(1);
    expect([delivered(server), receipt.reject.mock.calls]).toEqual([values(1), []]);
    expect(receipt.waiting).toHaveBeenCalledWith(expect.stringContaining(`answered ${status}`));
  });

  it.each([
    ['413', 413, undefined],
    ['413 with Retry-After', 413, '0'],
    ['431', 431, undefined],
    ['no answer in time', undefined, undefined],
  ])('halves a batch that always gets %s', async (_what, status, retryAfter) => {
    const server = await receiver(({ body }, response) => {
      if (retryAfter) response.setHeader('retry-after', retryAfter);
      return JSON.parse(body).length > 2 ? status : 200;
    });
    const { write, receipt } = await open({ url: server.url, timeout: '300ms' });
    await write(4);
    expect([...new Set(delivered(server).map(({ n }) => n))]).toEqual([0, 1, 2, 3]);
    expect(receipt.reject).not.toHaveBeenCalled();
  });

  it('outlasts a server that is down, and then silent', async () => {
    const port = await freePort();
    const { write, receipt } = await open({ url: `http://127.0.0.1:${port}`, timeout: '300ms' });
    const written = write(2);
    await until(() => receipt.waiting.mock.calls.length);
    const server = await receiver(() => (server.requests.length === 1 ? undefined : 200), port);
    await written;
    expect(receipt.waiting.mock.calls.join()).toMatch(/ECONNREFUSED.*no answer within 300 ms/);
    expect(JSON.parse(server.accepted[0].body)).toEqual(values(2));
  });

  it('finds a refused record although every other request is throttled', async () => {
    const server = await receiver(({ body }) => (server.requests.length % 2 ? 429 : body.includes(':2}') ? 422 : 200));
    const { write, receipt } = await open({ url: server.url });
    await write(4);
    expect(delivered(server)).toEqual([{ n: 0 }, { n: 1 }, { n: 3 }]);
    expect(receipt.reject.mock.calls.map(([record]) => record.id)).toEqual(['r2']);
  });

  it.each([undefined, 429])('ends a write at close (answer: %s)', async (status) => {
    const server = await receiver((_request, response) => response.setHeader('retry-after', '3000') && status);
    const { sink, write, receipt } = await open({ url: server.url, timeout: '1h' });
    const failed = expect(write(1)).rejects.toThrow('closed');
    await until(() => (status ? receipt.waiting.mock.calls.length : server.requests.length));
    await sink.close();
    await failed;
    expect(server.requests).toHaveLength(1);
  });

  it('backs off with jitter, and for as long as the server asks', () => {
    expect([1, 2, 3, 2000].map((failures) => retryDelay(failures, {}, 1))).toEqual([200, 400, 800, 30_000]);
    const date = 'Sun, 06 Nov 1994 08:49:37 GMT';
    const asked = ['7', 'Sun, 06 Nov 1994 08:50:07 GMT', 'Sun Nov  6 08:49:47 1994', '99999', 'soon', '-1'];
    const delays = asked.map((value) => retryDelay(1, { date, 'retry-after': value }, 0));
    expect(delays).toEqual([7000, 30_000, 10_000, 3_600_000, 100, 100]);
  });

  it.each([
    { url: 'ftp://me:s3cret@host' },
    { url: 'http://me:s3cret%@host' },
    { headers: 'Authorization: s3cret' },
    { headers: { 'Authorization:s3cret': null } },
    { headers: { Authorization: 's3cret\nX: y' } },
  ])('refuses %j without quoting it', (settings) => {
    const check = () => specOf({ url: 'http://127.0.0.1', ...settings });
    expect(check).toThrow(/sinks\.out\.(url|headers)/);
    expect(check).not.toThrow(/s3cret/);
  });
});

describe('in the runtime', () => {
  const secretly = ({ url }) => ({ url: `${url}/s3cret-path?key=s3cret-key`, headers: { Authorization: 's3cret' } });

  it('keeps refused records as dead letters, once, and delivers the rest in order', async () => {
    const server = await receiver(({ body }) => (/:(7|250)}/.test(body) ? 400 : 200));
    const folder = scratch({
      'workflow.yaml': workflowOf(secretly(server), { type: 'file', path: 'in.ndjson' }),
      'in.ndjson': ndjson(values(300)),
    });
    await runToEnd(folder);
    const status = await runToEnd(folder);
    expect(delivered(server)).toEqual(values(300).filter(({ n }) => n !== 7 && n !== 250));
    expect(status).toMatchObject({ deadLetters: 2, sinks: [{ in: 300, out: 298, pending: 0 }] });
    expect(status.sinks[0].deadLetters).toEqual({ rejected: 2 });
    const error = `${server.url} answered 400 Bad Request: no good: /***?key=*** ***`;
    const letters = [7, 250].map((n) => ({ node: 'out', reason: 'rejected', error, record: { n } }));
    expect(await storedDeadLetters(folder)).toMatchObject(letters);
  });

  it.each(['is mended', 'is given other settings'])(
    'keeps all records through a restart while the server refuses everything, until it %s',
    async (how) => {
      let [mending, mended] = [false, false];
      const server = await receiver(({ method, body }) => {
        // At a try of the first record, and so not in the moment in which another can overtake it.
        mended ||= mending && body === '[{"n":0}]';
        return mended || method === 'PUT' ? 200 : 400;
      });
      const folder = scratch({ 'workflow.yaml': workflowOf(secretly(server)) });
      const warn = vi.fn();
      const log = { ...silentLogger, warn, child: () => log };
      const first = await start(folder, { log });
      await first.send(values(300));
      const problem = await until(() => first.workflow.status().sinks[0].problem?.match(/.*every record.*/)?.[0]);
      const answer = `${server.url} answered 400 Bad Request: no good: /***?key=*** ***`;
      expect(problem).toBe(`The destination refuses every record: ${answer}`);
      expect(warn.mock.calls).toEqual([
        [{ problem: expect.stringContaining(answer) }, expect.stringContaining('wait on disk')],
      ]);
      await first.runtime.stop();

      const { workflow, settled } = await start(folder);
      await until(() => workflow.status().sinks[0].problem);
      expect(workflow.status()).toMatchObject({ deadLetters: 0, sinks: [{ out: 0, pending: 300 }] });
      if (how === 'is mended') mending = true;
      else {
        writeFileSync(join(folder, 'workflow.yaml'), workflowOf({ ...secretly(server), method: 'PUT' }));
        await workflow.apply({ file: join(folder, 'workflow.yaml') });
      }
      await settled();
      expect(delivered(server)).toEqual(values(300));
      expect(workflow.status()).toMatchObject({ deadLetters: 0, sinks: [{ out: 300, problem: undefined }] });
    },
  );

  it('finishes a file whose first and last records are refused', async () => {
    const server = await receiver(({ body }) => (/:(0|8|9)}/.test(body) ? 422 : 200));
    const folder = scratch({
      'workflow.yaml': workflowOf({ url: server.url }, { type: 'file', path: 'in.ndjson' }),
      'in.ndjson': ndjson(values(10)),
    });
    await runToEnd(folder);
    expect(delivered(server)).toEqual(values(8).slice(1));
    expect((await storedDeadLetters(folder)).map(({ record }) => record.n)).toEqual([0, 8, 9]);
  });

  it('keeps records through a 401 and a restart, repeats none, and shows no secret', async () => {
    let allowed = 1;
    const server = await receiver(() => (server.accepted.length < allowed ? 200 : 401));
    const folder = scratch({ 'workflow.yaml': workflowOf({ ...secretly(server), batchSize: 2 }) });
    const warn = vi.fn();
    const log = { ...silentLogger, warn, child: () => log };
    const first = await start(folder, { log });
    await first.send(values(6));
    const problem = await until(() => first.workflow.status().sinks[0].problem);
    expect(problem).toContain('401 Unauthorized; check the credentials');
    expect(warn).toHaveBeenCalledWith({ problem }, expect.any(String));
    expect(JSON.stringify([first.workflow.status(), warn.mock.calls])).not.toContain('s3cret');
    await first.runtime.stop();
    allowed = Infinity;
    await (await start(folder)).settled();
    expect(delivered(server)).toEqual(values(6));
  });
});
