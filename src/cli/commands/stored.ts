/**
 * The commands that work on what a workflow has stored: `dead-letters`, `backup` and `restore`. They use the data
 * directory itself, or ask the runtime that holds it.
 */

import { Argument, type Command } from 'commander';
import { ContraflowError, formatPlace } from '../../base/errors.js';
import { printable } from '../../base/redaction.js';
import type { LetterInspection, StoredDeadLetter } from '../../runtime/public/handles.js';
import type { RestoreOptions } from '../../storage/backup.js';
import type { BackupInfo } from '../../storage/backup-archive.js';
import { Client, type ClientOptions, localDataDir, withClientOptions } from '../client.js';
import { addCommand, DEFAULT_DATA_DIR, usageError, wholeNumber } from '../options.js';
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
  const answer = await (await lettersOf(flags)).deadLetters({ node, reason, limit, includeRetried });
  printResult(flags, answer, () => listLines(answer.letters, answer.total));
}

async function show(numbers: number[], flags: LetterFlags): Promise<void> {
  if (numbers.length !== 1) throw usageError('show takes one number from the list, as in: dead-letters show 12');
  const letter = await (await lettersOf(flags)).deadLetter(String(numbers[0]));
  printResult(flags, letter, () => letterLines(letter));
}

async function retry(numbers: number[], flags: LetterFlags): Promise<void> {
  const { node, reason, all } = flags;
  if (numbers.length > 0 && all) throw usageError('retry takes numbers or --all, not both');
  if (numbers.length === 0 && !all && !node && !reason)
    throw usageError('retry needs numbers, --node, --reason or --all');
  const letters = await lettersOf(flags);
  const answer = await letters.retryDeadLetters({ node, reason, numbers: numbers.length > 0 ? numbers : undefined });
  if (answer.left.length > 0) process.exitCode = 1;
  printResult(flags, answer, () => retryLines(answer.retried, answer.left));
  if (letters.stopped && answer.retried > 0)
    printNote('The workflow is stopped. The next `contraflow run` on this data directory processes them.');
}

async function purge(numbers: number[], flags: LetterFlags): Promise<void> {
  if (!flags.all || numbers.length > 0 || flags.node || flags.reason) {
    throw usageError('purge deletes every dead letter and cannot pick some; write: dead-letters purge --all');
  }
  const answer = await (await lettersOf(flags)).purgeDeadLetters();
  printResult(flags, answer, () => `Deleted ${counted(answer.purged, 'dead letter')}.`);
}

/** The dead letters of a running workflow, or of a data directory that no runtime holds. */
interface Letters extends LetterInspection {
  stopped?: true;
  deadLetter(number: string): Promise<StoredDeadLetter>;
}

async function lettersOf(flags: LetterFlags): Promise<Letters> {
  const stored = await stoppedLetters(flags);
  if (stored) return stored;
  const client = new Client(flags);
  return {
    deadLetters: (filter) => client.get(['dead-letters'], { ...filter }),
    deadLetter: (number) => client.get(['dead-letters', number]),
    retryDeadLetters: (filter) => client.post(['dead-letters', 'retry'], { ...filter, all: flags.all }),
    purgeDeadLetters: () => client.post(['dead-letters', 'purge'], {}),
  };
}

/** Gives nothing if a runtime must be asked. That is so for a cluster's node, whose directory stores no workflow. */
async function stoppedLetters(flags: ClientOptions): Promise<Letters | undefined> {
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
    import('../../api/route.js'),
  ]);
  const letters = new StoppedLetters(dataDir, chooseWorkflow(dataDir, names, flags.workflow));
  const asFromApi = <T>(answer: T): T => JSON.parse(readableJson(answer)) as T;
  return {
    stopped: true,
    deadLetters: async (filter) => asFromApi(await letters.deadLetters(filter)),
    deadLetter: async (number) => asFromApi(await oneLetter(letters, number)),
    retryDeadLetters: (filter) => letters.retryDeadLetters(filter),
    purgeDeadLetters: () => letters.purgeDeadLetters(),
  };
}

const MOST_LEFT_SHOWN = 20;

/** Keys, errors and payloads hold whatever a device sent, so they are escaped. */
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

export function addBackupCommands(program: Command): void {
  const command = addCommand(program, 'backup', 'save a workflow, running or stopped, to one file', [
    'backup fleet.backup',
    'backup fleet.backup --data-dir /var/lib/contraflow --workflow fleet',
  ]).argument('<file>', 'where to save it; an earlier backup there is replaced');
  withClientOptions(command).action(backup);

  addCommand(program, 'restore', 'put a backup into a data directory that does not hold its workflow', [
    'restore fleet.backup --data-dir /var/lib/contraflow',
    'restore fleet.backup --data-dir trial --new-sessions',
  ])
    .argument('<file>', 'a file that `contraflow backup` wrote')
    .option('--data-dir <dir>', 'where to restore it; no runtime may be using it', DEFAULT_DATA_DIR)
    .option('--new-sessions', "do not take over the original's MQTT sessions")
    .option('--json', 'print the result as JSON')
    .action(restore);
}

async function backup(file: string, flags: ClientOptions): Promise<void> {
  const info = await saveTo(file, flags);
  const saved = `Saved ${info.workflow} to ${file} (${counted(info.bytes, 'byte')}).`;
  printResult(flags, { file, ...info }, () => `${saved} It can hold credentials: keep it private.`);
}

async function saveTo(file: string, flags: ClientOptions): Promise<BackupInfo> {
  const { backupStopped, saveBackup } = await import('../../storage/backup.js');
  const { storedWorkflows } = await import('../../storage/layout.js');
  const dataDir = localDataDir(flags);
  if (dataDir !== undefined && (flags.dataDir !== undefined || (await storedWorkflows(dataDir)).length > 0)) {
    await import('../../app/connectors.js');
    try {
      return await backupStopped(file, { dataDir, workflow: flags.workflow });
    } catch (error) {
      if (!(error instanceof ContraflowError && error.code === 'DATA_DIR_IN_USE')) throw error;
    }
  }
  const client = new Client(flags);
  return saveBackup(file, () => client.download(['backup']));
}

async function restore(file: string, flags: RestoreOptions & { json?: boolean }): Promise<void> {
  await import('../../app/connectors.js');
  const { restoreBackup } = await import('../../storage/backup.js');
  const restored = await restoreBackup(file, flags);
  printResult(flags, restored, () => [
    `Restored ${restored.workflow}, as it was at ${timeText(restored.takenAt)}, into ${flags.dataDir}.`,
    restored.sameSessions
      ? "It takes over the original's MQTT sessions: stop the original before you run it."
      : 'It starts new MQTT sessions, unless the workflow sets a clientId: what brokers queued for the original stays there.',
    'Output that was delivered around that time or later may be delivered again.',
  ]);
}
