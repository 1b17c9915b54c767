/**
 * What this process finds on its machine: the files of its package, and the memory and cores that it may use. In a
 * container or a systemd unit, those are less than the machine has.
 */

import { existsSync, readFileSync } from 'node:fs';
import { availableParallelism, getPriority, setPriority, totalmem } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';

export function usableMemoryMb(): number {
  return Math.min(totalmem(), process.constrainedMemory() || Infinity) / 2 ** 20;
}

/** Node counts a CPU quota only from 22.12, and even then not one of less than a core. `root` is for tests. */
export function usableCores(root = '/', cores = availableParallelism()): number {
  const read = (...path: string[]): string => {
    try {
      return readFileSync(join(root, ...path), 'utf8');
    } catch {
      return '';
    }
  };
  const quotas = [...read('proc/self/cgroup').matchAll(/^\d+:([^:]*):(.*)$/gm)].flatMap(([, controllers, path]) => {
    if (controllers !== '' && !controllers.split(',').includes('cpu')) return [];
    // A group is bound by all above it, and a container may see its own at the top.
    return path.split('/').map((_name, depth, names) => {
      const folder = join('sys/fs/cgroup', controllers && 'cpu', ...names.slice(0, depth + 1));
      const files = controllers ? ['cpu.cfs_quota_us', 'cpu.cfs_period_us'] : ['cpu.max'];
      const [quota, period] = files.flatMap((file) => read(folder, file).split(' ')).map(Number);
      return quota > 0 && period > 0 ? Math.ceil(quota / period) : Infinity;
    });
  });
  return Math.min(cores, ...quotas);
}

/** This much lower, a thread keeps a third of a contested core. With less, a trial's figures would mislead. */
const BACKGROUND_NICENESS = 3;
const MAX_NICENESS = 19;

/** Lets the threads that carry messages go before this one. Only Linux keeps a priority for each thread. */
export function runInBackground(): void {
  if (process.platform !== 'linux') return;
  try {
    setPriority(Math.min(MAX_NICENESS, getPriority() + BACKGROUND_NICENESS));
  } catch {
    // A sandbox may forbid it, which costs only latency.
  }
}

function findRoot(folder: string): string {
  return existsSync(join(folder, 'package.json')) || dirname(folder) === folder ? folder : findRoot(dirname(folder));
}

const packageRoot = findRoot(dirname(fileURLToPath(import.meta.url)));

/** A file shipped with the package, found alike from src/, dist/ and an installed copy. */
export function packageFile(...parts: string[]): string {
  return join(packageRoot, ...parts);
}
