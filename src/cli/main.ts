#!/usr/bin/env node
import { readFileSync } from 'node:fs';
import { Command } from 'commander';
import { ContraflowError } from '../errors.js';
import { packageFile } from '../package-root.js';
import { applyCommand } from './commands/apply.js';
import { backupCommand } from './commands/backup.js';
import { checkCommand } from './commands/check.js';
/** Commands import the runtime and other heavy code inside their actions, so that the rest start fast. */
import { dashboardCommand } from './commands/dashboard.js';
import { deadLettersCommand } from './commands/dead-letters.js';
import { demoCommand } from './commands/demo.js';
import { deployCommand } from './commands/deploy.js';
import { graphCommand } from './commands/graph.js';
import { historyCommand } from './commands/history.js';
import { initCommand } from './commands/init.js';
import { insertCommand } from './commands/insert.js';
import { promoteCommand, rollbackCommand } from './commands/known-version.js';
import { nodeCommand } from './commands/node.js';
import { planCommand } from './commands/plan.js';
import { publishCommand } from './commands/publish.js';
import { removeCommand } from './commands/remove.js';
import { restoreCommand } from './commands/restore.js';
import { runCommand } from './commands/run.js';
import { scaleCommand } from './commands/scale.js';
import { schemaCommand } from './commands/schema.js';
import { simulateCommand } from './commands/simulate.js';
import { stateCommand } from './commands/state.js';
import { statusCommand } from './commands/status.js';
import { tapCommand } from './commands/tap.js';
import { tokenCommand } from './commands/token.js';
import { flushOutput, printJson, printNote } from './output.js';

const COMMANDS = [
  demoCommand,
  initCommand,
  runCommand,
  nodeCommand,
  checkCommand,
  schemaCommand,
  graphCommand,
  deployCommand,
  promoteCommand,
  rollbackCommand,
  insertCommand,
  removeCommand,
  scaleCommand,
  applyCommand,
  statusCommand,
  historyCommand,
  planCommand,
  simulateCommand,
  tapCommand,
  stateCommand,
  deadLettersCommand,
  backupCommand,
  restoreCommand,
  dashboardCommand,
  tokenCommand,
  publishCommand,
];

const { version, description } = JSON.parse(readFileSync(packageFile('package.json'), 'utf8'));
const program = new Command('contraflow')
  .description(description)
  .version(version)
  .showHelpAfterError('Add --help for usage and an example.');
for (const register of COMMANDS) register(program);

let wantsJson = false;
program.hook('preAction', (_program, command) => {
  wantsJson = command.opts().json === true;
});

// A reader that has gone, as after `| head`, is no reason to crash in the middle of a drain.
process.stderr.on('error', () => {});
process.stdout.on('error', (error: NodeJS.ErrnoException) => {
  if (error.code !== 'EPIPE') process.exitCode = 1;
});

try {
  await program.parseAsync();
} catch (error) {
  process.exitCode = 1;
  if (error instanceof ContraflowError) {
    const { code, message, problems } = error;
    if (wantsJson) printJson({ error: { code, message, problems } });
    printNote(`error: ${message}`);
  } else {
    // The system's refusals, such as a folder that cannot be written, already name their cause and place.
    printNote(`error: ${error instanceof Error ? ('syscall' in error ? error.message : error.stack) : error}`);
  }
}
await flushOutput();
process.exit();
