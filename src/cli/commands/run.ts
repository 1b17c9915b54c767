import { type Command, InvalidArgumentError } from 'commander';
import { DEFAULT_RATE_LIMIT, ROLES, TOKEN_VARIABLES } from '../../api/tokens.js';
import { ContraflowError } from '../../base/errors.js';
import type { Identity } from '../../base/listening.js';
import type { NodeIdentity } from '../../cluster/context.js';
import type { LogLevel } from '../../telemetry/create-logger.js';
import type { Logger } from '../../telemetry/logger.js';
import { localDataDir, sameTarget } from '../client.js';
import {
  addCommand,
  DEFAULT_DATA_DIR,
  DEFAULT_HOST,
  DEFAULT_PORT,
  logLevelOption,
  portNumber,
  positiveDuration,
  wholeNumber,
} from '../options.js';
import { printNote } from '../output.js';
import type { Served, ServeOptions } from '../serve.js';
import { parentSignal, stopSignal, tellParentJoined, whenAborted } from '../signals.js';
import { summaryLines } from '../status-text.js';
import type { Watcher } from '../watcher.js';

export function runCommand(program: Command): void {
  const command = addCommand(program, 'run', 'run workflows until stopped, or until their files are read', [
    'run fleet.yaml',
    'run fleet.yaml --watch',
    'run fleet.yaml depots.yaml --data-dir /var/lib/contraflow --workers 4',
  ]);
  withServingOptions(command)
    .argument('<workflow...>', 'workflow files, YAML or JSON')
    .option('--watch', 'apply a workflow whenever its file, a module or a data file is saved')
    .action(run);
}

async function run(files: string[], options: ServingOptions & { watch?: boolean }): Promise<void> {
  const stopping = stopSignal();
  // Before the start, so that a save during a long recovery is not missed.
  const watchers = options.watch ? await watchersOf(files) : [];
  const orFreePort = options.port === undefined && (await readsOnlyFiles(files));
  // As after `| head`. A batch job could never finish, so it stops, and its records wait for the next run.
  const unread = new AbortController();
  process.stdout.once('error', async () => {
    if (await readsOnlyFiles(files).catch(() => false)) unread.abort();
  });
  const served = await startServing(options, { workflows: files, orFreePort });
  const { runtime, log } = served;
  const names = runtime.status().workflows.map(({ name }) => name);
  for (const [index, watcher] of watchers.entries()) void watcher.follow(runtime.workflow(names[index]), log, stopping);
  await serveUntilStopped(served, AbortSignal.any([stopping, unread.signal]));
  const { workflows } = runtime.status();
  const targetOf = await targets(options.dataDir);
  const totals = workflows.flatMap((workflow) => summaryLines(workflow, targetOf(workflow.name)));
  if (!stopping.aborted && workflows.some(({ verdict }) => verdict?.failed)) process.exitCode = 1;
  // A service's stderr goes to a log collector, which expects JSON on every line.
  if (stopping.aborted && !process.stderr.isTTY) log.info({ totals }, 'Stopped');
  else printNote(totals.join('\n'));
}

/** Gives the fewest flags with which a later command finds a workflow of the data directory. */
async function targets(dataDir: string): Promise<(workflow: string) => string[]> {
  const { storedWorkflows } = await import('../../storage/layout.js');
  const isAlone = (await storedWorkflows(dataDir)).length === 1;
  const isFound = localDataDir({}) === dataDir;
  return (workflow) => sameTarget({ dataDir: isFound ? undefined : dataDir, workflow: isAlone ? undefined : workflow });
}

async function watchersOf(files: string[]): Promise<Watcher[]> {
  const { Watcher } = await import('../watcher.js');
  return Promise.all(files.map((file) => Watcher.open(file)));
}

/** Nobody depends on the address of a batch job, so it can run beside a live runtime. */
async function readsOnlyFiles(files: string[]): Promise<boolean> {
  const { loadWorkflow } = await import('../../runtime/load/load-workflow.js');
  const loaded = await Promise.all(files.map((file) => loadWorkflow(file)));
  return loaded.every(({ spec }) => Object.values(spec.sources).every(({ type }) => type === 'file'));
}

