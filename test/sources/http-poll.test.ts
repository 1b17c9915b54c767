import { join } from 'node:path';
import { brotliCompressSync, gzipSync } from 'node:zlib';
import { sourceSuite } from 'contraflow/testing';
import protobuf from 'protobufjs';
import { afterEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { createDecoder } from '../../src/formats/decoder.js';
import { ConditionalGet } from '../../src/http/conditional-get.js';
import { httpPollSource } from '../../src/sources/http-poll/source.js';
import { splitAnswer } from '../../src/sources/http-poll/split.js';
import { passes } from '../conformance/support.js';
import { readLines, start } from '../support/runtime.js';
import { scratch, until } from '../support/scratch.js';
import { filesMatching } from '../support/stored-bytes.js';
import { certificate, proxyTo, serve, specOf, started, workflowOf } from './outside-support.js';

afterEach(() => {
  vi.unstubAllEnvs();
});

const polling = (url: string, more = '') => `{ type: http-poll, url: "${url}", ${more} }`;

async function getter(url: string, more = '') {
  const get = await ConditionalGet.create(specOf(polling(url, more)), new AbortController().signal, 'SOURCE_FAILED');
  onTestFinished(() => get.close());
  return get;
}
const bodyOf = async (url: string, more = '') => String((await (await getter(url, more)).get()).body);

describe('the suite of all sources', () =>
  passes(
    sourceSuite(httpPollSource, async () => {
      let body = '[]';
      const address = await serve((_request, response) => response.end(body));
      return {
        settings: { type: 'http-poll', url: `http://${address}`, every: '5ms' },
        send: (payloads) => (body = `[${payloads}]`),
      };
    }),
  ));

describe('a conditional GET', () => {
  const EARLIER = 'Wed, 04 Mar 2020 08:00:00 GMT';

  test.each([
    ['etag', 'if-none-match', '"a"'],
    ['last-modified', 'if-modified-since', EARLIER],
  ])('sends %s back', async (given, asked, value) => {
    const statuses = [];
    const address = await serve(({ headers }, response) => {
      statuses.push(headers[asked] === value ? 304 : 200);
      response.writeHead(statuses.at(-1), { [given]: value, 'content-type': 'text/csv' }).end('a');
    });
    const get = await getter(`http://${address}`);
    const first = await get.get();
    expect(first).toMatchObject({ unchanged: false, body: Buffer.from('a'), contentType: 'text/csv' });
    expect(await get.get(first.validators)).toMatchObject({ unchanged: true, validators: first.validators });
    expect(statuses).toEqual([200, 304]);
  });

  test('sees a second change within the second of Last-Modified', async () => {
    const bodies = ['a', 'b'];
    const address = await serve(({ headers }, response) => {
      const status = headers['if-modified-since'] ? 304 : 200;
      response.writeHead(status, { date: EARLIER, 'last-modified': EARLIER }).end(bodies.shift());
    });
    const get = await getter(`http://${address}`);
    expect(String((await get.get((await get.get()).validators)).body)).toBe('b');
  });

  test.each([
    [{ 'content-encoding': 'gzip' }, gzipSync('feed')],
    [{ 'content-encoding': 'br' }, brotliCompressSync('feed')],
    [{}, gzipSync('feed')],
  ])('unpacks %j', async (headers, body) => {
    expect(await bodyOf(`http://${await serve((_, response) => response.writeHead(200, headers).end(body))}`)).toBe(
      'feed',
    );
  });

  test.each([
    [{ 'retry-after': '120' }, 120_000],
    [{ date: EARLIER, 'retry-after': 'Wed, 04 Mar 2020 08:00:07 GMT' }, 7000],
    [{ 'retry-after': EARLIER }, 0],
    [{ 'retry-after': 'soon' }, 0],
  ])('reads %j', async (headers, waitMs) => {
    const address = await serve((_, response) => response.writeHead(429, headers).end());
    await expect(bodyOf(`http://${address}`)).rejects.toMatchObject({ status: 429, waitMs });
  });

  const tooLarge = Buffer.alloc(32 * 2 ** 20 + 1);
  test.each([
    ['no answer within 100 ms', () => {}, '100ms'],
    ['within 300 ms', (response) => response.write('a'), '300ms'],
    ['cut short', (response) => response.write('a', () => response.destroy()), '30s'],
    ['larger than the limit of 32 MiB', (response) => response.end(tooLarge), '30s'],
    ['the limit of 32 MiB', (response) => response.end(gzipSync(tooLarge, { level: 1 })), '30s'],
    ['cannot be unpacked', (response) => response.end(gzipSync('feed').subarray(0, 14)), '30s'],
    ['more than 5 times', (response) => response.writeHead(302, { location: '/' }).end(), '30s'],
    ['no HTTP address', (response) => response.writeHead(302, { location: 'feed:x' }).end(), '30s'],
  ])('fails with "%s"', async (problem, answer, timeout) => {
    const address = await serve((_, response) => answer(response));
    await expect(bodyOf(`http://${address}`, `timeout: ${timeout}`)).rejects.toThrow(problem);
  });

  test('keeps its keys through a redirect, but gives none to another origin', async () => {
    const seen = [];
    const note = ({ url, headers }) => seen.push([url, headers['x-key'], headers.authorization]);
    const other = await serve((request, response) => note(request) && response.end('feed'));
    const home = await serve((request, response) => {
      note(request);
      const location = { '/a': `http://${home}/b`, '/b': `http://${other}/c` }[request.url.split('?')[0]];
      response.writeHead(302, { location: location ?? `http://${other}${request.url}` }).end();
    });
    const basic = `Basic ${btoa('me:p@ss')}`;
    expect(await bodyOf(`http://me:p%40ss@${home}/a?key=q-k3y`, 'headers: { X-Key: h-k3y }')).toBe('feed');
    await expect(bodyOf(`http://${home}/moved?key=q-k3y`)).rejects.toThrow(`redirects to http://${other} with a key`);
    expect(seen).toEqual([
      ['/a?key=q-k3y', 'h-k3y', basic],
      ['/b', 'h-k3y', basic],
      ['/c', undefined, undefined],
      ['/moved?key=q-k3y', undefined, undefined],
    ]);
  });

  test('trusts only the authority that it is given, also through a proxy, and never leaves TLS', async () => {
    const { ca, tls } = certificate();
    const plain = await serve((_, response) => response.end('plain'));
    const address = await serve(
      ({ url }, response) => response.writeHead(url === '/' ? 200 : 302, { location: `http://${plain}` }).end('feed'),
      tls,
    );
    const trusting = `tls: { ca: "${ca}" }`;
    await expect(bodyOf(`https://${address}`)).rejects.toThrow('self-signed');
    await expect(bodyOf(`https://${address}/down`, trusting)).rejects.toThrow('not encrypted');
    const [tunnel, relay] = [await proxyTo(address), await proxyTo(plain)];
    vi.stubEnv('https_proxy', `http://${tunnel.address}`).stubEnv('http_proxy', `http://${relay.address}`);
    vi.stubEnv('no_proxy', '').stubEnv('NO_PROXY', '');
    expect([await bodyOf(`https://${address}`, trusting), await bodyOf(`http://${plain}`)]).toEqual(['feed', 'plain']);
    expect([...tunnel.asked, ...relay.asked]).toEqual([`CONNECT ${address}`, `GET http://${plain}/`]);
  });
});

describe('the records of an answer', () => {
  const split = (body: unknown, more = '') => {
    const spec = specOf(polling('http://127.0.0.1', more));
    const bytes = Buffer.from(typeof body === 'string' || body instanceof Buffer ? body : JSON.stringify(body));
    return splitAnswer(bytes, spec, createDecoder(spec)).map((payload) => JSON.parse(String(payload)));
  };
  const [a, b] = ['a', 'ä'].map((id) => ({ id, ts: 1772611203, y: 60, x: 25 }));
  const MAPPED = 'fields: { vehicle: id, time: ts, lat: y, lon: x }';
  const withSensors = { ...a, sensors: [{ id: 'door', ts: 1772611203 }] };
  const van = { vehicle: 'a', doors: [{ open: true }] };

  test.each([
    [[a, b], '', [a, b]],
    [`\ufeff${JSON.stringify(a)}\r\n${JSON.stringify(b)}\r\n`, '', [a, b]],
    [Buffer.from(JSON.stringify({ all: [a, b] }), 'latin1'), '', [a, b]],
    [JSON.stringify(a, null, 2), '', [a]],
    [{ vehicles: [a, b], errors: [] }, '', [a, b]],
    [{ ts: 1772611203, data: { vehicles: [a] } }, 'time: ts', [a]],
    [{ id: 'feed', ts: 1772611203, links: [{ rel: 'self' }], vehicles: [{}, b] }, MAPPED, [{}, b]],
    [{ ts: 1772611203, vehicles: [] }, MAPPED, []],
    [{ vehicles: [], count: 0 }, '', []],
    [{ vehicles: [{ name: 'unfit' }], errors: [] }, MAPPED, [{ name: 'unfit' }]],
    [withSensors, MAPPED, [withSensors]],
    [van, '', [van]],
    [{ stops: [a], buses: [b] }, 'records: buses', [b]],
    [{ buses: [b] }, 'records: "."', [{ buses: [b] }]],
    [{ states: [['a', 1]] }, 'records: states', [[['a', 1]]]],
    ['{"all":[{"id":1790000000000000001}]}', '', [{ id: '1790000000000000001' }]],
    ['', '', []],
  ])('of %j with { %s }', (body, more, records) => expect(split(body, more)).toEqual(records));

  test.each([
    [{ stops: [a], buses: [b] }, '', 'holds the lists "stops" and "buses"; set "records"'],
    [{ error: 'quota' }, 'records: buses', 'has no "buses"'],
    ['<!DOCTYPE html><p>Log in', 'profile: gtfs-rt', 'is a web page'],
    [{ header: {} }, 'profile: gtfs-rt', 'set format: json'],
    ['id,lat\n1,2', '', 'is not JSON'],
    ['{"all":[{"lat":NaN}]}', '', "is not JSON (Unexpected token 'N');"],
  ])('are refused in %j with { %s }', (body, more, problem) => expect(() => split(body, more)).toThrow(problem));
});

describe('polling', () => {
  test('waits as long as Retry-After asks, and says why', async () => {
    const times = [];
    const address = await serve((_, response) => {
      const isFirst = times.push(performance.now()) === 1;
      response.writeHead(isFirst ? 429 : 200, isFirst ? { 'retry-after': '1' } : {}).end(isFirst ? 'Slow down' : '[1]');
    });
    const inlet = await started(polling(`http://${address}`, 'every: 10ms'));
    await until(() => inlet.up);
    expect(times[1] - times[0]).toBeGreaterThanOrEqual(1000);
    expect(inlet.problems).toEqual([`http://${address} answered 429 Too Many Requests; it said: Slow down`]);
    expect(inlet.texts()).toEqual(['1']);
  });

  /** Serves `feed.body` with no validators to a running workflow. */
  async function running(more: string, path = '') {
    const feed = { body: '' as string | Uint8Array, status: 200, asked: 0 };
    const address = await serve(({ url, headers }, response) => {
      feed.asked++;
      response.writeHead(feed.status).end(feed.status === 200 ? feed.body : `${url} ${headers['x-id']}`);
    });
    const folder = scratch({
      'workflow.yaml': workflowOf(polling(`http://${address}${path}`, `every: 10ms, ${more}`)),
    });
    let run = await start(folder, { workers: 1 });
    return {
      feed,
      folder,
      source: () => run.workflow.status().sources[0],
      async publish(body) {
        Object.assign(feed, { body, asked: 0 });
        await until(() => feed.asked >= 3);
        await run.settled();
      },
      async restart() {
        await run.runtime.stop();
        run = await start(folder, { workers: 1 });
      },
    };
  }

  test('takes an unchanged body once, also across a restart, and stores and shows no key', async () => {
    const run = await running('headers: { X-Id: header-k3y-123456 }', '/feed?key=query-k3y');
    await run.publish('[1,2]');
    await run.restart();
    await run.publish('[1,2]');
    await run.publish('[1,3]');
    expect(readLines(run.folder)).toEqual([1, 2, 1, 3]);
    run.feed.status = 401;
    expect(await until(() => run.source().problem)).toMatch(/401 Unauthorized; check the cred.*=\*\*\* \*\*\*$/);
    expect(filesMatching(/k3y/, join(run.folder, 'data'))).toEqual([]);
  });

  test('takes each dated record once, though it is restamped, left out or served from an old cache', async () => {
    const run = await running('fields: { vehicle: id, time: ts }');
    const T = 1772611203;
    let age = 0;
    const answer = (times) =>
      JSON.stringify({ vehicles: Object.entries(times).map(([id, at]) => ({ id, ts: T + at, age: age++ })) });
    for (const times of [{ a: 0, b: 0 }, { a: 0, b: 30 }, {}, { b: 60 }]) await run.publish(answer(times));
    await run.restart();
    for (const times of [
      { a: 0, b: 30 },
      { a: 90, b: 60 },
    ])
      await run.publish(answer(times));
    const taken = readLines(run.folder).map(({ vehicle, time }) => `${vehicle}${time / 1000 - T}`);
    expect(taken).toEqual(['a0', 'b0', 'b30', 'b60', 'a90']);
  });

  test('reads GTFS Realtime with just a URL, and journals only the vehicles that have reported', async () => {
    const FeedMessage = protobuf
      .parse(`syntax = "proto2";
        message FeedMessage { required Header header = 1; repeated Entity entity = 2; }
        message Header { required string version = 1; optional uint64 timestamp = 3; }
        message Entity { required string id = 1; optional Report vehicle = 4; }
        message Report { optional Position position = 2; optional uint64 timestamp = 5; }
        message Position { required float latitude = 1; required float longitude = 2; }`)
      .root.lookupType('FeedMessage');
    const T = 1772611203;
    // Bus 0 gives no time of its own, and every tenth from bus 1 on is moving.
    const timeOf = (bus, now) => (bus === 0 ? undefined : bus % 10 === 1 ? now : T);
    const snapshot = (now) => {
      const entity = Array.from({ length: 1200 }, (_, bus) => ({
        id: `${bus}`,
        vehicle: { position: { latitude: 60, longitude: 25 }, timestamp: timeOf(bus, now) },
      }));
      return FeedMessage.encode({ header: { version: '2.0', timestamp: now }, entity }).finish();
    };
    const run = await running('profile: gtfs-rt');
    await run.publish(snapshot(T));
    await run.publish(snapshot(T + 30));
    const fixes = readLines(run.folder);
    expect(fixes).toHaveLength(1200 + 120);
    expect(fixes.slice(1200)).toEqual(
      Array.from({ length: 120 }, (_, n) => ({ vehicle: `${10 * n + 1}`, time: (T + 30) * 1000, lat: 60, lon: 25 })),
    );
    expect(run.source().in).toBe(1200 + 121);
  });
});

test.each([
  ['url: "ws://host"', 'is not an HTTP address'],
  ['url: "http://host", every: 30', 'needs a unit'],
  ['url: "http://host", every: 0s', 'cannot be 0'],
  ['url: "http://host", tls: { rejectUnauthorized: false }', 'is not encrypted'],
  ['url: "http://host", profile: gtfs-rt, records: entity', 'applies only to JSON'],
  ['url: "http://host", profile: ovms', 'needs topics'],
])('refuses %s', (settings, problem) => expect(() => specOf(`{ type: http-poll, ${settings} }`)).toThrow(problem));
