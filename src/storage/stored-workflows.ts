/** The workflows of a data directory that no runtime holds. */
import { constants, copyFile, mkdir, mkdtemp, rm, symlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, relative, resolve } from 'node:path';
import { ContraflowError } from '../base/errors.js';
import { DEAD_LETTER_OUTBOX } from './contracts.js';
import { isMissing } from './disk.js';
import { storageFailure } from './failures.js';
import { fromFileName } from './file-names.js';
import {
  CHECKPOINT_FILE,
  checkLayout,
  isSegment,
  listIfThere,
  outboxPath,
  workflowPath,
  workflowsPath,
} from './layout.js';

export async function storedWorkflows(dataDir: string): Promise<string[]> {
  const folders = (await listIfThere(workflowsPath(dataDir))) ?? [];
  return folders.filter((name) => !name.includes('.')).map((name) => fromFileName(name) ?? name);
}

/** The name may be left out if `names`, all that the directory holds, has only one. */
export function chooseWorkflow(dataDir: string, names: string[], name: string | undefined): string {
  const place = { file: dataDir };
  const hint = `Name one with --workflow: ${names.join(', ')}.`;
  if (name === undefined) {
    if (names.length === 1) return names[0];
    throw new ContraflowError('BAD_REQUEST', { place, message: 'holds several workflows', hint });
  }
  if (names.includes(name)) return name;
  throw new ContraflowError('NOT_FOUND', { place, message: `holds no workflow named "${name}"`, hint });
}

/**
 * Opening storage repairs and upgrades it. So whoever only looks is given a temporary data directory, with the
 * workflow's plans, journal, checkpoint and dead letters. Only what may be written in place is copied; the rest is linked.
 */
export async function withStandIn<T>(dataDir: string, name: string, look: (standIn: string) => Promise<T>): Promise<T> {
  const real = resolve(dataDir);
  const folder = workflowPath(real, name);
  await checkLayout(folder);
  const standIn = await mkdtemp(join(tmpdir(), 'contraflow-'));
  const twin = (path: string): string => join(standIn, relative(real, path));
  const copy = (path: string): Promise<void> => copyFile(path, twin(path), constants.COPYFILE_FICLONE);
  try {
    const logs = [join(folder, 'journal'), outboxPath(folder, DEAD_LETTER_OUTBOX)];
    for (const part of [join(real, 'keys'), join(folder, 'plans'), ...logs]) {
      await mkdir(twin(part), { recursive: true });
      const files = ((await listIfThere(part)) ?? []).filter((file) => isSegment(file) || file.endsWith('.json'));
      const newest = files.filter(isSegment).sort().at(-1);
      for (const file of files) {
        const path = join(part, file);
        // Windows lets few users make links.
        await (file === newest ? copy(path) : symlink(path, twin(path)).catch(() => copy(path)));
      }
    }
    await copy(join(folder, CHECKPOINT_FILE)).catch((error) => (isMissing(error) ? undefined : Promise.reject(error)));
    return await look(standIn);
  } catch (error) {
    if (!(error instanceof ContraflowError)) throw storageFailure(real, error);
    // Damage is in the real files, and must be named there.
    const problems = error.problems.map(({ place, message, ...rest }) => ({
      ...rest,
      message: message.replaceAll(standIn, real),
      place: place && { ...place, file: place.file.replace(standIn, real) },
    }));
    throw new ContraflowError(error.code, problems);
  } finally {
    await rm(standIn, { recursive: true, force: true });
  }
}
