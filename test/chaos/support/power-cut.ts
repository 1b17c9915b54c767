import { existsSync, linkSync, rmSync, statSync, truncateSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { readRecords } from '../../support/cli.js';
import type { Random } from './random.js';

/**
 * Undoes what the dead processes in `root` never synced, from the trace of child/watched-disk.mjs. Unsynced bytes are
 * dropped, all or from some point on, and unsynced names are as they were. Returns how many files and names it changed.
 */
export function dropUnsynced(root: string, random: Random): number {
  const shadow = join(root, 'shadow');
  const syncedSizes = new Map<string, number>();
  const oldNames = new Map<string, string | undefined>();
  for (const { type, file, size, path, before } of readRecords(join(shadow, 'trace'))) {
    if (type === 'synced') syncedSizes.set(file, size);
    if (type === 'truncated') syncedSizes.set(file, Math.min(size, syncedSizes.get(file) ?? 0));
    if (type === 'named' && !oldNames.has(path)) oldNames.set(path, before);
    if (type === 'folder synced') for (const name of oldNames.keys()) if (dirname(name) === path) oldNames.delete(name);
  }
  let undone = oldNames.size;
  for (const [file, synced] of syncedSizes) {
    const unsynced = existsSync(file) ? statSync(file).size - synced : 0;
    if (unsynced <= 0) continue;
    truncateSync(file, synced + (random(2) ? random(unsynced) : 0));
    undone++;
  }
  for (const [path, before] of oldNames) {
    rmSync(path, { force: true });
    if (before && existsSync(dirname(path))) linkSync(before, path);
  }
  rmSync(shadow, { recursive: true, force: true });
  return undone;
}
