import type { Command } from 'commander';
import type { RuntimeStatus } from '../../runtime/public/handles.js';
import { type ClientOptions, createClient, withClientOptions } from '../client.js';
import { addCommand } from '../options.js';
import { print, printJson } from '../output.js';
import { statusLines } from '../status-text.js';

export function statusCommand(program: Command): void {
  const command = addCommand(program, 'status', 'show rates, counts, versions and replicas', [
    'status',
    'status --workflow fleet --json',
  ]);
  withClientOptions(command).action(async (options: ClientOptions) => {
    const status = await createClient(options).get<RuntimeStatus>(['status']);
    if (options.json) printJson(status);
    else print(status.workflows.map((workflow) => statusLines(workflow).join('\n')).join('\n\n'));
  });
}