export function nodeCommand(program: Command): void {
  const command = addCommand(program, 'node', "run one node of a workflow's cluster, on Kafka", [
    'node fleet.yaml',
    'node fleet.yaml --site gateway --pinned-only',
    'node fleet.yaml --site cloud --slots 8 --price 0.004',
  ]);
  withServingOptions(command)
    .argument('<workflow>', 'a workflow file with a cluster block')
    .option('--name <name>', "unique in the cluster (default: the host's name and the data directory's id)")
    .option('--site <name>', 'where it is, of scheduling.sites (default: the first)')
    .option('--slots <n>', 'the most replicas of one service that it runs (default: 16)', wholeNumber(1))
    .option('--price <cents>', "what it costs a second (default: the site's price for each slot)", cents)
    .option('--pinned-only', 'take only what is pinned to its site')
    .action(async (workflow: string, options: ServingOptions & Partial<NodeIdentity>) => {
      const signal = AbortSignal.any([stopSignal(), parentSignal()]);
      const { name, site, slots, price, pinnedOnly } = options;
      const cluster = { node: { name, site, slots, price, pinnedOnly }, signal };
      const served = await startServing(options, { workflows: [workflow], cluster });
      tellParentJoined();
      await serveUntilStopped(served, signal);
    });
}

function cents(text: string): number {
  if (/^\d*\.?\d+$/.test(text)) return Number(text);
  throw new InvalidArgumentError('It takes a number of cents, such as 0.004.');
}

/** What `run` and `node` share: their options, and serving until a signal. */

export interface ServingOptions {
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

export function withServingOptions(command: Command): Command {
  return command
    .option('--port <n>', `the API's port; 0 takes a free one (default: ${DEFAULT_PORT})`, portNumber)
    .option('--host <address>', 'where the API listens', DEFAULT_HOST)
    .option('--tls-cert <file>', "the API's certificate, in PEM form; it then speaks only HTTPS")
    .option('--tls-key <file>', "the certificate's private key")
    .option('--rate-limit <n>', 'the most API requests a second for each token', wholeNumber(1), DEFAULT_RATE_LIMIT)
    .option('--data-dir <dir>', 'where journals, state and the tokens are kept', DEFAULT_DATA_DIR)
    .option('--workers <n>', 'the most threads for one workflow (default: one a core)', wholeNumber(1))
    .option(
      '--worker-memory <mb>',
      'the most heap for one worker thread, in MB (default: half the memory, up to 4096)',
      wholeNumber(32),
    )
    .option('--stall-timeout <duration>', 'how long one record may block a worker (default: 10s)', positiveDuration)
    .addOption(logLevelOption());
}

export async function startServing(
  options: ServingOptions,
  what: Pick<ServeOptions, 'workflows' | 'orFreePort' | 'cluster'>,
): Promise<Served & { log: Logger }> {
  const { port, host, dataDir, workers, rateLimit } = options;
  const [{ createLogger }, { serve, tuneGarbageCollection }] = await Promise.all([
    import('../../telemetry/create-logger.js'),
    import('../serve.js'),
  ]);
  // Not sooner: once a flag has changed, Node's own modules load without their compiled cache.
  tuneGarbageCollection();
  const log = createLogger(options.logLevel);
  const served = await serve({
    ...what,
    dataDir,
    workers,
    workerMemoryMb: options.workerMemory,
    stallMs: options.stallTimeout,
    log,
    host,
    port: port ?? DEFAULT_PORT,
    tokens: Object.fromEntries(ROLES.map((role) => [role, process.env[TOKEN_VARIABLES[role]] || undefined])),
    tls: tlsFiles(options),
    rateLimit,
  });
  log.info({ url: served.url, dataDir }, 'The API is listening');
  log.info({ dashboard: `${served.url}/` }, '`contraflow dashboard` prints a link that signs in');
  return { ...served, log };
}

export async function serveUntilStopped(
  { runtime, stop, log }: Served & { log: Logger },
  stopping: AbortSignal,
): Promise<void> {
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

function tlsFiles({ tlsCert: cert, tlsKey: key }: ServingOptions): Identity | undefined {
  if (cert === undefined && key === undefined) return undefined;
  if (cert && key) return { cert, key };
  throw new ContraflowError('BAD_REQUEST', 'TLS needs both --tls-cert and --tls-key');
}
