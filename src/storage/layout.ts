/**
 * Where things are in a data directory, and how to look at one that no runtime holds. A plan is stored last, so a
 * folder that has one must have all the rest.
 */

import { createHash } from 'node:crypto';
import { constants, copyFile, mkdir, mkdtemp, rm, stat, symlink } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, relative, resolve } from 'node:path';
import { ContraflowError } from '../base/errors.js';
import { DEAD_LETTER_OUTBOX } from './contracts.js';
import { disk, ifThere } from './disk.js';
import { damaged, storageFailure } from './failures.js';
import { isSegment } from './segments.js';

export const INSTANCE_FILE = 'instance.json';
export const CHECKPOINT_FILE = 'checkpoint.mdb';

const workflowsPath = (dataDir: string): string => join(dataDir, 'workflows');
export const workflowPath = (dataDir: string, name: string): string => join(workflowsPath(dataDir), toFileName(name));
export const outboxPath = (folder: string, name: string): string => join(folder, 'outboxes', toFileName(name));

export function missingPart(path: string): ContraflowError {
  return damaged(path, 'it is missing or empty, though the rest of the workflow is there');
}

/** Undefined if there is no such folder. */
export function listIfThere(folder: string): Promise<string[] | undefined> {
  return ifThere(disk.list(folder));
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
  const stats = await ifThere(stat(checkpoint));
  if (!stats?.size) throw missingPart(checkpoint);
}

const LONGEST_FILE_NAME = 140;
const WINDOWS_DEVICE = /^(con|prn|aux|nul|com\d|lpt\d)$/;

function escapeUnit(unit: string): string {
  const code = unit.charCodeAt(0);
  return code < 256 ? `%${code.toString(16).padStart(2, '0')}` : `%u${code.toString(16).padStart(4, '0')}`;
}

/** A different file name for every string, also on a disk that ignores case. It never holds a dot. */
export function toFileName(name: string): string {
  const escaped = name.replace(WINDOWS_DEVICE.test(name) ? /^./ : /[^a-z0-9_-]/g, escapeUnit);
  if (escaped.length > 0 && escaped.length <= LONGEST_FILE_NAME) return escaped;
  return `${escaped.slice(0, 60)}~${createHash('sha256').update(escaped).digest('hex')}`;
}

/** Undefined for a name that had to be hashed. */
export function fromFileName(fileName: string): string | undefined {
  if (fileName.includes('~')) return undefined;
  return fileName.replace(/%u([0-9a-f]{4})|%([0-9a-f]{2})/g, (_, wide?: string, narrow?: string) =>
    String.fromCharCode(Number.parseInt(wide ?? narrow ?? '', 16)),
  );
}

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
export async function withTemporaryCopy<T>(
  dataDir: string,
  name: string,
  look: (temporary: string) => Promise<T>,
): Promise<T> {
  const real = resolve(dataDir);
  const folder = workflowPath(real, name);
  await checkLayout(folder);
  const temporary = await mkdtemp(join(tmpdir(), 'contraflow-'));
  const inCopy = (path: string): string => join(temporary, relative(real, path));
  const copy = (path: string): Promise<void> => copyFile(path, inCopy(path), constants.COPYFILE_FICLONE);
  try {
    const logs = [join(folder, 'journal'), outboxPath(folder, DEAD_LETTER_OUTBOX)];
    for (const part of [join(real, 'keys'), join(folder, 'plans'), ...logs]) {
      await mkdir(inCopy(part), { recursive: true });
      const files = ((await listIfThere(part)) ?? []).filter((file) => isSegment(file) || file.endsWith('.json'));
      const newest = files.filter(isSegment).sort().at(-1);
      for (const file of files) {
        const path = join(part, file);
        // Windows lets few users make links.
        await (file === newest ? copy(path) : symlink(path, inCopy(path)).catch(() => copy(path)));
      }
    }
    await ifThere(copy(join(folder, CHECKPOINT_FILE)));
    return await look(temporary);
  } catch (error) {
    if (!(error instanceof ContraflowError)) throw storageFailure(real, error);
    // Damage is in the real files, and must be named there.
    const problems = error.problems.map(({ place, message, ...rest }) => ({
      ...rest,
      message: message.replaceAll(temporary, real),
      place: place && { ...place, file: place.file.replace(temporary, real) },
    }));
    throw new ContraflowError(error.code, problems);
  } finally {
    await rm(temporary, { recursive: true, force: true });
  }
}
