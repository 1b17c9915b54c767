/** One pool's recent past, and from it how much room the pool keeps and how long it waits before it changes. */
import type { ServiceModel } from '../../contract.js';

/** Room to spare, as a share of the load. */
const LEAST_ROOM = 0.12;
const MOST_ROOM = 0.6;
const NOISE_SAMPLES = 15;
const SHRINK_AFTER_MS = 3000;
/** Resizing a keyed pool pauses it, so that takes more evidence. */
const KEYED_GROW_AFTER_MS = 900;
const KEYED_SHRINK_AFTER_MS = 30_000;
const MS_TO_MOVE_A_MEGABYTE = 20;
/** A pool is resized for at most a tenth of its time. */
const PAYBACK = 10;
const MOST_REGRETS = 4;
const FORGET_A_REGRET_MS = 120_000;
const MOST_SAMPLES = 1000;

interface Sample {
  at: number;
  rate: number;
  /** The rate times the cost, which is noisy if either is. */
  work: number;
  /** Units a second that it needed, its backlog included. */
  flow: number;
}

export class DeadZone {
  private samples: Sample[] = [];
  private at = 0;
  private shortSince: number | undefined;
  private shrankAt: number | undefined;
  /** How often lately a shrink had to be undone. */
  private regrets = 0;
  private regretsChangedAt = 0;

  observe(at: number, { rate, mi = 0 }: ServiceModel, flow: number): void {
    if (this.regrets > 0 && at - this.regretsChangedAt >= FORGET_A_REGRET_MS) this.addRegrets(-1, at);
    this.at = at;
    this.samples.push({ at, rate, work: rate * mi, flow });
    // Thinning the oldest keeps the reach of the history, however often it is fed.
    if (this.samples.length > MOST_SAMPLES) this.samples.splice(1, 1);
  }

  /** The median tells jitter from a step, which is one large difference among small ones. */
  room(): number {
    const recent = this.samples.slice(-NOISE_SAMPLES - 1).map(({ work }) => work);
    const jumps = recent.slice(1).map((work, i) => Math.abs(work - recent[i]) / (Math.max(work, recent[i]) || 1));
    const noise = jumps.length < 3 ? 0 : jumps.sort((a, b) => a - b)[jumps.length >> 1];
    return Math.min(MOST_ROOM, LEAST_ROOM + noise + 0.05 * this.regrets);
  }

  /** Whether the pool has been short for long enough to grow. */
  mayGrow(short: boolean, { stateMB }: ServiceModel): boolean {
    this.shortSince = short ? (this.shortSince ?? this.at) : undefined;
    const wait = stateMB === undefined ? 0 : KEYED_GROW_AFTER_MS;
    return this.shortSince !== undefined && this.at - this.shortSince >= wait;
  }

  /** A release pays only if the lull outlasts getting the resource back and moving the state. */
  shrinkAfterMs({ stateMB }: ServiceModel, bootSeconds: number): number {
    const base =
      stateMB === undefined ? SHRINK_AFTER_MS : KEYED_SHRINK_AFTER_MS + PAYBACK * MS_TO_MOVE_A_MEGABYTE * stateMB;
    return (base + 1000 * bootSeconds) * 2 ** this.regrets;
  }

  /** The highest flow of that long; unbounded until it has watched for that long. */
  peakFlow(ms: number): number {
    return this.last(ms)?.reduce((peak, { flow }) => Math.max(peak, flow), 0) ?? Infinity;
  }

  /** The rate that has held for that long. */
  sustainedRate(ms: number): number {
    return this.last(ms)?.reduce((least, { rate }) => Math.min(least, rate), Infinity) ?? 0;
  }

  shrank(): void {
    this.shrankAt = this.at;
  }

  grew(shrinkAfterMs: number): void {
    if (this.shrankAt !== undefined && this.at - this.shrankAt <= 3 * shrinkAfterMs) this.addRegrets(1, this.at);
    this.shrankAt = undefined;
  }

  private addRegrets(change: number, at: number): void {
    this.regrets = Math.min(MOST_REGRETS, this.regrets + change);
    this.regretsChangedAt = at;
  }

  private last(ms: number): Sample[] | undefined {
    for (let i = this.samples.length - 1; i >= 0; i--) {
      if (this.at - this.samples[i].at >= ms) return this.samples.slice(i);
    }
    return undefined;
  }
}
