import { ContraflowError } from '../../base/errors.js';
import { openDataDirectory } from '../data-directory.js';
import { chooseWorkflow, storedWorkflows } from '../stored-workflows.js';
import type { BackupInfo } from './archive.js';
import { backupStream, saveBackup } from './save.js';

/** Rejects with DATA_DIR_IN_USE if a runtime holds the directory. */
export async function backupStopped(file: string, from: { dataDir: string; workflow?: string }): Promise<BackupInfo> {
  const { dataDir } = from;
  const names = await storedWorkflows(dataDir);
  if (names.length === 0)
    throw new ContraflowError('NOT_FOUND', { place: { file: dataDir }, message: 'holds no workflow' });
  const directory = await openDataDirectory(dataDir);
  try {
    const workflow = chooseWorkflow(dataDir, names, from.workflow);
    return await saveBackup(file, () => backupStream(directory, workflow));
  } finally {
    await directory.close();
  }
}
