/** What one service could do at each site, and what each response is worth. */
import { offerOf } from '../../capacity.js';
import type { Model, Offer, Resource, ServiceModel, Site } from '../../contract.js';
import { Covers } from './cover.js';

/** Buying or releasing a resource is charged as this long of its price. */
const CHANGE_SECONDS = 5;

export type Kind = 'keep' | 'start' | 'trim' | 'top up' | 're-cover' | 'move';

export interface Response {
  kind: Kind;
  /** An index into the model's sites. */
  site: number;
  offers: Offer[];
  readySeconds: number;
  /** Cents a second: its price, and what getting there costs spread over the horizon. Egress is not included. */
  score: number;
}

/** Best first. An infinite horizon scores by price alone. */
export function responsesOf(model: Model, service: ServiceModel, pool: Resource[], horizonSeconds: number): Response[] {
  const known = pool.filter((resource) => offerOf(model, resource));
  const held = known.map((resource) => offerOf(model, resource) as Offer);
  const responses = model.sites.flatMap((site, index) => {
    if (site.name !== (service.site ?? site.name)) return [];
    const here = held.filter((_, i) => known[i].site === site.name);
    const moves = here.length < pool.length;
    const moveSeconds = moves ? (service.stateMB ?? 0) / (site.megabytesPerSecond ?? Infinity) : 0;
    return coversAt(model, service, site, here, horizonSeconds).map((offers): Response => {
      const bought = without(offers, here);
      const released = without(held, without(offers, bought));
      const readySeconds = bought.reduce((most, offer) => Math.max(most, offer.bootSeconds), 0) + moveSeconds;
      // What is bought is paid for before it works, beside what it replaces.
      const charge = priceOf(bought) * readySeconds + (priceOf(bought) + priceOf(released)) * CHANGE_SECONDS;
      const kind = pool.length === 0 ? 'start' : moves ? 'move' : kindOf(bought, released);
      return { kind, site: index, offers, readySeconds, score: priceOf(offers) + charge / horizonSeconds };
    });
  });
  const disturbs = ({ kind }: Response): number => Number(kind !== 'keep');
  return responses.sort((a, b) => a.score - b.score || disturbs(a) - disturbs(b));
}

function coversAt(model: Model, service: ServiceModel, site: Site, here: Offer[], horizonSeconds: number): Offer[][] {
  const covers = new Covers(model, service, site.offers);
  if (!covers.possible) return [];
  const markup = ({ bootSeconds }: Offer): number => 1 + (bootSeconds + 2 * CHANGE_SECONDS) / horizonSeconds;
  const found = [covers.cheapest()];
  if (here.length > 0) found.push(covers.cheapest(here), covers.cheapest([], here, markup));
  const most = Math.min(service.max, site.slots ?? Infinity);
  const fits = ({ length }: Offer[]): boolean => length >= service.min && length <= most;
  // Where slots are counted, a dearer cover of fewer resources may leave room for another service.
  if (site.slots !== undefined || !fits(found[0])) found.push(...covers.bySize(service.min, most));
  return found.filter(fits);
}

function kindOf(bought: Offer[], released: Offer[]): Kind {
  if (bought.length === 0) return released.length === 0 ? 'keep' : 'trim';
  return released.length === 0 ? 'top up' : 're-cover';
}

function priceOf(offers: Offer[]): number {
  return offers.reduce((sum, { centsPerSecond }) => sum + centsPerSecond, 0);
}

function without(offers: Offer[], taken: Offer[]): Offer[] {
  if (taken.length === 0) return offers;
  const left = new Map<Offer, number>();
  for (const offer of taken) left.set(offer, (left.get(offer) ?? 0) + 1);
  return offers.filter((offer) => {
    const count = left.get(offer) ?? 0;
    left.set(offer, count - 1);
    return count <= 0;
  });
}
