/** A gene is one service's site and resources. Every gene that is drawn covers its service, if any can. */
import { unitsOf } from '../capacity.js';
import type { Model, Offer, ServiceModel, Site } from '../contract.js';
import { anyOf, type Random } from '../random.js';
import { demandOf, least, strongest, usableOffers, usableSites } from './demand.js';
import { fewestOf } from './draft.js';

export interface Gene {
  site: Site;
  offers: Offer[];
  cents: number;
  /** Whether the service's `max` left it short. */
  short: boolean;
}

/** Draws genes for one service: at the wished site if it may run there, else at any. */
export function geneDrawer(model: Model, service: ServiceModel, random: Random): (wish?: Site) => Gene {
  const units = (offer: Offer): number => unitsOf(model, service, offer);
  const demand = demandOf(model, service);
  const choices = usableSites(model, service).map((site) => {
    const usable = usableOffers(model, service, site);
    const bulk = least([...usable].reverse(), (offer) => offer.centsPerSecond / units(offer));
    return { site, usable, bulk, top: strongest(usable) };
  });
  return (wish) => {
    const { site, usable, bulk, top } = choices.find((it) => it.site === wish) ?? anyOf(choices, random);
    const room = Math.min(service.max, Math.max(fewestOf(service), site.slots ?? Infinity));
    const offers: Offer[] = [];
    let missing = demand;
    while (offers.length < room && (missing > 0 || offers.length < fewestOf(service))) {
      // Nothing beyond the first offer that covers the rest is worth drawing, and only a pool's last few are drawn.
      const covering = usable.findIndex((it) => units(it) >= missing);
      const drawn =
        missing > 2 * units(top) ? bulk : anyOf(covering < 0 ? usable : usable.slice(0, covering + 1), random);
      const later = room - offers.length - 1;
      const offer = units(drawn) + (later > 0 ? later * units(top) : 0) >= missing ? drawn : (usable[covering] ?? top);
      offers.push(offer);
      missing -= units(offer);
    }
    return { site, offers, cents: offers.reduce((sum, it) => sum + it.centsPerSecond, 0), short: missing > 0 };
  };
}
