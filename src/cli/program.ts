/** Commands import the runtime and other heavy code inside their actions, so that the rest start fast. */
import { readFileSync } from 'node:fs';
import { Command } from 'commander';
import { packageFile } from '../base/machine.js';
import { applyCommand } from './commands/apply.js';
import { backupCommand } from './commands/backup.js';
import { checkCommand } from './commands/check.js';
import { dashboardCommand } from './commands/dashboard.js';
import { deadLettersCommand } from './commands/dead-letters.js';
import { demoCommand } from './commands/demo.js';
import { deployCommand } from './commands/deploy.js';
import { graphCommand } from './commands/graph.js';
import { historyCommand } from './commands/history.js';
import { initCommand } from './commands/init.js';
import { insertCommand } from './commands/insert.js';
import { promoteCommand, rollbackCommand } from './commands/known-version.js';
import { loadtestCommand } from './commands/loadtest.js';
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
