/** Requests to one address, over a connection that is kept open. Only its origin is ever named: the rest may be secret. */
import { Agent, type ClientRequest, request } from 'node:http';
import { messageOf } from '../../base/errors.js';
import type { HttpSinkSpec } from '../../workflow/spec.js';
import { type Answer, describeStatus } from './answers.js';
import { proxyAgent, proxyFor } from './proxy.js';

export interface Content {
  headers: Record<string, string>;
  body: Buffer;
}

const KEPT_BYTES = 4096;

export class NoAnswer extends Error {}

export class HttpClient {
  private constructor(
    private readonly spec: HttpSinkSpec,
    private readonly url: URL,
    private readonly agent: Agent,
    private readonly signal: AbortSignal,
    /** For messages. */
    readonly name: string,
  ) {}

  /** `signal` ends its requests. */
  static async create(spec: HttpSinkSpec, signal: AbortSignal): Promise<HttpClient> {
    const url = new URL(spec.url);
    const proxy = proxyFor(url);
    if (proxy) {
      const agent = await proxyAgent(url, proxy, spec.timeout, signal);
      return new HttpClient(spec, url, agent, signal, `${url.origin} (through the proxy ${proxy.origin})`);
    }
    const AgentClass = url.protocol === 'https:' ? (await import('node:https')).Agent : Agent;
    return new HttpClient(spec, url, new AgentClass({ keepAlive: true }), signal, url.origin);
  }

  /** Rejects if no answer comes. */
  send(content: Content): Promise<Answer> {
    const { method, timeout } = this.spec;
    return new Promise((resolve, reject) => {
      const headers = { 'user-agent': 'contraflow', ...content.headers, ...this.spec.headers };
      const outgoing = request(this.url, { method, headers, agent: this.agent, signal: this.signal });
      let answered = false;
      // A request that a proxy has not yet given a socket reports no error of its own.
      const giveUp = (error: Error): void => {
        if (!answered) reject(error);
        outgoing.destroy(error);
      };
      const timer = setTimeout(() => giveUp(new NoAnswer(`no answer within ${timeout} ms`)), timeout);
      outgoing.on('proxyConnect', ({ statusCode = 200 }: { statusCode?: number }) => {
        if (statusCode !== 200) giveUp(new Error(describeStatus('the proxy', statusCode)));
      });
      outgoing.on('close', () => clearTimeout(timer));
      outgoing.on('error', (error) => {
        if (answered) return;
        clearTimeout(timer);
        if (wasStale(outgoing, error)) return resolve(this.send(content));
        // A host with several addresses fails with one error for each, and no message of its own.
        reject(new Error(messageOf(error instanceof AggregateError ? error.errors[0] : error).trim()));
      });
      outgoing.on('response', (incoming) => {
        answered = true;
        let kept = Buffer.alloc(0);
        incoming.on('data', (chunk: Buffer) => {
          if (kept.length < KEPT_BYTES) kept = Buffer.concat([kept, chunk]);
        });
        // The status is the answer, even if the body is cut short.
        incoming.on('close', () =>
          resolve({ status: incoming.statusCode ?? 0, headers: incoming.headers, text: kept.toString() }),
        );
      });
      outgoing.end(content.body);
    });
  }

  close(): void {
    this.agent.destroy();
  }
}

/** The server closed an idle connection just as it was used again. */
function wasStale(outgoing: ClientRequest, { code }: NodeJS.ErrnoException): boolean {
  return outgoing.reusedSocket && (code === 'ECONNRESET' || code === 'EPIPE');
}
