import type { Command } from 'commander';
import type { KeyState } from '../../runtime/public/handles.js';
import { printable } from '../../telemetry/printable.js';
import { type ClientOptions, createClient, withClientOptions } from '../client.js';
import { addCommand } from '../options.js';
import { print, printJson, timeText } from '../output.js';

export function stateCommand(program: Command): void {
  const command = addCommand(program, 'state', 'show what a service remembers about one key', ['state odometer bus-17'])
    .argument('<service>', 'a service that has a key')
    .argument('<key>', 'such as a vehicle');
  withClientOptions(command).action(async (service: string, key: string, flags: ClientOptions) => {
    const state = await createClient(flags).get<KeyState>(['services', service, 'state'], { key });
    if (flags.json) printJson(state);
    else print(stateLines(state).join('\n'));
  });
}

function stateLines({ states }: KeyState): string[] {
  return Object.entries(states).flatMap(([name, { value, timers, expires }]) => [
    `${printable(name)}: ${JSON.stringify(value, null, 2) ?? '(no value)'}`,
    ...(timers.length > 0 ? [`  timers at ${timers.map(timeText).join(', ')}`] : []),
    ...(expires === undefined ? [] : [`  expires at ${timeText(expires)}`]),
  ]);
}
