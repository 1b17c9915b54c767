/** The flags that `loadModel` reads. They stand apart from it so that registering a command loads no parser. */
import type { Command } from 'commander';
import { type ClientOptions, withClientOptions } from '../client.js';
import { positiveNumber } from '../options.js';

export interface ModelOptions extends ClientOptions {
  scale?: number;
  catalogue?: string;
  replicaMips?: number;
}

export function withModelOptions(command: Command): Command {
  command
    .option('--scale <factor>', "multiply every source's rate", positiveNumber)
    .option('--catalogue <file>', 'use the clouds and offers of this problem file')
    .option('--replica-mips <n>', "one measured replica, in the catalogue's MIPS (default: 1000)", positiveNumber);
  return withClientOptions(command);
}
