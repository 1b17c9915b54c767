/**
 * Places each pool's replicas on workers. Work stays on worker 0 until it has a reason to leave, and returns once it
 * has none.
 */

import { isDeepStrictEqual } from 'node:util';
import type { Layout } from '../../runtime/public/scaling.js';
import { clamp } from '../capacity.js';
import { hostsOf, spread } from './layouts.js';
import { AIM_AT, DECODING, GROW_ABOVE, type Stage } from './stages.js';

export function arrange(
  stages: Stage[],
  sizes: Map<string, number>,
  maxWorkers: number,
  hysteresis: Hysteresis,
): Layout {
  const placement = new WorkerPlacement(stages, maxWorkers, hysteresis);
  // The heaviest has first pick of the workers.
  for (const stage of [...stages].sort((a, b) => b.cpu - a.cpu)) {
    const threads = threadsOf(stage, sizes.get(stage.service.name), maxWorkers, hysteresis);
    const grown = threads > placement.of(stage).length;
    placement.resize(stage, threads);
    placement.settle(stage, grown);
  }
  const pools = new Map(
    stages.map((stage) => {
      const hosts = placement.of(stage);
      const size = sizes.get(stage.service.name) ?? hosts.length;
      const same = size === stage.pool.length && isDeepStrictEqual(hosts, hostsOf(stage.pool));
      return [stage.service.name, same ? stage.pool : spread(stage.pool, hosts, size)];
    }),
  );
  const decoders = pools.get(DECODING) ?? [0];
  pools.delete(DECODING);
  return { decoders, pools: Object.fromEntries(pools) };
}

/** A replica that computes is of use only on a thread of its own. Those that wait, and decoding, go by their load. */
function threadsOf(stage: Stage, size: number | undefined, maxWorkers: number, hysteresis: Hysteresis): number {
  const { service, cpu, movable, waits, minReplicas } = stage;
  const max = Math.min(size ?? maxWorkers, maxWorkers);
  if (size !== undefined && !waits) return max;
  const min = Math.min(minReplicas, max);
  const current = clamp(hostsOf(stage.pool).length, min, max);
  if (stage.unmeasured) return current;
  const sizing = { current, demand: cpu, min, max, useful: movable ? Math.ceil(service.backlog) : 0 };
  return hysteresis.size(`threads ${service.name}`, sizing, resizeDelays(service.keyed));
}

/** Shares of one thread. */
const HEAVY = 0.5;
const NOTICEABLE = 0.1;
/** One record that computes for this long holds up every neighbour. */
const BLOCKING_MS = 20;
/** A first call or a garbage collection looks heavy too, but not for this long. */
const MOVE_AFTER_MS = 900;

class WorkerPlacement {
  private readonly hosts: Map<Stage, number[]>;
  private readonly workers: number[];

  constructor(
    stages: Stage[],
    maxWorkers: number,
    private readonly hysteresis: Hysteresis,
  ) {
    this.hosts = new Map(stages.map((stage) => [stage, hostsOf(stage.pool)]));
    this.workers = Array.from({ length: maxWorkers }, (_, worker) => worker);
  }

  of(stage: Stage): number[] {
    return this.hosts.get(stage) ?? [];
  }

  resize(stage: Stage, threads: number): void {
    const hosts = this.of(stage);
    while (hosts.length < threads) hosts.push(this.emptiest(stage) as number);
    hosts.length = threads;
  }

  /** Moves a service off a worker that it should not share, or back to worker 0 once it is light. */
  settle(stage: Stage, grown: boolean): void {
    const { name, keyed } = stage.service;
    if (name === DECODING || stage.unmeasured) return;
    const hosts = this.of(stage);
    const move = this.betterHost(stage);
    // A pool that is growing anyway moves in the same step.
    if (move && (this.hysteresis.lasted(`move ${name}`, true, MOVE_AFTER_MS) || grown)) {
      hosts[hosts.indexOf(move.from)] = move.to;
      return;
    }
    const light = hosts.length === 1 && hosts[0] !== 0 && !isHeavy(stage, 0.5) && this.load(0) + stage.cpu < HEAVY;
    if (this.hysteresis.lasted(`return ${name}`, light, resizeDelays(keyed).shrinkMs)) hosts[0] = 0;
  }

