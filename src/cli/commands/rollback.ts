import type { Command } from 'commander';
import { type ChangeFlags, sendChange, withChangeOptions } from '../change.js';
import { addCommand } from '../options.js';

export function rollbackCommand(program: Command): void {
  const command = addCommand(program, 'rollback', 'return a service to its previous version', ['rollback odometer'])
    .argument('<service>', 'the service to roll back')
    .option('--reset-state', 'start that version with no state');
  withChangeOptions(command).action((service: string, flags: ChangeFlags & { resetState?: boolean }) =>
    sendChange(['services', service, 'rollback'], { resetState: flags.resetState }, flags),
  );
}
