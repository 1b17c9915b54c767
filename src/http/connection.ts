/** Requests to one origin, over a connection that is kept open. */
import { type ClientRequest, type IncomingHttpHeaders, request } from 'node:http';
import type { ConnectionOptions } from 'node:tls';
import { inMib } from '../base/limits.js';
import { describeFailure, describeStatus } from './answers.js';
import { type Route, type RouteOptions, routeTo } from './proxy.js';
import { type TlsSpec, tlsOptions } from './tls.js';

export interface HttpRequest {
  url: URL;
  method: string;
  headers: Record<string, string>;
  body?: Buffer;
  /** Asks for the whole body of the answer, up to so many bytes. Left out: only its start is kept. */
  limit?: number;
}

export interface HttpAnswer {
  status: number;
  headers: IncomingHttpHeaders;
  body: Buffer;
  /** Why the body did not come to its end. */
  cut?: string;
}

export interface ConnectionSettings extends RouteOptions {
  tls?: TlsSpec;
}

export const USER_AGENT = { 'user-agent': 'contraflow' };

const KEPT_BYTES = 4096;

export class NoAnswer extends Error {}

export class HttpConnection {
  private constructor(
    private readonly route: Route,
    private readonly settings: ConnectionSettings,
    private readonly tls: ConnectionOptions | undefined,
  ) {}

  static async create(url: URL, settings: ConnectionSettings): Promise<HttpConnection> {
    const tls = settings.tls && (await tlsOptions(settings.tls, url, settings.code));
    return new HttpConnection(await routeTo(url, settings), settings, tls);
  }

  /** For messages. */
  get name(): string {
    return this.route.name;
  }

  /** Rejects if no answer comes. */
  send(sent: HttpRequest): Promise<HttpAnswer> {
    const { url, method, limit } = sent;
    const { timeout, signal } = this.settings;
    return new Promise((resolve, reject) => {
      const headers = { ...USER_AGENT, ...sent.headers };
      const outgoing = request(url, { ...this.tls, method, headers, agent: this.route.agent, signal });
      let answered = false;
      let cut: string | undefined;
      // A request that a proxy has not yet given a socket reports no error of its own.
      const giveUp = (error: Error): void => {
        if (!answered) reject(error);
        cut ??= error.message;
        outgoing.destroy(error);
      };
      const timer = setTimeout(() => {
        giveUp(new NoAnswer(`${answered ? 'the answer did not end' : 'no answer'} within ${timeout} ms`));
      }, timeout);
      onProxyRefusal(outgoing, giveUp);
      outgoing.on('close', () => clearTimeout(timer));
      outgoing.on('error', (error) => {
        if (answered) return;
        clearTimeout(timer);
        if (wasStale(outgoing, error)) return resolve(this.send(sent));
        reject(new Error(describeFailure(error)));
      });
      outgoing.on('response', (incoming) => {
        answered = true;
        const chunks: Buffer[] = [];
        let bytes = 0;
        incoming.on('data', (chunk: Buffer) => {
          if (bytes < (limit ?? KEPT_BYTES)) chunks.push(chunk);
          bytes += chunk.length;
          if (limit !== undefined && bytes > limit) giveUp(new Error(pastLimit(limit)));
        });
        incoming.on('close', () => {
          if (!incoming.complete) cut ??= 'the answer was cut short';
          resolve({ status: incoming.statusCode ?? 0, headers: incoming.headers, body: Buffer.concat(chunks), cut });
        });
      });
      outgoing.end(sent.body);
    });
  }

  close(): void {
    this.route.agent.destroy();
  }
}

export function pastLimit(limit: number): string {
  return `the answer is larger than the limit of ${inMib(limit)}`;
}

/** The proxy's library would pass its refusal of a tunnel off as the server's answer. */
export function onProxyRefusal(outgoing: ClientRequest, refused: (error: Error) => void): void {
  outgoing.on('proxyConnect', ({ statusCode = 200 }: { statusCode?: number }) => {
    if (statusCode !== 200) refused(new Error(describeStatus('the proxy', statusCode)));
  });
}

/** The server closed an idle connection just as it was used again. */
function wasStale(outgoing: ClientRequest, { code }: NodeJS.ErrnoException): boolean {
  return outgoing.reusedSocket && (code === 'ECONNRESET' || code === 'EPIPE');
}
