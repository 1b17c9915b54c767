import { usableMemoryMb } from '../../base/machine.js';
import { Phase, type TurnTracker } from '../engine/turn-tracker.js';

const LOOK_MS = 50;
/** Most work is over by then, and has cost no look at all. */
const FIRST_LOOK_MS = 100;
const IDLE_LOOK_MS = 1000;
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

export interface Watch {
  /** How long progress has stood still. */
  stillMs(): number;
  /** A thread that has been given no work is looked at seldom. */
  expectWork(busy: boolean): void;
  stop(): void;
}

/** Watches a thread from the main thread, and reports once at most. */
export function watchProgress(look: () => Look, ownMemory: OwnMemory, stalled: (stall: Stall) => void): Watch {
  let before: number | undefined;
  let stillMs = 0;
  let growth: Growth | undefined;
  let [isBusy, stopped] = [true, false];
  let timer: NodeJS.Timeout | undefined;
  const lookIn = (ms: number): void => {
    clearTimeout(timer);
    if (!stopped) timer = setTimeout(review, ms, ms).unref();
  };
  const stop = (): void => {
    stopped = true;
    clearTimeout(timer);
  };
  // Looks are counted, not timed, so that a machine that was suspended is not taken for a loop.
  const stallAfter = (ms: number): Stall | undefined => {
    const { progress, limitMs, growthMb } = look();
    stillMs = progress === before ? stillMs + ms : 0;
    before = progress;
    if (stillMs >= limitMs) return 'time';
    if (stillMs === 0 || growthMb === Infinity) growth = undefined;
    else growth ??= new Growth(ownMemory);
    return growth?.exceeds(growthMb * 2 ** 20) ? 'memory' : undefined;
  };
  function review(ms: number): void {
    const stall = stallAfter(ms);
    if (stall) {
      stop();
      stalled(stall);
    } else lookIn(isBusy ? LOOK_MS : IDLE_LOOK_MS);
  }
  lookIn(LOOK_MS);
  return {
    stop,
    stillMs: () => (stopped ? 0 : stillMs),
    expectWork(busy) {
      if (busy !== isBusy) lookIn(busy ? FIRST_LOOK_MS : IDLE_LOOK_MS);
      isBusy = busy;
    },
  };
}

/** Watches a live worker through its tracker. */
export function watchForStalls(
  tracker: TurnTracker,
  limits: WorkerLimits,
  ownMemory: OwnMemory,
  stalled: (stall: Stall) => void,
): Watch {
  const look = (): Look => {
    const { beats: progress, phase } = tracker.read();
    if (phase === Phase.inTurn) return { progress, limitMs: limits.stallMs, growthMb: limits.memoryMb / 4 };
    const excused = progress === 0 || phase === Phase.storing;
    return { progress, limitMs: excused ? Infinity : limits.stallMs + GRACE_BETWEEN_TURNS_MS, growthMb: Infinity };
  };
  return watchProgress(look, ownMemory, stalled);
}
