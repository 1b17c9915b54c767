/** Requests to one address, over a connection that is kept open. Only its origin is ever named: the rest may be secret. */
import { Agent, type ClientRequest, request } from 'node:http';
import { getProxyForUrl } from 'proxy-from-env';
import { ContraflowError, messageOf } from '../../base/errors.js';
import { noteSecrets } from '../../base/redaction.js';
import { type Answer, describeStatus } from './answers.js';
import type { HttpSinkSpec } from './settings.js';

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

/** The proxy that `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` name for an address. Its credentials are secrets. */
export function proxyFor(url: URL): URL | undefined {
  const found = getProxyForUrl(url.href);
  if (!found) return undefined;
  // The library gives a bare HOST:PORT the scheme of the address. To curl and most others it is a plain HTTP proxy.
  const written = Object.values(process.env).includes(found) ? found : found.replace(/^https:/, 'http:');
  try {
    const proxy = new URL(written);
    const [user, password] = [proxy.username, proxy.password].map(decodeURIComponent);
    if (user || password) {
      const basic = Buffer.from(`${user}:${password}`).toString('base64');
      noteSecrets([password || user, proxy.password || proxy.username, basic]);
    }
    if (/^https?:$/.test(proxy.protocol)) return proxy;
  } catch {
    // Its message would quote the password.
  }
  const variable = `${url.protocol.slice(0, -1).toUpperCase()}_PROXY`;
  throw new ContraflowError('SINK_FAILED', {
    message: `The proxy in ${variable} or ALL_PROXY is not an http:// or https:// URL.`,
    hint: `Percent-encode its password. To go round it, add ${url.hostname} to NO_PROXY.`,
  });
}

/** `timeout` and `signal` end a connection on which the proxy has not answered. */
async function proxyAgent(url: URL, proxy: URL, timeout: number, signal: AbortSignal): Promise<Agent> {
  const options = { keepAlive: true, timeout, signal };
  const agent =
    url.protocol === 'https:'
      ? new (await import('https-proxy-agent')).HttpsProxyAgent(proxy, options)
      : new (await import('http-proxy-agent')).HttpProxyAgent(proxy, options);
  // Else the library guesses it from the call stack.
  agent.protocol = url.protocol;
  return agent;
}
