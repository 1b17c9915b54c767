/** The commands that start something: `demo`, `init`, `run` and `node`. */

import { setFlagsFromString } from 'node:v8';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { DEFAULT_RATE_LIMIT, ROLES, TOKEN_VARIABLES } from '../../api/tokens.js';
import type { Identity } from '../../base/listening.js';
import type { NodeIdentity } from '../../cluster/context.js';
import type { LogLevel } from '../../telemetry/create-logger.js';
import type { Logger } from '../../telemetry/logger.js';
import { isFiniteSource } from '../../workflow/connectors.js';
import { localDataDir, sameTarget } from '../client.js';
import type { DemoOptions } from '../demo.js';
import {
  addCommand,
  DEFAULT_DATA_DIR,
  DEFAULT_HOST,
  DEFAULT_PORT,
  duration,
  portNumber,
  positiveDuration,
  usageError,
  wholeNumber,
} from '../options.js';
import { printNote, printResult, shellWord } from '../output.js';
import type { Served, ServeOptions } from '../serve.js';
import { parentSignal, stopSignal, tellParentJoined, whenAborted } from '../signals.js';
import { summaryLines } from '../status-text.js';

interface ServingOptions {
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

export function addStartCommands(program: Command): void {
  addCommand(program, 'demo', 'watch a simulated fleet run through a workflow, rush hour and all', [
    'demo',
    'demo --vehicles 2000 --duration 2m',
  ])
    .option('--duration <time>', 'stop after this long, such as 90s (default: at Ctrl-C)', duration)
    .option('--vehicles <n>', 'how many drive at the peak of the rush', wholeNumber(1, 100_000), 800)
    .option('--seed <n>', 'the same seed gives the same traffic', wholeNumber(0, 2 ** 32 - 1), 1)
    .option('--port <n>', `the API's port (default: ${DEFAULT_PORT}, or a free one)`, portNumber)
    .option('--broker-port <n>', "the embedded broker's port (default: 1883, or a free one)", portNumber)
    .option('--data-dir <dir>', 'keep state here (default: a temporary folder, removed at the end)')
    .action(async (options: DemoOptions) => {
      const stopping = stopSignal();
      // At the demo's rates, collecting garbage sooner is affordable, and saves tens of megabytes.
      setFlagsFromString('--optimize-for-size');
      const { runDemo } = await import('../demo.js');
      await runDemo(options, stopping);
    });

  addCommand(program, 'init', 'start a project: a workflow, a service and its test', ['init my-fleet'])
    .argument('[dir]', 'its folder, which is made if need be; no file is overwritten', '.')
    .option('--json', 'print the result as JSON')
    .action(init);

  const runCommand = addCommand(program, 'run', 'run workflows until stopped, or until their files are read', [
    'run fleet.yaml',
    'run fleet.yaml --watch',
    'run fleet.yaml depots.yaml --data-dir /var/lib/contraflow --workers 4',
  ]);
  withServingOptions(runCommand)
    .argument('<workflow...>', 'workflow files, YAML or JSON')
    .option('--watch', 'apply a workflow whenever its file, a module or a data file is saved')
    .action(run);

  const nodeCommand = addCommand(program, 'node', "run one node of a workflow's cluster, on Kafka", [
    'node fleet.yaml',
    'node fleet.yaml --site gateway --pinned-only',
    'node fleet.yaml --site cloud --slots 8 --price 0.004',
  ]);
  withServingOptions(nodeCommand)
    .argument('<workflow>', 'a workflow file with a cluster block')
    .option('--name <name>', "unique in the cluster (default: the host's name and the data directory's id)")
    .option('--site <name>', 'where it is, of scheduling.sites (default: the first)')
    .option('--slots <n>', 'the most replicas of one service that it runs (default: 16)', wholeNumber(1))
    .option('--price <cents>', "what it costs a second (default: the site's price for each slot)", cents)
    .option('--pinned-only', 'take only what is pinned to its site')
    .action(runNode);
}

function withServingOptions(command: Command): Command {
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
    .addOption(
      new Option('--log-level <level>', 'the least level that is logged')
        .choices(['debug', 'info', 'warn', 'error', 'silent'])
        .env('CONTRAFLOW_LOG_LEVEL')
        .default('info'),
    );
}

function cents(text: string): number {
  if (/^\d*\.?\d+$/.test(text)) return Number(text);
  throw new InvalidArgumentError('It takes a number of cents, such as 0.004.');
}

async function init(dir: string, flags: { json?: boolean }): Promise<void> {
  const { createProject } = await import('../new-project.js');
  const project = createProject(dir);
  const enter = project.folder === process.cwd() ? [] : [`cd ${shellWord(dir)}`];
  const indented = (lines: string[]): string => lines.map((line) => `  ${line}`).join('\n');
  printResult(flags, project, () => [
    `Made a project in ${project.folder}:\n${indented(project.files)}\n`,
    `Next:\n${indented([...enter, 'npm install', 'npm test', 'npm start'])}`,
  ]);
}

async function run(files: string[], options: ServingOptions & { watch?: boolean }): Promise<void> {
  const stopping = stopSignal();
  // Before the start, so that a save during a long recovery is not missed.
  const watching = options.watch ? await import('../watcher.js') : undefined;
  const watchers = watching ? await Promise.all(files.map((file) => watching.Watcher.open(file))) : [];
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
  else printNote(totals);
}

/** Gives the fewest flags with which a later command finds a workflow of the data directory. */
async function targets(dataDir: string): Promise<(workflow: string) => string[]> {
  const { storedWorkflows } = await import('../../storage/layout.js');
  const isAlone = (await storedWorkflows(dataDir)).length === 1;
  const isFound = localDataDir({}) === dataDir;
  return (workflow) => sameTarget({ dataDir: isFound ? undefined : dataDir, workflow: isAlone ? undefined : workflow });
}

/** Nobody depends on the address of a batch job, so it can run beside a live runtime. */
async function readsOnlyFiles(files: string[]): Promise<boolean> {
  await import('../../app/connectors.js');
  const { loadWorkflow } = await import('../../runtime/load/load-workflow.js');
  const loaded = await Promise.all(files.map((file) => loadWorkflow(file)));
  return loaded.every(({ spec }) => Object.values(spec.sources).every(isFiniteSource));
}

async function runNode(workflow: string, options: ServingOptions & Partial<NodeIdentity>): Promise<void> {
  const signal = AbortSignal.any([stopSignal(), parentSignal()]);
  const { name, site, slots, price, pinnedOnly } = options;
  const cluster = { node: { name, site, slots, price, pinnedOnly }, signal };
  const served = await startServing(options, { workflows: [workflow], cluster });
  tellParentJoined();
  await serveUntilStopped(served, signal);
}

async function startServing(
  options: ServingOptions,
  what: Pick<ServeOptions, 'workflows' | 'orFreePort' | 'cluster'>,
): Promise<Served & { log: Logger }> {
  const { port = DEFAULT_PORT, host, dataDir, workers, workerMemory, stallTimeout, rateLimit } = options;
  const [{ createLogger }, { serve, tuneGarbageCollection }] = await Promise.all([
    import('../../telemetry/create-logger.js'),
    import('../serve.js'),
  ]);
  // Not sooner: once a flag has changed, Node's own modules load without their compiled cache.
  tuneGarbageCollection();
  const log = createLogger(options.logLevel);
  const tokens = Object.fromEntries(ROLES.map((role) => [role, process.env[TOKEN_VARIABLES[role]] || undefined]));
  const api = { host, port, tokens, tls: tlsFiles(options), rateLimit };
  const limits = { workers, workerMemoryMb: workerMemory, stallMs: stallTimeout };
  const served = await serve({ ...what, ...api, ...limits, dataDir, log });
  log.info({ url: served.url, dataDir }, 'The API is listening');
  log.info({ dashboard: `${served.url}/` }, '`contraflow dashboard` prints a link that signs in');
  return { ...served, log };
}

async function serveUntilStopped(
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
  throw usageError('TLS needs both --tls-cert and --tls-key');
}
