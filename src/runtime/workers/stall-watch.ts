import { usableMemoryMb } from '../../base/machine.js';
import { Phase, type TurnTracker } from '../engine/turn-tracker.js';

const LOOK_MS = 50;
const GRACE_BETWEEN_TURNS_MS = 1000;

export const DEFAULT_MEMORY_MB = Math.round(Math.min(4096, Math.max(32, usableMemoryMb() / 2)));

export interface WorkerLimits {
  /** How long a worker may run with no sign of progress. */
  stallMs: number;
  memoryMb: number;
}

export type Stall = 'time' | 'memory';

export interface Look {
  /** Any change is progress. */
  progress: number;
  /** What the thread may use while `progress` stands still. */
  limitMs: number;
  growthMb: number;
}

/** The bytes that the watched thread itself uses, if it answers. */
export type OwnMemory = () => Promise<number | undefined>;

/**
 * What a thread takes while its progress stands still. V8's own limit misses buffers, and one huge array can take the
 * whole process with it. The process's size is cheap to read, but any thread may have added to it, so once that has
 * grown the thread is asked for its own.
 */
class Growth {
  private readonly residentBefore = process.memoryUsage.rss();
  private least = Infinity;
  private own = 0;
  private asking = false;

  constructor(private readonly ownMemory: OwnMemory) {}

  exceeds(limit: number): boolean {
    const grown = process.memoryUsage.rss() - this.residentBefore;
    // The thread may have taken the first quarter before it was asked.
    if (grown > limit && this.own - this.least > 0.75 * limit) return true;
    if (!this.asking && grown > (this.least === Infinity ? 0.25 * limit : limit)) void this.ask();
    return false;
  }

  private async ask(): Promise<void> {
    this.asking = true;
    const own = await this.ownMemory();
    this.asking = false;
    if (own !== undefined) [this.own, this.least] = [own, Math.min(own, this.least)];
  }
}

/** Watches a thread from the main thread, and reports once at most. Returns the way to stop. */
export function watchProgress(look: () => Look, ownMemory: OwnMemory, stalled: (stall: Stall) => void): () => void {
  let before: number | undefined;
  let looks = 0;
  let growth: Growth | undefined;
  // Looks are counted, not timed, so that a machine that was suspended is not taken for a loop.
  const timer = setInterval(() => {
    const { progress, limitMs, growthMb } = look();
    if (progress !== before) {
      before = progress;
      looks = 0;
      growth = undefined;
    } else if (++looks * LOOK_MS >= limitMs) report('time');
    else if (growthMb < Infinity) {
      growth ??= new Growth(ownMemory);
      if (growth.exceeds(growthMb * 2 ** 20)) report('memory');
    }
  }, LOOK_MS).unref();
  function report(stall: Stall): void {
    clearInterval(timer);
    stalled(stall);
  }
  return () => clearInterval(timer);
}

/** Watches a live worker through its tracker. */
export function watchForStalls(
  tracker: TurnTracker,
  limits: WorkerLimits,
  ownMemory: OwnMemory,
  stalled: (stall: Stall) => void,
): () => void {
  const look = (): Look => {
    const { beats: progress, phase } = tracker.read();
    if (phase === Phase.inTurn) return { progress, limitMs: limits.stallMs, growthMb: limits.memoryMb / 4 };
    const excused = progress === 0 || phase === Phase.storing;
    return { progress, limitMs: excused ? Infinity : limits.stallMs + GRACE_BETWEEN_TURNS_MS, growthMb: Infinity };
  };
  return watchProgress(look, ownMemory, stalled);
}
