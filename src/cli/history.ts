/** What the commands that run code over history share: their options, their progress, and their last words. */

import { once } from 'node:events';
import { type Command, InvalidArgumentError } from 'commander';
import type { ReplayLine } from '../api/routes/replay.js';
import { ContraflowError, formatProblem, type Problem } from '../base/errors.js';
import { printable } from '../base/redaction.js';
import { durationIn, timeOfMoment } from '../formats/time/moment.js';
import type { Cause } from '../runtime/public/handles.js';
import type { Moment, ReplayedRecord, ReplayProgress, ReplaySummary } from '../runtime/public/replay.js';
import { usageError } from './options.js';
import { counted, printNote, printWarnings, progressBar, toSecond } from './output.js';

const CLOCK_TIME = /^\d\d?:\d\d(:\d\d)?$/;
/** Where there is no terminal to draw a bar on. */
const PROGRESS_LINE_MS = 5000;

/** A duration stays as it is, so that it counts back from the runtime's clock. A time with no zone is this machine's. */
export function moment(text: string): Moment {
  if (durationIn(text) !== undefined) return text;
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const onDay = (back: number): number => {
    const day = new Date();
    day.setDate(day.getDate() - back);
    return timeOfMoment('', `${day.toLocaleDateString('sv')} ${text}`, 0, zone);
  };
  try {
    if (!CLOCK_TIME.test(text)) return timeOfMoment('', text, 0, zone);
    return onDay(onDay(0) > Date.now() ? 1 : 0);
  } catch {
    throw new InvalidArgumentError(
      'Give a duration such as 90m or 6h, or a time such as 10:30 or 2026-01-31T10:30:00Z.',
    );
  }
}

export function withOutsideOption(command: Command): Command {
  return command.option('--allow-outside', 'let code that reaches the outside world make its calls for past records');
}

export function withPastOptions(command: Command): Command {
  return withOutsideOption(
    command.option('--keep-state', 'start from the state that the service had then, in place of none'),
  );
}

const NEED_SINCE = { until: 'until', keepState: 'keep-state', emitPast: 'emit-past', allowOutside: 'allow-outside' };

export function refuseWithoutSince(flags: { since?: Moment }): void {
  const [, flag] = Object.entries(NEED_SINCE).find(([name]) => name in flags) ?? [];
  if (flag && flags.since === undefined) throw usageError(`--${flag} needs --since`);
}

export class Progress {
  private readonly bar = progressBar();
  private toldAt = performance.now();

  show({ done, total, at }: ReplayProgress): void {
    const [part, label] = [done / Math.max(1, total), `at ${toSecond(at)}; Ctrl-C cancels`];
    this.bar.show(part, label);
    if (process.stderr.isTTY || performance.now() - this.toldAt < PROGRESS_LINE_MS) return;
    this.toldAt = performance.now();
    printNote(`${Math.floor(100 * part)}% done, at ${toSecond(at)}`);
  }

  clear(): void {
    this.bar.clear();
  }
}

export interface ReplayPrinter {
  /** Resolves once the reader has room for more. */
  print(records: ReplayedRecord[]): Promise<void>;
  shown?(warning: Problem): Problem;
}

/** Prints a replay's records as they come, and gives its summary. It gives none if the reader has gone, as after `| head`. */
export async function printReplay(
  lines: AsyncIterable<ReplayLine>,
  printer: ReplayPrinter,
): Promise<ReplaySummary | undefined> {
  const progress = new Progress();
  const records: ReplayedRecord[] = [];
  const flush = (): Promise<void> => {
    if (records.length > 0 && process.stdout.isTTY) progress.clear();
    return printer.print(records.splice(0));
  };
  const read = async (): Promise<ReplaySummary> => {
    for await (const line of lines) {
      if ('id' in line && records.push(line) < 2000) continue;
      await flush();
      if ('error' in line) throw new ContraflowError(line.error.code, line.error.problems);
      if ('summary' in line) return line.summary;
      if ('progress' in line) progress.show(line.progress);
      else if ('warnings' in line) printWarnings(line.warnings.map((warning) => printer.shown?.(warning) ?? warning));
    }
    throw new ContraflowError('UNAVAILABLE', 'The runtime has stopped, so the output is not whole');
  };
  try {
    return await Promise.race([read(), once(process.stdout, 'error').then(() => undefined)]);
  } finally {
    progress.clear();
  }
}

export function spanText({ messages, since, until }: ReplaySummary): string {
  return `${counted(messages, 'message')} from ${toSecond(since)} to ${toSecond(until)}`;
}

export function printFindings(
  { warnings, causes, deadLetters }: ReplaySummary,
  textOf = (cause: Cause): string => causeText(cause),
): void {
  const rest = deadLetters - causes.reduce((sum, { count }) => sum + count, 0);
  const others = rest > 0 ? [`${counted(rest, 'record')} failed for other causes`] : [];
  printWarnings([...warnings.map(printable), ...causes.map(textOf), ...others]);
}

export function causeText(
  { reason, error, place, count }: Cause,
  shown = (problem: Problem): Problem => problem,
): string {
  const what = `${counted(count, 'record')} ${reason === 'late' ? 'came late' : 'failed'}`;
  return `${what}${count > 1 ? ', the first' : ''}${place ? ' at' : ':'} ${formatProblem(shown({ message: printable(error), place }))}`;
}
