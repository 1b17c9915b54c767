import { type Command, Option } from 'commander';
import type { RemoveOptions } from '../../runtime/public/changes.js';
import {
  type ChangeFlags,
  openWindows,
  sendChange,
  type WindowFlags,
  withChangeOptions,
  withWindowOptions,
} from '../change.js';
import { addCommand } from '../options.js';

export function removeCommand(program: Command): void {
  const command = addCommand(program, 'remove', 'take a service out of a running workflow', [
    'remove smooth --bypass',
    'remove speeds --subtree --dry-run',
  ])
    .argument('<service>', 'the service to remove')
    .option('--subtree', 'also remove the services downstream, and the sinks left with no input')
    .addOption(new Option('--bypass', 'connect its readers to its inputs').conflicts('subtree'));
  withChangeOptions(withWindowOptions(command)).action(remove);
}

function remove(service: string, flags: ChangeFlags & WindowFlags & RemoveOptions): Promise<void> {
  const { subtree, bypass } = flags;
  return sendChange(['services', service, 'remove'], { subtree, bypass, windows: openWindows(flags) }, flags);
}
