/** Tells a scheduler the most replicas that each service could use, which only the live layer knows. */
import { resourcesOf } from '../capacity.js';
import type { Allocation, Model } from '../contract.js';
import { AIM_AT, GROW_ABOVE } from './damper.js';
import type { Stage } from './demand.js';
import { clamp } from './layouts.js';
import { busyShare } from './placement.js';

/** Enough for the neighbour to try twice its replicas. */
const SPARE = 2;

export interface Bounds {
  /** Threads that can compute at once. */
  threads: number;
  /** A change is sized for records that have not come yet. */
  ahead: boolean;
}

export function withLimits(model: Model, stages: Stage[], held: Allocation, bounds: Bounds): Model {
  const services = model.services.map((service) => {
    const stage = stages.find((it) => it.service.name === service.name) as Stage;
    const size = resourcesOf(held, service.name).length;
    const most = Math.min(ceilingOf(stage, stages, bounds), Math.max(size, worthGrowingTo(stage, stages, bounds)));
    return { ...service, max: clamp(most, service.min, service.max) };
  });
  return { ...model, services };
}

/** A larger pool is cut down to this. */
function ceilingOf(stage: Stage, stages: Stage[], { threads }: Bounds): number {
  const { waits, service, maxReplicas, heldBack, cpu, waiting } = stage;
  const limits = [waits ? Infinity : threads, service.hotKey ? maxReplicas : Infinity, service.ceiling ?? Infinity];
  // It grew for records that a neighbour's limit outside will not let through.
  const besideLimit = stages.some((other) => other !== stage && other.service.ceiling !== undefined);
  if (waits && service.cost && heldBack && besideLimit) {
    const busy = Math.max(cpu + waiting, (service.throughput * service.cost.waitMs) / 1000);
    limits.push(Math.ceil((SPARE * busy) / AIM_AT));
  }
  return Math.min(...limits);
}

/** Growth stops here, though a pool that is already larger need not shrink. */
function worthGrowingTo(stage: Stage, stages: Stage[], { threads, ahead }: Bounds): number {
  const { service, waits, movable, heldBack, cpu, waiting, maxReplicas } = stage;
  const limits = [maxReplicas];
  if (!waits && service.cost && !movable) limits.push(1);
  if (heldBack) limits.push(Math.ceil((cpu + waiting) / AIM_AT));
  if (ahead) return Math.min(...limits);
  limits.push(Math.ceil(service.backlog));
  if (!waits) return Math.min(...limits);
  const forComputing = movable ? Math.min(threads, Math.ceil(cpu / AIM_AT)) : 1;
  const forWaiting = isCrowded(stage, stages)
    ? 0
    : Math.min(Math.ceil(service.backlog / service.concurrency), service.growthStop ?? Infinity);
  return Math.min(...limits, Math.max(forComputing, forWaiting));
}

/** Calls look slow on a thread that has no time for them, and more replicas would make them look slower still. */
export function isCrowded({ pool }: Stage, stages: Stage[]): boolean {
  return pool.every((worker) => busyShare(stages, worker) > GROW_ABOVE);
}
