/** Lag and latency, taken by epoch from a sample of the arrival times in the journal. */

/** The upper bounds of the histogram's buckets. One more bucket holds the rest. */
export const LATENCY_BOUNDS_MS = [5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000];
const RECENT_MS = 5000;
/** Quantiles are read from bins this much apart, so that memory does not grow with the rate. */
const BIN_RATIO = 1.05;

/** One message's arrival, which stands for `count` messages. */
export interface Arrivals {
  at: number;
  count: number;
}

interface TimedEpoch {
  last: number;
  arrivals?: Arrivals[];
  tick?: { wall: number };
}

export interface TimingStatus {
  /** How long the oldest message of the backlog has waited; 0 with none. */
  lagMs?: number;
  /** From arrival to passing the trunk, over the last few seconds. Left out if nothing passed in that time. */
  latencyMs?: { p50: number; p99: number };
  /** The same since this process began to lead the workflow: messages in each bucket of `LATENCY_BOUNDS_MS`. */
  latencyHistogram?: { counts: number[]; sumMs: number };
}

export class Timing {
  private inFlight: { epoch: number; last: number; arrivals: Arrivals[] }[] = [];
  private seconds: { began: number; bins: Map<number, number> }[] = [];
  private readonly counts = new Array<number>(LATENCY_BOUNDS_MS.length + 1).fill(0);
  private sumMs = 0;
  private counted = 0;
  private lastTick = 0;
  private newest: number | undefined;

  constructor(private readonly now: () => number = Date.now) {}

  started(epoch: number, { last, arrivals = [], tick }: TimedEpoch): void {
    // After a worker's death the epochs are numbered and run anew.
    if (epoch === 0) [this.inFlight, this.lastTick] = [[], 0];
    // A capture or a retried letter brings an old arrival time, but was journalled after the last tick.
    const floor = this.lastTick;
    const held = arrivals.map(({ at, count }) => ({ at: Math.max(at, floor), count }));
    if (held.length > 0) this.inFlight.push({ epoch, last, arrivals: held });
    this.lastTick = tick?.wall ?? floor;
    this.newest = tick?.wall ?? held.at(-1)?.at ?? this.newest;
  }

  /** Every epoch up to this one has passed the whole graph. */
  completed(through: number): void {
    while (this.inFlight.length > 0 && this.inFlight[0].epoch <= through) {
      const [{ last, arrivals }] = this.inFlight.splice(0, 1);
      if (last > this.counted) this.count(arrivals);
      this.counted = Math.max(this.counted, last);
    }
  }

  /** `waiting`: the journal holds messages that are in no epoch yet. */
  status(waiting: boolean): TimingStatus {
    const now = this.now();
    const oldest = this.inFlight[0]?.arrivals[0].at ?? (waiting ? this.newest : now) ?? now;
    const bins = this.recent(now)
      .flatMap((second) => [...second.bins])
      .sort(([a], [b]) => a - b);
    return {
      lagMs: Math.max(0, now - oldest),
      ...(bins.length > 0 && { latencyMs: { p50: quantile(bins, 0.5), p99: quantile(bins, 0.99) } }),
      latencyHistogram: { counts: [...this.counts], sumMs: this.sumMs },
    };
  }

  private count(arrivals: Arrivals[]): void {
    const now = this.now();
    if (now - (this.seconds.at(-1)?.began ?? -Infinity) >= 1000) {
      this.seconds = [...this.recent(now), { began: now, bins: new Map() }];
    }
    const { bins } = this.seconds[this.seconds.length - 1];
    for (const { at, count } of arrivals) {
      const ms = Math.max(0, now - at);
      const bucket = LATENCY_BOUNDS_MS.findIndex((bound) => ms <= bound);
      const bin = Math.round(Math.log(Math.max(1, ms)) / Math.log(BIN_RATIO));
      this.counts[bucket < 0 ? LATENCY_BOUNDS_MS.length : bucket] += count;
      this.sumMs += ms * count;
      bins.set(bin, (bins.get(bin) ?? 0) + count);
    }
  }

  private recent(now: number): Timing['seconds'] {
    return this.seconds.filter(({ began }) => now - began < RECENT_MS);
  }
}

function quantile(bins: [bin: number, count: number][], share: number): number {
  let left = share * bins.reduce((sum, [, count]) => sum + count, 0);
  for (const [bin, count] of bins) {
    left -= count;
    if (left <= 0) return Math.round(BIN_RATIO ** bin);
  }
  return 0;
}
