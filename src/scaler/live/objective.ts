/** Whether a workflow meets its objective, and for what share of the time it has. */
import type { ObjectiveSpec } from '../../workflow/spec.js';

/** Below its throughput, a workflow in which nothing waits longer than this is short of input, not of capacity. */
const KEEPING_UP_MS = 1000;

export interface Reading {
  /** Milliseconds on any clock that only rises. */
  at: number;
  /** How long the oldest unfinished message has waited; 0 if there is none. */
  lagMs: number;
  /** Messages finished a second. */
  throughput: number;
}

export interface ObjectiveStatus {
  target: ObjectiveSpec;
  /** At the last reading. */
  met: boolean;
  /** From 0 to 1, since this objective was set. */
  shareMet: number;
  secondsMissed: number;
}

export function meets(target: ObjectiveSpec, { lagMs, throughput }: Omit<Reading, 'at'>): boolean {
  if (target.lag !== undefined) return lagMs <= target.lag;
  return throughput >= target.throughput || lagMs <= KEEPING_UP_MS;
}

export class ObjectiveTracker {
  private lastAt: number | undefined;
  private met = true;
  private totalMs = 0;
  private missedMs = 0;

  constructor(private target?: ObjectiveSpec) {}

  /** Another objective starts the count afresh; the same one changes nothing. */
  aimAt(target: ObjectiveSpec | undefined): void {
    if (target?.lag === this.target?.lag && target?.throughput === this.target?.throughput) return;
    this.target = target;
    this.lastAt = undefined;
    this.met = true;
    this.totalMs = 0;
    this.missedMs = 0;
  }

  /** A reading stands for the time since the one before it. */
  record(reading: Reading): void {
    if (!this.target) return;
    const elapsed = Math.max(0, reading.at - (this.lastAt ?? reading.at));
    this.lastAt = reading.at;
    this.met = meets(this.target, reading);
    this.totalMs += elapsed;
    if (!this.met) this.missedMs += elapsed;
  }

  /** Undefined with no objective. */
  status(): ObjectiveStatus | undefined {
    const { target, met, totalMs, missedMs } = this;
    const shareMet = totalMs > 0 ? 1 - missedMs / totalMs : Number(met);
    return target && { target, met, shareMet, secondsMissed: missedMs / 1000 };
  }
}
