/**
 * The limits on an allocation: pins, pool sizes, slots and the budget. It judges a scheduler's answer against them,
 * brings a held allocation back within them, and picks the site of a federated pool's next resource.
 */

import type { Allocation, Model, Offer, Resource, ServiceModel, Site } from '../workflow/scheduler-contract.js';
import {
  capacityOf,
  clamp,
  costOf,
  isExact,
  needOf,
  offerOf,
  REPLICA,
  resourcesOf,
  siteOf,
  TOLERANCE,
} from './capacity.js';

/** The first reason why the allocation cannot be used, if there is one. A user's module may answer with anything. */
export function faultOf(model: Model, allocation: Allocation): string | undefined {
  if (typeof allocation !== 'object' || allocation === null || Array.isArray(allocation)) {
    return 'the allocation is not an object with a list of resources for each service';
  }
  const unknown = Object.keys(allocation).find((name) => !model.services.some((service) => service.name === name));
  if (unknown !== undefined) return `there is no service "${unknown}"`;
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

export function freeSlots(site: Site, allocation: Allocation): number {
  if (site.slots === undefined) return Infinity;
  const held = Object.values(allocation).reduce(
    (sum, pool) => sum + pool.filter((it) => it.site === site.name).length,
    0,
  );
  return site.slots - held;
}

/** Lower is better; later numbers break ties. */
function rank(model: Model, site: Site, offer: Offer): number[] {
  const price = offer.centsPerSecond / offer.mips;
  const pinnedThere = model.services.filter((service) => service.site === site.name).length;
  switch (model.policy) {
    case 'burst':
      return [offer.bootSeconds, price];
    case 'cost':
      return [price, offer.bootSeconds];
    case 'conserve':
      return [pinnedThere > 0 && site.slots !== undefined ? 1 : 0, 1 / (site.slots ?? Infinity), price];
    case 'resilience':
      return [site.failures ?? 0, offer.bootSeconds, price];
  }
}

function compare(a: number[], b: number[]): number {
  const at = a.findIndex((value, index) => value !== b[index]);
  return at < 0 ? 0 : a[at] - b[at];
}

/** The best resource that the pin, the free slots and the budget allow. `among` narrows each site's offers. */
export function nextResource(
  model: Model,
  allocation: Allocation,
  service: ServiceModel,
  among: (site: Site) => Offer[] = (site) => site.offers,
): Resource | undefined {
  const affordable = (resource: Resource): boolean => {
    if (model.budget === undefined) return true;
    const after = { ...allocation, [service.name]: [...resourcesOf(allocation, service.name), resource] };
    return costOf(model, after).centsPerSecond <= model.budget;
  };
  return model.sites
    .filter((site) => (service.site ?? site.name) === site.name && freeSlots(site, allocation) > 0)
    .flatMap((site) => among(site).map((offer) => ({ site, offer, rank: rank(model, site, offer) })))
    .sort((a, b) => compare(a.rank, b.rank))
    .map(({ site, offer }) => ({ site: site.name, offer: offer.name }))
    .find(affordable);
}

/** The pool in the order in which the policy would have bought it, so that it shrinks from its end. */
export function inOrderOfPreference(model: Model, pool: Resource[]): Resource[] {
  const rankOf = (resource: Resource): number[] => {
    const site = siteOf(model, resource.site);
    const offer = offerOf(model, resource);
    return site && offer ? rank(model, site, offer) : [Infinity];
  };
  return [...pool].sort((a, b) => compare(rankOf(a), rankOf(b)));
}

/** Releases the newest resource at these sites from the largest pool that is above its minimum. False if none is. */
export function releaseOne({ services }: Model, allocation: Allocation, sites: Site[], floor = 0): boolean {
  const isThere = (resource: Resource): boolean => sites.some(({ name }) => name === resource.site);
  const [largest] = services
    .map(({ name, min }) => ({ name, min, pool: resourcesOf(allocation, name) }))
    .filter(({ min, pool }) => pool.length > Math.max(floor, min) && pool.some(isThere))
    .sort((a, b) => b.pool.length - a.pool.length);
  if (largest) allocation[largest.name] = largest.pool.toSpliced(largest.pool.findLastIndex(isThere), 1);
  return largest !== undefined;
}

export function isOverBudget(model: Model, allocation: Allocation): boolean {
  return model.budget !== undefined && costOf(model, allocation).centsPerSecond > model.budget;
}

/** Calls `release` for one resource at a time, until the allocation fits the slots and the budget or no more can go. */
export function fitLimits(model: Model, allocation: Allocation, release: (sites: Site[]) => boolean): void {
  for (const site of model.sites) while (freeSlots(site, allocation) < 0 && release([site]));
  const paid = model.sites.filter(({ offers }) => offers.some(({ centsPerSecond }) => centsPerSecond > 0));
  while (isOverBudget(model, allocation) && release(paid));
}

/** The nearest allocation within the pins, ranges, slots and budget. A service's minimum comes before the last two. */
export function withinLimits(model: Model, wanted: Allocation): Allocation {
  const allocation: Allocation = Object.fromEntries(
    model.services.map(({ name, site, max }) => {
      const pool = resourcesOf(wanted, name).filter((it) => offerOf(model, it) && (site ?? it.site) === it.site);
      return [name, pool.length > max ? inOrderOfPreference(model, pool).slice(0, max) : pool];
    }),
  );
  for (const service of model.services) {
    const pool = allocation[service.name];
    const home = { site: service.site ?? model.sites[0].name, offer: REPLICA };
    while (pool.length < service.min) pool.push(nextResource(model, allocation, service) ?? home);
  }

  const dearestFirst = (a: Site, b: Site): number => b.offers[0].centsPerSecond - a.offers[0].centsPerSecond;
  fitLimits(model, allocation, (sites) =>
    sites.toSorted(dearestFirst).some((it) => releaseOne(model, allocation, [it])),
  );
  return allocation;
}

/** Makes room for minimums that the slots or the budget do not cover, so that no scheduler is blamed for them. */
export function admitting(model: Model, allocation: Allocation): Model {
  const sites = model.sites.map((site) => {
    const free = freeSlots(site, allocation);
    return free < 0 ? { ...site, slots: (site.slots as number) - free } : site;
  });
  if (model.budget === undefined) return { ...model, sites };
  return { ...model, sites, budget: Math.max(model.budget, costOf(model, allocation).centsPerSecond) };
}

/** The model with each pool's `max` lowered to what `mostOf` gives, though never below its `min`. */
export function withMaxima(model: Model, mostOf: (service: ServiceModel) => number): Model {
  return { ...model, services: model.services.map((it) => ({ ...it, max: clamp(mostOf(it), it.min, it.max) })) };
}
