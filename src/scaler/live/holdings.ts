/** The replicas that a workflow holds, where, and from when each of them counts. */
import { costOf, offerOf, resourcesOf } from '../capacity.js';
import type { Allocation, Model, Resource, Site } from '../contract.js';
import { freeSlots, inOrderOfPreference, nextResource, withOneFewer } from '../site-policy.js';
import { REPLICA } from './model.js';

interface Holding extends Resource {
  readyAt: number;
}

export class Holdings {
  private pools = new Map<string, Holding[]>();

  get allocation(): Allocation {
    const plain = (pool: Holding[]): Resource[] => pool.map(({ site, offer }) => ({ site, offer }));
    return Object.fromEntries([...this.pools].map(([name, pool]) => [name, plain(pool)]));
  }

  ready(service: string, at: number): number {
    return this.pools.get(service)?.filter(({ readyAt }) => readyAt <= at).length ?? 0;
  }

  /** Of equal replicas, those still booting are given up first. A pool's first ones are waited for by its deployment. */
  adopt(model: Model, allocation: Allocation): void {
    const pools = model.services.map(({ name }): [string, Holding[]] => {
      const old = [...(this.pools.get(name) ?? [])].sort((a, b) => a.readyAt - b.readyAt);
      const deployed = old.length > 0;
      const pool = resourcesOf(allocation, name).map((resource) => {
        const kept = old.findIndex(({ site }) => site === resource.site);
        const bootMs = deployed ? 1000 * (offerOf(model, resource)?.bootSeconds ?? 0) : 0;
        return kept >= 0 ? old.splice(kept, 1)[0] : { ...resource, readyAt: model.at + bootMs };
      });
      return [name, pool];
    });
    this.pools = new Map(pools);
  }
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

  const release = (site: Site): boolean => {
    const fewer = withOneFewer(model, allocation, site);
    Object.assign(allocation, fewer);
    return fewer !== undefined;
  };
  for (const site of model.sites) {
    while (freeSlots(site, allocation) < 0 && release(site));
  }
  const overBudget = (): boolean => costOf(model, allocation).centsPerSecond > (model.budget ?? Infinity);
  const priced = model.sites.filter(({ offers }) => offers[0].centsPerSecond > 0);
  for (const site of priced.sort((a, b) => b.offers[0].centsPerSecond - a.offers[0].centsPerSecond)) {
    while (overBudget() && release(site));
  }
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
