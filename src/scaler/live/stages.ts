/** How many threads and replicas each stage would keep busy, and how many it could use at all. */

import { KEY_GROUPS } from '../../base/key-groups.js';
import type { Layout } from '../../runtime/public/scaling.js';
import type { Allocation, Model } from '../../workflow/scheduler-contract.js';
import { clamp, resourcesOf, sumOf } from '../capacity.js';
import { withMaxima } from '../constraints.js';
import { DRAIN_SECONDS, replicasBeside, type ServiceLoad, type WorkflowLoad } from './load.js';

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

export interface Stage extends ServiceLoad {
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
  /** The most replicas that its keys and any limit outside leave it a use for. */
  usable: number;
}

export function stagesOf({ decoding, services }: WorkflowLoad, layout: Layout, maxWorkers: number): Stage[] {
  const stateless = {
    name: DECODING,
    from: [],
    keyed: false,
    concurrency: 0,
    codeRevision: 0,
    min: 1,
    max: KEY_GROUPS,
  };
  const stages = [
    stageOf({ ...decoding, ...stateless, selectivity: 1, keys: 0, recordBytes: 0 }, layout.decoders),
    ...services.map((service) => stageOf(service, poolOf(layout, service.name))),
  ];
  // A workflow advances at its slowest stage, so no stage is sized for more than the others can pass.
  const excess = Math.max(
    1,
    sumOf(stages, ({ cpu }) => cpu) / maxWorkers,
    sumOf(stages, ({ cpu, movable, min }) => (!movable && min === 1 ? cpu : 0)),
    ...stages.map(({ cpu, waiting, usable }) => Math.max(cpu, waiting) / usable),
  );
  return stages.map((it) => ({ ...it, heldBack: excess > 1, cpu: it.cpu / excess, waiting: it.waiting / excess }));
}

function stageOf(service: ServiceLoad, pool: number[]): Stage {
  const { rate, backlog, concurrency, selectivity, keyed, keys, hotKey, min, max, ceiling = Infinity } = service;
  const { cpuMs, waitMs } = service.cost ?? { cpuMs: 0, waitMs: 0 };
  const callMs = waitMs * concurrency;
  const inFlight = (rate * (cpuMs + callMs)) / 1000;
  const perMs = (rate + Math.max(0, backlog - inFlight) / DRAIN_SECONDS) / 1000;
  const byKeys = Math.min(keyed && keys > 0 ? keys : max, hotKey ? replicasBeside(hotKey) : max);
  return {
    ...service,
    pool,
    unmeasured: !service.cost && perMs > 0,
    movable: cpuMs >= WORTH_CROSSING * CROSSING_MS * (1 + selectivity),
    waits: service.cost ? callMs >= SHORTEST_WAIT_MS : concurrency > 0,
    heldBack: false,
    cpu: perMs * cpuMs,
    waiting: callMs >= SHORTEST_WAIT_MS ? perMs * (waitMs + cpuMs / concurrency) : 0,
    usable: clamp(Math.min(byKeys, ceiling), min, max),
  };
}

/** How many workers the load could use, were there no limit. */
export function workersWanted({ services, decoding }: WorkflowLoad): number {
  const stages = services.map((service) => stageOf(service, []));
  const spread = sumOf(stages, ({ cpu, movable, usable }) => Math.min(cpu, movable ? usable : 1));
  return Math.ceil((spread + (decoding.rate * (decoding.cost?.cpuMs ?? 0)) / 1000) / AIM_AT);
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
  return withMaxima(model, ({ name }) => {
    const stage = stages.find((it) => it.name === name) as Stage;
    const size = resourcesOf(held, name).length;
    return Math.min(ceilingOf(stage, stages, bounds), Math.max(size, worthGrowingTo(stage, stages, bounds)));
  });
}

/** A larger pool is cut down to this. */
function ceilingOf(stage: Stage, stages: Stage[], { threads }: Bounds): number {
  const { waits, hotKey, usable, ceiling = Infinity, cost, throughput, heldBack, cpu, waiting } = stage;
  const most = Math.min(waits ? Infinity : threads, hotKey ? usable : Infinity, ceiling);
  const besideLimit = stages.some((other) => other !== stage && other.ceiling !== undefined);
  if (!(waits && cost && heldBack && besideLimit)) return most;
  // It grew for records that a neighbour's limit outside will not let through.
  const busy = Math.max(cpu + waiting, (throughput * cost.waitMs) / 1000);
  return Math.min(most, Math.ceil((SPARE * busy) / AIM_AT));
}

/** Growth stops here, though a pool that is already larger need not shrink. */
function worthGrowingTo(stage: Stage, stages: Stage[], { threads, ahead }: Bounds): number {
  const { cost, backlog, concurrency, growthStop = Infinity, waits, movable, heldBack, cpu, waiting } = stage;
  const limits = [stage.usable];
  if (!waits && cost && !movable) limits.push(1);
  if (heldBack) limits.push(Math.ceil((cpu + waiting) / AIM_AT));
  if (!ahead) limits.push(Math.ceil(backlog));
  if (!ahead && waits) {
    const forComputing = movable ? Math.min(threads, Math.ceil(cpu / AIM_AT)) : 1;
    const forWaiting = isCrowded(stage, stages) ? 0 : Math.min(Math.ceil(backlog / concurrency), growthStop);
    limits.push(Math.max(forComputing, forWaiting));
  }
  return Math.min(...limits);
}

/** Calls look slow on a thread that has no time for them, and more replicas would make them look slower still. */
export function isCrowded(stage: Stage, stages: Stage[]): boolean {
  const busyShare = (worker: number): number =>
    sumOf(stages, (it) => (it.pool.includes(worker) ? threadsBusy(it) / hostsOf(it.pool).length : 0));
  return stage.pool.every((worker) => busyShare(worker) > GROW_ABOVE);
}

/** How many threads it keeps computing, at the pace that the workflow really has. */
export function threadsBusy({ throughput, cost }: WorkflowLoad['decoding']): number {
  return (throughput * (cost?.cpuMs ?? 0)) / 1000;
}

export function poolOf(layout: Layout | undefined, name: string): number[] {
  return layout && Object.hasOwn(layout.pools, name) ? layout.pools[name] : [];
}

export function hostsOf(pool: number[]): number[] {
  return [...new Set(pool)];
}
