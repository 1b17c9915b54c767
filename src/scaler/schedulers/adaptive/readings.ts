/** A noisy quantity's recent readings, and from them its noise, its level, and whether it is steady. */

const MOST_READINGS = 128;
const FEWEST_JUMPS = 5;
/** How many standard errors a mean may be off by chance. */
const CONFIDENCE = 2;
/** Means that differ by this many times the noise lie across a step. */
const STEP_NOISES = 3;
/** The level has moved once this many independent readings average this many times the noise away from those before. */
const TREND_READINGS = 10;
const TREND_NOISES = 1.5;

export class Readings {
  /** A reading's standard deviation, as a share of the level. */
  noise = 0;
  level = 0;
  /** The level's standard error. */
  error = 0;
  /** When the level last moved. */
  steadySince = 0;
  private readonly values: number[] = [];
  private readonly jumps: number[] = [];
  private readonly times: number[] = [];
  /** How many neighbouring readings share records, and so count as one. */
  private overlap = 1;
  private plateau = { sum: 0, count: 0 };

  /** The value is a mean over the last `windowMs`. */
  add(at: number, value: number, windowMs: number): void {
    remember(this.values, value);
    remember(this.times, at);
    this.overlap = this.times.filter((time) => at - time < windowMs).length;
    this.measureNoise();
    this.measureLevel();
    const { sum, count } = this.plateau;
    const recent = this.meanOf(TREND_READINGS * this.overlap);
    const moved = count === 0 || Math.abs(recent * count - sum) > TREND_NOISES * this.noise * sum;
    if (moved) this.steadySince = at;
    this.plateau = moved ? { sum: recent, count: 1 } : { sum: sum + recent, count: count + 1 };
  }

  /** What was read so far would have been this many times as much. */
  rescale(factor: number): void {
    for (const i of this.values.keys()) this.values[i] *= factor;
  }

  /** The median jump tells jitter from a step, which is one large jump. */
  private measureNoise(): void {
    const { jumps } = this;
    const [now, before] = this.values;
    if (before === undefined) return;
    // The more two readings overlap, the less of the noise shows between them.
    remember(jumps, (Math.sqrt(this.overlap) * 2 * Math.abs(now - before)) / (now + before || 1));
    this.noise = jumps.length < FEWEST_JUMPS ? 0 : Float64Array.from(jumps).sort()[jumps.length >> 1];
  }

  /** The mean of the longest window that agrees with every shorter one: long in calm, one reading after a step. */
  private measureLevel(): void {
    let [low, high] = [0, Infinity];
    for (let count = 1; count <= this.values.length; count *= 2) {
      const mean = this.meanOf(count);
      const error = (this.noise * mean) / Math.sqrt(Math.max(1, count / this.overlap));
      [low, high] = [Math.max(low, mean - CONFIDENCE * error), Math.min(high, mean + CONFIDENCE * error)];
      const stepped = count > 1 && Math.abs(mean - this.level) > STEP_NOISES * this.noise * Math.min(mean, this.level);
      // A few readings from before a step would later pass for chance, and drag the mean.
      if (stepped) this.values.length = count / 2;
      if (stepped || low > high) return;
      [this.level, this.error] = [mean, error];
    }
  }

  private meanOf(count: number): number {
    const latest = this.values.slice(0, count);
    return latest.reduce((sum, value) => sum + value) / latest.length;
  }
}

/** Newest first. */
function remember(list: number[], value: number): void {
  if (list.unshift(value) > MOST_READINGS) list.pop();
}
