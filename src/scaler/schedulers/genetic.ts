/** OT of Barika et al.: a genetic algorithm at deployment, and greedy changes at run time. */

import { fraction, integer } from '../../workflow/schema/values.js';
import { capacityOf, costOf, unitsOf } from '../capacity.js';
import type { Allocation, Decision, Model, Offer, SchedulerFactory, ServiceModel, Site } from '../contract.js';
import { demandOf, least, reserveOf, strongest, usableOffers } from './demand.js';
import { Draft, fewestOf, type Purchase, type Taste } from './draft.js';
import { evolve } from './evolution.js';
import { readParams } from './params.js';
import { cover, decisionOf, resize, servicesNamed } from './resize.js';

const PARAMS = {
  population: integer(2, 1000).default(50),
  generations: integer(0, 10_000).default(50),
  elitism: integer(0, 1000).default(1),
  crossover: fraction.default(0.8),
  mutation: fraction.default(0.3),
  immigrants: integer(0, 1000).default(5),
};

function cheapestPerNeededUnit({ model, service, offers, missing }: Purchase): Offer {
  const needed = (offer: Offer): number => (missing > 0 ? Math.min(unitsOf(model, service, offer), missing) : 1);
  return least(offers, (offer) => offer.centsPerSecond / needed(offer));
}

function weakestThatCovers({ model, service, offers, missing }: Purchase): Offer {
  return offers.find((offer) => unitsOf(model, service, offer) >= missing) ?? strongest(offers);
}

/** By the egress to and from the neighbours that have a site, and the price of the service's units. */
function cheapestSite({ model, allocation }: Draft, service: ServiceModel, sites: Site[]): Site {
  const missing = demandOf(model, service);
  const costs = sites.map((site) => {
    const offer = cheapestPerNeededUnit({ model, service, site, missing, offers: usableOffers(model, service, site) });
    const further = Math.max(0, Math.ceil(missing / unitsOf(model, service, offer)) - 1);
    const placed = { ...allocation, [service.name]: [{ site: site.name, offer: offer.name }] };
    return { site, cents: costOf(model, placed).centsPerSecond + further * offer.centsPerSecond };
  });
  return least(costs, ({ cents }) => cents).site;
}

/** The first half of the paper's Algorithm 8. A draft has already dropped those that give no unit. */
function dropAfterNeedIsMet(draft: Draft, service: ServiceModel): void {
  const pool = draft.poolOf(service);
  const reserve = reserveOf(draft.model, service);
  while (pool.length > fewestOf(service) && capacityOf(draft.model, service, pool.slice(0, -1)) >= reserve) pool.pop();
}

const greedy: Taste = { offer: cheapestPerNeededUnit, site: cheapestSite };

export const genetic: SchedulerFactory = ({ params, seed }) => {
  const settings = readParams('genetic', params, PARAMS, ({ population, elitism, immigrants }, refuse) => {
    if (elitism + immigrants < population) return;
    refuse(`params.population (${population}) must exceed elitism (${elitism}) plus immigrants (${immigrants})`);
  });
  let knownMi = new Map<string, number | undefined>();
  const remember = (model: Model): void => {
    knownMi = new Map(model.services.map(({ name, mi }) => [name, mi]));
  };

  const respond = (model: Model, current: Allocation, affected: string[]): Decision => {
    remember(model);
    return resize(model, current, affected, greedy, 'to match demand at the lowest price for each needed unit');
  };

  return {
    plan(model) {
      // In a federation the site policy places each resource, which leaves a gene nothing to choose.
      if (model.federated) return respond(model, {}, []);
      remember(model);
      const draft = new Draft(model, evolve(model, settings, seed), greedy);
      cover(draft);
      return decisionOf(draft, {}, `as the cheapest plan of ${settings.generations} generations`);
    },
    rateChanged: respond,
    servicesAdded: respond,
    costChanged(model, current, affected) {
      const services = servicesNamed(model, affected);
      const recosted = services.filter(({ name, mi }) => mi !== undefined && mi !== knownMi.get(name));
      remember(model);
      const offer = (purchase: Purchase): Offer =>
        (recosted.includes(purchase.service) ? weakestThatCovers : cheapestPerNeededUnit)(purchase);
      const draft = new Draft(model, current, { ...greedy, offer });
      for (const service of services) {
        if (recosted.includes(service)) dropAfterNeedIsMet(draft, service);
        else draft.releaseSpare(service);
      }
      cover(draft);
      return decisionOf(draft, current, 'to match a changed cost or output for each unit');
    },
  };
};
