/** How a command finds a running runtime and talks to it. */
import type { Command } from 'commander';
import { ContraflowError } from '../base/errors.js';
import { accessFile, checkedToken, readAccess } from './access-file.js';
import { call, download, stream } from './http.js';
import { DEFAULT_DATA_DIR, DEFAULT_HOST, DEFAULT_PORT } from './options.js';
import { shellWord } from './output.js';
import type { Trust } from './trust.js';

// Only a read has a limit. A change waits for its turn, its trial and slow records, and a stream has no end.
const READ_TIMEOUT_MS = 30_000;

export interface ClientOptions {
  url?: string;
  token?: string;
  ca?: string;
  dataDir?: string;
  workflow?: string;
  json?: boolean;
}

type Query = Record<string, string | number | boolean | string[] | undefined>;

export interface Client {
  /** `path` is the segments after /api/v1. */
  get<T>(path: string[], query?: Query): Promise<T>;
  post<T>(path: string[], body: unknown): Promise<T>;
  /** Resolves once the runtime has accepted. The answer's lines are read no faster than they are taken. */
  stream<T>(path: string[], query: Query): Promise<AsyncIterable<T>>;
  download(path: string[]): Promise<AsyncIterable<Buffer>>;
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

export function createClient(options: ClientOptions): Client {
  const { base, token } = locate(options);
  const trust = trustFor(base, options);
  const urlOf = (path: string[], query: Query = {}): URL => {
    const url = new URL(base);
    url.pathname = [base.pathname.replace(/\/$/, ''), 'api/v1', ...path.map(encodeURIComponent)].join('/');
    for (const [name, values] of Object.entries({ ...query, workflow: options.workflow })) {
      for (const value of [values ?? []].flat()) url.searchParams.append(name, String(value));
    }
    return url;
  };
  return {
    get: (path, query) => call({ url: urlOf(path, query), token, trust, signal: AbortSignal.timeout(READ_TIMEOUT_MS) }),
    post: (path, body) => call({ url: urlOf(path), token, trust, body }),
    download: (path) => download({ url: urlOf(path), token, trust, body: {} }),
    stream: (path, query) => stream({ url: urlOf(path, query), token, trust }),
  };
}

/** The flags, but for the token, with which a further command reaches the same workflow. */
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
export function locate(options: ClientOptions): { base: URL; token: string } {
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

function trustFor(base: URL, { ca, dataDir = DEFAULT_DATA_DIR }: ClientOptions): Trust {
  if (ca !== undefined || base.protocol !== 'https:') return { ca };
  const { url, certificate } = readAccess(dataDir);
  const isLocal = url !== undefined && parseAddress(url).origin === base.origin;
  return isLocal ? { pinned: certificate } : { ca: process.env.CONTRAFLOW_CA || undefined };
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
