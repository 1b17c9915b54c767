/** How many threads and replicas each stage would keep busy, and how many it could use at all. */
import type { Layout } from '../../runtime/public/scaling.js';
import { AIM_AT } from './damper.js';
import { replicasBeside } from './hot-keys.js';
import { clamp, poolOf, replicaRange } from './layouts.js';
import type { ServiceLoad, WorkflowLoad } from './load.js';

/** A backlog should be gone in about this long. */
export const DRAIN_SECONDS = 5;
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
