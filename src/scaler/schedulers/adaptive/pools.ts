/** Turns the capacity that each pool should have into resources, within pins, slots and the budget. */
import { capacityOf, costOf, offerOf, resourcesOf, unitsOf } from '../../capacity.js';
import type { Allocation, Model, Offer, ServiceModel, Site } from '../../contract.js';
import { freeSlots, inOrderOfPreference, nextResource } from '../../site-policy.js';

const TOLERANCE = 1e-9;

/** Capacities are units a second. */
export interface Target {
  service: ServiceModel;
  /** It grows until it has this capacity, or `useful` resources. */
  growTo: number;
  useful: number;
  /** It releases what it can without falling below this. `undefined` keeps all. */
  shrinkTo: number | undefined;
  /** What it must keep even when another pool is short. */
  need: number;
}

export class Pools {
  readonly allocation: Allocation;

  constructor(
    private readonly model: Model,
    current: Allocation,
    private readonly targets: Target[],
  ) {
    this.allocation = { ...current };
    for (const target of targets) this.shrink(target);
    this.fitLimits();
    this.grow();
    this.fitLimits();
  }

  private shrink({ service, shrinkTo }: Target): void {
    const { model } = this;
    const allowed = resourcesOf(this.allocation, service.name).filter(
      (resource) => offerOf(model, resource) && resource.site === (service.site ?? resource.site),
    );
    const pool = inOrderOfPreference(model, allowed).slice(0, service.max);
    while (shrinkTo !== undefined && pool.length > service.min) {
      if (capacityOf(model, service, pool.slice(0, -1)) < shrinkTo - TOLERANCE) break;
      pool.pop();
    }
    this.allocation[service.name] = pool;
  }

  /** Slots and budgets can be lowered under a running workflow. */
  private fitLimits(): void {
    const { model, allocation } = this;
    for (const site of model.sites) {
      while (freeSlots(site, allocation) < 0 && this.release(this.targets, site.name, 0));
    }
    const paid = model.sites.filter(({ offers }) => offers.some(({ centsPerSecond }) => centsPerSecond > 0));
    while (model.budget !== undefined && costOf(model, allocation).centsPerSecond > model.budget) {
      if (!paid.some(({ name }) => this.release(this.targets, name, 0))) break;
    }
  }

  /** One resource at a time to the pool that is worst off, so that scarce slots are shared. */
  private grow(): void {
    let short = this.targets.filter((target) => this.isShort(target));
    while (short.length > 0) {
      const target = short.reduce((a, b) => (this.coverage(b) < this.coverage(a) ? b : a));
      const added = this.add(target) || (this.coverage(target) < 1 && this.borrow(target));
      if (!added || !this.isShort(target)) short = short.filter((other) => other !== target);
    }
  }

  private isShort({ service, growTo, useful }: Target): boolean {
    const pool = this.allocation[service.name];
    if (pool.length < service.min) return true;
    return pool.length < Math.min(useful, service.max) && capacityOf(this.model, service, pool) < growTo - TOLERANCE;
  }

  /** Capacity over need, with its last resource or without. */
  private coverage({ service, need }: Target, without = 0): number {
    const pool = this.allocation[service.name].slice(0, without ? -without : undefined);
    if (pool.length < service.min) return -1;
    return need > 0 ? capacityOf(this.model, service, pool) / need : Infinity;
  }

  private add({ service, growTo }: Target): boolean {
    const { model, allocation } = this;
    const pool = allocation[service.name];
    const missing = Math.max(TOLERANCE, growTo - capacityOf(model, service, pool) || 0);
    const price = (offer: Offer): number => offer.centsPerSecond / Math.min(missing, unitsOf(model, service, offer));
    const best = ({ name, offers }: Site): Offer[] =>
      model.federated || name === (pool[0]?.site ?? name)
        ? offers
            .filter((offer) => unitsOf(model, service, offer) > 0)
            .sort((a, b) => price(a) - price(b))
            .slice(0, 1)
        : [];
    const resource = nextResource(model, allocation, service, best);
    if (resource) allocation[service.name] = [...pool, resource];
    return resource !== undefined;
  }

  /** Takes a slot that another pool holds only as room to spare. A pool below its minimum may take more than that. */
  private borrow(target: Target): boolean {
    const others = this.targets.filter((other) => other !== target);
    const floor = this.coverage(target) < 0 ? 0 : 1;
    for (const { name } of this.model.sites) {
      const before = { ...this.allocation };
      if (this.release(others, name, floor) && this.add(target)) return true;
      Object.assign(this.allocation, before);
    }
    return false;
  }

  /** Releases one resource at a site, from the pool that misses it least, if that stays covered to `floor`. */
  private release(among: Target[], site: string, floor: number): boolean {
    const there = ({ service }: Target): number =>
      this.allocation[service.name].map((resource) => resource.site).lastIndexOf(site);
    const donors = among.filter((target) => there(target) >= 0 && this.coverage(target, 1) >= floor);
    if (donors.length === 0) return false;
    const donor = donors.reduce((a, b) => (this.coverage(b, 1) > this.coverage(a, 1) ? b : a));
    const index = there(donor);
    this.allocation[donor.service.name] = this.allocation[donor.service.name].filter((_, i) => i !== index);
    return true;
  }
}
