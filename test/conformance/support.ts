import { once } from 'node:events';
import { createServer as createHttpServer, type RequestListener } from 'node:http';
import { createServer } from 'node:net';
import { Aedes } from 'aedes';
import { it, onTestFinished } from 'vitest';
import type { SuiteCase } from '../../src/testing/index.js';

export function passes(cases: SuiteCase[]): void {
  for (const { name, run } of cases) it(name, run);
}

export async function outsideBroker() {
  const aedes = await Aedes.createBroker();
  const server = createServer({ noDelay: true }, aedes.handle).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => aedes.close(() => server.close()));
  return { aedes, port: server.address().port };
}

/** Gives its URL. */
export async function httpServer(listener: RequestListener): Promise<string> {
  const server = createHttpServer(listener);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close().closeAllConnections());
  return `http://127.0.0.1:${server.address().port}`;
}
