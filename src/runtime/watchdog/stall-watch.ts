import { totalmem } from 'node:os';
import { type Beacon, Phase } from '../engine/beacon.js';

const LOOK_MS = 50;
const GRACE_BETWEEN_TURNS_MS = 1000;

export const DEFAULT_MEMORY_MB = Math.round(Math.min(4096, Math.max(256, totalmem() / 2 ** 21)));

export interface WorkerLimits {
  /** How long a worker may run with no sign of progress. */
  stallMs: number;
  memoryMb: number;
}

/** Memory is measured for the whole process, so another thread may have taken it. */
export type Stall = 'time' | 'memory';

interface Look {
  /** Any change is progress. */
  progress: number;
  /** What the thread may use while `progress` stands still. */
  limitMs: number;
  growthMb: number;
}

/** Watches a thread from the main thread, and reports once at most. Returns the way to stop. */
export function watchProgress(look: () => Look, stalled: (stall: Stall) => void): () => void {
  let before: number | undefined;
  let looks = 0;
  let residentBefore = 0;
  // Looks are counted, not timed, so that a machine that was suspended is not taken for a loop.
  const timer = setInterval(() => {
    const { progress, limitMs, growthMb } = look();
    if (progress !== before) {
      before = progress;
      looks = residentBefore = 0;
    } else if (++looks * LOOK_MS >= limitMs) report('time');
    else if (growthMb < Infinity) {
      // V8's own limit misses buffers, and one huge array can take the whole process with it.
      const resident = process.memoryUsage.rss();
      residentBefore ||= resident;
      if (resident - residentBefore > growthMb * 2 ** 20) report('memory');
    }
  }, LOOK_MS).unref();
  function report(stall: Stall): void {
    clearInterval(timer);
    stalled(stall);
  }
  return () => clearInterval(timer);
}

/** Watches a live worker through its beacon. */
export function watchForStalls(beacon: Beacon, limits: WorkerLimits, stalled: (stall: Stall) => void): () => void {
  return watchProgress(() => {
    const { beats: progress, phase } = beacon.read();
    if (phase === Phase.inTurn) return { progress, limitMs: limits.stallMs, growthMb: limits.memoryMb / 4 };
    const excused = progress === 0 || phase === Phase.storing;
    return { progress, limitMs: excused ? Infinity : limits.stallMs + GRACE_BETWEEN_TURNS_MS, growthMb: Infinity };
  }, stalled);
}
