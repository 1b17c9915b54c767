/** The commands that start something: `demo`, `init`, `run` and `node`. */

import { setFlagsFromString } from 'node:v8';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { DEFAULT_RATE_LIMIT } from '../../api/access.js';
import type { DemoOptions } from '../demo.js';
import {
  addCommand,
  DEFAULT_DATA_DIR,
  DEFAULT_HOST,
  DEFAULT_PORT,
  duration,
  portNumber,
  positiveDuration,
  wholeNumber,
} from '../options.js';
import { printResult, shellWord } from '../output.js';
import type { ServingFlags } from '../serve.js';
import { parentSignal, stopSignal } from '../signals.js';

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
    .action(async (files: string[], flags: ServingFlags) => {
      const stopping = stopSignal();
      const { run } = await import('../serve.js');
      await run(files, flags, stopping);
    });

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
    .action(async (file: string, flags: ServingFlags) => {
      const stopping = AbortSignal.any([stopSignal(), parentSignal()]);
      const { runNode } = await import('../serve.js');
      await runNode(file, flags, stopping);
    });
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
