/**
 * Requests to one address, over a connection that is kept open, and what their answers mean. Messages name only the
 * address's origin, since the rest may be secret.
 */
import { Agent, type ClientRequest, type IncomingHttpHeaders, request, STATUS_CODES } from 'node:http';
import { unescape as percentDecode } from 'node:querystring';
import { getProxyForUrl } from 'proxy-from-env';
import { backoffDelay } from '../base/backoff.js';
import { ContraflowError, messageOf } from '../base/errors.js';
import { hider, noteSecrets, redact } from '../base/redaction.js';
import type { CommonSinkSpec } from '../workflow/spec.js';

export interface HttpSinkSpec extends CommonSinkSpec {
  url: string;
  method: 'POST' | 'PUT' | 'PATCH';
  headers: Record<string, string>;
  /** `record` sends one record a request. */
  body: 'array' | 'ndjson' | 'record';
  /** The most records in one request. */
  batchSize: number;
  /** Sends each record as `{ id, record }`, in place of listing the ids in a header. */
  envelope: boolean;
  timeout: number;
}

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

export interface Answer {
  status: number;
  headers: IncomingHttpHeaders;
  /** The start of the body. */
  text: string;
}

const EXCERPT_LENGTH = 300;

const HINTS: Record<number, string> = {
  401: 'check the credentials in "headers" or "url"',
  403: 'check the credentials in "headers" or "url"',
  404: 'check "url"',
  405: 'check "method"',
  407: 'check the credentials in HTTP_PROXY or HTTPS_PROXY',
  415: 'check "body"',
};

/** Whether the answer faults what was sent, rather than the server or the sink's settings. */
export function faultsContent({ status, headers }: Answer): boolean {
  // With this header the server says that the condition will pass.
  if (status === 409 || status === 413) return headers['retry-after'] === undefined;
  // The records' ids make the headers long.
  return status === 400 || status === 422 || status === 431;
}

export function describeStatus(server: string, status: number): string {
  const hint = status >= 300 && status < 400 ? 'redirects are not followed, so check "url"' : HINTS[status];
  return `${server} answered ${status} ${STATUS_CODES[status] ?? ''}`.trim() + (hint ? `; ${hint}` : '');
}

/** The start of an answer's body. Servers often quote the request, so its address and headers are hidden. */
export function excerpt(text: string, spec: HttpSinkSpec): string {
  const { username, password, pathname, search } = new URL(spec.url);
  const written = [username, password, ...pathname.split('/'), ...search.split(/[?&=]/)];
  const basic = Buffer.from(percentDecode(`${username}:${password}`)).toString('base64');
  const ofHeaders = Object.values(spec.headers).flatMap((value) => value.split(/[\s;,=]+/));
  const hidden = hider([...written, ...written.map((part) => percentDecode(part)), basic, ...ofHeaders])(text);
  // Before the cut, which could leave the start of a secret.
  return redact(hidden).slice(0, EXCERPT_LENGTH).replace(/\s+/g, ' ').trim();
}

const RETRY = { firstMs: 200, longestMs: 30_000 };
const MAX_RETRY_AFTER_MS = 3_600_000;

/** The wait after this many failures in a row. Jitter keeps sinks that failed together from returning together. */
export function retryDelay(failures: number, headers: IncomingHttpHeaders = {}, random = Math.random()): number {
  const backoff = backoffDelay(RETRY, failures);
  const jitter = (backoff / 2) * random;
  return Math.max(backoff / 2, Math.min(MAX_RETRY_AFTER_MS, retryAfter(headers))) + jitter;
}

function retryAfter({ 'retry-after': value = '', date = '' }: IncomingHttpHeaders): number {
  if (/^\d+(\.\d+)?$/.test(value)) return Number(value) * 1000;
  // By the server's own clock, which may differ from ours.
  return httpDate(value) - (httpDate(date) || Date.now()) || 0;
}

/** One of HTTP's three date forms names no zone. */
function httpDate(text: string): number {
  return /\d:\d\d/.test(text) ? Date.parse(text.endsWith('GMT') ? text : `${text} GMT`) : Number.NaN;
}
