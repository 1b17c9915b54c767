/** Keeps noise from becoming change: a dead zone around each size, and a wait before acting on it. */
import { clamp } from './layouts.js';

/** Shares of a pool's time. It grows above the first, shrinks if a smaller pool stays below the last. */
export const GROW_ABOVE = 0.9;
export const AIM_AT = 0.7;
const SHRINK_BELOW = 0.6;

export interface Patience {
  growMs: number;
  shrinkMs: number;
}

/** Changing a keyed pool drains the workflow for a moment, so it takes more evidence. */
export function patienceFor(keyed: boolean): Patience {
  return keyed ? { growMs: 900, shrinkMs: 30_000 } : { growMs: 0, shrinkMs: 10_000 };
}

export interface Sizing {
  current: number;
  /** How many it would keep fully busy. */
  demand: number;
  min: number;
  max: number;
  /** Growth stops here, though a pool that is already larger need not shrink. */
  useful: number;
}

interface Streak {
  since: number;
  peak: number;
}

export class Damper {
  private at = 0;
  private before = new Map<string, Streak>();
  private streaks = new Map<string, Streak>();

  /** Starts a round. A streak that the last round did not continue is forgotten. */
  advance(at: number): void {
    this.at = at;
    this.before = this.streaks;
    this.streaks = new Map();
  }

  /** Whether something has been so in every round for that long. */
  lasted(key: string, holds: boolean, ms: number): boolean {
    return holds && this.at - this.extend(key, 0).since >= ms;
  }

  size(key: string, { current, demand, min, max, useful }: Sizing, { growMs, shrinkMs }: Patience): number {
    const sizeAt = (load: number, share: number): number => clamp(Math.ceil(load / share), min, max);
    const grown = Math.min(sizeAt(demand, AIM_AT), useful);
    if (this.lasted(`grow ${key}`, demand > current * GROW_ABOVE && grown > current, growMs)) return grown;
    if (sizeAt(demand, SHRINK_BELOW) >= current) return current;
    const { since, peak } = this.extend(`shrink ${current} ${key}`, demand);
    return this.at - since >= shrinkMs ? Math.min(current, sizeAt(peak, AIM_AT)) : current;
  }

  private extend(key: string, value: number): Streak {
    const { since, peak } = this.before.get(key) ?? { since: this.at, peak: 0 };
    const streak = { since, peak: Math.max(peak, value) };
    this.streaks.set(key, streak);
    return streak;
  }
}
