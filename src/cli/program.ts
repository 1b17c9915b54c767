/** Commands import the runtime and other heavy code inside their actions, so that the rest start fast. */
import { readFileSync } from 'node:fs';
import { Command } from 'commander';
import { packageFile } from '../base/machine.js';
import { checkCommand, graphCommand, initCommand, schemaCommand } from './commands/authoring.js';
import { backupCommand, restoreCommand } from './commands/backup.js';
import {
  applyCommand,
  deployCommand,
  insertCommand,
  promoteCommand,
  removeCommand,
  rollbackCommand,
  scaleCommand,
} from './commands/changes.js';
import { deadLettersCommand } from './commands/dead-letters.js';
import { historyCommand, stateCommand, statusCommand, tapCommand } from './commands/inspection.js';
import { planCommand, simulateCommand } from './commands/planning.js';
import { nodeCommand, runCommand } from './commands/run.js';
import { dashboardCommand, tokenCommand } from './commands/tokens.js';
import { demoCommand, loadtestCommand, publishCommand } from './commands/traffic.js';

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
  loadtestCommand,
];

export function createProgram(): Command {
  const { version, description } = JSON.parse(readFileSync(packageFile('package.json'), 'utf8'));
  const program = new Command('contraflow')
    .description(description)
    .version(version)
    .showHelpAfterError('Add --help for usage and an example.');
  for (const register of COMMANDS) register(program);
  return program;
}
