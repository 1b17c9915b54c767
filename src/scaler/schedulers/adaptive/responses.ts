/** What one service could do at each site, and what each response is worth. */

import type { Model, Offer, Resource, ServiceModel, Site } from '../../../workflow/scheduler-contract.js';
import { needOf, offerOf, unitsOf } from '../../capacity.js';

/** Buying or releasing a resource is charged as this long of its price. */
const CHANGE_SECONDS = 5;

type Kind = 'keep' | 'start' | 'trim' | 'top up' | 're-cover' | 'move';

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

/** Bounds on a table's size. Past them, the bulk of a need is met greedily and only the rest exactly. */
const MOST_STEPS = 20_000;
const MOST_CELLS = 400_000;
const TIE = 1e-12;

/** An offer's capacity in whole steps, and what choosing it is taken to cost. */
interface Item {
  offer: Offer;
  steps: number;
  weight: number;
}

/** Chains share their tails, so a table of them is as cheap as a table of numbers. */
interface Chain {
  weight: number;
  size: number;
  offer?: Offer;
  rest?: Chain;
}

/** The best cover of each need. */
type Table = (Chain | undefined)[];

const EMPTY: Chain = { weight: 0, size: 0 };

/** The cheapest resources of one site that meet one service's need: a covering knapsack. */
class Covers {
  private readonly need: number;
  private readonly items: Item[];
  /** At list prices. One table answers every need up to its length. */
  private listed: Table | undefined;

  constructor(model: Model, service: ServiceModel, offers: Offer[]) {
    // Where units are not whole, capacities still are, counted in what divides every offer's MIPS.
    const mips = offers.map((offer) => offer.mips);
    const step = mips.every(Number.isInteger) ? mips.reduce(greatestDivisor, 0) : Math.min(...mips) / 100;
    const { mi } = service;
    const stepsOf = (offer: Offer): number => {
      if (!mi) return 1;
      return model.wholeUnits ? unitsOf(model, service, offer) : Math.floor(offer.mips / step + 1e-9);
    };
    const need = needOf(model, service);
    this.need = mi ? Math.ceil((model.wholeUnits ? need : (need * mi) / step) - 1e-9) : 1;
    this.items = offers
      .map((offer) => ({ offer, steps: stepsOf(offer), weight: offer.centsPerSecond }))
      .filter(({ steps }) => steps > 0);
  }

  get possible(): boolean {
    return this.items.length > 0;
  }

  /** Keeps all of `kept`, may keep any of `held`, and buys the rest, each purchase weighing `markup` times its price. */
  cheapest(kept: Offer[] = [], held: Offer[] = [], markup?: (offer: Offer) => number): Offer[] {
    const forSale = markup
      ? this.items.map(({ offer, steps, weight }) => ({ offer, steps, weight: weight * markup(offer) }))
      : this.items;
    const spare = this.itemsOf(held);
    const chosen = [...kept];
    let need = this.itemsOf(kept).reduce((left, { steps }) => left - steps, this.need);
    const best = forSale.reduce((a, b) => (b.weight * a.steps < a.weight * b.steps ? b : a));
    while (need > MOST_STEPS || need * spare.length > MOST_CELLS) {
      const { offer, steps } = spare.shift() ?? best;
      chosen.push(offer);
      need -= steps;
    }
    if (need <= 0) return chosen;
    if (!markup && (this.listed?.length ?? 0) <= need) this.listed = tableOf(forSale, need);
    const table = markup ? tableOf(forSale, need) : (this.listed as Table).slice(0, need + 1);
    for (const item of spare) for (let at = need; at > 0; at--) improve(table, at, table, item);
    return [...chosen, ...offersOf(table[need])];
  }

  /** For each size in the range, the cheapest cover of that size, if it is cheaper than every smaller one. */
  bySize(min: number, max: number): Offer[][] {
    const free = this.cheapest().length;
    const weakest = Math.min(...this.items.map(({ steps }) => steps));
    const largest = Math.min(max, free >= min ? free : Math.max(min, Math.ceil(this.need / weakest)));
    if (largest * this.need > MOST_CELLS) {
      const strongest = this.items.reduce((a, b) => (b.steps > a.steps ? b : a));
      return [Array(Math.max(min, Math.ceil(this.need / strongest.steps))).fill(strongest.offer)];
    }
    const found: Chain[] = [];
    let smaller: Table = [EMPTY];
    for (let size = 1; size <= largest; size++) {
      const table: Table = [];
      for (let at = 0; at <= this.need; at++) for (const item of this.items) improve(table, at, smaller, item);
      const cover = table[Math.max(0, this.need)];
      if (cover && size >= min && cover.weight < (found.at(-1)?.weight ?? Infinity) - TIE) found.push(cover);
      smaller = table;
    }
    return found.map(offersOf);
  }

  private itemsOf(offers: Offer[]): Item[] {
    return offers.map((offer) => this.items.find((item) => item.offer === offer)).filter((item) => item !== undefined);
  }
}

/** Any number of each item. Most of a revision is spent here, so only the winner of each need gets a chain. */
function tableOf(items: Item[], need: number): Table {
  const table: Chain[] = [EMPTY];
  for (let at = 1; at <= need; at++) {
    let weight = Infinity;
    let size = 0;
    let winner = items[0];
    for (let i = 0; i < items.length; i++) {
      const item = items[i];
      const rest = table[Math.max(0, at - item.steps)];
      if (!beats(rest.weight + item.weight, rest.size + 1, weight, size)) continue;
      weight = rest.weight + item.weight;
      size = rest.size + 1;
      winner = item;
    }
    table.push({ weight, size, offer: winner.offer, rest: table[Math.max(0, at - winner.steps)] });
  }
  return table;
}

function improve(table: Table, at: number, from: Table, item: Item): void {
  const rest = from[Math.max(0, at - item.steps)];
  if (!rest) return;
  const weight = rest.weight + item.weight;
  const old = table[at];
  if (!old || beats(weight, rest.size + 1, old.weight, old.size)) {
    table[at] = { weight, size: rest.size + 1, offer: item.offer, rest };
  }
}

/** Of two covers that cost the same, the one of fewer resources wins. */
function beats(weight: number, size: number, oldWeight: number, oldSize: number): boolean {
  return weight < oldWeight - TIE || (weight <= oldWeight + TIE && size < oldSize);
}

function offersOf(chain: Chain | undefined): Offer[] {
  const offers: Offer[] = [];
  for (let link = chain; link?.offer; link = link.rest) offers.push(link.offer);
  return offers.sort((a, b) => b.mips - a.mips);
}

function greatestDivisor(a: number, b: number): number {
  return b === 0 ? a : greatestDivisor(b, a % b);
}
