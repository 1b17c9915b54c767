/** The command line. Each command loads heavy code inside its action, so that the other commands start fast. */

import { readFileSync } from 'node:fs';
import { Command } from 'commander';
import { packageFile } from '../base/machine.js';
import { addChangeCommands } from './commands/changes.js';
import { addRecordCommands, addStatusCommands } from './commands/inspection.js';
import { addPlanningCommands } from './commands/planning.js';
import { addReplayCommand } from './commands/replay.js';
import { addSqlCommand } from './commands/sql.js';
import { addStartCommands } from './commands/start.js';
import { addBackupCommands, addDeadLetterCommand } from './commands/stored.js';
import { addTokenCommands } from './commands/tokens.js';
import { addTrafficCommands } from './commands/traffic.js';
import { addWorkflowFileCommands } from './commands/workflow-files.js';

export function createProgram(): Command {
  const { version, description } = JSON.parse(readFileSync(packageFile('package.json'), 'utf8'));
  const program = new Command('contraflow')
    .description(description)
    .version(version)
    .showHelpAfterError('Add --help for usage and an example.');
  // In the order of the help.
  addStartCommands(program);
  addWorkflowFileCommands(program);
  addChangeCommands(program);
  addStatusCommands(program);
  addPlanningCommands(program);
  addRecordCommands(program);
  addSqlCommand(program);
  addReplayCommand(program);
  addDeadLetterCommand(program);
  addBackupCommands(program);
  addTokenCommands(program);
  addTrafficCommands(program);
  return program;
}
