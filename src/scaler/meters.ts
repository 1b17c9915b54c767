/** Rates and costs from totals that only rise. */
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
