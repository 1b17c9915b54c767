/** Whether a workflow meets its objective, and for what share of the time it has. */

import type { Measurements, ObjectiveStatus, SchedulingStatus } from '../runtime/public/scaling.js';
import type { ObjectiveSpec, SchedulingSpec } from '../workflow/spec.js';
import { RateMeter } from './meters.js';

/** Below its throughput, a workflow in which nothing waits longer than this is short of input, not of capacity. */
const KEEPING_UP_MS = 1000;

interface Reading {
  /** Milliseconds on any clock that only rises. */
  at: number;
  /** How long the oldest unfinished message has waited; 0 if there is none. */
  lagMs: number;
  /** Messages finished a second. */
  throughput: number;
}

export function meets(target: ObjectiveSpec, { lagMs, throughput }: Omit<Reading, 'at'>): boolean {
  if (target.lag !== undefined) return lagMs <= target.lag;
  return throughput >= target.throughput || lagMs <= KEEPING_UP_MS;
}

export class ObjectiveTracker {
  private readonly lag = new LagMeter();
  private lastAt: number | undefined;
  private met = true;
  private totalMs = 0;
  private missedMs = 0;

  constructor(private target?: ObjectiveSpec) {}

  measure(target: ObjectiveSpec | undefined, measurements: Measurements): void {
    this.aimAt(target);
    this.record(this.lag.read(measurements));
  }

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

export function schedulingStatus(
  { scheduler, priority, objective: target }: SchedulingSpec,
  tracker: ObjectiveTracker,
  problem: string | undefined,
  centsPerSecond: number | undefined,
): SchedulingStatus {
  tracker.aimAt(target);
  const objective = tracker.status();
  const cost = centsPerSecond !== undefined && { centsPerSecond };
  return { scheduler, priority, ...(problem && { problem }), ...(objective && { objective }), ...cost };
}

const MAX_MARKS = 2000;

/** How long the oldest unfinished message has waited, from when the count of arrivals passed the count now finished. */
class LagMeter {
  private marks: { at: number; arrived: number }[] = [];
  private readonly finished = new RateMeter();

  read({ at, sources }: Measurements): Reading {
    const total = (field: 'arrived' | 'in'): number => Object.values(sources).reduce((sum, it) => sum + it[field], 0);
    const [arrived, done] = [total('arrived'), total('in')];
    this.finished.add(at, done);
    if (arrived <= done || arrived < (this.marks.at(-1)?.arrived ?? 0)) this.marks = [];
    this.marks.push({ at, arrived });
    while (this.marks.length > 1 && this.marks[1].arrived <= done) this.marks.shift();
    if (this.marks.length > MAX_MARKS) this.marks = this.marks.filter((_, index) => index % 2 === 0);
    const [before, after] = this.marks;
    const part = after && before.arrived <= done ? (done + 1 - before.arrived) / (after.arrived - before.arrived) : 0;
    const since = before.at + part * ((after?.at ?? at) - before.at);
    return { at, lagMs: at - since, throughput: this.finished.perSecond };
  }
}
