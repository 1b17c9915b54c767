/** The delay that a signal plan causes, and the timing that makes it least. */

/** One phase's critical direction, in passenger car units an hour. */
interface Approach {
  flow: number;
  saturationFlow: number;
}

interface Timing {
  cycle: number;
  greens: number[];
}

export interface TimingLimits {
  minGreen: number;
  minCycle: number;
  maxCycle: number;
}

/** Demand as a share of what the green can serve. */
export function saturation({ flow, saturationFlow }: Approach, green: number, cycle: number): number {
  return flow > 0 ? (flow * cycle) / (saturationFlow * green) : 0;
}

/**
 * Webster's mean delay in seconds a vehicle, in the form that takes his correction term as a tenth of the rest.
 * It is infinite for a queue that never clears.
 */
export function websterDelay(approach: Approach, green: number, cycle: number): number {
  const x = saturation(approach, green, cycle);
  if (x >= 1) return Infinity;
  const share = green / cycle;
  const uniform = (cycle * (1 - share) ** 2) / (2 * (1 - share * x));
  const random = x > 0 ? x ** 2 / (2 * (approach.flow / 3600) * (1 - x)) : 0;
  return 0.9 * (uniform + random);
}

/** The mean over all vehicles. */
export function junctionDelay(approaches: readonly Approach[], { cycle, greens }: Timing): number {
  let [delay, flow] = [0, 0];
  for (const [i, approach] of approaches.entries()) {
    delay += approach.flow * websterDelay(approach, greens[i], cycle);
    flow += approach.flow;
  }
  return flow > 0 ? delay / flow : 0;
}

/** The whole-second greens, and so the cycle, with the least delay. If none clears every queue, the least overloaded. */
export function bestTiming(approaches: readonly Approach[], lostTime: number, limits: TimingLimits): Timing {
  const needed = approaches.length * limits.minGreen;
  const most = Math.floor(limits.maxCycle - lostTime);
  if (needed > most) {
    throw new RangeError(
      `${approaches.length} greens of ${limits.minGreen} s and ${lostTime} s of lost time do not fit in ${limits.maxCycle} s; raise maxCycle or lower minGreen`,
    );
  }
  const least = Math.min(most, Math.max(needed, Math.ceil(limits.minCycle - lostTime)));
  let best: Timing | undefined;
  let bestDelay = Infinity;
  for (let total = least; total <= most; total++) {
    const timing = split(approaches, total, total + lostTime, limits.minGreen);
    const delay = junctionDelay(approaches, timing);
    if (delay < bestDelay) [best, bestDelay] = [timing, delay];
  }
  return best ?? split(approaches, most, most + lostTime, limits.minGreen);
}

/** Each phase's delay is convex in its green, so giving each second to the phase that gains most is exact. */
function split(approaches: readonly Approach[], total: number, cycle: number, minGreen: number): Timing {
  const greens = approaches.map(() => minGreen);
  const loadOf = (i: number): number => saturation(approaches[i], greens[i], cycle);
  const gainOf = (i: number): number =>
    approaches[i].flow *
    (websterDelay(approaches[i], greens[i], cycle) - websterDelay(approaches[i], greens[i] + 1, cycle));
  const loads = greens.map((_, i) => loadOf(i));
  const gains = greens.map((_, i) => gainOf(i));
  for (let left = total - minGreen * greens.length; left > 0; left--) {
    const worst = Math.max(...loads);
    const i = worst >= 1 ? loads.indexOf(worst) : gains.indexOf(Math.max(...gains));
    greens[i]++;
    loads[i] = loadOf(i);
    gains[i] = gainOf(i);
  }
  return { cycle, greens };
}
