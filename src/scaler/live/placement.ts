/** Which workers host each stage. Work stays on worker 0 until it has a reason to leave, and returns without one. */

import { AIM_AT, type Damper, GROW_ABOVE, patienceFor } from './damper.js';
import { DECODING, type Stage } from './demand.js';
import { hostsOf } from './layouts.js';

/** Shares of one thread. */
const HEAVY = 0.5;
const NOTICEABLE = 0.1;
/** One record that computes for this long holds up every neighbour. */
const BLOCKING_MS = 20;
/** A first call or a garbage collection looks heavy too, but not for this long. */
const MOVE_AFTER_MS = 900;

export class Placement {
  private readonly hosts: Map<Stage, number[]>;
  private readonly workers: number[];

  constructor(
    stages: Stage[],
    maxWorkers: number,
    private readonly damper: Damper,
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
    if (move && (this.damper.lasted(`move ${name}`, true, MOVE_AFTER_MS) || grown)) {
      hosts[hosts.indexOf(move.from)] = move.to;
      return;
    }
    const light = hosts.length === 1 && hosts[0] !== 0 && !isHeavy(stage, 0.5) && this.load(0) + stage.cpu < HEAVY;
    if (this.damper.lasted(`return ${name}`, light, patienceFor(keyed).shrinkMs)) hosts[0] = 0;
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
      this.load(worker) + stage.cpu < AIM_AT && this.tenants(worker).every((tenant) => !isHeavy(tenant, 1));
    // Worker 0 also encodes for the sinks, which is not measured.
    const weight = (worker: number): number => this.load(worker) + (worker === 0 ? NOTICEABLE : 0);
    return (isHeavy(stage, 1) ? undefined : others.find(roomy)) ?? others.sort((a, b) => weight(a) - weight(b))[0];
  }

  private load(worker: number): number {
    return this.tenants(worker).reduce((sum, stage) => sum + stage.cpu / this.of(stage).length, 0);
  }

  private tenants(worker: number): Stage[] {
    return [...this.hosts.keys()].filter((stage) => this.of(stage).includes(worker));
  }
}

/** The share of its time that a worker spends computing, at the pace the workflow really has. */
export function busyShare(stages: Stage[], worker: number): number {
  return stages
    .filter(({ pool }) => pool.includes(worker))
    .reduce(
      (sum, { service, pool }) => sum + (service.throughput * (service.cost?.cpuMs ?? 0)) / 1000 / hostsOf(pool).length,
      0,
    );
}

/** `margin` below 1 lowers the bar, so that a service near it does not go back and forth. */
function isHeavy({ movable, cpu, service }: Stage, margin: number): boolean {
  const blocks = (service.cost?.cpuMs ?? 0) >= BLOCKING_MS * margin;
  return movable && cpu >= (blocks ? NOTICEABLE : HEAVY) * margin;
}
