/** Servers on loopback, and the sources that reach out to them, as the runtime drives them. */
import '../../src/app/connectors.js';
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, request } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import { connect } from 'node:net';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { WebSocketServer } from 'ws';
import { connectors } from '../../src/app/connectors.js';
import { silentLogger } from '../../src/telemetry/logger.js';
import { parseWorkflow } from '../../src/workflow/parse.js';
import { scratch } from '../support/scratch.js';

export const workflowOf = (source: string) =>
  `sources:\n  in: ${source}\nsinks:\n  out: { from: in, type: file, path: out.ndjson }\n`;

export const specOf = (source: string, env = {}) =>
  parseWorkflow(workflowOf(source), { file: 'fleet.yaml', env }).spec.sources.in;

/** Gives its host and port. */
export async function serve(listener, tls?, onServer?): Promise<string> {
  const server = tls ? createSecureServer(tls, listener) : createServer(listener);
  onServer?.(server);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return `127.0.0.1:${server.address().port}`;
}

export function serveSockets(onConnection, { tls, ...options } = {}): Promise<string> {
  return serve(undefined, tls, (server) => {
    const sockets = new WebSocketServer({ server, ...options }).on('connection', onConnection);
    onTestFinished(() => {
      for (const socket of sockets.clients) socket.terminate();
    });
  });
}

export function certificate() {
  const cwd = scratch();
  const make = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem';
  const subject = '-subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  execFileSync('openssl', `${make} ${subject}`.split(' '), { cwd, stdio: 'ignore' });
  const ca = join(cwd, 'cert.pem');
  return { ca, tls: { key: readFileSync(join(cwd, 'key.pem')), cert: readFileSync(ca) } };
}

/** It passes on only to `target`. */
export async function proxyTo(target: string) {
  const [host, port] = target.split(':');
  const asked: string[] = [];
  const pass = (incoming, response) => {
    asked.push(`GET ${incoming.url}`);
    request({ host, port, path: new URL(incoming.url).pathname }, (far) => far.pipe(response)).end();
  };
  const address = await serve(pass, undefined, (server) =>
    server.on('connect', ({ url }, near) => {
      asked.push(`CONNECT ${url}`);
      onTestFinished(() => void near.destroy());
      near.on('error', () => {}).write('HTTP/1.1 200 OK\r\n\r\n');
      near.pipe(connect(port, host).on('error', () => {})).pipe(near);
    }),
  );
  return { asked, address };
}

/** Starts a source on a journal in memory. `room` is what `stored` waits for. */
export async function started(written: string, env = {}) {
  const source = connectors.source(specOf(written, env), { name: 'in', log: silentLogger });
  const inlet = {
    messages: [],
    problems: [],
    up: false,
    room: Promise.resolve(),
    texts: () => inlet.messages.map(({ payload }) => String(payload)),
    append: (message) => inlet.messages.push(message),
    reached() {},
    stored: () => inlet.room,
    connected(up, problem) {
      inlet.up = up;
      if (!up) inlet.problems.push(problem);
    },
  };
  onTestFinished(() => source.stop());
  await source.start(inlet);
  return Object.assign(inlet, { source });
}
