import type { Command } from 'commander';
import { type ChangeFlags, sendChange, withChangeOptions } from '../change.js';
import { addCommand } from '../options.js';

export function promoteCommand(program: Command): void {
  const command = addCommand(program, 'promote', 'deploy the version that was last shadowed', ['promote odometer'])
    .argument('<service>', 'the service that was shadowed')
    .option('--reset-state', 'start that version with no state');
  withChangeOptions(command).action((service: string, flags: ChangeFlags & { resetState?: boolean }) =>
    sendChange(['services', service, 'promote'], { resetState: flags.resetState }, flags),
  );
}
