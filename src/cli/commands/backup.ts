/** The `backup` and `restore` commands. A backup comes from the data directory, or from the runtime that holds it. */

import type { Command } from 'commander';
import { ContraflowError } from '../../base/errors.js';
import type { RestoreOptions } from '../../storage/backup.js';
import type { BackupInfo } from '../../storage/backup-archive.js';
import { Client, type ClientOptions, localDataDir, withClientOptions } from '../client.js';
import { addCommand, DEFAULT_DATA_DIR } from '../options.js';
import { counted, printResult, timeText } from '../output.js';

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
  const info = (await fromStopped(file, flags)) ?? (await fromRunning(file, flags));
  const saved = `Saved ${info.workflow} to ${file} (${counted(info.bytes, 'byte')}).`;
  printResult(flags, { file, ...info }, () => `${saved} It can hold credentials: keep it private.`);
}

/** Gives nothing if a runtime must be asked. */
async function fromStopped(file: string, flags: ClientOptions): Promise<BackupInfo | undefined> {
  const dataDir = localDataDir(flags);
  if (dataDir === undefined) return undefined;
  await import('../../app/connectors.js');
  const { backupStopped } = await import('../../storage/backup.js');
  const { storedWorkflows } = await import('../../storage/layout.js');
  if (flags.dataDir === undefined && (await storedWorkflows(dataDir)).length === 0) return undefined;
  try {
    return await backupStopped(file, { dataDir, workflow: flags.workflow });
  } catch (error) {
    if (error instanceof ContraflowError && error.code === 'DATA_DIR_IN_USE') return undefined;
    throw error;
  }
}

async function fromRunning(file: string, flags: ClientOptions): Promise<BackupInfo> {
  const client = new Client(flags);
  const { saveBackup } = await import('../../storage/backup.js');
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
