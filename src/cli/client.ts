/** How a command finds a running runtime and talks to it. */
import type { IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import type { Command } from 'commander';
import type { ErrorBody } from '../api/error-reply.js';
import { ContraflowError, messageOf } from '../errors.js';
import { accessFile, checkedToken, readAccess } from './access-file.js';
import { DEFAULT_DATA_DIR, DEFAULT_HOST, DEFAULT_PORT } from './options.js';

// A change may wait for a trial and for slow records; a read waits for nothing.
const TIMEOUT_MS = { GET: 30_000, POST: 600_000 };

export interface ClientOptions {
  url?: string;
  token?: string;
  dataDir?: string;
  workflow?: string;
  json?: boolean;
}

export interface Client {
  /** `path` is the segments after /api/v1. */
  get<T>(path: string[]): Promise<T>;
  post<T>(path: string[], body: unknown): Promise<T>;
}

export function withClientOptions(command: Command): Command {
  return command
    .option('--url <url>', "the runtime's address (or CONTRAFLOW_URL)")
    .option('--token <token>', "the runtime's token (or CONTRAFLOW_TOKEN)")
    .option('--data-dir <dir>', `where a local runtime keeps its address and token (default: ${DEFAULT_DATA_DIR})`)
    .option('--workflow <name>', 'which workflow, when several run')
    .option('--json', 'print the result as JSON');
}

export function createClient(options: ClientOptions): Client {
  const { base, token } = locate(options);
  const call = async <T>(method: 'GET' | 'POST', path: string[], body?: unknown): Promise<T> => {
    const url = new URL(base);
    url.pathname = [base.pathname.replace(/\/$/, ''), 'api/v1', ...path.map(encodeURIComponent)].join('/');
    if (options.workflow !== undefined) url.searchParams.set('workflow', options.workflow);
    return interpret(url, await send(method, url, token, body)) as T;
  };
  return { get: (path) => call('GET', path), post: (path, body) => call('POST', path, body) };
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
  throw new ContraflowError(
    'BAD_REQUEST',
    `"${address}" is not an address like http://${DEFAULT_HOST}:${DEFAULT_PORT}`,
  );
}

interface Answer {
  status: number;
  body: string;
}

// Not fetch: it is slower to load, and refuses some ports that a runtime may be given.
async function send(method: 'GET' | 'POST', url: URL, token: string, body: unknown): Promise<Answer> {
  const { request } = url.protocol === 'https:' ? await import('node:https') : await import('node:http');
  const headers = { authorization: `Bearer ${token}`, 'content-type': 'application/json' };
  const signal = AbortSignal.timeout(TIMEOUT_MS[method]);
  try {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request(url, { method, headers, signal }, resolve).on('error', reject).end(JSON.stringify(body));
    });
    return { status: response.statusCode ?? 0, body: await text(response) };
  } catch (error) {
    const refused = (error as NodeJS.ErrnoException).code === 'ECONNREFUSED';
    const cause = refused ? 'connection refused' : signal.aborted ? 'timed out' : messageOf(error);
    throw new ContraflowError('UNREACHABLE', {
      message: `No runtime answers at ${url.origin}: ${cause}`,
      hint: method === 'POST' && !refused ? 'The change may have been made; `contraflow status` tells.' : undefined,
    });
  }
}

function interpret(url: URL, { status, body }: Answer): unknown {
  let value: Partial<ErrorBody> | undefined;
  try {
    value = JSON.parse(body);
  } catch {
    // Reported below, with every other answer that is not a runtime's.
  }
  if (value && status >= 200 && status < 300) return value;
  if (!Array.isArray(value?.error?.problems)) {
    throw new ContraflowError('UNREACHABLE', `What answers at ${url.origin} is not a runtime (HTTP ${status})`);
  }
  const { code, message, problems } = value.error;
  if (code === 'INTERNAL') throw new ContraflowError('UNAVAILABLE', `The runtime failed; see its log: ${message}`);
  throw new ContraflowError(code, problems);
}
