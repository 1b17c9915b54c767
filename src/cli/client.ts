/** How a command finds a running runtime and calls its API. Every failure becomes a ContraflowError. */

import type { IncomingMessage } from 'node:http';
import type { RequestOptions } from 'node:https';
import { text } from 'node:stream/consumers';
import type { Command } from 'commander';
import { accessFile, checkedToken, readAccess } from '../api/access.js';
import type { ErrorBody } from '../api/route.js';
import { ContraflowError, messageOf } from '../base/errors.js';
import { DEFAULT_DATA_DIR, DEFAULT_HOST, DEFAULT_PORT, usageError } from './options.js';
import { shellWord } from './output.js';

// Only a read has a limit. A change waits for its turn, its trial and slow records, and a stream has no end.
const READ_TIMEOUT_MS = 30_000;
// Where no time limit applies, it is TCP that notices a machine that has gone.
const KEEP_ALIVE_MS = 15_000;

export interface ClientOptions {
  url?: string;
  token?: string;
  ca?: string;
  dataDir?: string;
  workflow?: string;
  json?: boolean;
}

type Query = Record<string, string | number | boolean | (string | number)[] | undefined>;

interface Request {
  /** The segments after /api/v1. */
  path: string[];
  query?: Query;
  /** Makes it a POST. */
  body?: unknown;
  /** It may take effect even if its answer is lost. */
  changes?: boolean;
  signal?: AbortSignal;
}

export function withClientOptions(command: Command): Command {
  return command
    .option('--url <url>', "the runtime's address (or CONTRAFLOW_URL)")
    .option('--token <token>', "the runtime's token (or CONTRAFLOW_TOKEN)")
    .option('--ca <file>', "the authority that signed the runtime's certificate (or CONTRAFLOW_CA)")
    .option('--data-dir <dir>', `where a local runtime keeps its address and token (default: ${DEFAULT_DATA_DIR})`)
    .option('--workflow <name>', 'which workflow, when several run')
    .option('--json', 'print the result as JSON');
}

export class Client {
  readonly base: URL;
  readonly token: string;
  private tls: RequestOptions | undefined;

  constructor(private readonly options: ClientOptions) {
    ({ base: this.base, token: this.token } = locate(options));
  }

  get<T>(path: string[], query?: Query): Promise<T> {
    return this.call({ path, query, signal: AbortSignal.timeout(READ_TIMEOUT_MS) });
  }

  post<T>(path: string[], body: unknown, { changes = true } = {}): Promise<T> {
    return this.call({ path, body, changes });
  }

  /** Resolves once the runtime has accepted. The answer's lines are read no faster than they are taken. */
  async stream<T>(path: string[], query: Query, body?: unknown): Promise<AsyncIterable<T>> {
    return this.linesOf<T>(await this.open({ path, query, body }, 'application/x-ndjson'));
  }

  async download(path: string[]): Promise<AsyncIterable<Buffer>> {
    return this.bytesOf(await this.open({ path, body: {} }, 'application/octet-stream'));
  }

  private async call<T>(request: Request): Promise<T> {
    return this.answerOf(request, await this.send(request)) as Promise<T>;
  }

  private async open(request: Request, type: string): Promise<IncomingMessage> {
    const response = await this.send(request);
    if (response.headers['content-type'] === type) return response;
    await this.answerOf(request, response);
    throw notARuntime(this.base, response);
  }

  // Not fetch: it is slower to load, gives up after five minutes, and refuses some ports that a runtime may be given.
  private async send(request: Request): Promise<IncomingMessage> {
    const { path, query, body, signal } = request;
    const url = new URL(this.base);
    url.pathname = [url.pathname.replace(/\/$/, ''), 'api/v1', ...path.map(encodeURIComponent)].join('/');
    for (const [name, values] of Object.entries({ ...query, workflow: this.options.workflow })) {
      for (const value of [values ?? []].flat()) url.searchParams.append(name, String(value));
    }
    const http = url.protocol === 'https:' ? await import('node:https') : await import('node:http');
    this.tls ??= await tlsOptions(url, this.options);
    const headers = { authorization: `Bearer ${this.token}`, 'content-type': 'application/json' };
    return new Promise((resolve, reject) => {
      http
        .request(url, { method: body === undefined ? 'GET' : 'POST', headers, signal, ...this.tls }, resolve)
        .on('socket', (socket) => socket.setKeepAlive(true, KEEP_ALIVE_MS))
        .on('error', (error) => reject(unreachable(url, error, request)))
        .end(JSON.stringify(body));
    });
  }

  private async answerOf(request: Request, response: IncomingMessage): Promise<unknown> {
    const body = await text(response).catch((error: unknown) => Promise.reject(unreachable(this.base, error, request)));
    const status = response.statusCode ?? 0;
    let value: Partial<ErrorBody> | undefined;
    try {
      value = JSON.parse(body);
    } catch {
      // Reported below, with every other answer that is not a runtime's.
    }
    if (value && status >= 200 && status < 300) return value;
    if (!Array.isArray(value?.error?.problems)) throw notARuntime(this.base, response);
    const { code, message, problems } = value.error;
    throw new ContraflowError(code, code === 'INTERNAL' ? `The runtime failed; see its log: ${message}` : problems);
  }

  private async *linesOf<T>(response: IncomingMessage): AsyncIterable<T> {
    let rest = '';
    try {
      for await (const chunk of response.setEncoding('utf8')) {
        const lines = (rest + chunk).split('\n');
        rest = lines.pop() ?? '';
        for (const line of lines) yield JSON.parse(line);
      }
    } catch (error) {
      throw unreachable(this.base, error);
    }
  }

