/** A runtime with its API in front, and the `run` and `node` commands, which serve one until they are stopped. */

import { randomBytes, X509Certificate } from 'node:crypto';
import { type AddressInfo, createServer } from 'node:net';
import { setFlagsFromString } from 'node:v8';
import {
  type Access,
  checkedToken,
  keptTokens,
  ROLES,
  type Role,
  readAccess,
  TOKEN_VARIABLES,
  type Tokens,
  writeAccess,
} from '../api/access.js';
import { metricsOf } from '../api/metrics.js';
import { type ApiOptions, startApi } from '../api/server.js';
import { type NodeOptions, startNode, startRuntime } from '../app/runtime.js';
import { readIdentity } from '../base/listening.js';
import type { NodeIdentity } from '../cluster/context.js';
import { loadWorkflowAtStart } from '../runtime/load/load-workflow.js';
import type { Runtime, RuntimeOptions } from '../runtime/public/handles.js';
import { storedWorkflows } from '../storage/layout.js';
import { createLogger, type LogLevel } from '../telemetry/create-logger.js';
import type { Logger } from '../telemetry/logger.js';
import type { Telemetry } from '../telemetry/sdk.js';
import { startTelemetry } from '../telemetry/start.js';
import { isFiniteWorkflow } from '../workflow/connectors.js';
import { localDataDir, sameTarget } from './client.js';
import { DEFAULT_PORT, usageError } from './options.js';
import { printNote } from './output.js';
import { tellParentJoined, whenAborted } from './signals.js';
import { summaryLines } from './status-text.js';
import { Watcher } from './watcher.js';

export interface ServingFlags {
  port?: number;
  host: string;
  tlsCert?: string;
  tlsKey?: string;
  rateLimit: number;
  dataDir: string;
  workers?: number;
  workerMemory?: number;
  stallTimeout?: number;
  logLevel: LogLevel;
}

export async function run(
  files: string[],
  flags: ServingFlags & { watch?: boolean },
  stopping: AbortSignal,
): Promise<void> {
  // Before the start, so that a save during a long recovery is not missed.
  const watchers = flags.watch ? await Promise.all(files.map((file) => Watcher.open(file))) : [];
  const orFreePort = flags.port === undefined && (await readsOnlyFiles(files));
  // As after `| head`. A batch job could never finish, so it stops, and its records wait for the next run.
  const unread = new AbortController();
  process.stdout.once('error', async () => {
    if (await readsOnlyFiles(files).catch(() => false)) unread.abort();
  });
  const served = await serveAsFlagged(flags, { workflows: files, orFreePort });
  const { runtime, log } = served;
  const names = runtime.status().workflows.map(({ name }) => name);
  for (const [index, watcher] of watchers.entries()) void watcher.follow(runtime.workflow(names[index]), log, stopping);
  await serveUntilStopped(served, AbortSignal.any([stopping, unread.signal]));

  const { workflows } = runtime.status();
  // The totals name a later command, with the fewest flags that find each workflow.
  const dataDir = localDataDir({}) === flags.dataDir ? undefined : flags.dataDir;
  const isAlone = (await storedWorkflows(flags.dataDir)).length === 1;
  const totals = workflows.flatMap((it) =>
    summaryLines(it, sameTarget({ dataDir, workflow: isAlone ? undefined : it.name })),
  );
  if (!stopping.aborted && workflows.some(({ verdict }) => verdict?.failed)) process.exitCode = 1;
  // A service's stderr goes to a log collector, which expects JSON on every line.
  if (stopping.aborted && !process.stderr.isTTY) log.info({ totals }, 'Stopped');
  else printNote(totals);
}

/** Nobody depends on the address of a batch job, so it can run beside a live runtime. */
async function readsOnlyFiles(files: string[]): Promise<boolean> {
  const loaded = await Promise.all(files.map(loadWorkflowAtStart));
  return loaded.every(({ spec }) => isFiniteWorkflow(spec));
}

export async function runNode(
  file: string,
  flags: ServingFlags & Partial<NodeIdentity>,
  signal: AbortSignal,
): Promise<void> {
  const { name, site, slots, price, pinnedOnly } = flags;
  const cluster = { node: { name, site, slots, price, pinnedOnly }, signal };
  const served = await serveAsFlagged(flags, { workflows: [file], cluster });
  tellParentJoined();
  await serveUntilStopped(served, signal);
}

async function serveAsFlagged(
  flags: ServingFlags,
  what: Pick<ServeOptions, 'workflows' | 'orFreePort' | 'cluster'>,
): Promise<Served> {
  const { port = DEFAULT_PORT, host, dataDir, workers, rateLimit, tlsCert: cert, tlsKey: key } = flags;
  const identity = cert && key ? readIdentity({ cert, key }, '--tls-cert and --tls-key') : undefined;
  if (!identity && (cert ?? key) !== undefined) throw usageError('TLS needs both --tls-cert and --tls-key');
  // Not sooner: once a flag has changed, Node's own modules load without their compiled cache.
  tuneGarbageCollection();
  const log = createLogger(flags.logLevel);
  const tokens = Object.fromEntries(ROLES.map((role) => [role, process.env[TOKEN_VARIABLES[role]] || undefined]));
  const limits = { workers, workerMemoryMb: flags.workerMemory, stallMs: flags.stallTimeout, rateLimit };
  const served = await serve({ ...what, ...limits, host, port, tokens, identity, dataDir, log });
  log.info({ url: served.url, dataDir }, 'The API is listening');
  log.info({ dashboard: `${served.url}/` }, '`contraflow dashboard` prints a link that signs in');
  return served;
}

async function serveUntilStopped({ runtime, stop, log }: Served, stopping: AbortSignal): Promise<void> {
  try {
    await Promise.race([runtime.finished, whenAborted(stopping)]);
  } catch (error) {
    // Other workflows still drain, and the first failure is the one to report.
    await Promise.allSettled([stop()]);
    throw error;
  }
  if (stopping.aborted) log.info({}, 'Draining; a second signal exits at once');
  await stop();
}

interface ServeOptions extends Omit<RuntimeOptions, 'log'>, Omit<ApiOptions, 'tokens'> {
  /** Each one left out is kept in the data directory, and made at the first start. */
  tokens?: Partial<Tokens>;
  /** Runs the first workflow as a node of its cluster. */
  cluster?: Pick<NodeOptions, 'node' | 'signal'>;
}

interface Served {
  runtime: Runtime;
  url: string;
  log: Logger;
  /** Drains. The API answers until that is done. */
  stop(): Promise<void>;
}

export async function serve(options: ServeOptions): Promise<Served> {
  const { workflows, dataDir, identity, cluster, log } = options;
  const { tokens, kept } = chooseTokens(options.tokens ?? {}, dataDir);
  // Parsed, because the same file may also hold the private key.
  const certificate = identity && new X509Certificate(identity.cert).toString();

  // The port comes first, so that a clash is reported before any source is read.
  const api = await startApi({ ...options, tokens });
  let runtime: Runtime | undefined;
  let telemetry: Telemetry | undefined;
  try {
    telemetry = await startTelemetry(() => metricsOf(runtime?.status().workflows ?? []), log);
    runtime = await (cluster
      ? startNode({ ...options, ...cluster, workflow: workflows[0] as string })
      : startRuntime(options));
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
  return { runtime, url: api.url, log, stop };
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
