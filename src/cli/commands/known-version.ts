/** The commands that switch a service to a version that the runtime already holds. */
import type { Command } from 'commander';
import type { PromoteOptions } from '../../runtime/public/changes.js';
import { type ChangeFlags, sendChange, withChangeOptions } from '../change.js';
import { addCommand } from '../options.js';

export function promoteCommand(program: Command): void {
  addSwitch(
    addCommand(program, 'promote', 'deploy a version that was shadowed', ['promote odometer --shadow 5f0c91ab'])
      .argument('<service>', 'the service that was shadowed')
      .option('--shadow <id>', "the id in the shadow's report; needed if several versions were shadowed"),
  );
}

export function rollbackCommand(program: Command): void {
  const command = addCommand(program, 'rollback', 'return a service to its previous version', ['rollback odometer']);
  addSwitch(command.argument('<service>', 'the service to roll back'));
}

function addSwitch(command: Command): void {
  withChangeOptions(command.option('--reset-state', 'start that version with no state')).action(
    (service: string, flags: ChangeFlags & PromoteOptions) =>
      sendChange(['services', service, command.name()], { resetState: flags.resetState, shadow: flags.shadow }, flags),
  );
}
