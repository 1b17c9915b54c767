/** Changes to folders that survive a power cut. Unlike those of the data directory, other users may read the results. */

import { type FileHandle, mkdir, open, realpath, rename, rm, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { disk, ifThere } from '../../storage/disk.js';

/** Some network disks cannot sync a folder. */
export const syncFolder = (path: string): Promise<void> => disk.syncFolder(path).catch(() => {});

export async function makeFolder(path: string): Promise<void> {
  const outermost = await mkdir(path, { recursive: true });
  if (outermost === undefined) return;
  for (let made = path; made.length >= outermost.length; made = dirname(made)) await syncFolder(dirname(made));
}

/** A reader, or a start after a crash, finds the file either as it was or as `write` left it. */
export async function replaceFile(link: string, write: (file: FileHandle) => Promise<void>): Promise<void> {
  const path = (await ifThere(realpath(link))) ?? link;
  const [folder, old] = [dirname(path), await ifThere(stat(path))];
  if (!old) await makeFolder(folder);
  const temporary = join(folder, `.${basename(path)}.tmp`);
  const file = await open(temporary, 'w');
  try {
    if (old) await file.chmod(old.mode);
    await write(file);
    await file.datasync();
  } catch (error) {
    await rm(temporary, { force: true });
    throw error;
  } finally {
    await file.close();
  }
  await rename(temporary, path);
  await syncFolder(folder);
}
