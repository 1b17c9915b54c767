/** OT of Barika et al.: a genetic algorithm at deployment, and greedy changes at run time. */

import type {
  Allocation,
  Answer,
  Decision,
  Model,
  Offer,
  Scheduler,
  ServiceModel,
  Site,
} from '../../workflow/scheduler-contract.js';
import { fraction, integer } from '../../workflow/schema/values.js';
import { capacityOf, costOf, type Flow, flowsOf, least, unitsOf } from '../capacity.js';
import { anyOf, type Random, seeded } from '../random.js';
import {
  answering,
  cover,
  Draft,
  decisionOf,
  demandOf,
  fewestOf,
  type Purchase,
  type Respond,
  reserveOf,
  resizing,
  type SizingPolicy,
  servicesNamed,
  strongest,
  usableOffers,
  usableSites,
} from './draft.js';

export const GENETIC_PARAMS = {
  population: integer(2, 1000).default(50),
  generations: integer(0, 10_000).default(50),
  /** How many of the best pass on unchanged. */
  elitism: integer(0, 1000).default(1),
  /** The chance that a child mixes two parents, and that it mutates. */
  crossover: fraction.default(0.8),
  mutation: fraction.default(0.3),
  /** How many of each generation are drawn afresh. */
  immigrants: integer(0, 1000).default(5),
};

type Evolution = Record<keyof typeof GENETIC_PARAMS, number>;
export type Evolve = (model: Model, settings: Evolution, seed: number) => Answer<Allocation>;

const greedy: SizingPolicy = { offer: cheapestPerNeededUnit, site: cheapestSite };
const resizeGreedily = resizing(greedy, 'to match demand at the lowest price for each needed unit');

export function genetic(settings: Evolution, seed: number, search: Evolve): Scheduler {
  let knownMi = new Map<string, number | undefined>();
  const remember = (model: Model): void => {
    knownMi = new Map(model.services.map(({ name, mi }) => [name, mi]));
  };
  const respond: Respond = (model, current, affected) => {
    remember(model);
    return resizeGreedily(model, current, affected);
  };
  return {
    ...answering(respond),
    plan(model) {
      // In a federation the site policy places each resource, which leaves a gene nothing to choose.
      if (model.federated) return respond(model, {}, []);
      remember(model);
      const complete = (fittest: Allocation): Decision => {
        const draft = new Draft(model, fittest, greedy);
        cover(draft);
        return decisionOf(draft, {}, `as the cheapest plan of ${settings.generations} generations`);
      };
      const fittest = search(model, settings, seed);
      return fittest instanceof Promise ? fittest.then(complete) : complete(fittest);
    },
    costChanged(model, current, affected) {
      const recosted = servicesNamed(model, affected).filter(
        ({ name, mi }) => mi !== undefined && mi !== knownMi.get(name),
      );
      remember(model);
      return resizing(algorithm8(recosted), 'to match a changed cost or output for each unit')(
        model,
        current,
        affected,
      );
    },
  };
}

/** The paper's rule for a service whose cost has changed. A draft has already dropped what gives it no unit. */
function algorithm8(recosted: ServiceModel[]): SizingPolicy {
  return {
    site: cheapestSite,
    offer: (purchase) => (recosted.includes(purchase.service) ? weakestThatCovers : cheapestPerNeededUnit)(purchase),
    release: (draft, it) => (recosted.includes(it) ? dropAfterNeedIsMet(draft, it) : draft.releaseSpare(it)),
  };
}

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

function dropAfterNeedIsMet(draft: Draft, service: ServiceModel): void {
  const pool = draft.poolOf(service);
  const reserve = reserveOf(draft.model, service);
  while (pool.length > fewestOf(service) && capacityOf(draft.model, service, pool.slice(0, -1)) >= reserve) pool.pop();
}

interface Candidate {
  genes: Gene[];
  /** Resources past a site's slots, and services left short. Fewer faults beat any price. */
  faults: number;
  cents: number;
}

const TOURNAMENT = 3;
/** The share of its genes that a mutation draws again. */
const MUTATED_SHARE = 0.02;

