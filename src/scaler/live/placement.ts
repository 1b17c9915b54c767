/**
 * Places each pool's replicas on workers. Work stays on worker 0 until it has a reason to leave, and returns once it
 * has none. So that noise does not become change, each size has a dead zone around it, and a reason must last a while.
 */

import { isDeepStrictEqual } from 'node:util';
import type { Layout, ServiceShape } from '../../runtime/public/scaling.js';
import { clamp, least, sumOf } from '../capacity.js';
import { replicaRange } from './load.js';
import { AIM_AT, DECODING, GROW_ABOVE, hostsOf, poolOf, type Stage } from './stages.js';

/** Shares of one thread. */
const HEAVY = 0.5;
const NOTICEABLE = 0.1;
/** A pool shrinks if a smaller one would stay busy for less than this share of its time. */
const SHRINK_BELOW = 0.6;
/** One record that computes for this long holds up every neighbour. */
const BLOCKING_MS = 20;
/** A first call or a garbage collection looks heavy too, but not for this long. */
const MOVE_AFTER_MS = 900;

/** Changing a keyed pool drains the workflow for a moment, so it takes more evidence. */
const growAfterMs = ({ keyed }: Stage): number => (keyed ? 900 : 0);
const shrinkAfterMs = ({ keyed }: Stage): number => (keyed ? 30_000 : 10_000);

/** By reason for a change: since when it has held in every round, and the highest load meanwhile. */
export type Streaks = Map<string, { since: number; peak: number }>;

/** One round of placement. */
export class WorkerPlacement {
  /** For the next round. A streak that this round does not continue is forgotten. */
  readonly streaks: Streaks = new Map();
  private readonly hosts: Map<Stage, number[]>;

  constructor(
    private readonly stages: Stage[],
    private readonly maxWorkers: number,
    private readonly at: number,
    private readonly earlier: Streaks,
  ) {
    this.hosts = new Map(stages.map((stage) => [stage, hostsOf(stage.pool)]));
  }

  /** `sizes` has the replicas of each service. Decoding has one on each of its threads. */
  arrange(sizes: Map<string, number>): Layout {
    // The heaviest has first pick of the workers.
    for (const stage of this.stages.toSorted((a, b) => b.cpu - a.cpu)) {
      const hosts = this.of(stage);
      const threads = this.threadsOf(stage, sizes.get(stage.name));
      const grown = threads > hosts.length;
      while (hosts.length < threads) hosts.push(this.emptiest(stage) as number);
      hosts.length = threads;
      if (stage.name !== DECODING && !stage.unmeasured) this.settle(stage, grown);
    }
    const placed = [...this.hosts].map(([{ name, pool }, hosts]): [string, number[]] => {
      const size = sizes.get(name) ?? hosts.length;
      const same = size === pool.length && isDeepStrictEqual(hosts, hostsOf(pool));
      return [name, same ? pool : spread(pool, hosts, size)];
    });
    const { [DECODING]: decoders, ...pools } = Object.fromEntries(placed);
    return { decoders, pools };
  }

  /** A replica that computes is of use only on a thread of its own. Those that wait, and decoding, go by their load. */
  private threadsOf(stage: Stage, size: number | undefined): number {
    const { name, cpu, backlog, movable, waits } = stage;
    const max = Math.min(size ?? Infinity, this.maxWorkers);
    if (size !== undefined && !waits) return max;
    const within = (threads: number): number => clamp(Math.ceil(threads), Math.min(stage.min, max), max);
    const current = within(hostsOf(stage.pool).length);
    if (stage.unmeasured) return current;
    const grown = Math.min(within(cpu / AIM_AT), movable ? Math.ceil(backlog) : 0);
    const short = cpu > current * GROW_ABOVE && grown > current;
    if (short && this.extend(`grow ${name}`).ms >= growAfterMs(stage)) return grown;
    if (within(cpu / SHRINK_BELOW) >= current) return current;
    const { ms, peak } = this.extend(`shrink ${current} ${name}`, cpu);
    return ms >= shrinkAfterMs(stage) ? Math.min(current, within(peak / AIM_AT)) : current;
  }

  /** Moves a service off a worker that it should not share, or back to worker 0 once it is light. */
  private settle(stage: Stage, grown: boolean): void {
    const hosts = this.of(stage);
    const move = this.betterHost(stage);
    // A pool that is growing anyway moves in the same step.
    if (move && (this.extend(`move ${stage.name}`).ms >= MOVE_AFTER_MS || grown)) {
      hosts[hosts.indexOf(move.from)] = move.to;
      return;
    }
    const light = hosts.length === 1 && hosts[0] !== 0 && !isHeavy(stage, 0.5) && this.load(0) + stage.cpu < HEAVY;
    if (light && this.extend(`return ${stage.name}`).ms >= shrinkAfterMs(stage)) hosts[0] = 0;
  }

