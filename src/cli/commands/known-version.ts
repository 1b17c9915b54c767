/** The commands that switch a service to a version that the runtime already holds. */
import type { Command } from 'commander';
import { type ChangeFlags, sendChange, withChangeOptions } from '../change.js';
import { addCommand } from '../options.js';

export function promoteCommand(program: Command): void {
  addSwitch(program, 'promote', 'deploy the version that was last shadowed', 'the service that was shadowed');
}

export function rollbackCommand(program: Command): void {
  addSwitch(program, 'rollback', 'return a service to its previous version', 'the service to roll back');
}

function addSwitch(program: Command, name: string, summary: string, serviceHelp: string): void {
  const command = addCommand(program, name, summary, [`${name} odometer`])
    .argument('<service>', serviceHelp)
    .option('--reset-state', 'start that version with no state');
  withChangeOptions(command).action((service: string, flags: ChangeFlags & { resetState?: boolean }) =>
    sendChange(['services', service, name], { resetState: flags.resetState }, flags),
  );
}