const fitterFirst = (a: Candidate, b: Candidate): number => a.faults - b.faults || a.cents - b.cents;

/** A genetic algorithm with random immigrants. The paper gives its settings; the operators are ours. */
export function evolve(model: Model, settings: Evolution, seed: number): Allocation {
  if (model.services.length === 0) return {};
  const random = seeded(seed);
  const flows = flowsOf(model);
  const drawers = model.services.map((service) => geneDrawer(model, service, random));
  const edgesAt = model.services.map((_, at) => flows.filter(({ from, to }) => from === at || to === at));
  const judged = (genes: Gene[]): Candidate => judge(model, flows, genes);
  const newcomers = (length: number): Candidate[] =>
    Array.from({ length }, () => judged(drawers.map((draw) => draw())));

  /** Half of the mutations move a service to a neighbour, which is where egress is saved. */
  const mutate = (genes: Gene[]): void => {
    const at = Math.floor(random() * genes.length);
    const flow = random() < 0.5 ? anyOf(edgesAt[at], random) : undefined;
    genes[at] = drawers[at](flow && (flow.origin ?? genes[flow.to === at ? flow.from : flow.to].site));
  };
  const childOf = (ranked: Candidate[]): Candidate => {
    const winner = (): Gene[] =>
      ranked[Math.floor(Math.min(...Array.from({ length: TOURNAMENT }, random)) * ranked.length)].genes;
    const [mother, father] = [winner(), winner()];
    const mixes = random() < settings.crossover;
    const genes = mother.map((gene, at) => (mixes && random() < 0.5 ? father[at] : gene));
    if (random() < settings.mutation) for (let done = 0; done < genes.length * MUTATED_SHARE; done++) mutate(genes);
    return judged(genes);
  };

  const { population, generations, elitism, immigrants } = settings;
  let ranked = newcomers(population).sort(fitterFirst);
  for (let generation = 0; generation < generations; generation++) {
    const children = Array.from({ length: population - elitism - immigrants }, () => childOf(ranked));
    ranked = [...ranked.slice(0, elitism), ...children, ...newcomers(immigrants)].sort(fitterFirst);
  }
  return Object.fromEntries(
    ranked[0].genes.map(({ site, offers }, at) => [
      model.services[at].name,
      offers.map(({ name }) => ({ site: site.name, offer: name })),
    ]),
  );
}

/** The sum of `costOf`, without its look-ups by name: a plan judges thousands of candidates. */
function judge({ sites }: Model, flows: Flow[], genes: Gene[]): Candidate {
  let cents = genes.reduce((sum, gene) => sum + gene.cents, 0);
  for (const { to, from, origin, megabytes } of flows) {
    const sender = origin ?? genes[from].site;
    if (sender !== genes[to].site) cents += megabytes * sender.egressCentsPerMB;
  }
  let faults = genes.filter(({ short }) => short).length;
  for (const site of sites) {
    if (site.slots === undefined) continue;
    const held = genes.reduce((sum, gene) => sum + (gene.site === site ? gene.offers.length : 0), 0);
    faults += Math.max(0, held - site.slots);
  }
  return { genes, faults, cents };
}

/** A gene is one service's site and resources. Every gene that is drawn covers its service, if any can. */
interface Gene {
  site: Site;
  offers: Offer[];
  cents: number;
  /** Whether the service's `max` left it short. */
  short: boolean;
}

/** Draws genes for one service: at the preferred site if it may run there, else at any. */
function geneDrawer(model: Model, service: ServiceModel, random: Random): (preferred?: Site) => Gene {
  const units = (offer: Offer): number => unitsOf(model, service, offer);
  const demand = demandOf(model, service);
  const choices = usableSites(model, service).map((site) => {
    const usable = usableOffers(model, service, site);
    const bulk = least([...usable].reverse(), (offer) => offer.centsPerSecond / units(offer));
    return { site, usable, bulk, top: strongest(usable) };
  });
  return (preferred) => {
    const { site, usable, bulk, top } = choices.find((it) => it.site === preferred) ?? anyOf(choices, random);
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
