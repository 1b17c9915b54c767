import { Argument, type Command } from 'commander';
import { ContraflowError } from '../../base/errors.js';
import { type ClientOptions, withClientOptions } from '../client.js';
import { letterLines, listLines, retryLines } from '../dead-letter-text.js';
import { letterAccess } from '../letter-access.js';
import { addCommand, wholeNumber } from '../options.js';
import { counted, print, printJson, printNote } from '../output.js';

interface LetterFlags extends ClientOptions {
  node?: string;
  reason?: string;
  all?: boolean;
  limit: number;
}

const ACTIONS = { list, show, retry, purge };

export function deadLettersCommand(program: Command): void {
  const number = (text: string, earlier: number[] = []): number[] => [...earlier, wholeNumber(1)(text)];
  const command = addCommand(program, 'dead-letters', 'list, show, retry or purge what could not be processed', [
    'dead-letters --node odometer',
    'dead-letters --data-dir /var/lib/contraflow',
    'dead-letters show 12',
    'dead-letters retry 12 13',
    'dead-letters retry --all',
    'dead-letters purge --all',
  ])
    .addArgument(new Argument('[action]', 'what to do').choices(Object.keys(ACTIONS)).default('list'))
    .argument('[numbers...]', 'which to show or retry, as the list numbers them', number)
    .option('--node <name>', 'only those that failed at this source, service or sink')
    .option('--reason <reason>', 'only those with this reason')
    .option('--all', 'list: also those that were retried; retry: every one that waits; purge: required')
    .option('--limit <n>', 'list only the newest', wholeNumber(1), 20);
  withClientOptions(command).action((action: keyof typeof ACTIONS, numbers: number[] | undefined, flags: LetterFlags) =>
    ACTIONS[action](numbers ?? [], flags),
  );
}

async function list(numbers: number[], flags: LetterFlags): Promise<void> {
  if (numbers.length > 0) throw misuse(`list takes no numbers; to see one, write: dead-letters show ${numbers[0]}`);
  const { node, reason, limit, all: includeRetried } = flags;
  const answer = await (await letterAccess(flags)).list({ node, reason, limit, includeRetried });
  if (flags.json) printJson(answer);
  else print(listLines(answer.letters, answer.total).join('\n'));
}

async function show(numbers: number[], flags: LetterFlags): Promise<void> {
  if (numbers.length !== 1) throw misuse('show takes one number from the list, as in: dead-letters show 12');
  const letter = await (await letterAccess(flags)).show(numbers[0]);
  if (flags.json) printJson(letter);
  else print(letterLines(letter).join('\n'));
}

async function retry(numbers: number[], flags: LetterFlags): Promise<void> {
  const { node, reason, all } = flags;
  if (numbers.length > 0 && all) throw misuse('retry takes numbers or --all, not both');
  if (numbers.length === 0 && !all && !node && !reason) throw misuse('retry needs numbers, --node, --reason or --all');
  const letters = await letterAccess(flags);
  const answer = await letters.retry({ node, reason, numbers: numbers.length > 0 ? numbers : undefined }, all);
  if (answer.left.length > 0) process.exitCode = 1;
  if (flags.json) printJson(answer);
  else print(retryLines(answer.retried, answer.left).join('\n'));
  if (letters.stopped && answer.retried > 0)
    printNote('The workflow is stopped. The next `contraflow run` on this data directory processes them.');
}

async function purge(numbers: number[], flags: LetterFlags): Promise<void> {
  if (!flags.all || numbers.length > 0 || flags.node || flags.reason) {
    throw misuse('purge deletes every dead letter and cannot pick some; write: dead-letters purge --all');
  }
  const answer = await (await letterAccess(flags)).purge();
  if (flags.json) printJson(answer);
  else print(`Deleted ${counted(answer.purged, 'dead letter')}.`);
}

function misuse(message: string): ContraflowError {
  return new ContraflowError('BAD_REQUEST', message);
}
