import { type Command, InvalidArgumentError } from 'commander';
import type { ChangeResult } from '../../runtime/handles.js';
import { type ClientOptions, createClient, withClientOptions } from '../client.js';
import { addCommand } from '../options.js';
import { printChange } from '../output.js';

export function scaleCommand(program: Command): void {
  const command = addCommand(program, 'scale', 'fix the size of a pool, or hand it back to the scheduler', [
    'scale odometer 4',
    'scale odometer auto',
  ])
    .argument('<service>', 'the service to scale')
    .argument('<replicas>', 'a number, or auto', replicaCount);
  withClientOptions(command).action(async (service: string, replicas: number | 'auto', options: ClientOptions) => {
    const change = await createClient(options).post<ChangeResult>(['services', service, 'scale'], { replicas });
    printChange(change, options.json);
  });
}

function replicaCount(text: string): number | 'auto' {
  if (text === 'auto') return text;
  if (/^0*[1-9]\d*$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Give a whole number from 1, or auto.');
}
