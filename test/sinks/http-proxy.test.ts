import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, request } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import { connect } from 'node:net';
import { join } from 'node:path';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { records } from '../mqtt/support.js';
import { cli } from '../support/cli.js';
import { createHttpSink } from '../support/connectors.js';
import { scratch, until } from '../support/scratch.js';

afterEach(() => void vi.unstubAllEnvs());

const PASSWORD = 's3cret p@ss';
const BASIC = `Basic ${btoa(`me:${PASSWORD}`)}`;
const signedIn = (address: string) => `http://me:${encodeURIComponent(PASSWORD)}@${address}`;

async function listening(server): Promise<string> {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return `127.0.0.1:${server.address().port}`;
}

async function destination(tls?) {
  const bodies = [];
  const take = async (incoming, response) => {
    bodies.push(`${incoming.url} ${Buffer.concat(await incoming.toArray())}`);
    response.end();
  };
  return { bodies, address: await listening(tls ? createSecureServer(tls, take) : createServer(take)) };
}

/** It passes on only to `target`. `answer` gives a status of its own, or 'nothing'. */
async function proxyTo(target: string, answer?: number | 'nothing') {
  const [host, port] = target.split(':');
  const asked = [];
  const refusal = ({ method, url, headers }) => {
    asked.push(`${method} ${url}`);
    return answer ?? (headers['proxy-authorization'] === BASIC ? undefined : 407);
  };
  const server = createServer((incoming, response) => {
    const { method, url, headers } = incoming;
    const status = refusal(incoming);
    if (status) response.writeHead(status).end(`you sent ${headers['proxy-authorization']}`);
    else incoming.pipe(request({ host, port, method, path: new URL(url).pathname }, (far) => far.pipe(response)));
  });
  server.on('connect', (incoming, near) => {
    onTestFinished(() => void near.destroy());
    near.on('error', () => {});
    const status = refusal(incoming);
    if (status === 'nothing') return;
    near.write(`HTTP/1.1 ${status ?? 200} So\r\n\r\n`);
    if (!status) near.pipe(connect(port, host).on('error', () => {})).pipe(near);
  });
  return { asked, address: await listening(server) };
}

async function writeTo(url: string, timeout = 30_000) {
  const sink = createHttpSink({ url, method: 'POST', headers: {}, body: 'record', batchSize: 1, timeout });
  onTestFinished(() => sink.close());
  await sink.open();
  const receipt = { reject: vi.fn(), waiting: vi.fn(), settled: vi.fn() };
  const written = sink.write(records(['1', '2']), receipt);
  written.catch(() => {});
  return { sink, receipt, written, problem: () => until(() => receipt.waiting.mock.calls[0]?.[0]) };
}

test.each(['HTTP_PROXY', 'http_proxy'])('requests go through %s', async (variable) => {
  const server = await destination();
  const proxy = await proxyTo(server.address);
  vi.stubEnv(variable, signedIn(proxy.address));
  await (await writeTo(`http://${server.address}/in`)).written;
  expect(proxy.asked).toEqual(Array(2).fill(`POST http://${server.address}/in`));
  expect(server.bodies).toEqual(['/in 1', '/in 2']);
});

test.each([{ NO_PROXY: 'localhost, 127.0.0.1' }, { no_proxy: '*' }, { HTTP_PROXY: '', HTTPS_PROXY: 'not a URL' }])(
  'they go straight with %j',
  async (variables) => {
    const server = await destination();
    const proxy = await proxyTo(server.address);
    for (const pair of Object.entries({ HTTP_PROXY: signedIn(proxy.address), ...variables })) vi.stubEnv(...pair);
    await (await writeTo(`http://${server.address}/`)).written;
    expect([proxy.asked, server.bodies.length]).toEqual([[], 2]);
  },
);

test('a run tunnels HTTPS once, through a proxy that is written with no scheme', async () => {
  const cwd = scratch({ 'in.ndjson': '1\n2\n' });
  const subject = ['-subj', '/CN=test', '-addext', 'subjectAltName=IP:127.0.0.1'];
  const make = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem';
  execFileSync('openssl', [...make.split(' '), ...subject], { cwd, stdio: 'ignore' });
  const server = await destination({
    key: readFileSync(join(cwd, 'key.pem')),
    cert: readFileSync(join(cwd, 'cert.pem')),
  });
  const proxy = await proxyTo(server.address);
  const workflow = join(
    scratch({
      'w.yaml': `
        sources: { in: { type: file, path: "${cwd}/in.ndjson" } }
        sinks: { out: { from: in, type: http, url: "https://${server.address}/in", body: record } }`,
    }),
    'w.yaml',
  );
  const env = { https_proxy: signedIn(proxy.address).replace('http://', ''), NODE_EXTRA_CA_CERTS: 'cert.pem' };
  const { code, stderr } = await cli(['run', workflow, '--workers', '1'], { cwd, env });
  expect([code, proxy.asked, server.bodies], stderr).toEqual([0, [`CONNECT ${server.address}`], ['/in 1', '/in 2']]);
});

test.each([
  ['http', 407, /\(through the proxy http:\/\/127[\d.:]+\) answered 407.*check the credentials in HTTP_PROXY/],
  ['https', 407, /the proxy answered 407/],
  ['https', 204, /the proxy answered 204/],
  ['https', 'nothing', /no answer within 300 ms|timed out/],
])('%s records wait when the proxy answers %s', async (scheme, answer, expected) => {
  const { address } = await destination();
  vi.stubEnv(`${scheme}_proxy`, signedIn((await proxyTo(address, answer)).address));
  const { problem, receipt } = await writeTo(`${scheme}://${address}`, answer === 'nothing' ? 300 : 30_000);
  expect(await problem()).toMatch(expected);
  expect(await problem()).not.toContain('s3cret');
  expect(receipt.settled).not.toHaveBeenCalled();
});

test('closing the sink ends a write that waits for a tunnel', async () => {
  const { address } = await destination();
  const proxy = await proxyTo(address, 'nothing');
  vi.stubEnv('HTTPS_PROXY', signedIn(proxy.address));
  const { sink, written } = await writeTo(`https://${address}`, 3_600_000);
  await until(() => proxy.asked.length);
  await sink.close();
  await expect(written).rejects.toThrow('closed');
});

test('credentials that a proxy quotes are hidden', async () => {
  const { address } = await destination();
  vi.stubEnv('HTTP_PROXY', signedIn((await proxyTo(address, 400)).address));
  const { written, receipt } = await writeTo(`http://${address}`);
  await written;
  expect(receipt.reject.mock.calls[0][2]).toBe('you sent Basic ***');
});

test.each(['socks5://me:s3cret@127.0.0.1:1', 'http://me:s3cret%@127.0.0.1:1', 'http://me:s3cret/x@127.0.0.1:1'])(
  'the proxy %s is refused without being quoted',
  async (proxy) => {
    vi.stubEnv('HTTP_PROXY', proxy);
    const { address } = await destination();
    await expect(writeTo(`http://${address}`)).rejects.toThrow(/^(?!.*s3cret).*HTTP_PROXY.*not an http/s);
  },
);
