/** A rush that rises and falls as one smooth wave, and recurs. Times are seconds since the simulation began. */
export interface RushHour {
  firstAt: number;
  lasts: number;
  /** From the start of one to the start of the next; at least `lasts`. */
  every: number;
}

export const DEFAULT_RUSH: RushHour = { firstAt: 10, lasts: 50, every: 100 };

/** 0 in quiet traffic, 1 at the peak. */
export function rushLevel({ firstAt, lasts, every }: RushHour, at: number): number {
  const into = Math.min(Math.max(0, at - firstAt) % every, lasts);
  return (1 - Math.cos((2 * Math.PI * into) / lasts)) / 2;
}

/** The integral of `rushLevel` up to `at`, which gives a position without stepping through the time before it. */
export function rushSoFar({ firstAt, lasts, every }: RushHour, at: number): number {
  const since = Math.max(0, at - firstAt);
  const into = Math.min(since % every, lasts);
  const turn = (2 * Math.PI) / lasts;
  return (Math.floor(since / every) * lasts + into - Math.sin(turn * into) / turn) / 2;
}