  private async *bytesOf(response: IncomingMessage): AsyncIterable<Buffer> {
    try {
      yield* response;
    } catch {
      throw new ContraflowError('UNREACHABLE', `The answer from ${this.base.origin} broke off; see the runtime's log`);
    }
  }
}

/** The flags, except the token, with which another command reaches the same workflow. */
export function sameTarget({ url, ca, dataDir, workflow }: ClientOptions): string[] {
  return Object.entries({ url, ca, 'data-dir': dataDir, workflow }).flatMap(([flag, value]) =>
    value ? [`--${flag}`, shellWord(value)] : [],
  );
}

/** The data directory that a command means, unless it was given an address. */
export function localDataDir({ url, dataDir }: ClientOptions): string | undefined {
  if (url) return undefined;
  return dataDir ?? (process.env.CONTRAFLOW_URL ? undefined : DEFAULT_DATA_DIR);
}

/** What is typed wins over the environment, which wins over the default data directory. */
function locate(options: ClientOptions): { base: URL; token: string } {
  const dataDir = options.dataDir ?? DEFAULT_DATA_DIR;
  const named = options.dataDir !== undefined;
  const choose = (field: 'url' | 'token', variable: string | undefined): string | undefined =>
    options[field] || (named && readAccess(dataDir)[field]) || variable || undefined;

  const address = choose('url', process.env.CONTRAFLOW_URL) ?? readAccess(dataDir).url;
  const given = choose('token', process.env.CONTRAFLOW_TOKEN);
  if (address === undefined && (named || given === undefined)) {
    throw new ContraflowError('UNREACHABLE', {
      message: `No runtime is running on the data directory ${dataDir}`,
      hint: 'Start one with `contraflow run`, or point to one with --data-dir, or with --url and --token.',
    });
  }
  const base = parseAddress(address ?? `${DEFAULT_HOST}:${DEFAULT_PORT}`);
  const token = given ?? localToken(dataDir, base);
  if (token === undefined) {
    throw new ContraflowError('UNAUTHORIZED', {
      message: `No token for ${base.origin} in ${accessFile(dataDir)}`,
      hint: "Set CONTRAFLOW_TOKEN, or give --token or the runtime's --data-dir.",
    });
  }
  return { base, token: checkedToken(token) };
}

/** A token that nobody asked for by name never leaves this machine. */
function localToken(dataDir: string, base: URL): string | undefined {
  const { url, token } = readAccess(dataDir);
  return base.origin === url || ['127.0.0.1', 'localhost', '[::1]'].includes(base.hostname) ? token : undefined;
}

function parseAddress(address: string): URL {
  const full = address.includes('://') ? address : `http://${address}`;
  if (/^https?:/i.test(full) && URL.canParse(full)) return new URL(full);
  throw usageError(`"${address}" is not an address like http://${DEFAULT_HOST}:${DEFAULT_PORT}`);
}

/** A local runtime must serve the very certificate that it noted, which need not name the address that is used. */
async function tlsOptions(base: URL, { ca, dataDir = DEFAULT_DATA_DIR }: ClientOptions): Promise<RequestOptions> {
  if (ca !== undefined || base.protocol !== 'https:') return authority(ca);
  const { url, certificate } = readAccess(dataDir);
  if (url === undefined || parseAddress(url).origin !== base.origin) {
    return authority(process.env.CONTRAFLOW_CA || undefined);
  }
  if (certificate === undefined) return {};
  const { X509Certificate } = await import('node:crypto');
  const { raw } = new X509Certificate(certificate);
  const options = { ca: certificate, allowPartialTrustChain: true };
  const other = new Error('it is not the certificate that the runtime noted in its data directory');
  return { ...options, checkServerIdentity: (_host, served) => (served.raw.equals(raw) ? undefined : other) };
}

/** Trusts the PEM file `ca` in place of the system's authorities. */
async function authority(ca: string | undefined): Promise<RequestOptions> {
  if (ca === undefined) return {};
  const { readPem } = await import('../base/listening.js');
  try {
    return { ca: readPem(ca, 'CERTIFICATE') };
  } catch (error) {
    throw usageError(`Cannot use --ca or CONTRAFLOW_CA: ${messageOf(error)}`);
  }
}

function unreachable(url: URL, error: unknown, { changes, signal }: Partial<Request> = {}): ContraflowError {
  const { code = '' } = error as NodeJS.ErrnoException;
  const known: Record<string, string> = { ECONNREFUSED: 'connection refused', ECONNRESET: 'the connection was cut' };
  if (/CERT|SELF_SIGNED|UNABLE_TO_VERIFY/.test(code)) {
    return new ContraflowError('UNREACHABLE', {
      message: `The certificate of ${url.origin} is not trusted: ${messageOf(error)}`,
      hint: 'Give its authority with --ca or CONTRAFLOW_CA, and use an address that the certificate names.',
    });
  }
  if (code === 'EPROTO') return new ContraflowError('UNREACHABLE', `${url.origin} does not speak TLS; try http://`);
  const schemeHint = code === 'ECONNRESET' && url.protocol === 'http:' ? 'If it has TLS, use https://.' : undefined;
  const mayBeMade = changes && code !== 'ECONNREFUSED';
  return new ContraflowError('UNREACHABLE', {
    message: `No runtime answers at ${url.origin}: ${signal?.aborted ? 'timed out' : (known[code] ?? messageOf(error))}`,
    hint: mayBeMade ? 'The change may have been made; `contraflow history` tells.' : schemeHint,
  });
}

function notARuntime(url: URL, { statusCode }: IncomingMessage): ContraflowError {
  return new ContraflowError('UNREACHABLE', `What answers at ${url.origin} is not a runtime (HTTP ${statusCode})`);
}
