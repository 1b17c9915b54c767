/** The `dead-letters` command. Keys, errors and payloads hold whatever a device sent, so they are escaped. */

import { Argument, type Command } from 'commander';
import { formatPlace } from '../../base/errors.js';
import type { DeadLetterFilter, LetterInspection, StoredDeadLetter } from '../../runtime/public/handles.js';
import { printable } from '../../telemetry/printable.js';
import { Client, type ClientOptions, localDataDir, withClientOptions } from '../client.js';
import { addCommand, usageError, wholeNumber } from '../options.js';
import { counted, grouped, printNote, printResult, shortened, table, timeText } from '../output.js';

interface LetterFlags extends ClientOptions {
  node?: string;
  reason?: string;
  all?: boolean;
  limit: number;
}

const ACTIONS = { list, show, retry, purge };

export function addDeadLetterCommand(program: Command): void {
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
  if (numbers.length > 0) throw usageError(`list takes no numbers; to see one, write: dead-letters show ${numbers[0]}`);
  const { node, reason, limit, all: includeRetried } = flags;
  const answer = await (await letterAccess(flags)).list({ node, reason, limit, includeRetried });
  printResult(flags, answer, () => listLines(answer.letters, answer.total));
}

async function show(numbers: number[], flags: LetterFlags): Promise<void> {
  if (numbers.length !== 1) throw usageError('show takes one number from the list, as in: dead-letters show 12');
  const letter = await (await letterAccess(flags)).show(numbers[0]);
  printResult(flags, letter, () => letterLines(letter));
}

async function retry(numbers: number[], flags: LetterFlags): Promise<void> {
  const { node, reason, all } = flags;
  if (numbers.length > 0 && all) throw usageError('retry takes numbers or --all, not both');
  if (numbers.length === 0 && !all && !node && !reason)
    throw usageError('retry needs numbers, --node, --reason or --all');
  const letters = await letterAccess(flags);
  const answer = await letters.retry({ node, reason, numbers: numbers.length > 0 ? numbers : undefined }, all);
  if (answer.left.length > 0) process.exitCode = 1;
  printResult(flags, answer, () => retryLines(answer.retried, answer.left));
  if (letters.stopped && answer.retried > 0)
    printNote('The workflow is stopped. The next `contraflow run` on this data directory processes them.');
}

async function purge(numbers: number[], flags: LetterFlags): Promise<void> {
  if (!flags.all || numbers.length > 0 || flags.node || flags.reason) {
    throw usageError('purge deletes every dead letter and cannot pick some; write: dead-letters purge --all');
  }
  const answer = await (await letterAccess(flags)).purge();
  printResult(flags, answer, () => `Deleted ${counted(answer.purged, 'dead letter')}.`);
}

type Answer<Method extends keyof LetterInspection> = ReturnType<LetterInspection[Method]>;

/** The dead letters of a running workflow, or of a data directory that no runtime holds. */
interface LetterAccess {
  stopped: boolean;
  list(query: Omit<DeadLetterFilter, 'numbers'> & { limit: number }): Answer<'deadLetters'>;
  show(number: number): Promise<StoredDeadLetter>;
  retry(filter: Omit<DeadLetterFilter, 'includeRetried'>, all?: boolean): Answer<'retryDeadLetters'>;
  purge(): Answer<'purgeDeadLetters'>;
}

async function letterAccess(flags: ClientOptions): Promise<LetterAccess> {
  const stored = await inDirectory(flags);
  if (stored) return stored;
  const client = new Client(flags);
  return {
    stopped: false,
    list: (query) => client.get(['dead-letters'], query),
    show: (number) => client.get(['dead-letters', String(number)]),
    retry: (filter, all) => client.post(['dead-letters', 'retry'], { ...filter, all }),
    purge: () => client.post(['dead-letters', 'purge'], {}),
  };
}

/** Gives nothing if a runtime must be asked. That is so for a cluster's node, whose directory stores no workflow. */
async function inDirectory(flags: ClientOptions): Promise<LetterAccess | undefined> {
  const dataDir = localDataDir(flags);
  // A token is of use only to a runtime.
  if (dataDir === undefined || (flags.token && flags.dataDir === undefined)) return undefined;
  const { chooseWorkflow, storedWorkflows } = await import('../../storage/layout.js');
  await import('../../app/connectors.js');
  const { isLocked } = await import('../../storage/directory-lock.js');
  const names = await storedWorkflows(dataDir);
  if (names.length === 0 || (await isLocked(dataDir))) return undefined;
  const [{ StoppedLetters, oneLetter }, { readableJson }] = await Promise.all([
    import('../../runtime/observe/dead-letters.js'),
    import('../../api/readable-json.js'),
  ]);
  const letters = new StoppedLetters(dataDir, chooseWorkflow(dataDir, names, flags.workflow));
  const asFromApi = <T>(answer: T): T => JSON.parse(readableJson(answer)) as T;
  return {
    stopped: true,
    list: async (query) => asFromApi(await letters.deadLetters(query)),
    show: async (number) => asFromApi(await oneLetter(letters, String(number))),
    retry: (filter) => letters.retryDeadLetters(filter),
    purge: () => letters.purgeDeadLetters(),
  };
}

const MOST_LEFT_SHOWN = 20;

function listLines(letters: StoredDeadLetter[], total: number): string[] {
  if (total === 0) return ['No dead letters.'];
  // Numbers go in as text, without grouping, because they are typed back.
  const rows = letters.map(({ number, time, node, reason, key = '', error, retried }) => [
    String(number),
    timeText(time),
    node,
    retried ? `${reason} (retried)` : reason,
    shortened(key, 24),
    shortened(error, 80),
  ]);
  const shown = letters.length < total ? `The newest ${grouped(letters.length)} of ` : '';
  return [
    ...table(['NUMBER', 'TIME', 'NODE', 'REASON', 'KEY', 'ERROR'], rows),
    `${shown}${counted(total, 'dead letter')}. \`dead-letters show NUMBER\` prints one in full.`,
  ];
}

function letterLines(letter: StoredDeadLetter): string[] {
  const { number, retried, node, version, reason, error, place, time, id, input, key, stage, message, record } = letter;
  const fields = {
    node: version === undefined ? node : `${node} v${version}`,
    reason,
    error,
    place: place && formatPlace(place),
    time: timeText(time),
    id,
    input,
    key,
    stage: stage && `${stage.side} '${stage.state}'`,
    topic: message?.topic || undefined,
    [message?.encoding === 'base64' ? 'base64' : 'payload']: message?.payload,
  };
  const line = (name: string, value: string): string => `  ${name.padEnd(8)} ${value}`;
  return [
    `Dead letter ${number}${retried ? ', retried' : ''}`,
    ...Object.entries(fields).flatMap(([name, value]) => (value === undefined ? [] : [line(name, printable(value))])),
    ...(record === undefined ? [] : [line('record', JSON.stringify(record, null, 2).replaceAll('\n', '\n  '))]),
  ];
}

function retryLines(retried: number, left: { number: number; why: string }[]): string[] {
  return [
    `${counted(retried, 'dead letter')} sent again${left.length > 0 ? `, ${grouped(left.length)} not:` : '.'}`,
    ...left.slice(0, MOST_LEFT_SHOWN).map(({ number, why }) => printable(`  ${number}: ${why}`)),
    ...(left.length > MOST_LEFT_SHOWN ? ['  --json lists the rest.'] : []),
  ];
}
