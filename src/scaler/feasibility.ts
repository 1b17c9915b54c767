/** Judges a scheduler's answer, which may come from a user's module and so be anything. */
import { capacityOf, costOf, isExact, needOf, offerOf, resourcesOf, siteOf } from './capacity.js';
import type { Allocation, Model, Resource, ServiceModel } from './contract.js';
import { freeSlots } from './site-policy.js';

const TOLERANCE = 1e-9;

/** The first reason why the allocation cannot be used, if there is one. */
export function faultOf(model: Model, allocation: Allocation): string | undefined {
  if (typeof allocation !== 'object' || allocation === null || Array.isArray(allocation)) {
    return 'the allocation is not an object with a list of resources for each service';
  }
  const stranger = Object.keys(allocation).find((name) => !model.services.some((service) => service.name === name));
  if (stranger !== undefined) return `there is no service "${stranger}"`;
  for (const service of model.services) {
    const fault = poolFault(model, service, resourcesOf(allocation, service.name));
    if (fault) return `"${service.name}" ${fault}`;
  }
  for (const site of model.sites) {
    const excess = -freeSlots(site, allocation);
    if (excess > 0) return `site "${site.name}" has room for ${site.slots}, and the plan puts ${excess} more there`;
  }
  if (model.budget === undefined) return undefined;
  const { centsPerSecond } = costOf(model, allocation);
  if (centsPerSecond <= model.budget + TOLERANCE) return undefined;
  return `the plan costs ${rounded(centsPerSecond)} cents a second, over the budget of ${model.budget}`;
}

function poolFault(model: Model, service: ServiceModel, pool: Resource[]): string | undefined {
  if (!Array.isArray(pool)) return 'is not given a list of resources';
  for (const resource of pool) {
    if (typeof resource?.site !== 'string' || typeof resource.offer !== 'string') {
      return 'has a resource that is not { site, offer }';
    }
    const { site, offer } = resource;
    if (!siteOf(model, site)) return `is put at "${site}", which is not a site`;
    if (!offerOf(model, resource)) return `is given "${offer}", which "${site}" does not offer`;
    if ((service.site ?? site) !== site) return `is pinned to "${service.site}", but is put at "${site}"`;
    if (!model.federated && site !== pool[0].site) return `is split between "${pool[0].site}" and "${site}"`;
  }
  if (pool.length < service.min) return `must have at least ${service.min} resource(s), but has ${pool.length}`;
  if (pool.length > service.max) return `may have at most ${service.max} resource(s), but has ${pool.length}`;
  if (!isExact(model)) return undefined;
  const [need, capacity] = [needOf(model, service), capacityOf(model, service, pool)];
  if (capacity >= need - TOLERANCE) return undefined;
  return `needs ${rounded(need)} units a second, but its resources give ${rounded(capacity)}`;
}

const rounded = (value: number): number => Number(value.toPrecision(6));
