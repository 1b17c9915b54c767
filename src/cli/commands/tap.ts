import { once } from 'node:events';
import { type Command, InvalidArgumentError } from 'commander';
import type { TapFilter, TapLine } from '../../api/tap-stream.js';
import { type ClientOptions, createClient, withClientOptions } from '../client.js';
import { addCommand, wholeNumber } from '../options.js';
import { counted, print, printNote } from '../output.js';
import { stopSignal, whenAborted } from '../signals.js';

type TapFlags = ClientOptions & Partial<TapFilter>;

export function tapCommand(program: Command): void {
  const command = addCommand(program, 'tap', 'print the records that pass a node, as they pass', [
    'tap odometer',
    'tap speeds.late --where vehicle=bus-17 --count 5',
  ])
    .argument('<node>', 'a source, a service, a side output such as speeds.late, or a sink')
    .option('--count <n>', 'end after this many records', wholeNumber(1))
    .option('--where <field=value>', 'only records in which the field has that value; may be repeated', conditions);
  withClientOptions(command).action(async (node: string, flags: TapFlags) => {
    const readerGone = once(process.stdout, 'error');
    await Promise.race([whenAborted(stopSignal()), readerGone, tap(node, flags)]);
  });
}

async function tap(node: string, flags: TapFlags): Promise<void> {
  const { count, where, json } = flags;
  const lines = await createClient(flags).stream<TapLine>(['nodes', node, 'tap'], { count, where });
  printNote(`Tapping ${node}; Ctrl-C ends it.`);
  let printed = 0;
  for await (const line of lines) {
    if ('missed' in line) {
      printNote(`${counted(line.missed, 'record')} left out, to keep up.`);
      continue;
    }
    print(JSON.stringify(json ? line : (line.value ?? null)));
    printed++;
    if (process.stdout.writableNeedDrain) await once(process.stdout, 'drain');
  }
  if (printed !== count) printNote('The runtime has stopped.');
}

function conditions(text: string, earlier: string[] = []): string[] {
  if (/^[^=]*[^=!<>]=(?!=)/.test(text)) return [...earlier, text];
  throw new InvalidArgumentError('Write field=value, such as vehicle=bus-17.');
}
