import { clamp } from '../traffic/numbers.js';

/**
 * The next speed is `level + persistence * (speed - level) + signal * push`: it returns towards the usual level, and
 * shifts by what a change of signal plan implies. Both weights are fitted by least squares as the windows arrive.
 */
export interface Forecaster {
  samples: number;
  /** The running mean of the speed. */
  mean: number;
  /** The terms of the last forecast, which the next speed is regressed on. */
  last: Terms;
  /** Fading sums of products of the gap (g), the push (p) and the outcome (y). */
  sums: { gg: number; gp: number; pp: number; gy: number; py: number };
}

export interface Terms {
  level: number;
  gap: number;
  push: number;
}

export interface Observation {
  speed: number;
  /** The usual speed at this time of week, where it is known. */
  usual: number | undefined;
  push: number;
  /** It is the window right after the last one. */
  consecutive: boolean;
}

// Both weights start here, and are held to it as firmly as one window that is 1 m/s off would hold them.
const PRIOR = 0.5;
const NO_SUMS = { gg: 0, gp: 0, pp: 0, gy: 0, py: 0 };

/** `memory` is in windows. */
export function learn(before: Forecaster | undefined, seen: Observation, memory: number): Forecaster {
  const samples = Math.min((before?.samples ?? 0) + 1, memory);
  const mean = before ? before.mean + (seen.speed - before.mean) / samples : seen.speed;
  const level = seen.usual ?? mean;
  const last = { level, gap: seen.speed - level, push: seen.push };
  if (!before || !seen.consecutive) return { samples, mean, last, sums: before?.sums ?? NO_SUMS };
  const { gap, push } = before.last;
  const { gg, gp, pp, gy, py } = before.sums;
  const [kept, outcome] = [1 - 1 / memory, seen.speed - before.last.level];
  const sums = {
    gg: kept * gg + gap * gap,
    gp: kept * gp + gap * push,
    pp: kept * pp + push * push,
    gy: kept * gy + gap * outcome,
    py: kept * py + push * outcome,
  };
  return { samples, mean, last, sums };
}

export function forecast({ last, sums }: Forecaster, steps: number): { speed: number; persistence: number } {
  const [gg, pp, gy, py] = [sums.gg + 1, sums.pp + 1, sums.gy + PRIOR, sums.py + PRIOR];
  const determinant = gg * pp - sums.gp ** 2;
  const persistence = clamp((gy * pp - py * sums.gp) / determinant, 0, 1);
  const signal = clamp((py * gg - gy * sums.gp) / determinant, 0, 1);
  return { speed: Math.max(0, last.level + persistence ** steps * last.gap + signal * last.push), persistence };
}
