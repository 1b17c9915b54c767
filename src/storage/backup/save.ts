import { randomBytes } from 'node:crypto';
import { open, rm, stat, writeFile } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { ContraflowError, messageOf } from '../../base/errors.js';
import type { DataDirectory } from '../contracts.js';
import { disk, TEMPORARY_SUFFIX } from '../disk.js';
import { type BackupInfo, encodeArchive, MAGIC, readArchive } from './archive.js';
import { scrubbed } from './scrub.js';

/** Resolves once the content is fixed, however slowly it is then read. */
export async function backupStream(directory: DataDirectory, workflow: string): Promise<Readable> {
  const manifest = { workflow, instanceId: directory.instanceId, takenAt: Date.now() };
  const snapshot = await directory.snapshot(workflow);
  const stream = Readable.from(encodeArchive(manifest, scrubbed(snapshot.parts(), directory.keys)), {
    objectMode: false,
  });
  return stream.once('close', () => void snapshot.release());
}

/** The file appears only once it is whole, synced and read back. It replaces nothing but an earlier backup. */
export async function saveBackup(path: string, source: () => Promise<AsyncIterable<Buffer>>): Promise<BackupInfo> {
  const draft = `${path}.${randomBytes(4).toString('hex')}${TEMPORARY_SUFFIX}`;
  try {
    await refuseOtherFile(path);
    const file = await open(draft, 'wx', 0o600);
    try {
      await writeFile(file, await source());
      await file.sync();
    } finally {
      await file.close();
    }
    const info = await readArchive(draft);
    await disk.rename(draft, path);
    return info;
  } catch (error) {
    await rm(draft, { force: true }).catch(() => {});
    if (error instanceof ContraflowError) throw error;
    const message = `cannot be written: ${messageOf(error).replaceAll(draft, path)}`;
    const hint = 'Check that its folder exists, has room, and may be written by this user.';
    throw new ContraflowError('STORAGE_FAILED', { place: { file: path }, message, hint }, { cause: error });
  }
}

async function refuseOtherFile(path: string): Promise<void> {
  const stats = await stat(path).catch(() => undefined);
  if (!stats) return;
  if (stats.isFile() && (stats.size === 0 || (await disk.read(path, 0, MAGIC.length)).toString() === MAGIC)) return;
  const problem = { message: 'exists, and is not a backup', hint: 'Give the name of a new file.' };
  throw new ContraflowError('BAD_REQUEST', { place: { file: path }, ...problem });
}
