/**
 * What the papers' schedulers share: they release what is spare, then buy what is missing. A `Draft` is the allocation
 * that they revise. It keeps to pins, pool limits, slots and the budget, whatever a scheduler prefers.
 */

import { ContraflowError } from '../../base/errors.js';
import type {
  Allocation,
  Decision,
  Model,
  Offer,
  Resource,
  Scheduler,
  ServiceModel,
  Site,
} from '../../workflow/scheduler-contract.js';
import {
  capacityOf,
  differenceOf,
  isExact,
  least,
  needOf,
  offerOf,
  poolsOf,
  resourcesOf,
  TOLERANCE,
  unitsOf,
} from '../capacity.js';
import { fitLimits, freeSlots, inOrderOfPreference, nextResource, releaseOne } from '../constraints.js';

export interface Purchase {
  model: Model;
  service: ServiceModel;
  site: Site;
  /** Never empty, and weakest first. */
  offers: Offer[];
  /** Units a second. */
  missing: number;
}

/** All that tells one of the papers' schedulers from another when it resizes a pool. */
export interface SizingPolicy {
  offer(purchase: Purchase): Offer;
  /** For a service that has no site yet. Left out: the first that has room. */
  site?(draft: Draft, service: ServiceModel, sites: Site[]): Site;
  /** Left out: `releaseSpare`. */
  release?(draft: Draft, service: ServiceModel): void;
}

export const fewestOf = ({ min }: ServiceModel): number => Math.max(1, min);

export class Draft {
  readonly allocation: Allocation = {};

  /** Resources that the model no longer allows, or that give no unit, are dropped. */
  constructor(
    readonly model: Model,
    current: Allocation,
    private readonly policy: SizingPolicy,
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
    const resource = nextResource(this.limits, allocation, service, among);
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
    const shed = (sites: Site[]): boolean => releaseOne(model, allocation, sites, 1);
    fitLimits(this.limits, allocation, shed);
    for (const service of pinnedFirst(model.services)) {
      const pool = this.poolOf(service);
      while (pool.length < fewestOf(service)) {
        const sites = usableSites(model, service).filter(
          ({ name }) => model.federated || (pool[0]?.site ?? name) === name,
        );
        if (!this.buy(service) && !shed(sites)) break;
      }
    }
  }

  /** An exact plan that is over budget is refused for that, which says more than that it is short. */
  private get limits(): Model {
    return isExact(this.model) ? { ...this.model, budget: undefined } : this.model;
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
    return this.policy.site?.(this, service, sites) ?? sites[0];
  }

  /** Where room is short, an offer too weak to meet the need within it is passed over. */
  private offerAt(service: ServiceModel, site: Site): Offer {
    const { model } = this;
    const usable = usableOffers(model, service, site);
    const missing = this.missing(service);
    const later = this.roomAt(service, site) - 1;
    const rest = later > 0 ? later * unitsOf(model, service, strongest(usable)) : 0;
    const enough = usable.filter((offer) => unitsOf(model, service, offer) + rest >= missing);
    const offers = enough.length > 0 ? enough : [strongest(usable)];
    return this.policy.offer({ model, service, site, missing, offers });
  }
}

/** A pinned service has nowhere else to go, so it chooses first. */
function pinnedFirst(services: ServiceModel[]): ServiceModel[] {
  return [...services.filter(({ site }) => site !== undefined), ...services.filter(({ site }) => site === undefined)];
}

export function servicesNamed(model: Model, names: string[]): ServiceModel[] {
  return model.services.filter(({ name }) => names.includes(name));
}

/** Buys until every pool meets its demand. Pools take turns, so that scarce slots are shared. */
export function cover(draft: Draft): void {
  const services = pinnedFirst(draft.model.services);
  const grow = (service: ServiceModel): boolean => draft.missing(service) > 0 && draft.buy(service);
  // An exact plan fails if any pool is short, so the pinned take all that they need before the movable take a slot.
  if (isExact(draft.model)) for (const service of services) while (service.site !== undefined && grow(service));
  draft.meetLimits();
  for (let short = services; short.length > 0; ) short = short.filter(grow);
  if (!isExact(draft.model)) return;
  // A pool that is short with no room left starts again, with stronger offers or at another site.
  for (const service of services.filter((it) => draft.missing(it) > 0)) {
    draft.poolOf(service).length = 0;
    while (grow(service));
  }
  draft.meetLimits();
}

