/** One pool's recent past, and from it how much room the pool keeps and how long it waits before it changes. */
import type { ServiceModel } from '../../contract.js';

/** Room to spare, as a share of the load. */
const LEAST_ROOM = 0.04;
const ROOM_TO_BOOT = 0.15;
const ROOM_A_REGRET = 0.02;
const NOISE_SAMPLES = 40;
const LEVEL_SAMPLES = 4;
const SHRINK_AFTER_MS = 2000;
/** Resizing a keyed pool pauses it, so that takes more evidence. */
const KEYED_GROW_AFTER_MS = 900;
const KEYED_SHRINK_AFTER_MS = 30_000;
const MS_TO_MOVE_A_MEGABYTE = 20;
/** A pool is resized for at most a tenth of its time. */
const PAYBACK = 10;
/** A fall that could be chance must last this many times as long. */
const DOUBT = 4;
const REGRET_WITHIN_MS = 10_000;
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

  /** The queue absorbs jitter, so room is mostly for the time that help would take to boot. */
  room(bootSeconds: number, drainSeconds: number): number {
    const slowness = bootSeconds / (bootSeconds + drainSeconds) || 0;
    return LEAST_ROOM + ROOM_TO_BOOT * slowness + ROOM_A_REGRET * this.regrets;
  }

  /** How many times its mean a reading may be by chance. The median tells jitter from a step, which is one large jump. */
  tolerance(): number {
    const recent = this.samples.slice(-NOISE_SAMPLES - 1).map(({ work }) => work);
    const jumps = recent.slice(1).map((work, i) => Math.abs(work - recent[i]) / (Math.max(work, recent[i]) || 1));
    return 1 + (jumps.length < 3 ? 0 : 3 * jumps.sort((a, b) => a - b)[jumps.length >> 1]);
  }

  /** The part of the latest rate that is not chance: the recent mean over it, unless it has clearly risen. */
  credibleShare(): number {
    const rates = this.samples.slice(-LEVEL_SAMPLES).map(({ rate }) => rate);
    const share = rates.reduce((sum, rate) => sum + rate) / rates.length / rates[rates.length - 1];
    return share < 1 && share * this.tolerance() >= 1 ? share : 1;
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
    return Math.max(base, 1000 * bootSeconds) * 2 ** this.regrets;
  }

  /** The least flow that it is safe to shrink to, after a clear fall of that long or a slight one of longer. */
  safeFlow({ stateMB }: ServiceModel, ms: number): number {
    const flowsOf = (span: number): number[] => this.last(span)?.map(({ flow }) => flow) ?? [Infinity];
    const [short, long, tolerance] = [flowsOf(ms), flowsOf(DOUBT * ms), this.tolerance()];
    // State is moved once, not a little at a time.
    if (stateMB !== undefined) return Math.max(...short);
    const mean = long.reduce((sum, flow) => sum + flow) / long.length;
    return Math.min(Math.max(...short) * tolerance, Math.max(mean, Math.max(...long) / tolerance));
  }

  /** The rate that has held for that long. */
  sustainedRate(ms: number): number {
    return this.last(ms)?.reduce((least, { rate }) => Math.min(least, rate), Infinity) ?? 0;
  }

  shrank(): void {
    this.shrankAt = this.at;
  }

  grew(shrinkAfterMs: number): void {
    if (this.shrankAt !== undefined && this.at - this.shrankAt <= REGRET_WITHIN_MS + shrinkAfterMs)
      this.addRegrets(1, this.at);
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
