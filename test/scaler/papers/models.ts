import { builtInScheduler } from '../../../src/scaler/schedulers/built-in.js';
import type { Allocation, Model, ServiceModel, Site } from '../../../src/workflow/scheduler-contract.js';

export const PAPERS = ['baseline', 'fair-share', 'genetic', 'threshold'];
export const open = (name: string, params = {}, seed = 1) => builtInScheduler(name, { params, seed });

export const service = (name: string, fields: Partial<ServiceModel> = {}): ServiceModel => ({
  name,
  from: [{ node: 'in', share: 1 }],
  ...{ mi: 1000, gamma: 1, unitMB: 1, rate: 1, throughput: 1, backlog: 0, concurrency: 1, min: 1, max: Infinity },
  ...fields,
});

export const after = (...nodes: string[]) => nodes.map((node) => ({ node, share: 1 }));

/** At 1000 MI the offers give 1, 2, 4, 8 and 16 units. */
export const cloud = (name: string, fields: Partial<Site> = {}): Site => ({
  name,
  egressCentsPerMB: 0.5,
  offers: Object.entries({ xs: [1, 2], s: [2, 3], m: [4, 4], l: [8, 9], xl: [16, 20] }).map(
    ([name, [units, cents]]) => ({
      name,
      mips: units * 1000,
      centsPerSecond: cents,
      bootSeconds: 30,
    }),
  ),
  ...fields,
});

export const replicas = (name: string, fields: Partial<Site> = {}, centsPerSecond = 0, bootSeconds = 0): Site => ({
  name,
  egressCentsPerMB: 0,
  offers: [{ name: 'replica', mips: 1000, centsPerSecond, bootSeconds }],
  ...fields,
});

export function problem(services: ServiceModel[], fields: Partial<Model> = {}): Model {
  const sites = fields.sites ?? [cloud('a'), cloud('b')];
  const sources = [{ name: 'in', rate: services[0]?.rate ?? 1, site: sites[0].name, unitMB: 1 }];
  const kind = { wholeUnits: true, noisy: false, federated: false };
  return { at: 0, sites, sources, services, policy: 'cost', drainSeconds: 5, ...kind, ...fields };
}

export const live = (services: ServiceModel[], fields: Partial<Model> = {}) =>
  problem(services, { sites: [replicas('local')], wholeUnits: false, noisy: true, ...fields });

export const federated = (services: ServiceModel[], fields: Partial<Model> = {}) =>
  live(services, { sites: [replicas('local', { slots: 3 }), replicas('far', {}, 1, 5)], federated: true, ...fields });

export const at = (site: string, ...offers: string[]) => offers.map((offer) => ({ site, offer }));
export const pool = (size: number, site = 'local') => at(site, ...Array(size).fill('replica'));
export const offersOf = (decision: { allocation: Allocation } | undefined, name = 'x') =>
  decision?.allocation[name].map(({ offer }) => offer);
