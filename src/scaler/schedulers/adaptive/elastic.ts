/** Scaling on measurements: every pool is sized in one step from rate, cost and backlog, inside its dead zone. */

import { counted, figure } from '../../../base/quantities.js';
import type {
  Allocation,
  Decision,
  Model,
  Offer,
  Resource,
  ServiceModel,
  Site,
} from '../../../workflow/scheduler-contract.js';
import { capacityOf, differ, least, offerOf, resourcesOf, TOLERANCE, unitsOf } from '../../capacity.js';
import { fitLimits, inOrderOfPreference, nextResource } from '../../constraints.js';
import { DeadZone, demandsOf, type Target } from './dead-zone.js';

/** It remembers each pool's past, so every workflow needs its own. */
export function elastic(): (model: Model, current: Allocation) => Decision | undefined {
  let zones = new Map<string, DeadZone>();
  return (model, current) => {
    zones = new Map(model.services.map(({ name }) => [name, zones.get(name) ?? new DeadZone()]));
    const zoneOf = ({ name }: ServiceModel): DeadZone => zones.get(name) as DeadZone;
    const targets = demandsOf(model, current).map((demand) => zoneOf(demand.service).targetOf(model, demand));
    const { allocation } = new Pools(model, current, targets);
    const changed: Allocation = {};
    const clauses: string[] = [];
    for (const service of model.services) {
      const [before, after] = [resourcesOf(current, service.name), allocation[service.name]];
      if (!differ({ pool: before }, { pool: after })) continue;
      zoneOf(service).resized(after.length < before.length);
      changed[service.name] = after;
      clauses.push(describeResize(model, service, before, after));
    }
    return clauses.length > 0 ? { allocation: changed, reason: sentence(clauses) } : undefined;
  };
}

/** Turns the capacity that each pool should have into resources, within pins, slots and the budget. */
class Pools {
  readonly allocation: Allocation;

  constructor(
    private readonly model: Model,
    current: Allocation,
    private readonly targets: Target[],
  ) {
    this.allocation = { ...current };
    for (const target of targets) this.shrink(target);
    // Slots and budgets can be lowered under a running workflow.
    const release = (sites: Site[]): boolean => sites.some(({ name }) => this.release(targets, name, 0));
    fitLimits(model, this.allocation, release);
    this.grow();
    fitLimits(model, this.allocation, release);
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

  /** One resource at a time to the pool that is worst off, so that scarce slots are shared. */
  private grow(): void {
    let short = this.targets.filter((target) => this.isShort(target));
    while (short.length > 0) {
      const target = least(short, (it) => this.coverage(it));
      const added = this.add(target) || (this.coverage(target) < 1 && this.borrow(target));
      if (!added || !this.isShort(target)) short = short.filter((other) => other !== target);
    }
  }

  private isShort({ service, growTo, useful = Infinity }: Target): boolean {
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
      this.allocation[service.name].findLastIndex((resource) => resource.site === site);
    const donors = among.filter((target) => there(target) >= 0 && this.coverage(target, 1) >= floor);
    if (donors.length === 0) return false;
    const donor = least(donors, (it) => -this.coverage(it, 1));
    this.allocation[donor.service.name] = this.allocation[donor.service.name].toSpliced(there(donor), 1);
    return true;
  }
}

const MOST_CLAUSES = 4;

function sentence(clauses: string[]): string {
  const rest = clauses.length - MOST_CLAUSES;
  return `${[...clauses.slice(0, MOST_CLAUSES), ...(rest > 0 ? [`and ${counted(rest, 'more pool')}`] : [])].join('; ')}.`;
}

/** One clause that says what happens to a pool, and on what evidence. */
function describeResize(model: Model, service: ServiceModel, before: Resource[], after: Resource[]): string {
  const { name, rate, mi, backlog, concurrency } = service;
  let change = `${after.length > before.length ? 'grows' : 'shrinks'} from ${before.length} to ${after.length}`;
  if (before.length === 0) change = `starts with ${after.length}`;
  else if (before.length === after.length) change = `moves its ${after.length}`;
  const sites = [...new Set(after.map(({ site }) => site))];
  const place = model.sites.length > 1 && sites.length > 0 ? ` at ${sites.join(', ')}` : '';
  if (mi === undefined) return `${name} ${change}${place} until its cost is measured`;
  const load = model.wholeUnits
    ? `${figure(rate)} MB/s at ${figure(mi)} MI/MB`
    : `${figure(rate)} records/s at ${figure(mi * Math.max(1, concurrency))} ms each`;
  return `${name} ${change}${place} for ${load} with ${Math.round(backlog)} waiting`;
}
