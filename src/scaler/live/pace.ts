/** Throughput and time per record over stretches of time that can be compared with each other. */
import type { ServiceLoad } from './load.js';
import type { WorkTotals } from './meters.js';

const CALLS_A_STRETCH = 4;
const ENOUGH_RECORDS = 50;
/** After this long, fewer records will do. */
const LONG_MS = 10_000;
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
  add(at: number, totals: WorkTotals, { concurrency, backlog }: ServiceLoad): Pace | undefined {
    if (at < this.from) return undefined;
    const done = totals.in - (this.start?.totals.in ?? 0);
    // A stretch does not begin with a lull.
    if (!this.start || done < 0 || (done === 0 && backlog === 0)) this.start = { at, totals: { ...totals } };
    const before = this.start.totals;
    const pace = new Pace(at - this.start.at, totals.in - before.in, (totals.waitMs ?? 0) - (before.waitMs ?? 0));
    if (pace.records < (pace.ms < LONG_MS ? ENOUGH_RECORDS : FEWEST_RECORDS)) return undefined;
    if (pace.ms < Math.max(this.shortestMs, CALLS_A_STRETCH * pace.waitMs * concurrency)) return undefined;
    this.start = { at, totals: { ...totals } };
    return pace;
  }
}
