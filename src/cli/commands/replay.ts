/** The command `replay`, which runs a version of a service over the journal's history. */

import type { Command } from 'commander';
import type { ReplayLine } from '../../api/routes/replay.js';
import type { ReplayedRecord, ReplayOptions, ReplaySummary } from '../../runtime/public/replay.js';
import { Client, type ClientOptions, withClientOptions } from '../client.js';
import { moment, printFindings, printReplay, spanText, withPastOptions } from '../history.js';
import { addCommand, nameList } from '../options.js';
import { counted, grouped, printLines, printNote } from '../output.js';
import { type CodeFlags, optionalCodeAndParams, withCodeOptions } from '../service-code.js';

type ReplayFlags = ClientOptions & CodeFlags & ReplayOptions;

export function addReplayCommand(program: Command): void {
  const command = addCommand(program, 'replay', 'run a version over history and print its output, changing nothing', [
    'replay odometer --since 6h',
    'replay odometer ./odometer-v2.ts --since 09:00 --until 10:30',
    `replay harsh-braking --since 24h --params '{"threshold": 4}' --diff`,
  ]).argument('<service>', 'a service of the workflow, or a name for a new one');
  withCodeOptions(command, 'params to set; the others stay, and null unsets one')
    .requiredOption('--since <when>', 'how far back to start: a duration such as 6h, or a time', moment)
    .option('--until <when>', 'where to end (default: now)', moment)
    .option('--from <nodes>', 'for a service that does not exist yet: what it reads', nameList)
    .option('--tables <names>', 'for such a service: the tables that it reads', nameList)
    .option('--diff', 'print only the records that differ from those of the live version');
  withClientOptions(withPastOptions(command)).action(replay);
}

async function replay(service: string, file: string | undefined, flags: ReplayFlags): Promise<void> {
  const { since, until, diff, keepState, allowOutside, from, tables, json } = flags;
  const body = {
    ...(await optionalCodeAndParams(file, flags)),
    since,
    until,
    diff,
    keepState,
    allowOutside,
    from,
    tables,
  };
  const lines = await new Client(flags).stream<ReplayLine>(['services', service, 'replay'], {}, body);
  const lineOf = ({ id, ...record }: ReplayedRecord): string =>
    JSON.stringify(json ? { id, ...record } : diff ? record : record.value);
  const summary = await printReplay(lines, { print: (records) => printLines(records.map(lineOf)) });
  if (!summary) return;
  printFindings(summary);
  printNote(`Replayed ${spanText(summary)}: ${outcomeOf(summary)}. Nothing was changed.`);
}

function outcomeOf({ outputs, same, onlyOld = 0, onlyNew = 0 }: ReplaySummary): string {
  if (same === undefined) return counted(outputs, 'record');
  return `${counted(same, 'record')} the same, ${grouped(onlyOld)} only from the live version, ${grouped(onlyNew)} only from the new one`;
}
