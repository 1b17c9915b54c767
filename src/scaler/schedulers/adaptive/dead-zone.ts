/**
 * Tells a real change of load from noise. From a pool's demand and its recent past, it works out how much room the pool
 * keeps and how long it waits before it changes.
 */

import type { Allocation, Model, Resource, ServiceModel } from '../../../workflow/scheduler-contract.js';
import { capacityOf, needOf, offerOf, resourcesOf, sumOf, unitsOf } from '../../capacity.js';
import { windowMsAt } from '../../meters.js';

/** Room to spare, as a share of the load. */
const LEAST_ROOM = 0.04;
const ROOM_TO_BOOT = 0.1;
const ROOM_A_REGRET = 0.02;
/** A load that has held for this long keeps this many times its noise as further room, if it has that already. */
const STEADY_AFTER_MS = 20_000;
const STEADY_NOISES = 2;
/** A queue counts once it is what this long of noise would leave, within these shares of the drain time. */
const JITTER_SECONDS = 6;
const SHORT_QUEUE = 0.04;
const LONG_QUEUE = 0.5;
/** How many standard errors a load must be over the capacity to count before a queue has formed. */
const SURELY = 3;
const HEAVIER = 1.1;
/** Resizing a keyed pool pauses it, so that takes more evidence. */
const KEYED_GROW_AFTER_MS = 900;
const KEYED_SHRINK_AFTER_MS = 30_000;
const MS_TO_MOVE_A_MEGABYTE = 20;
/** A pool is resized for at most a tenth of its time. */
const PAYBACK = 10;
const REGRET_WITHIN_MS = 10_000;
const MOST_REGRETS = 4;
const FORGET_A_REGRET_MS = 120_000;
const MOST_SAMPLES = 1000;

interface Sample {
  at: number;
  rate: number;
  /** The most work a second that it may have needed, its backlog included. */
  work: number;
}

/** Capacities are units a second. */
export interface Target {
  service: ServiceModel;
  /** It grows until it has this capacity, or `useful` resources. */
  growTo: number;
  useful?: number;
  /** It releases what it can without falling below this. Left out: it keeps all. */
  shrinkTo?: number;
  /** What it must keep even when another pool is short. */
  need: number;
}

export class DeadZone {
  private samples: Sample[] = [];
  /** Of the rate times the cost, which is noisy if either is. */
  private readonly work = new Readings();
  private cost = 1;
  /** Its work for each unit that enters the workflow, which the noise of arrivals leaves alone. */
  private weight = 0;
  private at = 0;
  private shortSince: number | undefined;
  private shrankAt: number | undefined;
  private shrinkAfterMs = 0;
  /** How often lately a shrink had to be undone. */
  private regrets = 0;
  private regretsChangedAt = 0;

  targetOf(model: Model, demand: Demand): Target {
    const { service, pool, rate, flow, waiting, holdSeconds, bootSeconds } = demand;
    const forewarned = this.observe(model, demand);
    // Records are coming but their cost is not known, so the pool is best left alone.
    if (service.mi === undefined && flow > 0) return { service, growTo: 0, need: 0 };
    if (!model.noisy) {
      const need = Math.max(needOf(model, service), flow);
      return { service, growTo: need, shrinkTo: need, need };
    }
    // The queue absorbs jitter, so room is mostly for the time that help would take to boot.
    const slowness = bootSeconds / (bootSeconds + model.drainSeconds) || 0;
    const room = LEAST_ROOM + ROOM_TO_BOOT * slowness + ROOM_A_REGRET * this.regrets;
    const wanted = this.rate + Math.max(this.rate * room, flow - rate);
    if (pool.length === 0) return { service, growTo: wanted, shrinkTo: wanted, need: flow };
    if (forewarned) return { service, growTo: wanted, need: flow };

    const short = this.exceeds(capacityOf(model, service, pool), demand, model.drainSeconds);
    this.shortSince = short ? (this.shortSince ?? this.at) : undefined;
    const growAfterMs = service.stateMB === undefined ? 0 : KEYED_GROW_AFTER_MS;
    // A rate that has held for as long as a record takes proves that many records in flight; a burst proves nothing.
    const sustained = this.last(1000 * holdSeconds)?.reduce((least, it) => Math.min(least, it.rate), Infinity) ?? 0;
    return {
      service,
      growTo: this.at - (this.shortSince ?? Infinity) >= growAfterMs ? wanted : 0,
      useful: Math.ceil(Math.max(waiting, sustained * holdSeconds) / Math.max(1, service.concurrency)),
      shrinkTo: this.safeFlow() * (1 + room),
      need: flow,
    };
  }

  /** Growing soon after a shrink is a regret. */
  resized(shrank: boolean): void {
    const sinceShrink = this.at - (this.shrankAt ?? -Infinity);
    if (!shrank && sinceShrink <= REGRET_WITHIN_MS + this.shrinkAfterMs) this.addRegrets(1);
    this.shrankAt = shrank ? this.at : undefined;
  }

