import { join } from 'node:path';
import { sourceSuite } from 'contraflow/testing';
import { pack } from 'msgpackr';
import { afterEach, describe, expect, test, vi } from 'vitest';
import type { WebSocket } from 'ws';
import { Deferred } from '../../src/base/waiting.js';
import { webSocketSource } from '../../src/sources/websocket/source.js';
import { parseSpec } from '../../src/workflow/parse.js';
import { passes } from '../conformance/support.js';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { filesMatching } from '../support/stored-bytes.js';
import { certificate, proxyTo, serve, serveSockets, specOf, started, workflowOf } from './outside-support.js';

afterEach(() => {
  vi.unstubAllEnvs();
});

const source = (url: string, more = '') => `{ type: websocket, url: "${url}", ${more} }`;

describe('the suite of all sources', () =>
  passes(
    sourceSuite(webSocketSource, async () => {
      let peer: WebSocket;
      const address = await serveSockets((socket) => (peer = socket));
      const send = (payloads) => payloads.map((payload) => peer.send(payload));
      return { settings: { type: 'websocket', url: `ws://${address}` }, send, anyBytes: true };
    }),
  ));

test('subscribes on each connection, with numbers as numbers, and stores no key', async () => {
  vi.stubEnv('AIS', '1234567k3y');
  const heard = [];
  const address = await serveSockets((socket, { headers }) =>
    socket.on('message', (data) => {
      heard.push([String(data), headers['x-key'], headers.authorization, socket.protocol]);
      socket.send(String(data));
      socket.send(Buffer.from(`[{"n":${heard.length}}]`), { binary: true });
      if (heard.length === 1) socket.close(1012);
    }),
  );
  const more = `subscribe: { APIKey: \${AIS}, login: { key: literal-k3y-1234 }, Boxes: [[-90, 24.5]], id: "7", all: True },
    headers: { X-Key: header-k3y }, protocol: fleet`;
  const folder = scratch({ 'workflow.yaml': workflowOf(source(`ws://me:p%40ss@${address}`, more)) });
  await start(folder, { workers: 1 });
  await until(() => readLines(folder).length === 4);
  const sent = (first, second) => ({ APIKey: first, login: { key: second }, Boxes: [[-90, 24.5]], id: '7', all: true });
  const subscription = JSON.stringify(sent('1234567k3y', 'literal-k3y-1234'));
  expect(heard).toEqual(Array(2).fill([subscription, 'header-k3y', `Basic ${btoa('me:p@ss')}`, 'fleet']));
  expect(readLines(folder)).toEqual([sent('***', '***'), { n: 1 }, sent('***', '***'), { n: 2 }]);
  expect(filesMatching(/k3y/, join(folder, 'data'))).toEqual([]);
});

test('sends a list of texts in order, reads binary formats, and stores no key of a text', async () => {
  const heard = [];
  const address = await serveSockets((socket) =>
    socket.on('message', (data) => heard.push(String(data)) === 2 && socket.send(pack({ speed: 200 }))),
  );
  const more = 'format: msgpack, subscribe: ["AUTH text-k3y-12345", 40]';
  const folder = scratch({ 'workflow.yaml': workflowOf(source(`ws://${address}`, more)) });
  await start(folder, { workers: 1 });
  expect(await until(() => readLines(folder)[0])).toEqual({ speed: 200 });
  expect(heard).toEqual(['AUTH text-k3y-12345', '40']);
  expect(filesMatching(/k3y/, join(folder, 'data'))).toEqual([]);
});

test('a program may give the subscription too', () => {
  const subscribe = { boxes: [[1, 2.5]], all: true };
  const sinks = { out: { type: 'stdout', from: 'in' } };
  const spec = parseSpec({ sources: { in: { type: 'websocket', url: 'ws://host', subscribe } }, sinks });
  expect(parseSpec(spec).sources.in.subscribe).toEqual([subscribe]);
});

