/** What a live workflow measures, in the terms of the scheduler contract. */
import type { ObjectiveSpec, SchedulingSpec } from '../../workflow/spec.js';
import type { Model, ServiceModel, Site } from '../contract.js';
import { DRAIN_SECONDS } from './demand.js';
import { clamp, replicaRange } from './layouts.js';
import type { ServiceLoad, WorkflowLoad } from './load.js';

export const REPLICA = 'replica';
const LOCAL: Site = {
  name: 'local',
  offers: [{ name: REPLICA, mips: 1000, centsPerSecond: 0, bootSeconds: 0 }],
  egressCentsPerMB: 0,
};
const MB = 1e6;
/** State is not weighed, since that would mean packing it. */
const BYTES_PER_KEY = 250;

/** With no `named` sites, this machine is the only one. */
export function modelOf({ at, sources, services }: WorkflowLoad, scheduling: SchedulingSpec, named: Site[]): Model {
  const { policy, budget, objective } = scheduling;
  const sites = named.length > 0 ? named : [structuredClone(LOCAL)];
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