  private betterHost(stage: Stage): { from: number; to: number } | undefined {
    const to = this.emptiest(stage);
    if (!stage.movable || to === undefined) return undefined;
    const hosts = this.of(stage);
    if (hosts.includes(0) && isHeavy(stage, 1) && this.load(to) < NOTICEABLE) return { from: 0, to };
    const share = stage.cpu / hosts.length;
    const from = least(hosts, (worker) => -this.load(worker));
    const crowded = this.load(from) > GROW_ABOVE && share >= NOTICEABLE;
    return crowded && this.load(to) + share < this.load(from) - NOTICEABLE ? { from, to } : undefined;
  }

  /** The best worker to add to a stage's hosts. A light stage fills a running worker before it starts another. */
  private emptiest(stage: Stage): number | undefined {
    const others = [...Array(this.maxWorkers).keys()].filter((worker) => !this.of(stage).includes(worker));
    const roomy = (worker: number): boolean =>
      this.load(worker) + stage.cpu < AIM_AT && this.stagesOn(worker).every((other) => !isHeavy(other, 1));
    // Worker 0 also encodes for the sinks, which is not measured.
    const weight = (worker: number): number => this.load(worker) + (worker === 0 ? NOTICEABLE : 0);
    return (isHeavy(stage, 1) ? undefined : others.find(roomy)) ?? others.sort((a, b) => weight(a) - weight(b))[0];
  }

  private of(stage: Stage): number[] {
    return this.hosts.get(stage) as number[];
  }

  private load(worker: number): number {
    return sumOf(this.stagesOn(worker), (stage) => stage.cpu / this.of(stage).length);
  }

  private stagesOn(worker: number): Stage[] {
    return this.stages.filter((stage) => this.of(stage).includes(worker));
  }

  /** Notes that a reason holds in this round, and says for how long it has. */
  private extend(reason: string, load = 0): { ms: number; peak: number } {
    const { since = this.at, peak: before = 0 } = this.earlier.get(reason) ?? {};
    const peak = Math.max(before, load);
    this.streaks.set(reason, { since, peak });
    return { ms: this.at - since, peak };
  }
}

/** `margin` below 1 lowers the bar, so that a service near it does not go back and forth. */
function isHeavy({ movable, cpu, cost }: Stage, margin: number): boolean {
  const blocks = (cost?.cpuMs ?? 0) >= BLOCKING_MS * margin;
  return movable && cpu >= (blocks ? NOTICEABLE : HEAVY) * margin;
}

/** The nearest layout in which each service has a pool within its range, and a stated minimum is spread out. */
export function fit(services: ServiceShape[], maxWorkers: number, layout: Layout | undefined): Layout {
  const exists = (worker: number): boolean => worker < maxWorkers;
  const pools = services.map((service): [string, number[]] => {
    const { min, max } = replicaRange(service);
    const pool = poolOf(layout, service.name);
    const size = clamp(pool.length, min, max);
    const hosts = hostsOf(pool.slice(0, size)).filter(exists);
    const fewest = Math.min(min, maxWorkers);
    if (size === pool.length && pool.every(exists) && hosts.length >= fewest) return [service.name, pool];
    for (let worker = 0; hosts.length < fewest; worker++) if (!hosts.includes(worker)) hosts.push(worker);
    return [service.name, spread(pool, hosts, size)];
  });
  const decoders = layout?.decoders.filter(exists) ?? [];
  return { decoders: decoders.length > 0 ? decoders : [0], pools: Object.fromEntries(pools) };
}

/** `size` replicas shared evenly among `hosts`, leaving as many as it can where `pool` has them. */
function spread(pool: number[], hosts: number[], size: number): number[] {
  const counts = new Map(hosts.map((host) => [host, 0]));
  const each = Math.floor(size / hosts.length);
  let extras = size % hosts.length;
  const claim = (host: number): boolean => {
    const count = counts.get(host);
    if (count === undefined || count > each || (count === each && extras-- <= 0)) return false;
    counts.set(host, count + 1);
    return true;
  };
  const kept = Array.from({ length: size }, (_, index) => (claim(pool[index]) ? pool[index] : undefined));
  return kept.map((host) => {
    if (host !== undefined) return host;
    const emptiest = least(hosts, (it) => counts.get(it) ?? 0);
    counts.set(emptiest, (counts.get(emptiest) ?? 0) + 1);
    return emptiest;
  });
}

export function workersOf(layout: Layout | undefined): number {
  return hostsOf([0, ...(layout?.decoders ?? []), ...Object.values(layout?.pools ?? {}).flat()]).length;
}