describe('a refusal', () => {
  test('of the handshake is shown, and its Retry-After is kept', async () => {
    const times = [];
    const address = await serve(({ url }, response) => {
      times.push(performance.now());
      response.writeHead(401, { 'retry-after': '1' }).end(`Bad ${url}`);
    });
    const inlet = await started(source(`ws://${address}/?token=url-k3y`));
    await until(() => times.length === 2);
    expect(inlet.problems[0]).toMatch(/answered 401 Unauthorized; check the credentials.*it said: Bad \/\?.*=\*\*\*$/);
    expect(times[1] - times[0]).toBeGreaterThan(990);
  });

  test.each([
    [
      'refused the subscription: {"error":"*** is not valid"}',
      (socket) => socket.send('{"error":"wrong-k3y-1234 is not valid"}'),
      [],
    ],
    ['closed the connection with the code 1008 (no ***)', (socket) => socket.close(1008, 'no wrong-k3y-1234'), []],
    [
      'closed the connection; it said: Go away',
      (socket) => socket.send('Go away', () => socket.terminate()),
      ['Go away'],
    ],
  ])('is shown as "%s"', async (problem, refuse, taken) => {
    const address = await serveSockets((socket) => socket.on('message', () => refuse(socket)));
    const inlet = await started(source(`ws://${address}`, `subscribe: '{"key":"wrong-k3y-1234"}'`));
    await until(() => inlet.problems.length > 0);
    expect([inlet.problems[0], inlet.texts().slice(0, 1)]).toEqual([`ws://${address} ${problem}`, taken]);
  });

  test('by a server that never answers is shown', async () => {
    const inlet = await started(source(`ws://${await serve(() => {})}`, 'timeout: 50ms'));
    expect(await until(() => inlet.problems[0])).toMatch('no answer within 50 ms');
  });

  test('is not seen in a record with a field named error', async () => {
    const inlet = await started(source(`ws://${await serveSockets((socket) => socket.send('{"id":1,"error":4}'))}`));
    expect(await until(() => inlet.texts()[0])).toBe('{"id":1,"error":4}');
  });
});

test('a ping finds a half-open link, and keeps one that is only quiet', async () => {
  const peers = [];
  let pings = 0;
  const address = await serveSockets((socket) => peers.push(socket.on('ping', () => pings++)));
  const inlet = await started(source(`ws://${address}`, 'keepalive: 500ms, idleTimeout: 1s'));
  await until(() => pings >= 2);
  expect([peers.length, inlet.problems]).toEqual([1, []]);
  peers[0].pause();
  await until(() => inlet.source.unanswered);
  await until(() => peers.length === 2 && inlet.up);
  expect(inlet.problems).toEqual([`The connection to ws://${address} failed: no answer to a ping within 500 ms`]);
});

test('a full journal slows the server, and costs neither the link nor a message', async () => {
  let peer: WebSocket;
  let pongs = 0;
  const address = await serveSockets((socket) => (peer = socket.on('pong', () => pongs++)));
  const inlet = await started(source(`ws://${address}`, 'keepalive: 200ms'));
  await until(() => inlet.up);
  const room = new Deferred();
  inlet.room = room.promise;
  const sent = Array.from({ length: 3000 }, (_, n) => String(n).padEnd(10_000));
  for (const text of sent) peer.send(text);
  await until(() => pongs >= 3);
  const taken = inlet.messages.length;
  room.resolve();
  expect(taken).toBeLessThan(150);
  await until(() => inlet.messages.length === sent.length);
  expect(inlet.texts().map(Number)).toEqual(sent.map(Number));
  expect(inlet.problems).toEqual([]);
});

test.each(['ws', 'wss'])('%s goes through a tunnel of the proxy', async (scheme) => {
  const { ca, tls } = scheme === 'wss' ? certificate() : {};
  const address = await serveSockets((socket) => socket.send('1'), { tls });
  const proxy = await proxyTo(address);
  vi.stubEnv(tls ? 'https_proxy' : 'http_proxy', `http://${proxy.address}`);
  vi.stubEnv('no_proxy', '').stubEnv('NO_PROXY', '');
  const inlet = await started(source(`${scheme}://${address}`, tls && `tls: { ca: "${ca}" }`));
  expect(await until(() => inlet.texts()[0] ?? inlet.problems[0])).toBe('1');
  expect(proxy.asked).toEqual([`CONNECT ${address}`]);
});

test.each([
  ['url: "https://host"', 'is not a WebSocket address'],
  ['url: "ws://host", headers: { Upgrade: h2c }', 'is set by the source'],
  ['url: "ws://host", protocol: "a b"', 'one word'],
])('refuses %s', (settings, problem) => expect(() => specOf(`{ type: websocket, ${settings} }`)).toThrow(problem));
