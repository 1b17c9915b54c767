import type { Command } from 'commander';
import { furtherReason } from '../../runtime/changes/further-reason.js';
import type { HistoryEntry } from '../../runtime/public/changes.js';
import { type ClientOptions, createClient, withClientOptions } from '../client.js';
import { addCommand, wholeNumber } from '../options.js';
import { print, printJson, table, timeText } from '../output.js';

export function historyCommand(program: Command): void {
  const command = addCommand(program, 'history', 'list the changes that were made or refused', [
    'history',
    'history --limit 5 --json',
  ]).option('--limit <n>', 'only the newest entries', wholeNumber(1));
  withClientOptions(command).action(async (flags: ClientOptions & { limit?: number }) => {
    const answer = await createClient(flags).get<{ history: HistoryEntry[] }>(['history'], { limit: flags.limit });
    if (flags.json) return printJson(answer);
    print(table(['TIME', 'ACTION', 'REVISION', 'SEQ', 'PAUSED', 'CHANGE'], answer.history.flatMap(rowsOf)).join('\n'));
  });
}

function rowsOf({
  at,
  action,
  outcome,
  summary,
  reason,
  revision,
  seq,
  pausedMs,
}: HistoryEntry): (string | number)[][] {
  const why = outcome === 'refused' ? `refused: ${reason}` : furtherReason({ summary, reason });
  const [first = '', ...rest] = [...summary, ...(why?.split('\n') ?? [])];
  const paused = pausedMs === undefined ? '' : `${pausedMs.toFixed(1)} ms`;
  return [
    [timeText(at - (at % 1000)), action, revision ?? '', seq ?? '', paused, first],
    ...rest.map((line) => ['', '', '', '', '', line]),
  ];
}
