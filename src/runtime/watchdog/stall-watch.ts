import { type Beacon, Phase } from '../engine/beacon.js';

const LOOK_MS = 100;

export interface WorkerLimits {
  /** How long a worker may run with no sign of progress. */
  stallMs: number;
  memoryMb: number;
}

/** Watches a worker's beacon from the main thread. Returns the way to stop. */
export function watchForStalls(beacon: Beacon, limits: WorkerLimits, stalled: (cause: string) => void): () => void {
  let beats = 0;
  let looks = 0;
  let residentBefore = 0;
  // Looks are counted, not timed, so that a machine that was suspended is not taken for a loop.
  const timer = setInterval(() => {
    const seen = beacon.read();
    if (seen.beats !== beats || seen.beats === 0 || seen.phase === Phase.storing) {
      beats = seen.beats;
      looks = residentBefore = 0;
    } else if (++looks * LOOK_MS >= limits.stallMs + (seen.phase === Phase.inTurn ? 0 : 1000)) {
      report(`it ran for ${limits.stallMs / 1000} s without finishing`);
    } else if (seen.phase === Phase.inTurn) {
      // V8's own limit misses buffers, and one huge array can take the whole process with it.
      const resident = process.memoryUsage.rss();
      residentBefore ||= resident;
      if (resident - residentBefore > (limits.memoryMb * 2 ** 20) / 4) report('it kept taking memory');
    }
  }, LOOK_MS).unref();
  function report(cause: string): void {
    clearInterval(timer);
    stalled(cause);
  }
  return () => clearInterval(timer);
}
