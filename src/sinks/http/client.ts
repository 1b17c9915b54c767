/** Requests to one address, over a connection that is kept open. Only its origin is ever named: the rest may be secret. */
import { Agent, type ClientRequest, type IncomingHttpHeaders, request } from 'node:http';
import { messageOf } from '../../errors.js';
import type { HttpSinkSpec } from '../../workflow/spec.js';

export interface Answer {
  status: number;
  headers: IncomingHttpHeaders;
  /** The start of the body. */
  text: string;
}

export interface Content {
  headers: Record<string, string>;
  body: Buffer;
}

const KEPT_BYTES = 4096;

export class NoAnswer extends Error {}

export class HttpClient {
  readonly origin: string;

  private constructor(
    private readonly spec: HttpSinkSpec,
    private readonly url: URL,
    private readonly agent: Agent,
  ) {
    this.origin = url.origin;
  }

  static async create(spec: HttpSinkSpec): Promise<HttpClient> {
    const url = new URL(spec.url);
    const AgentClass = url.protocol === 'https:' ? (await import('node:https')).Agent : Agent;
    return new HttpClient(spec, url, new AgentClass({ keepAlive: true }));
  }

  /** Rejects if no answer comes. */
  send(content: Content, signal: AbortSignal): Promise<Answer> {
    const { method, timeout } = this.spec;
    return new Promise((resolve, reject) => {
      const headers = { 'user-agent': 'contraflow', ...content.headers, ...this.spec.headers };
      const outgoing = request(this.url, { method, headers, agent: this.agent, signal });
      const timer = setTimeout(() => outgoing.destroy(new NoAnswer(`no answer within ${timeout} ms`)), timeout);
      let answered = false;
      outgoing.on('close', () => clearTimeout(timer));
      outgoing.on('error', (error) => {
        if (answered) return;
        if (wasStale(outgoing, error)) return resolve(this.send(content, signal));
        if (error instanceof NoAnswer) return reject(error);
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