  private betterHost(stage: Stage): { from: number; to: number } | undefined {
    const to = this.emptiest(stage);
    if (!stage.movable || to === undefined) return undefined;
    const hosts = this.of(stage);
    if (hosts.includes(0) && isHeavy(stage, 1) && this.load(to) < NOTICEABLE) return { from: 0, to };
    const share = stage.cpu / hosts.length;
    const from = hosts.reduce((a, b) => (this.load(b) > this.load(a) ? b : a));
    const crowded = this.load(from) > GROW_ABOVE && share >= NOTICEABLE;
    return crowded && this.load(to) + share < this.load(from) - NOTICEABLE ? { from, to } : undefined;
  }

  /** The best worker to add to a stage's hosts. A light stage fills a running worker before it starts another. */
  private emptiest(stage: Stage): number | undefined {
    const others = this.workers.filter((worker) => !this.of(stage).includes(worker));
    const roomy = (worker: number): boolean =>
      this.load(worker) + stage.cpu < AIM_AT && this.stagesOn(worker).every((other) => !isHeavy(other, 1));
    // Worker 0 also encodes for the sinks, which is not measured.
    const weight = (worker: number): number => this.load(worker) + (worker === 0 ? NOTICEABLE : 0);
    return (isHeavy(stage, 1) ? undefined : others.find(roomy)) ?? others.sort((a, b) => weight(a) - weight(b))[0];
  }

  private load(worker: number): number {
    return this.stagesOn(worker).reduce((sum, stage) => sum + stage.cpu / this.of(stage).length, 0);
  }

  private stagesOn(worker: number): Stage[] {
    return [...this.hosts.keys()].filter((stage) => this.of(stage).includes(worker));
  }
}

/** `margin` below 1 lowers the bar, so that a service near it does not go back and forth. */
function isHeavy({ movable, cpu, service }: Stage, margin: number): boolean {
  const blocks = (service.cost?.cpuMs ?? 0) >= BLOCKING_MS * margin;
  return movable && cpu >= (blocks ? NOTICEABLE : HEAVY) * margin;
}

/** A pool shrinks if a smaller one would stay busy for less than this share of its time. */
const SHRINK_BELOW = 0.6;

interface ResizeDelays {
  growMs: number;
  shrinkMs: number;
}

/** Changing a keyed pool drains the workflow for a moment, so it takes more evidence. */
function resizeDelays(keyed: boolean): ResizeDelays {
  return keyed ? { growMs: 900, shrinkMs: 30_000 } : { growMs: 0, shrinkMs: 10_000 };
}

interface Sizing {
  current: number;
  /** How many it would keep fully busy. */
  demand: number;
  min: number;
  max: number;
  /** Growth stops here, though a pool that is already larger need not shrink. */
  useful: number;
}

interface Streak {
  since: number;
  peak: number;
}

/** Keeps noise from becoming change: a dead zone around each size, and a wait before acting on it. */
export class Hysteresis {
  private at = 0;
  private before = new Map<string, Streak>();
  private streaks = new Map<string, Streak>();

  /** Starts a round. A streak that the last round did not continue is forgotten. */
  advance(at: number): void {
    this.at = at;
    this.before = this.streaks;
    this.streaks = new Map();
  }

  /** Whether something has been so in every round for that long. */
  lasted(key: string, holds: boolean, ms: number): boolean {
    return holds && this.at - this.extend(key, 0).since >= ms;
  }

  size(key: string, { current, demand, min, max, useful }: Sizing, { growMs, shrinkMs }: ResizeDelays): number {
    const sizeAt = (load: number, share: number): number => clamp(Math.ceil(load / share), min, max);
    const grown = Math.min(sizeAt(demand, AIM_AT), useful);
    if (this.lasted(`grow ${key}`, demand > current * GROW_ABOVE && grown > current, growMs)) return grown;
    if (sizeAt(demand, SHRINK_BELOW) >= current) return current;
    const { since, peak } = this.extend(`shrink ${current} ${key}`, demand);
    return this.at - since >= shrinkMs ? Math.min(current, sizeAt(peak, AIM_AT)) : current;
  }

  private extend(key: string, value: number): Streak {
    const { since, peak } = this.before.get(key) ?? { since: this.at, peak: 0 };
    const streak = { since, peak: Math.max(peak, value) };
    this.streaks.set(key, streak);
    return streak;
  }
}
