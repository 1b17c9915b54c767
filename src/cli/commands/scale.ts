import { type Command, InvalidArgumentError } from 'commander';
import { type ChangeFlags, sendChange, withChangeOptions } from '../change.js';
import { addCommand } from '../options.js';

export function scaleCommand(program: Command): void {
  const command = addCommand(program, 'scale', 'fix the size of a pool, or hand it back to the scheduler', [
    'scale odometer 4',
    'scale odometer auto',
  ])
    .argument('<service>', 'the service to scale')
    .argument('<replicas>', 'a number, or auto', replicaCount);
  withChangeOptions(command).action((service: string, replicas: number | 'auto', flags: ChangeFlags) =>
    sendChange(['services', service, 'scale'], { replicas }, flags),
  );
}

function replicaCount(text: string): number | 'auto' {
  if (text === 'auto') return text;
  if (/^0*[1-9]\d*$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number from 1, or auto.');
}
