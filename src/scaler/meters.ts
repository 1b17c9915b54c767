/** What a workflow's totals, which only rise, say of it: rates, costs, paces, and whether it meets its objective. */

import type { Measurements, ObjectiveStatus, SchedulingStatus } from '../runtime/public/scaling.js';
import type { ObjectiveSpec, SchedulingSpec } from '../workflow/spec.js';
import { clamp } from './capacity.js';

const SHORTEST_WINDOW_MS = 900;
const LONGEST_WINDOW_MS = 10_000;
const ENOUGH_RECORDS = 50;
const COST_MEMORY_MS = 2000;

/** About how far a `RateMeter` looks back at that rate. */
export function windowMsAt(perSecond: number): number {
  return clamp((1000 * ENOUGH_RECORDS) / perSecond, SHORTEST_WINDOW_MS, LONGEST_WINDOW_MS);
}

/** Looks back a second at a busy stream, and further at a sparse one, where a second says little. */
export class RateMeter {
  private samples: { at: number; total: number }[] = [];

  add(at: number, total: number): void {
    if (total < (this.samples[0]?.total ?? 0)) this.samples = [];
    this.samples.unshift({ at, total });
    const enough = this.samples.findIndex(
      (old) =>
        at - old.at >= LONGEST_WINDOW_MS || (at - old.at >= SHORTEST_WINDOW_MS && total - old.total >= ENOUGH_RECORDS),
    );
    if (enough >= 0) this.samples.length = enough + 1;
  }

  get perSecond(): number {
    const newest = this.samples[0];
    const oldest = this.samples[this.samples.length - 1];
    return newest && newest.at > oldest.at ? ((newest.total - oldest.total) * 1000) / (newest.at - oldest.at) : 0;
  }
}

/** Milliseconds for each record. */
export interface Cost {
  cpuMs: number;
  /** A call's duration divided by the concurrency. */
  waitMs: number;
}

export interface WorkTotals {
  in: number;
  out: number;
  cpuMs: number;
  waitMs?: number;
}

const FIELDS = ['in', 'out', 'cpuMs', 'waitMs'] as const;

/** Averages over recent records. What it knows fades only as new records pass, so a lull forgets nothing. */
export class WorkMeter {
  readonly throughput = new RateMeter();
  private readonly recent = { in: 0, out: 0, cpuMs: 0, waitMs: 0 };
  private last: { at: number; totals: WorkTotals } | undefined;

  add(at: number, totals: WorkTotals): void {
    this.throughput.add(at, totals.in);
    const { last, recent } = this;
    if (last && totals.in === last.totals.in) return;
    this.last = { at, totals: { ...totals } };
    if (!last || totals.in < last.totals.in) return;
    const fade = Math.exp((last.at - at) / COST_MEMORY_MS);
    for (const field of FIELDS) {
      recent[field] = recent[field] * fade + Math.max(0, (totals[field] ?? 0) - (last.totals[field] ?? 0));
    }
  }

  get cost(): Cost | undefined {
    const { recent } = this;
    return recent.in > 0 ? { cpuMs: recent.cpuMs / recent.in, waitMs: recent.waitMs / recent.in } : undefined;
  }

  get selectivity(): number {
    return this.recent.in > 0 ? this.recent.out / this.recent.in : 1;
  }
}

const CALLS_A_STRETCH = 4;
/** After the longest window, this many records will do. */
const FEWEST_RECORDS = 10;

/** How a service that awaits calls did over one stretch. */
export class Pace {
  /** `waitedMs` is replica time: each call's duration divided by the concurrency. */
  constructor(
    readonly ms: number,
    readonly records: number,
    private readonly waitedMs: number,
  ) {}

  static over(paces: Pace[]): Pace {
    return paces.reduce((a, b) => new Pace(a.ms + b.ms, a.records + b.records, a.waitedMs + b.waitedMs));
  }

  get perSecond(): number {
    return (1000 * this.records) / this.ms;
  }

  /** For each record. */
  get waitMs(): number {
    return this.waitedMs / this.records;
  }

  /** How many replicas were waiting at a time, by Little's law. */
  get busy(): number {
    return this.waitedMs / this.ms;
  }
}

/** Cuts the totals into stretches of time that are long enough to be compared with each other. */
export class PaceMeter {
  private start: { at: number; totals: WorkTotals } | undefined;
  private from = -Infinity;

  constructor(private readonly shortestMs: number) {}

  /** The next stretch begins no sooner than this. */
  restartAt(at: number): void {
    this.start = undefined;
    this.from = at;
  }

  /** Gives the pace of the stretch that these totals complete, if any. */
  add(at: number, totals: WorkTotals, concurrency: number, backlog: number): Pace | undefined {
    if (at < this.from) return undefined;
    const done = totals.in - (this.start?.totals.in ?? 0);
    // A stretch does not begin with a lull.
    if (!this.start || done < 0 || (done === 0 && backlog === 0)) this.start = { at, totals: { ...totals } };
    const before = this.start.totals;
    const pace = new Pace(at - this.start.at, totals.in - before.in, (totals.waitMs ?? 0) - (before.waitMs ?? 0));
    if (pace.records < (pace.ms < LONGEST_WINDOW_MS ? ENOUGH_RECORDS : FEWEST_RECORDS)) return undefined;
    if (pace.ms < Math.max(this.shortestMs, CALLS_A_STRETCH * pace.waitMs * concurrency)) return undefined;
    this.start = { at, totals: { ...totals } };
    return pace;
  }
}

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

/** Whether a workflow meets its objective, and for what share of the time it has. */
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

  read({ at, sources, branchLagMs = 0 }: Measurements): Reading {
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
    return { at, lagMs: Math.max(at - since, branchLagMs), throughput: this.finished.perSecond };
  }
}
