/** Where things are in a data directory. A plan is stored last, so a folder that has one must have all the rest. */
import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { ContraflowError } from '../base/errors.js';
import { disk, isMissing } from './disk.js';
import { damaged } from './failures.js';
import { toFileName } from './file-names.js';

export const INSTANCE_FILE = 'instance.json';
export const CHECKPOINT_FILE = 'checkpoint.mdb';

export const isSegment = (file: string): boolean => /^\d{12}\.log$/.test(file);
export const workflowsPath = (dataDir: string): string => join(dataDir, 'workflows');
export const workflowPath = (dataDir: string, name: string): string => join(workflowsPath(dataDir), toFileName(name));
export const outboxPath = (folder: string, name: string): string => join(folder, 'outboxes', toFileName(name));

export function missingPart(path: string): ContraflowError {
  return damaged(path, 'it is missing or empty, though the rest of the workflow is there');
}

/** Undefined if there is no such folder. */
export function listIfThere(folder: string): Promise<string[] | undefined> {
  return disk.list(folder).catch((error) => (isMissing(error) ? undefined : Promise.reject(error)));
}

export async function hasPlan(folder: string): Promise<boolean> {
  return (await listIfThere(join(folder, 'plans')))?.some((file) => /^\d+\.json$/.test(file)) ?? false;
}

/** Call it before the folder is opened, which creates what is absent. */
export async function checkLayout(folder: string): Promise<void> {
  if (!(await hasPlan(folder))) return;
  const journal = join(folder, 'journal');
  if (!(await listIfThere(journal))?.some(isSegment)) throw missingPart(journal);
  const checkpoint = join(folder, CHECKPOINT_FILE);
  const stats = await stat(checkpoint).catch((error) => (isMissing(error) ? undefined : Promise.reject(error)));
  if (!stats?.size) throw missingPart(checkpoint);
}
