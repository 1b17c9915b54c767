import type { Command } from 'commander';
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
    .option('--data-dir <dir>', 'where journals, state and the token are kept', DEFAULT_DATA_DIR)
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
    token: process.env.CONTRAFLOW_TOKEN || undefined,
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
