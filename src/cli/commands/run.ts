import type { Command } from 'commander';
import { localDataDir, sameTarget } from '../client.js';
import { addCommand } from '../options.js';
import { printNote } from '../output.js';
import { type ServingOptions, serveUntilStopped, startServing, withServingOptions } from '../serving.js';
import { stopSignal } from '../signals.js';
import { summaryLines } from '../status-text.js';
import type { Watcher } from '../watch/watcher.js';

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
  const { Watcher } = await import('../watch/watcher.js');
  return Promise.all(files.map((file) => Watcher.open(file)));
}

/** Nobody depends on the address of a batch job, so it can run beside a live runtime. */
async function readsOnlyFiles(files: string[]): Promise<boolean> {
  const { loadWorkflow } = await import('../../runtime/load/load-workflow.js');
  const loaded = await Promise.all(files.map((file) => loadWorkflow(file)));
  return loaded.every(({ spec }) => Object.values(spec.sources).every(({ type }) => type === 'file'));
}
