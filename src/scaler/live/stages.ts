/** How many threads and replicas each stage would keep busy, and how many it could use at all. */
import type { Layout } from '../../runtime/public/scaling.js';
import type { Allocation, Model } from '../../workflow/scheduler-contract.js';
import { clamp, resourcesOf } from '../capacity.js';
import { replicasBeside } from './estimator.js';
import { hostsOf, poolOf, replicaRange } from './layouts.js';
import { DRAIN_SECONDS, type ServiceLoad, type WorkflowLoad } from './load.js';

/** A pool grows once it is busy for more than the first share of its time, and is then sized for the second. */
export const GROW_ABOVE = 0.9;
export const AIM_AT = 0.7;
/** What a record costs to pass from one thread to another. */
const CROSSING_MS = 0.0012;
/** Work leaves worker 0 only if it costs this many times its crossings in and out. */
const WORTH_CROSSING = 8;
/** A shorter call is not waiting for anything that more replicas could wait for side by side. */
export const SHORTEST_WAIT_MS = 1;

/** Decoding is sized like a stateless service. No service can have this name. */
export const DECODING = '';

export interface Stage {
  service: ServiceLoad;
  /** The worker of each replica now. */
  pool: number[];
  /** Records are coming but their cost is not known, so the pool is best left alone. */
  unmeasured: boolean;
  /** Whether another thread would gain more than the crossings cost. */
  movable: boolean;
  /** It awaits calls, so that more replicas on one thread would make it faster. */
  waits: boolean;
  /** Some stage cannot pass all that is offered, and the figures below are for what it can. */
  heldBack: boolean;
  /** Threads that it would keep busy, and replicas that it would keep waiting. */
  cpu: number;
  waiting: number;
  minReplicas: number;
  maxReplicas: number;
}

/** How many workers the load could use, were there no limit. */
export function workersWanted({ services, decoding }: WorkflowLoad): number {
  const stages = services.map((service) => stageOf(service, []));
  const spread = stages.reduce(
    (sum, { cpu, movable, maxReplicas }) => sum + Math.min(cpu, movable ? maxReplicas : 1),
    0,
  );
  return Math.ceil((spread + (decoding.rate * (decoding.cost?.cpuMs ?? 0)) / 1000) / AIM_AT);
}

export function stagesOf(model: WorkflowLoad, layout: Layout): Stage[] {
  const decoding: ServiceLoad = {
    ...model.decoding,
    name: DECODING,
    from: [],
    keyed: false,
    concurrency: 0,
    codeRevision: 0,
    selectivity: 1,
    keys: 0,
    recordBytes: 0,
  };
  const stages = [
    stageOf(decoding, layout.decoders),
    ...model.services.map((service) => stageOf(service, poolOf(layout, service.name))),
  ];
  // A workflow advances at its slowest stage, so no stage is sized for more than the others can pass.
  const excess = Math.max(
    1,
    totalCpu(stages) / model.maxWorkers,
    totalCpu(stages.filter(({ movable, minReplicas }) => !movable && minReplicas === 1)),
    ...stages.map(({ cpu, waiting, maxReplicas }) => Math.max(cpu, waiting) / maxReplicas),
  );
  return stages.map((stage) => ({
    ...stage,
    heldBack: excess > 1,
    cpu: stage.cpu / excess,
    waiting: stage.waiting / excess,
  }));
}

function stageOf(service: ServiceLoad, pool: number[]): Stage {
  const { rate, backlog, concurrency, selectivity, keyed, keys, hotKey, ceiling = Infinity } = service;
  const { cpuMs, waitMs } = service.cost ?? { cpuMs: 0, waitMs: 0 };
  const callMs = waitMs * concurrency;
  const inFlight = (rate * (cpuMs + callMs)) / 1000;
  const perMs = (rate + Math.max(0, backlog - inFlight) / DRAIN_SECONDS) / 1000;
  const { min, max } = replicaRange(service);
  const byKeys = Math.min(keyed && keys > 0 ? keys : max, hotKey ? replicasBeside(hotKey) : max);
  return {
    service,
    pool,
    unmeasured: !service.cost && perMs > 0,
    movable: cpuMs >= WORTH_CROSSING * CROSSING_MS * (1 + selectivity),
    waits: service.cost ? callMs >= SHORTEST_WAIT_MS : concurrency > 0,
    heldBack: false,
    cpu: perMs * cpuMs,
    waiting: callMs >= SHORTEST_WAIT_MS ? perMs * (waitMs + cpuMs / concurrency) : 0,
    minReplicas: min,
    maxReplicas: clamp(Math.min(byKeys, ceiling), min, max),
  };
}

function totalCpu(stages: Stage[]): number {
  return stages.reduce((sum, { cpu }) => sum + cpu, 0);
}

/** Enough for the neighbour to try twice its replicas. */
const SPARE = 2;

interface Bounds {
  /** Threads that can compute at once. */
  threads: number;
  /** A change is sized for records that have not come yet. */
  ahead: boolean;
}

/** Tells a scheduler the most replicas that each service could use, which only the live layer knows. */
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

/** The share of its time that a worker spends computing, at the pace the workflow really has. */
function busyShare(stages: Stage[], worker: number): number {
  return stages
    .filter(({ pool }) => pool.includes(worker))
    .reduce(
      (sum, { service, pool }) => sum + (service.throughput * (service.cost?.cpuMs ?? 0)) / 1000 / hostsOf(pool).length,
      0,
    );
}
