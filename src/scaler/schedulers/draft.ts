/** An allocation being revised. It keeps to pins, pool limits, slots and the budget, whatever a scheduler prefers. */
import { capacityOf, costOf, isExact, offerOf, resourcesOf, unitsOf } from '../capacity.js';
import type { Allocation, Model, Offer, Resource, ServiceModel, Site } from '../contract.js';
import { freeSlots, inOrderOfPreference, nextResource } from '../site-policy.js';
import { demandOf, least, reserveOf, strongest, usableOffers, usableSites } from './demand.js';

export interface Purchase {
  model: Model;
  service: ServiceModel;
  site: Site;
  /** Never empty, and weakest first. */
  offers: Offer[];
  /** Units a second. */
  missing: number;
}

/** All that tells one of the papers' schedulers from another when it buys. */
export interface Taste {
  offer(purchase: Purchase): Offer;
  /** For a service that has no site yet. Left out: the first that has room. */
  site?(draft: Draft, service: ServiceModel, sites: Site[]): Site;
}

export const fewestOf = ({ min }: ServiceModel): number => Math.max(1, min);

export class Draft {
  readonly allocation: Allocation = {};

  /** Resources that the model no longer allows, or that give no unit, are dropped. */
  constructor(
    readonly model: Model,
    current: Allocation,
    private readonly taste: Taste,
  ) {
    for (const service of model.services) {
      const allowed = resourcesOf(current, service.name).filter(
        (it) => (service.site ?? it.site) === it.site && capacityOf(model, service, [it]) > 0,
      );
      const pool = model.federated
        ? inOrderOfPreference(model, allowed)
        : allowed.filter(({ site }) => site === allowed[0].site);
      this.allocation[service.name] = pool.slice(0, service.max);
    }
  }

  poolOf({ name }: ServiceModel): Resource[] {
    return this.allocation[name];
  }

  missing(service: ServiceModel): number {
    return demandOf(this.model, service) - capacityOf(this.model, service, this.poolOf(service));
  }

  /** Adds one resource, unless a limit forbids it. */
  buy(service: ServiceModel): boolean {
    const { model, allocation } = this;
    const pool = this.poolOf(service);
    if (pool.length >= service.max) return false;
    const usable = usableSites(model, service);
    const sites = model.federated ? usable : [this.siteFor(service, usable)];
    const among = (site: Site): Offer[] => (sites.includes(site) ? [this.offerAt(service, site)] : []);
    // An exact plan that is over budget is refused for that, which says more than that it is short.
    const resource = nextResource(isExact(model) ? { ...model, budget: undefined } : model, allocation, service, among);
    if (resource) pool.push(resource);
    return resource !== undefined;
  }

  /** Releases what is wholly spare: the dearest first, or in a federation what the policy likes least. */
  releaseSpare(service: ServiceModel): void {
    const { model } = this;
    // A version that has not been measured keeps the pool that it inherited.
    if (service.mi === undefined) return;
    const pool = this.poolOf(service);
    const price = (resource: Resource): number => offerOf(model, resource)?.centsPerSecond ?? 0;
    const order = [...pool].reverse();
    if (!model.federated) order.sort((a, b) => price(b) - price(a));
    for (const resource of order) {
      if (pool.length <= fewestOf(service)) return;
      const at = pool.lastIndexOf(resource);
      const rest = pool.filter((_, index) => index !== at);
      if (capacityOf(model, service, rest) >= reserveOf(model, service)) pool.splice(at, 1);
    }
  }

  /** Sheds what no longer fits the slots or the budget, and gives each service its fewest, at others' expense. */
  meetLimits(): void {
    const { model, allocation } = this;
    for (const site of model.sites) while (freeSlots(site, allocation) < 0 && this.shed([site]));
    while (this.overBudget() && this.shed(model.sites.filter(({ offers }) => offers.some((it) => it.centsPerSecond))));
    for (const service of pinnedFirst(model.services)) {
      const pool = this.poolOf(service);
      while (pool.length < fewestOf(service)) {
        const sites = usableSites(model, service).filter(
          ({ name }) => model.federated || (pool[0]?.site ?? name) === name,
        );
        if (!this.buy(service) && !this.shed(sites)) break;
      }
    }
  }

  private overBudget(): boolean {
    const { model } = this;
    return (
      !isExact(model) && model.budget !== undefined && costOf(model, this.allocation).centsPerSecond > model.budget
    );
  }

  /** Takes one resource at these sites from the largest pool that may give one. */
  private shed(sites: Site[]): boolean {
    const there = (resource: Resource): boolean => sites.some(({ name }) => name === resource.site);
    const givers = this.model.services.filter(
      (service) => this.poolOf(service).length > fewestOf(service) && this.poolOf(service).some(there),
    );
    if (givers.length === 0) return false;
    const pool = this.poolOf(least(givers, (service) => -this.poolOf(service).length));
    pool.splice(pool.map(there).lastIndexOf(true), 1);
    return true;
  }

  private roomAt(service: ServiceModel, site: Site): number {
    return Math.min(service.max - this.poolOf(service).length, freeSlots(site, this.allocation));
  }

  private siteFor(service: ServiceModel, usable: Site[]): Site {
    const settled = usable.find(({ name }) => name === this.poolOf(service)[0]?.site);
    if (settled) return settled;
    const open = usable.filter((site) => this.roomAt(service, site) >= fewestOf(service));
    const ample = open.filter(
      (site) =>
        this.roomAt(service, site) * unitsOf(this.model, service, strongest(site.offers)) >= this.missing(service),
    );
    const sites = [ample, open].find(({ length }) => length > 0) ?? usable;
    return this.taste.site?.(this, service, sites) ?? sites[0];
  }

  /** Where room is short, an offer too weak to meet the need within it is passed over. */
  private offerAt(service: ServiceModel, site: Site): Offer {
    const { model } = this;
    const usable = usableOffers(model, service, site);
    const missing = this.missing(service);
    const later = this.roomAt(service, site) - 1;
    const rest = later > 0 ? later * unitsOf(model, service, strongest(usable)) : 0;
    const enough = usable.filter((offer) => unitsOf(model, service, offer) + rest >= missing);
    return this.taste.offer({
      model,
      service,
      site,
      missing,
      offers: enough.length > 0 ? enough : [strongest(usable)],
    });
  }
}

/** A pinned service has nowhere else to go, so it chooses first. */
export function pinnedFirst(services: ServiceModel[]): ServiceModel[] {
  return [...services.filter(({ site }) => site !== undefined), ...services.filter(({ site }) => site === undefined)];
}
