/** What the commands that change a workflow share: their flags, the request, and the report. */
import { type Command, Option } from 'commander';
import type { ChangeOptions, ChangeResult, OpenWindows } from '../runtime/public/changes.js';
import { printable } from '../telemetry/printable.js';
import { type ClientOptions, createClient, withClientOptions } from './client.js';
import { wholeNumber } from './options.js';
import { print, printJson, printWarnings } from './output.js';
import { trialLine, trialLines } from './trial-text.js';

export type ChangeFlags = ClientOptions & ChangeOptions;
export type WindowFlags = Partial<Record<OpenWindows, boolean>>;

export function withChangeOptions(command: Command): Command {
  return withClientOptions(
    command
      .option('--dry-run', 'check the change and show its effects, without making it')
      .option('--if-revision <n>', 'refuse unless this is still the running revision', wholeNumber(0))
      .option('--if-digest <digest>', 'refuse unless this is the change for which a dry run printed that digest'),
  );
}

export function withWindowOptions(command: Command): Command {
  return command
    .option('--flush', 'emit the open windows of a removed service (the default)')
    .addOption(new Option('--discard', 'drop the open windows of a removed service').conflicts('flush'));
}

export function openWindows({ flush, discard }: WindowFlags): OpenWindows | undefined {
  return discard ? 'discard' : flush ? 'flush' : undefined;
}

export async function sendChange(path: string[], body: object, flags: ChangeFlags): Promise<void> {
  const { dryRun, ifRevision, ifDigest } = flags;
  const change = await createClient(flags).post<ChangeResult>(path, { ...body, dryRun, ifRevision, ifDigest });
  printWarnings(change.warnings);
  if (flags.json) printJson(change);
  else print(changeLines(change, dryRun).map(printable).join('\n'));
}

function changeLines(change: ChangeResult, dryRun: boolean | undefined): string[] {
  const { applied, revision, digest, seq, summary, effects, trials, pausedMs } = change;
  if (!applied && summary.length === 0) return [`Nothing differs from revision ${revision}, which runs on.`];
  return [
    ...summary,
    ...effects.map((effect) => `  ${effect}`),
    ...trials.flatMap((trial) => (dryRun ? ['', ...trialLines(trial, 'Trial'), ''] : [trialLine(trial, 'Trial')])),
    applied
      ? `Revision ${revision} is live from message ${seq}; paused ${pausedMs.toFixed(1)} ms.`
      : `Nothing was changed. To make exactly this change, replace --dry-run with --if-revision ${revision} --if-digest ${digest}`,
  ];
}
