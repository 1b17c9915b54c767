/** Where a federated pool gets its next resource, and which one it gives up first. */
import { costOf, offerOf, resourcesOf, siteOf } from './capacity.js';
import type { Allocation, Model, Offer, Resource, ServiceModel, Site } from './contract.js';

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

/** The allocation less the newest resource at the site of the largest pool that can spare one, if any can. */
export function withOneFewer({ services }: Model, allocation: Allocation, site: Site): Allocation | undefined {
  const isThere = (resource: Resource): boolean => resource.site === site.name;
  const [largest] = services
    .map(({ name, min }) => ({ name, min, pool: resourcesOf(allocation, name) }))
    .filter(({ min, pool }) => pool.length > min && pool.some(isThere))
    .sort((a, b) => b.pool.length - a.pool.length);
  return largest && { ...allocation, [largest.name]: largest.pool.toSpliced(largest.pool.findLastIndex(isThere), 1) };
}