/** `why` ends the sentence that says what was bought and released. */
export function decisionOf({ allocation, model }: Draft, current: Allocation, why: string): Decision {
  const { bought, released } = differenceOf(poolsOf(model, current), allocation);
  if (bought.length + released.length === 0) return { allocation, reason: 'No pool needs to change, or can.' };
  const changed = [...new Set([...bought, ...released].map(({ service }) => service))];
  const actions = [bought.length > 0 && `adds ${bought.length}`, released.length > 0 && `releases ${released.length}`];
  const whom = changed.length > 3 ? `${changed.length} services` : changed.join(', ');
  return { allocation, reason: `It ${actions.filter(Boolean).join(' and ')} for ${whom}, ${why}.` };
}

/** Releases from the affected pools what is spare, and then buys what any pool is missing. */
export function resizing(policy: SizingPolicy, why: string): Respond {
  return (model, current, affected) => {
    const draft = new Draft(model, current, policy);
    for (const service of servicesNamed(model, affected)) {
      if (policy.release) policy.release(draft, service);
      else draft.releaseSpare(service);
    }
    cover(draft);
    return decisionOf(draft, current, why);
  };
}

export type Respond = (model: Model, current: Allocation, affected: string[]) => Decision;

/** A scheduler that answers at all four plug-in points alike. */
export function answering(respond: Respond): Scheduler {
  return {
    plan: (model) => respond(model, {}, []),
    rateChanged: respond,
    costChanged: respond,
    servicesAdded: respond,
  };
}

/** A measured pool grows to the first multiple of its rate and shrinks to the second, so jitter moves nothing. */
const GROW_TO = 1.1;
const SHRINK_TO = 1.25;
const LARGEST_POOL = 2000;

function withMargin(model: Model, service: ServiceModel, margin: number): number {
  if (!model.noisy) return needOf(model, service) - TOLERANCE;
  return needOf(model, service) * margin + service.backlog / model.drainSeconds;
}

/** Units a second below which a pool grows. */
export const demandOf = (model: Model, service: ServiceModel): number => withMargin(model, service, GROW_TO);
/** Units a second that a pool keeps when it shrinks. */
export const reserveOf = (model: Model, service: ServiceModel): number => withMargin(model, service, SHRINK_TO);

/** Those that give the service a unit, weakest first, and of equals the cheapest. */
export function usableOffers(model: Model, service: ServiceModel, site: Site): Offer[] {
  return site.offers
    .filter((offer) => unitsOf(model, service, offer) > 0)
    .sort((a, b) => a.mips - b.mips || a.centsPerSecond - b.centsPerSecond);
}

/** Where the service can run. Refuses one that can run nowhere. */
export function usableSites(model: Model, service: ServiceModel): Site[] {
  const allowed = model.sites.filter(({ name }) => (service.site ?? name) === name);
  const sites = allowed.filter((site) => site.offers.some((offer) => unitsOf(model, service, offer) > 0));
  if (sites.length === 0) {
    throw new ContraflowError('CHANGE_REFUSED', {
      message: `No offer${service.site ? ` at "${service.site}"` : ''} gives "${service.name}" a unit: it costs ${service.mi} MI`,
      hint: 'Add an offer with at least that many MIPS.',
    });
  }
  const most = Math.max(...sites.flatMap(({ offers }) => offers.map((offer) => unitsOf(model, service, offer))));
  const room = sites.reduce((sum, { slots = Infinity }) => sum + slots, 0);
  if (Math.min(service.max, room, Math.max(service.min, demandOf(model, service) / most)) > LARGEST_POOL) {
    throw new ContraflowError('CHANGE_REFUSED', `"${service.name}" would need more than ${LARGEST_POOL} resources`);
  }
  return sites;
}

export const strongest = (offers: Offer[]): Offer => least(offers, ({ mips }) => -mips);
