import type { Command } from 'commander';
import type { LogLevel } from '../../telemetry/create-logger.js';
import {
  addCommand,
  DEFAULT_DATA_DIR,
  DEFAULT_HOST,
  DEFAULT_PORT,
  logLevelOption,
  portNumber,
  wholeNumber,
} from '../options.js';
import { printNote } from '../output.js';
import { stopSignal, whenAborted } from '../signals.js';
import { summaryLines } from '../status-text.js';

interface RunOptions {
  port?: number;
  host: string;
  dataDir: string;
  workers?: number;
  logLevel: LogLevel;
}

export function runCommand(program: Command): void {
  addCommand(program, 'run', 'run workflows until stopped, or until their files are read', [
    'run fleet.yaml',
    'run fleet.yaml depots.yaml --data-dir /var/lib/contraflow --workers 4',
  ])
    .argument('<workflow...>', 'workflow files, YAML or JSON')
    .option('--port <n>', `the API's port; 0 takes a free one (default: ${DEFAULT_PORT})`, portNumber)
    .option('--host <address>', 'where the API listens', DEFAULT_HOST)
    .option('--data-dir <dir>', 'where journals, state and the token are kept', DEFAULT_DATA_DIR)
    .option('--workers <n>', 'the most threads for one workflow (default: one a core)', wholeNumber(1))
    .addOption(logLevelOption())
    .action(run);
}

async function run(files: string[], { port, host, dataDir, workers, logLevel }: RunOptions): Promise<void> {
  const stopping = stopSignal();
  const [{ createLogger }, { serve }] = await Promise.all([
    import('../../telemetry/create-logger.js'),
    import('../serve.js'),
  ]);
  const log = createLogger(logLevel);
  const { runtime, url, stop } = await serve({
    workflows: files,
    dataDir,
    workers,
    log,
    host,
    port: port ?? DEFAULT_PORT,
    orFreePort: port === undefined && (await readsOnlyFiles(files)),
    token: process.env.CONTRAFLOW_TOKEN || undefined,
  });
  log.info({ url, dataDir }, 'The API is listening');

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

/** Nobody depends on the address of a batch job, so it can run beside a live runtime. */
async function readsOnlyFiles(files: string[]): Promise<boolean> {
  const { loadWorkflow } = await import('../../runtime/load-workflow.js');
  const loaded = await Promise.all(files.map((file) => loadWorkflow(file)));
  return loaded.every(({ spec }) => Object.values(spec.sources).every(({ type }) => type === 'file'));
}
