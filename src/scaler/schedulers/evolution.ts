/** A genetic algorithm with random immigrants. The paper gives its settings; the operators are ours. */
import type { Allocation, Model, Site } from '../contract.js';
import { anyOf, seeded } from '../random.js';
import { type Gene, geneDrawer } from './genes.js';

export interface Evolution {
  population: number;
  generations: number;
  /** How many of the best pass on unchanged. */
  elitism: number;
  /** The chance that a child mixes two parents, and that it mutates. */
  crossover: number;
  mutation: number;
  /** How many of each generation are drawn afresh. */
  immigrants: number;
}

interface Candidate {
  genes: Gene[];
  /** Resources past a site's slots, and services left short. Fewer faults beat any price. */
  faults: number;
  cents: number;
}

/** An edge into service `to`, from service `from` or from a source at `origin`. */
interface Flow {
  to: number;
  from: number;
  origin?: Site;
  megabytes: number;
}

const TOURNAMENT = 3;
/** The share of its genes that a mutation draws again. */
const MUTATED_SHARE = 0.02;

const fitterFirst = (a: Candidate, b: Candidate): number => a.faults - b.faults || a.cents - b.cents;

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

function flowsOf({ sites, sources, services }: Model): Flow[] {
  return services.flatMap((service, to) =>
    service.from.flatMap(({ node, share }): Flow[] => {
      const from = services.findIndex(({ name }) => name === node);
      const parent = services[from];
      if (parent) return [{ to, from, megabytes: parent.rate * parent.gamma * parent.unitMB * share }];
      const source = sources.find(({ name }) => name === node);
      const origin = sites.find(({ name }) => name === source?.site);
      return source && origin ? [{ to, from, origin, megabytes: source.rate * source.unitMB * share }] : [];
    }),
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
