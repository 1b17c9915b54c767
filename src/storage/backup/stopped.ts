import { ContraflowError } from '../../errors.js';
import { openDataDirectory } from '../data-directory.js';
import { fromFileName } from '../file-names.js';
import { listIfThere, workflowsPath } from '../layout.js';
import type { BackupInfo } from './archive.js';
import { backupStream, saveBackup } from './save.js';

export async function storedWorkflows(dataDir: string): Promise<string[]> {
  const folders = (await listIfThere(workflowsPath(dataDir))) ?? [];
  return folders.filter((name) => !name.includes('.')).map((name) => fromFileName(name) ?? name);
}

/** Rejects with DATA_DIR_IN_USE if a runtime holds the directory. */
export async function backupStopped(file: string, from: { dataDir: string; workflow?: string }): Promise<BackupInfo> {
  const names = await storedWorkflows(from.dataDir);
  const place = { file: from.dataDir };
  if (names.length === 0) throw new ContraflowError('NOT_FOUND', { place, message: 'holds no workflow' });
  const directory = await openDataDirectory(from.dataDir);
  try {
    const { workflow = names.length === 1 ? names[0] : undefined } = from;
    const hint = `Name one with --workflow: ${names.join(', ')}.`;
    if (workflow === undefined)
      throw new ContraflowError('BAD_REQUEST', { place, message: 'holds several workflows', hint });
    if (!names.includes(workflow)) {
      throw new ContraflowError('NOT_FOUND', { place, message: `holds no workflow named "${workflow}"`, hint });
    }
    return await saveBackup(file, () => backupStream(directory, workflow));
  } finally {
    await directory.close();
  }
}
