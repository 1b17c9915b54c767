/**
 * Looks at a view's slices in a child process, before they are opened. Reading gigabytes would hold up every start, so
 * it checks only each file's length and head, and the ends of its indexes. Records have checksums of their own.
 */

import { readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { messageOf } from '../../base/errors.js';
import { isDiskFull } from '../disk.js';
import { storageFailure } from '../failures.js';
import { listIfThere } from '../layout.js';
import { verifyInChildProcess } from '../verify-process.js';
import { isSlice } from './files.js';
import { damagedSlice, Slice } from './slice.js';

export async function verifyView(folder: string): Promise<void> {
  const files = ((await listIfThere(folder)) ?? []).filter(isSlice);
  const verify = (path: string): Promise<void> => verifyInChildProcess('view-thread.cjs', path, 0, damagedSlice);
  if (files.length === 0) return;
  await verify(folder).catch(async (error) => {
    // A process that crashed cannot say at which file.
    for (const file of files) await verify(join(folder, file));
    throw error;
  });
}

/** Runs in the child process, on a view's folder or on one slice. */
export async function reportDamage(given: string): Promise<void> {
  const inFolder = (): string[] => readdirSync(given).flatMap((file) => (isSlice(file) ? join(given, file) : []));
  for (const path of isSlice(basename(given)) ? [given] : inFolder()) {
    try {
      const slice = new Slice(path);
      slice.verify();
      await slice.close();
    } catch (error) {
      const isDamage = /MDB_/.test(messageOf(error)) && !isDiskFull(error);
      const { code, problems } = isDamage ? damagedSlice(path, messageOf(error)) : storageFailure(path, error);
      return void process.stdout.write(JSON.stringify({ code, problems }));
    }
  }
}
