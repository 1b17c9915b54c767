/** What a live workflow measures, in the terms of the scheduler contract. */
import type { Model, ServiceModel, Site } from '../contract.js';
import { DRAIN_SECONDS } from './demand.js';
import { replicaRange } from './layouts.js';
import type { ServiceLoad, WorkflowLoad } from './load.js';

export const REPLICA = 'replica';
export const LOCAL: Site = {
  name: 'local',
  offers: [{ name: REPLICA, mips: 1000, centsPerSecond: 0, bootSeconds: 0 }],
  egressCentsPerMB: 0,
};
const MB = 1e6;
/** State is not weighed, since that would mean packing it. */
const BYTES_PER_KEY = 250;

export function modelOf({ at, sources, services }: WorkflowLoad): Model {
  return {
    at,
    sites: [LOCAL],
    sources: sources.map(({ name, rate, recordBytes }) => ({ name, rate, site: LOCAL.name, unitMB: recordBytes / MB })),
    services: services.map(serviceOf),
    policy: 'burst',
    drainSeconds: DRAIN_SECONDS,
    wholeUnits: false,
    noisy: true,
    federated: false,
  };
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
