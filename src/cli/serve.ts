/** A runtime with its API in front, as `run` and `demo` start it. */

import { randomBytes, X509Certificate } from 'node:crypto';
import { type AddressInfo, createServer } from 'node:net';
import { setFlagsFromString } from 'node:v8';
import { metricsOf } from '../api/metrics.js';
import { type ApiOptions, startApi } from '../api/server.js';
import { ROLES, type Role, TOKEN_VARIABLES, type Tokens } from '../api/tokens.js';
import { type NodeOptions, startNode, startRuntime } from '../app/runtime.js';
import { type Identity, readIdentity } from '../base/listening.js';
import type { Runtime, RuntimeOptions } from '../runtime/public/handles.js';
import type { Telemetry } from '../telemetry/sdk.js';
import { startTelemetry } from '../telemetry/start.js';
import { type Access, checkedToken, keptTokens, readAccess, writeAccess } from './access-file.js';
import { usageError } from './options.js';

export interface ServeOptions extends Omit<RuntimeOptions, 'log'>, Omit<ApiOptions, 'tokens' | 'identity'> {
  /** Each one left out is kept in the data directory, and made at the first start. */
  tokens?: Partial<Tokens>;
  /** The paths of the API's PEM files. */
  tls?: Identity;
  /** Runs the first workflow as a node of its cluster. */
  cluster?: Pick<NodeOptions, 'node' | 'signal'>;
}

export interface Served {
  runtime: Runtime;
  url: string;
  /** Drains. The API answers until that is done. */
  stop(): Promise<void>;
}

export async function serve(options: ServeOptions): Promise<Served> {
  const { workflows, dataDir, workers, workerMemoryMb, stallMs, tuning, log } = options;
  const { tokens, kept } = chooseTokens(options.tokens ?? {}, dataDir);
  const identity = options.tls && readIdentity(options.tls, '--tls-cert and --tls-key');
  // Parsed, because the same file may also hold the private key.
  const certificate = identity && new X509Certificate(identity.cert).toString();

  // The port comes first, so that a clash is reported before any source is read.
  const api = await startApi({ ...options, tokens, identity });
  let runtime: Runtime | undefined;
  let telemetry: Telemetry | undefined;
  try {
    telemetry = await startTelemetry(() => metricsOf(runtime?.status().workflows ?? []), log);
    const shared = { dataDir, workers, workerMemoryMb, stallMs, tuning, log };
    runtime = await (options.cluster
      ? startNode({ ...shared, ...options.cluster, workflow: workflows[0] as string })
      : startRuntime({ ...shared, workflows }));
    // Only now is the directory ours: a refused start must not redirect the clients of the runtime that holds it.
    writeAccess(dataDir, { url: api.url, certificate, ...kept });
  } catch (error) {
    await Promise.allSettled([runtime?.stop(), api.close(), telemetry?.stop()]);
    throw error;
  }
  api.serve(runtime);

  const stop = async (): Promise<void> => {
    try {
      await runtime.stop();
      writeAccess(dataDir, kept);
    } finally {
      await Promise.all([api.close(), telemetry?.stop()]);
    }
  };
  return { runtime, url: api.url, stop };
}

function chooseTokens(given: Partial<Tokens>, dataDir: string): { tokens: Tokens; kept: Access } {
  const stored = keptTokens(readAccess(dataDir));
  const choose = (role: Role): string => checkedToken(given[role] ?? stored[role] ?? randomBytes(24).toString('hex'));
  const tokens = { full: choose('full'), read: choose('read'), ingest: choose('ingest') };
  const alike = ROLES.filter((role) => ROLES.some((other) => other !== role && tokens[other] === tokens[role]));
  if (alike.length > 0) {
    throw usageError(
      `The ${alike.join(' and ')} tokens are the same, so one would grant what the other does`,
      `Give ${alike.map((role) => TOKEN_VARIABLES[role]).join(' and ')} different values.`,
    );
  }
  const own = (role: Role): string | undefined => (given[role] === undefined ? tokens[role] : undefined);
  return { tokens, kept: { token: own('full'), readToken: own('read'), ingestToken: own('ingest') } };
}

const GC_FLAGS = [
  // By default the main heap may grow 8 MB, buffers included, so a busy one is collected whole twice a second.
  '--heap-growing-percent=100',
  // State is replaced at every record. Once V8 allocates it as old, each dead version keeps its record alive.
  '--no-allocation-site-pretenuring',
];

/** Sets V8's collector for steady latency, in every thread. A flag that Node was started with stands. */
export function tuneGarbageCollection(): void {
  const given = process.execArgv.join(' ').replaceAll('_', '-');
  for (const flag of GC_FLAGS) if (!given.includes(flag.replace(/^--(no-)?|=.*/g, ''))) setFlagsFromString(flag);
}

/** The wanted port if it can be had, or else any. */
export function freePort(host: string, wanted = 0): Promise<number> {
  return new Promise((found, failed) => {
    const probe = createServer();
    probe.on('error', (error) => (wanted === 0 ? failed(error) : found(freePort(host))));
    probe.listen(wanted, host, () => {
      const { port } = probe.address() as AddressInfo;
      probe.close(() => found(port));
    });
  });
}