  /** True if a change that is about to go live brings it more work, which needs no queue as evidence. */
  private observe({ at, sources, ahead, drainSeconds }: Model, { service, rate, flow, bootSeconds }: Demand): boolean {
    this.at = at;
    if (this.regrets > 0 && at - this.regretsChangedAt >= FORGET_A_REGRET_MS) this.addRegrets(-1);
    // A release pays only if the lull outlasts getting the resource back and moving the state.
    const { stateMB } = service;
    const moveMs = stateMB === undefined ? 0 : KEYED_SHRINK_AFTER_MS + PAYBACK * MS_TO_MOVE_A_MEGABYTE * stateMB;
    this.shrinkAfterMs = Math.max(moveMs, 1000 * drainSeconds, 1000 * bootSeconds) * 2 ** this.regrets;

    this.cost = service.mi || 1;
    const weight = (rate * (service.mi ?? 0)) / sumOf(sources, (source) => source.rate) || 0;
    const forewarned = ahead === true && weight > this.weight * HEAVIER;
    if (forewarned && this.weight > 0) this.work.rescale(weight / this.weight);
    this.weight = weight;
    this.work.add(at, rate * this.cost, windowMsAt(Math.max(0, ...sources.map((source) => source.rate))));
    this.samples.push({ at, rate: service.rate, work: this.work.level + (flow - rate) * this.cost });
    // Thinning the oldest keeps the reach of the history, however often it is fed.
    if (this.samples.length > MOST_SAMPLES) this.samples.splice(1, 1);
    return forewarned;
  }

  /** The rate without its noise. */
  private get rate(): number {
    return this.work.level / this.cost;
  }

  /** Whether the capacity is too little, by more than chance would explain. */
  private exceeds(capacity: number, { rate, flow, queued }: Demand, drainSeconds: number): boolean {
    const jitter = Math.max(SHORT_QUEUE * drainSeconds, JITTER_SECONDS * this.work.noise);
    const queueing = queued > capacity * Math.min(jitter, LONG_QUEUE * drainSeconds);
    const doubt = queueing ? 0 : (SURELY * this.work.error) / this.cost + queued / Math.max(0.1, drainSeconds);
    return this.rate + flow - rate - doubt > capacity;
  }

  /** The least flow that it is safe to shrink to. A pool is trimmed closely after a change, and then left alone. */
  private safeFlow(): number {
    const ms = this.shrinkAfterMs;
    const peak = this.last(ms)?.reduce((most, { work }) => Math.max(most, work), 0) ?? Infinity;
    const steady = this.at - this.work.steadySince >= Math.max(STEADY_AFTER_MS, 2 * ms);
    return (peak / this.cost) * (1 + (steady ? STEADY_NOISES * this.work.noise : 0));
  }

  private addRegrets(change: number): void {
    this.regrets = Math.min(MOST_REGRETS, this.regrets + change);
    this.regretsChangedAt = this.at;
  }

  private last(ms: number): Sample[] | undefined {
    const first = this.samples.findLastIndex(({ at }) => this.at - at >= ms);
    return first < 0 ? undefined : this.samples.slice(first);
  }
}

interface Demand {
  service: ServiceModel;
  pool: Resource[];
  /** Units a second that can reach it, and that with what clears the backlogs in time. */
  rate: number;
  flow: number;
  /** Units that wait for it, here or upstream. */
  waiting: number;
  /** Those of its own that no resource would have started on. */
  queued: number;
  /** How long a resource keeps a unit. */
  holdSeconds: number;
  bootSeconds: number;
}

/** What each pool must handle once the pools above it have been resized too. */
export function demandsOf(model: Model, current: Allocation): Demand[] {
  const demands = new Map<string, Demand & { most: number }>();
  for (const service of model.services) {
    const offers = model.sites.filter(({ name }) => name === (service.site ?? name)).flatMap((site) => site.offers);
    const strongest = Math.max(0, ...offers.map((offer) => unitsOf(model, service, offer)));
    const pool = resourcesOf(current, service.name);
    const bootSeconds = Math.max(0, ...pool.map((resource) => offerOf(model, resource)?.bootSeconds ?? 0));
    const holdSeconds = strongest > 0 ? Math.max(1, service.concurrency) / strongest : 0;
    const queued = Math.max(0, service.backlog - service.rate * holdSeconds);
    let { rate, backlog: waiting } = service;
    // Buying for a backlog is no use if it would be gone before the purchase has booted.
    let flow = rate + queued / Math.max(0.1, model.drainSeconds + bootSeconds);
    for (const { node, share } of service.from) {
      const parent = demands.get(node);
      if (!parent) continue;
      const passed = share * parent.service.gamma;
      rate += passed * (Math.min(parent.rate, parent.most) - parent.service.rate);
      flow += passed * (Math.min(parent.flow, parent.most) - parent.service.rate);
      waiting += passed * parent.waiting;
    }
    const most = strongest > 0 ? strongest * service.max : 0;
    [rate, flow] = [Math.max(0, rate), Math.max(0, flow)];
    demands.set(service.name, { service, pool, rate, flow, waiting, queued, holdSeconds, bootSeconds, most });
  }
  return [...demands.values()];
}

const MOST_READINGS = 128;
const FEWEST_JUMPS = 5;
/** How many standard errors a mean may be off by chance. */
const CONFIDENCE = 2;
/** Means that differ by this many times the noise lie across a step. */
const STEP_NOISES = 3;
/** The level has moved once this many independent readings average this many times the noise away from those before. */
const TREND_READINGS = 10;
const TREND_NOISES = 1.5;

/** A noisy quantity's recent readings, and from them its noise, its level, and whether it is steady. */
class Readings {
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
