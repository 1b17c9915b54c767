/** The commands that look into a running workflow: `status`, `history`, `tap` and `state`. */

import { once } from 'node:events';
import { type Command, InvalidArgumentError } from 'commander';
import type { TapFilter, TapLine } from '../../api/routes/inspection.js';
import type { HistoryEntry } from '../../runtime/public/changes.js';
import type { KeyState, RuntimeStatus } from '../../runtime/public/handles.js';
import { Client, type ClientOptions, withClientOptions } from '../client.js';
import { addCommand, wholeNumber } from '../options.js';
import { counted, print, printNote, printResult, table, toSecond } from '../output.js';
import { stopSignal, whenAborted } from '../signals.js';
import { stateLines } from '../state-text.js';
import { statusLines } from '../status-text.js';

type TapFlags = ClientOptions & Partial<TapFilter>;

export function addStatusCommands(program: Command): void {
  const statusCommand = addCommand(program, 'status', 'show rates, counts, versions and replicas', [
    'status',
    'status --workflow fleet --json',
  ]);
  withClientOptions(statusCommand).action(async (options: ClientOptions) => {
    const status = await new Client(options).get<RuntimeStatus>(['status']);
    printResult(options, status, () =>
      status.workflows.map((workflow) => statusLines(workflow).join('\n')).join('\n\n'),
    );
  });

  const historyCommand = addCommand(program, 'history', 'list the changes that were made or refused', [
    'history',
    'history --limit 5 --json',
  ]).option('--limit <n>', 'only the newest entries', wholeNumber(1));
  withClientOptions(historyCommand).action(async (flags: ClientOptions & { limit?: number }) => {
    const answer = await new Client(flags).get<{ history: HistoryEntry[] }>(['history'], { limit: flags.limit });
    const header = ['TIME', 'ACTION', 'REVISION', 'SEQ', 'PAUSED', 'CHANGE'];
    printResult(flags, answer, () => table(header, answer.history.flatMap(historyRows)));
  });
}

export function addRecordCommands(program: Command): void {
  const tapCommand = addCommand(program, 'tap', 'print the records that pass a node, as they pass', [
    'tap odometer',
    'tap speeds.late --where vehicle=bus-17 --count 5',
  ])
    .argument('<node>', 'a source, a service, a side output such as speeds.late, or a sink')
    .option('--count <n>', 'end after this many records', wholeNumber(1))
    .option('--where <field=value>', 'only records in which the field has that value; may be repeated', conditions);
  withClientOptions(tapCommand).action(async (node: string, flags: TapFlags) => {
    const readerGone = once(process.stdout, 'error');
    await Promise.race([whenAborted(stopSignal()), readerGone, tap(node, flags)]);
  });

  const stateCommand = addCommand(program, 'state', 'show what a service remembers about one key', [
    'state odometer bus-17',
    'state fleet-total',
  ])
    .argument('<service>', 'a service that remembers')
    .argument('[key]', 'such as a vehicle; leave it out if the service has no key');
  withClientOptions(stateCommand).action(async (service: string, key: string | undefined, flags: ClientOptions) => {
    const state = await new Client(flags).get<KeyState>(['services', service, 'state'], { key });
    printResult(flags, state, () => stateLines(state));
  });
}

function historyRows(entry: HistoryEntry): (string | number)[][] {
  const { at, action, outcome, summary, reason, revision, seq, pausedMs, decision } = entry;
  const why = outcome === 'refused' ? `refused: ${reason}` : decision?.reasonRepeats ? undefined : reason;
  const [first = '', ...rest] = [...summary, ...(why?.split('\n') ?? [])];
  const paused = pausedMs === undefined ? '' : `${pausedMs.toFixed(1)} ms`;
  return [
    [toSecond(at), action, revision ?? '', seq ?? '', paused, first],
    ...rest.map((line) => ['', '', '', '', '', line]),
  ];
}

async function tap(node: string, flags: TapFlags): Promise<void> {
  const { count, where, json } = flags;
  const lines = await new Client(flags).stream<TapLine>(['nodes', node, 'tap'], { count, where });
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
