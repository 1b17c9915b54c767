/** How much a pool should give, and which offers can give it. */
import { ContraflowError } from '../../base/errors.js';
import { needOf, unitsOf } from '../capacity.js';
import type { Model, Offer, ServiceModel, Site } from '../contract.js';

/** A measured pool grows to the first multiple of its rate and shrinks to the second, so jitter moves nothing. */
const GROW_TO = 1.1;
const SHRINK_TO = 1.25;
const TOLERANCE = 1e-9;
const LARGEST_POOL = 2000;

/** Units that no resource has started on. */
export function pendingOf({ backlog, concurrency }: ServiceModel, resources: number): number {
  return Math.max(0, backlog - resources * concurrency);
}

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

/** The first of those that score lowest. */
export function least<T>(items: T[], score: (item: T) => number): T {
  return items.reduce((best, item) => (score(item) < score(best) ? item : best));
}

export const strongest = (offers: Offer[]): Offer => least(offers, ({ mips }) => -mips);
