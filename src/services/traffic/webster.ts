/** F. V. Webster, "Traffic Signal Settings", Road Research Technical Paper 39, 1958. All durations are in seconds. */
import { clamp } from './numbers.js';

export interface Limits {
  /** For each phase. */
  lostTime: number;
  minGreen: number;
  minCycle: number;
  maxCycle: number;
}

export interface Timing {
  cycle: number;
  lostTime: number;
  flowRatio: number;
  oversaturated: boolean;
  greens: number[];
}

const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);

/** `ratios` holds each phase's critical flow over its saturation flow. */
export function webster(ratios: number[], { lostTime: lostEach, minGreen, minCycle, maxCycle }: Limits): Timing {
  const lostTime = lostEach * ratios.length;
  const flowRatio = sum(ratios);
  const optimum = flowRatio < 1 ? (1.5 * lostTime + 5) / (1 - flowRatio) : Infinity;
  const cycle = Math.max(clamp(Math.round(optimum), minCycle, maxCycle), lostTime + minGreen * ratios.length);
  const oversaturated = flowRatio > 1 - lostTime / cycle;
  return { cycle, lostTime, flowRatio, oversaturated, greens: splitGreen(cycle - lostTime, ratios, minGreen) };
}

/** In proportion to the ratios. A phase that would get less than `least` gets that, and the others share the rest. */
function splitGreen(total: number, ratios: number[], least: number): number[] {
  if (sum(ratios) === 0) return ratios.map(() => total / ratios.length);
  let left = total;
  let weight = sum(ratios);
  for (const ratio of ratios.toSorted((a, b) => a - b).slice(0, -1)) {
    if ((ratio / weight) * left >= least) break;
    left -= least;
    weight -= ratio;
  }
  return ratios.map((ratio) => Math.max(least, (ratio / weight) * left));
}
