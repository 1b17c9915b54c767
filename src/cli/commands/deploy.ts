import { resolve } from 'node:path';
import type { Command } from 'commander';
import type { ChangeResult, DeployOptions } from '../../runtime/handles.js';
import { type ClientOptions, createClient, withClientOptions } from '../client.js';
import { addCommand, jsonObject } from '../options.js';
import { printChange } from '../output.js';

export function deployCommand(program: Command): void {
  const command = addCommand(program, 'deploy', 'swap a running service for a new version, losing nothing', [
    'deploy odometer ./odometer-v2.ts',
    `deploy harsh-braking ./harsh-braking.ts --params '{"threshold": 4}'`,
  ])
    .argument('<service>', 'the service to replace')
    .argument('<file>', 'its new module, TypeScript or JavaScript')
    .option('--reset-state', 'start the new version with no state')
    .option('--params <json>', "replace the service's params (default: keep them)", jsonObject);
  withClientOptions(command).action(deploy);
}

async function deploy(service: string, file: string, options: ClientOptions & DeployOptions): Promise<void> {
  const client = createClient(options);
  // Compiled here, because the runtime may be on a machine that has neither the file nor its imports.
  const { compileService } = await import('../../runtime/modules/compile.js');
  const bundle = await compileService({ file: resolve(file) });
  const { params, resetState } = options;
  const change = await client.post<ChangeResult>(['services', service, 'deploy'], { bundle, params, resetState });
  printChange(change, options.json);
}
