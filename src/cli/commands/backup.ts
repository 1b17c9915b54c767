import type { Command } from 'commander';
import { ContraflowError } from '../../base/errors.js';
import type { BackupInfo } from '../../storage/backup-archive.js';
import { type ClientOptions, createClient, localDataDir, withClientOptions } from '../client.js';
import { addCommand } from '../options.js';
import { counted, print, printJson } from '../output.js';

export function backupCommand(program: Command): void {
  const command = addCommand(program, 'backup', 'save a workflow, running or stopped, to one file', [
    'backup fleet.backup',
    'backup fleet.backup --data-dir /var/lib/contraflow --workflow fleet',
  ]).argument('<file>', 'where to save it; an earlier backup there is replaced');
  withClientOptions(command).action(async (file: string, flags: ClientOptions) => {
    const info = (await fromStopped(file, flags)) ?? (await fromRunning(file, flags));
    if (flags.json) printJson({ file, ...info });
    else
      print(
        `Saved ${info.workflow} to ${file} (${counted(info.bytes, 'byte')}). It can hold credentials: keep it private.`,
      );
  });
}

/** Undefined if it is for a runtime to answer. */
async function fromStopped(file: string, flags: ClientOptions): Promise<BackupInfo | undefined> {
  const dataDir = localDataDir(flags);
  if (dataDir === undefined) return undefined;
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
  const client = createClient(flags);
  const { saveBackup } = await import('../../storage/backup.js');
  return saveBackup(file, () => client.download(['backup']));
}
