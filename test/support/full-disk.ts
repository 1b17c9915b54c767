import { onTestFinished, vi } from 'vitest';
import { disk } from '../../src/storage/disk.js';

export const noSpace = (code = 'ENOSPC') => Object.assign(new Error(`${code}: the disk has no room`), { code });

/**
 * Stands in a disk on which writes to the paths that match `full` fail. A failed write leaves half its bytes. A failed
 * sync loses what it was to store, as Linux may, and a second sync would not notice.
 */
export function fillableDisk(failing: 'write' | 'sync' = 'write', code = 'ENOSPC') {
  const state = { full: undefined as RegExp | undefined };
  const open = disk.open;
  const spy = vi.spyOn(disk, 'open').mockImplementation(async (path, flags) => {
    const file = await open(path, flags);
    let unsynced: [Buffer, number][] = [];
    return {
      ...file,
      async write(bytes, at) {
        const fails = failing === 'write' && state.full?.test(path);
        await file.write(fails ? bytes.subarray(0, bytes.length >> 1) : bytes, at);
        if (fails) throw noSpace(code);
        unsynced.push([bytes, at]);
      },
      async sync() {
        const writes = unsynced;
        unsynced = [];
        if (failing !== 'sync' || !state.full?.test(path)) return file.sync();
        for (const [bytes, at] of writes) await file.write(Buffer.alloc(bytes.length), at);
        throw noSpace(code);
      },
    };
  });
  onTestFinished(() => spy.mockRestore());
  return state;
}
