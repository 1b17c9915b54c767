import type { Command } from 'commander';
import { DEFAULT_RATE_LIMIT } from '../../api/rate-limit.js';
import { ROLES, TOKEN_VARIABLES } from '../../api/tokens.js';
import { ContraflowError } from '../../errors.js';
import type { Identity } from '../../listening.js';
import type { LogLevel } from '../../telemetry/create-logger.js';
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
import { stopSignal, whenAborted } from '../signals.js';
import { summaryLines } from '../status-text.js';
import type { Watcher } from '../watch/watcher.js';

interface RunOptions {
  port?: number;
  host: string;
  tlsCert?: string;
  tlsKey?: string;
  rateLimit: number;
  dataDir: string;
  workers?: number;
  workerMemory?: number;
  stallTimeout?: number;
  watch?: boolean;
  logLevel: LogLevel;
}

export function runCommand(program: Command): void {
  addCommand(program, 'run', 'run workflows until stopped, or until their files are read', [
    'run fleet.yaml',
    'run fleet.yaml --watch',
    'run fleet.yaml depots.yaml --data-dir /var/lib/contraflow --workers 4',
  ])
    .argument('<workflow...>', 'workflow files, YAML or JSON')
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
    .option('--watch', 'apply a workflow whenever its file, a module or a data file is saved')
    .addOption(logLevelOption())
    .action(run);
}

async function run(files: string[], options: RunOptions): Promise<void> {
  const { port, host, dataDir, workers, logLevel } = options;
  const stopping = stopSignal();
  const [{ createLogger }, { serve }] = await Promise.all([
    import('../../telemetry/create-logger.js'),
    import('../serve.js'),
  ]);
  const log = createLogger(logLevel);
  // Before the start, so that a save during a long recovery is not missed.
  const watchers = options.watch ? await watchersOf(files) : [];
  const { runtime, url, stop } = await serve({
    workflows: files,
    dataDir,
    workers,
    workerMemoryMb: options.workerMemory,
    stallMs: options.stallTimeout,
    log,
    host,
    port: port ?? DEFAULT_PORT,
    orFreePort: port === undefined && (await readsOnlyFiles(files)),
    tokens: Object.fromEntries(ROLES.map((role) => [role, process.env[TOKEN_VARIABLES[role]] || undefined])),
    tls: tlsFiles(options),
    rateLimit: options.rateLimit,
  });
  log.info({ url, dataDir }, 'The API is listening');
  const names = runtime.status().workflows.map(({ name }) => name);
  for (const [index, watcher] of watchers.entries()) void watcher.follow(runtime.workflow(names[index]), log, stopping);

  try {
    await Promise.race([runtime.finished, whenAborted(stopping)]);
  } catch (error) {
    // Other workflows still drain, and the first failure is the one to report.
    await Promise.allSettled([stop()]);
    throw error;
  }
  if (stopping.aborted) log.info({}, 'Draining; a second signal exits at once');
  await stop();
  printNote(runtime.status().workflows.flatMap(summaryLines).join('\n'));
}

function tlsFiles({ tlsCert: cert, tlsKey: key }: RunOptions): Identity | undefined {
  if (cert === undefined && key === undefined) return undefined;
  if (cert && key) return { cert, key };
  throw new ContraflowError('BAD_REQUEST', 'TLS needs both --tls-cert and --tls-key');
}

async function watchersOf(files: string[]): Promise<Watcher[]> {
  const { Watcher } = await import('../watch/watcher.js');
  return Promise.all(files.map((file) => Watcher.open(file)));
}

/** Nobody depends on the address of a batch job, so it can run beside a live runtime. */
async function readsOnlyFiles(files: string[]): Promise<boolean> {
  const { loadWorkflow } = await import('../../runtime/load-workflow.js');
  const loaded = await Promise.all(files.map((file) => loadWorkflow(file)));
  return loaded.every(({ spec }) => Object.values(spec.sources).every(({ type }) => type === 'file'));
}
