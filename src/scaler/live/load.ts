/**
 * The measured load of a live workflow, and its translation into the model that a scheduler is given. The load keeps
 * computing apart from waiting, which placement needs and a scheduler does not.
 */

import type { HotKey, ServiceShape, TopKey } from '../../runtime/public/scaling.js';
import type { Model, ServiceModel, Site } from '../../workflow/scheduler-contract.js';
import type { ObjectiveSpec, SchedulingSpec } from '../../workflow/spec.js';
import { clamp, replicaSite } from '../capacity.js';
import type { Cost } from '../meters.js';
import { replicaRange } from './layouts.js';

export interface Load {
  /** Records a second that would reach it if nothing upstream held them back. */
  rate: number;
  /** Records a second that it does take. */
  throughput: number;
  /** Records on their way to it, those in flight included. */
  backlog: number;
  /** Left out until a record has passed this version of the code. */
  cost?: Cost;
}

export interface ServiceLoad extends ServiceShape, Load {
  /** Records out for each record in. */
  selectivity: number;
  keys: number;
  topKey?: TopKey;
  hotKey?: HotKey;
  /** From the search for a limit outside: the most replicas that it may keep, and that it may grow to. */
  ceiling?: number;
  growthStop?: number;
  /** The size of a record of its output. */
  recordBytes: number;
}

export interface WorkflowLoad {
  /** Milliseconds on any clock that only rises. */
  at: number;
  maxWorkers: number;
  /** `rate` is of the records that each gives after decoding. */
  sources: { name: string; rate: number; recordBytes: number }[];
  /** Of all sources together. */
  decoding: Load;
  /** In topological order. */
  services: ServiceLoad[];
}

/** A backlog should be gone in about this long. */
export const DRAIN_SECONDS = 5;
const MB = 1e6;
/** State is not weighed, since that would mean packing it. */
const BYTES_PER_KEY = 250;

/** With no `named` sites, this machine is the only one. */
export function modelOf({ at, sources, services }: WorkflowLoad, scheduling: SchedulingSpec, named: Site[]): Model {
  const { policy, budget, objective } = scheduling;
  const sites = named.length > 0 ? named : [replicaSite('local')];
  return {
    at,
    sites,
    sources: sources.map(({ name, rate, recordBytes }) => ({
      name,
      rate,
      site: sites[0].name,
      unitMB: recordBytes / MB,
    })),
    services: services.map(serviceOf),
    policy,
    ...(budget !== undefined && { budget }),
    drainSeconds: drainSecondsFor(objective),
    wholeUnits: false,
    noisy: true,
    federated: named.length > 0,
  };
}

export function drainSecondsFor(objective: ObjectiveSpec | undefined): number {
  return clamp((objective?.lag ?? Infinity) / 1000, 1, DRAIN_SECONDS);
}

function serviceOf(service: ServiceLoad): ServiceModel {
  const { name, from, shares, cost, rate, throughput, backlog, site } = service;
  return {
    name,
    from: from.map((node) => ({ node, share: shares?.get(node) ?? 1 })),
    ...(cost && { mi: cost.cpuMs + cost.waitMs }),
    gamma: service.selectivity,
    unitMB: service.recordBytes / MB,
    rate,
    throughput,
    backlog,
    concurrency: Math.max(1, service.concurrency),
    ...(site !== undefined && { site }),
    ...replicaRange(service),
    ...(service.keyed && { stateMB: (service.keys * BYTES_PER_KEY) / MB }),
  };
}
