/**
 * Every file operation of the logs and documents, so that a test can put in a disk that fills or loses power. A full
 * disk is a pause, not a failure: a write that finds no room is made again, from its start, until it fits.
 */

import { chmod, type FileHandle, mkdir, open, readdir, readFile, rename, rm, stat, statfs } from 'node:fs/promises';
import { constants } from 'node:os';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../base/errors.js';

export interface WritableFile {
  write(bytes: Buffer, position: number): Promise<void>;
  truncate(size: number): Promise<void>;
  sync(): Promise<void>;
  close(): Promise<void>;
}

export const TEMPORARY_SUFFIX = '.tmp';

/** A change to a folder is on disk when its call resolves; a write to an open file only after `sync`. */
export const disk = {
  list: (folder: string): Promise<string[]> => readdir(folder),
  readAll: (path: string): Promise<Buffer> => readFile(path),
  size: async (path: string): Promise<number> => (await stat(path)).size,
  makePrivate: (folder: string): Promise<void> => chmod(folder, 0o700),

  /** In bytes, of the file system that holds the path. */
  async room(path: string): Promise<{ free: number; total: number }> {
    const { bavail, blocks, bsize } = await statfs(path);
    return { free: bavail * bsize, total: blocks * bsize };
  },

  /** Gives fewer than `length` bytes only at the end of the file. */
  async read(path: string, position: number, length: number): Promise<Buffer> {
    const file = await open(path, 'r');
    try {
      return await readAt(file, position, length);
    } finally {
      await file.close();
    }
  },

  /** `rs+` is for a file that is synced after every write: on Linux, both then take one trip to the thread pool. */
  async open(path: string, flags: 'r+' | 'rs+' | 'w'): Promise<WritableFile> {
    // On macOS only an explicit sync empties the drive's cache.
    const writesThrough = flags === 'rs+' && process.platform === 'linux';
    const file = await open(path, flags === 'rs+' && !writesThrough ? 'r+' : flags, 0o600);
    let owesSync = true;
    return {
      async write(bytes: Buffer, position: number): Promise<void> {
        owesSync ||= !writesThrough;
        for (let at = 0; at < bytes.length; ) {
          at += (await file.write(bytes, at, bytes.length - at, position + at)).bytesWritten;
        }
      },
      truncate(size: number): Promise<void> {
        owesSync = true;
        return file.truncate(size);
      },
      async sync(): Promise<void> {
        if (owesSync) await file.datasync();
        owesSync = false;
      },
      close: () => file.close(),
    };
  },

  async makeFolder(path: string): Promise<void> {
    const outermost = await mkdir(path, { recursive: true, mode: 0o700 });
    if (outermost === undefined) return;
    for (let made = path; made.length >= outermost.length; made = dirname(made)) await disk.syncFolder(dirname(made));
  },

  async syncFolder(path: string): Promise<void> {
    if (process.platform === 'win32') return; // It cannot sync a folder.
    const folder = await open(path, 'r');
    await folder.sync().finally(() => folder.close());
  },

  async rename(from: string, to: string): Promise<void> {
    await rename(from, to);
    await disk.syncFolder(dirname(to));
  },

  async remove(path: string): Promise<void> {
    await rm(path, { recursive: true, force: true });
    await disk.syncFolder(dirname(path));
  },
};

/** Gives fewer than `length` bytes only at the end of the file. */
export async function readAt(file: FileHandle, position: number, length: number): Promise<Buffer> {
  const bytes = Buffer.allocUnsafeSlow(length);
  let filled = 0;
  while (filled < length) {
    const { bytesRead } = await file.read(bytes, filled, length - filled, position + filled);
    if (bytesRead === 0) break;
    filled += bytesRead;
  }
  return bytes.subarray(0, filled);
}

/** After a crash the file is either as it was or whole. */
export async function writeAtomically(path: string, bytes: Buffer): Promise<void> {
  const file = await disk.open(path + TEMPORARY_SUFFIX, 'w');
  try {
    await file.write(bytes, 0);
    await file.sync();
  } finally {
    await file.close();
  }
  await disk.rename(path + TEMPORARY_SUFFIX, path);
}

/** Creates the folder if need be, clears what a crash left half done, and lists the rest. */
export async function prepareFolder(folder: string): Promise<string[]> {
  await disk.makeFolder(folder);
  const kept: string[] = [];
  for (const name of await disk.list(folder)) {
    if (name.endsWith(TEMPORARY_SUFFIX)) await disk.remove(`${folder}/${name}`);
    else kept.push(name);
  }
  return kept;
}

/** Undefined if the file or folder is not there. */
export function ifThere<T>(operation: Promise<T>): Promise<T | undefined> {
  return operation.catch((error) => (isMissing(error) ? undefined : Promise.reject(error)));
}

export function isMissing(error: unknown): boolean {
  return (error as NodeJS.ErrnoException).code === 'ENOENT';
}

const RETRY_MS = 250;
/** By text, since an error from the checkpoint thread has no code. Older Nodes know EDQUOT only by its number. */
const NO_ROOM = new RegExp(
  `\\b(ENOSPC|EDQUOT)\\b|no space left|quota exceeded|system error -${constants.errno.EDQUOT}\\b`,
  'i',
);

export function isDiskFull(error: unknown): boolean {
  return NO_ROOM.test(messageOf(error));
}

/** For a write that may be left out: nothing that was acknowledged depends on it. */
export function unlessDiskFull(error: unknown): void {
  if (!isDiskFull(error)) throw error;
}

/** The writes of one workflow that are waiting for room. */
export class DiskSpace {
  onChange: () => void = () => {};
  private readonly waiting = new Set<{ path: string }>();
  private patient = true;

  /** Set while any write waits. */
  get problem(): string | undefined {
    const [first] = this.waiting;
    return first && `the disk is full, so ${first.path} cannot be written`;
  }

  waitsFor(path: string): boolean {
    for (const write of this.waiting) if (write.path === path) return true;
    return false;
  }

  /** `write` must write all its bytes each time: after a failed sync, a second sync alone proves nothing. */
  async persist(path: string, write: () => Promise<void>): Promise<void> {
    const waiter = { path };
    try {
      for (;;) {
        try {
          return await write();
        } catch (error) {
          if (!this.patient || !isDiskFull(error)) throw error;
        }
        if (!this.waiting.has(waiter)) {
          this.waiting.add(waiter);
          this.onChange();
        }
        await sleep(RETRY_MS);
      }
    } finally {
      if (this.waiting.delete(waiter)) this.onChange();
    }
  }

  /** For a stop: each write gets one more try, and then fails. */
  giveUp(): void {
    this.patient = false;
  }
}
