/**
 * The placement problem: one response for each service, so that scores and egress together are least. `solve` gives it
 * to HiGHS as an integer program, and `search` approximates it with minimum cuts.
 */

import type { Model } from '../../../workflow/scheduler-contract.js';
import { type Flow, flowsOf, sumOf } from '../../capacity.js';
import type { Response } from './responses.js';

export interface Placement {
  /** Each service's, best first, with the egress of its sources added to the scores. */
  responses: Response[][];
  /** The flows between two services. */
  edges: Flow[];
  /** By site. */
  egress: number[];
  slots: number[];
}

export function placementOf(model: Model, responses: Response[][]): Placement {
  const egress = model.sites.map((site) => site.egressCentsPerMB);
  const flows = flowsOf(model);
  const edges = flows.filter(({ origin }) => !origin);
  const scored = model.services.map((_, to) => {
    const fromSources = flows.filter((flow) => flow.to === to && flow.origin);
    const fed = model.sites.map((site) =>
      sumOf(fromSources, ({ origin = site, megabytes }) => (origin === site ? 0 : megabytes * origin.egressCentsPerMB)),
    );
    return responses[to].map((it) => ({ ...it, score: it.score + fed[it.site] })).sort((a, b) => a.score - b.score);
  });
  return { responses: scored, edges, egress, slots: model.sites.map((site) => site.slots ?? Infinity) };
}

function crossing({ egress }: Placement, { megabytes }: Flow, from: number, to: number): number {
  return from === to ? 0 : megabytes * egress[from];
}

export function scoreOf(placement: Placement, choice: Response[]): number {
  let total = choice.reduce((sum, { score }) => sum + score, 0);
  for (const edge of placement.edges) total += crossing(placement, edge, choice[edge.from].site, choice[edge.to].site);
  return total;
}

/** How many resources it holds beyond the sites' slots. */
export function overflowOf({ slots }: Placement, choice: Response[]): number {
  const free = [...slots];
  for (const { site, offers } of choice) free[site] -= offers.length;
  return free.reduce((sum, left) => sum + Math.max(0, -left), 0);
}

interface Solver {
  solve(program: string, options: object): { Status: string; Columns: Record<string, { Primal?: number }> };
}

/** It is 3.5 MB of WebAssembly, which a live workflow never needs. */
let solver: Promise<Solver> | undefined;

interface Solution {
  /** Left out: none was found. */
  choice?: Response[];
  /** That nothing is better, or with no choice, that nothing fits. */
  proven: boolean;
}

export async function solve(placement: Placement, seconds: number): Promise<Solution> {
  // Its types describe the CommonJS build, whose default export is one level down.
  solver ??= import('highs').then((module) => (module.default as unknown as () => Promise<Solver>)());
  const options = { output_flag: false, time_limit: seconds, mip_rel_gap: 1e-7 };
  const { Status, Columns } = (await solver).solve(programOf(placement), options);
  const choice = placement.responses.flatMap(
    (responses, service) => responses.find((_, i) => (Columns[`x${service}_${i}`]?.Primal ?? 0) > 0.5) ?? [],
  );
  if (Status === 'Infeasible') return { proven: true };
  return choice.length === placement.responses.length ? { choice, proven: Status === 'Optimal' } : { proven: false };
}

/** `x` picks a service's response; `y` is 1 when an edge's parent is at a site and its child is not. */
function programOf({ responses, edges, egress, slots }: Placement): string {
  const picks = responses.map((all, service) => all.map((it, i) => ({ ...it, name: `x${service}_${i}` })));
  const at = (service: number, site: number): string[] =>
    picks[service].filter((pick) => pick.site === site).map(({ name }) => name);
  const costs = picks.flat().map(({ name, score }): [string, number] => [name, score]);
  const rows = picks.map((all) => `${all.map(({ name }) => name).join(' + ')} = 1`);
  for (const [index, { from, to, megabytes }] of edges.entries()) {
    for (const [site, price] of egress.entries()) {
      const parent = at(from, site);
      if (parent.length === 0 || megabytes * price === 0) continue;
      costs.push([`y${index}_${site}`, megabytes * price]);
      rows.push(`${[`y${index}_${site}`, ...at(to, site)].join(' + ')} - ${parent.join(' - ')} >= 0`);
    }
  }
  for (const [site, most] of slots.entries()) {
    const terms = picks.flat().flatMap((pick) => (pick.site === site ? `${pick.offers.length} ${pick.name}` : []));
    if (most < Infinity && terms.length > 0) rows.push(`${terms.join('\n + ')} <= ${most}`);
  }
  // Prices are fractions of a cent, small enough to fall within the solver's tolerances.
  const scale = 1e4 / (costs.reduce((most, [, cost]) => Math.max(most, cost), 0) || 1);
  return [
    'Minimize',
    ` cost: ${costs.map(([name, cost]) => `${(cost * scale).toFixed(9)} ${name}`).join('\n + ')}`,
    'Subject To',
    ...rows.map((row, i) => ` r${i}: ${row}`),
    'Binary',
    ...picks.flat().map(({ name }) => ` ${name}`),
    'End',
  ].join('\n');
}

const GAIN = 1e-12;

/**
 * Uses expansion moves: the best group of services to move to one site is a minimum cut. Starts from each service's
 * best response. Its answer may overflow the slots, if no single move mends that.
 */
export function search(placement: Placement): Response[] {
  let choice = placement.responses.map(([best]) => best);
  const sites = placement.egress.length;
  for (let site = 0, idle = 0; idle < sites; site = (site + 1) % sites) {
    const next = expand(placement, choice, site);
    if (scoreOf(placement, next) < scoreOf(placement, choice) - GAIN) [choice, idle] = [next, 1];
    else idle++;
  }
  return fitSlots(placement, choice);
}

function expand(placement: Placement, choice: Response[], site: number): Response[] {
  const there = placement.responses.map((all, i) => all.find((it) => it.site === site) ?? choice[i]);
  const [source, sink] = [choice.length, choice.length + 1];
  const network = new Network(choice.length + 2);
  const moveCosts = choice.map(({ score }, i) => there[i].score - score);
  for (const edge of placement.edges) {
    const { from, to } = edge;
    const neither = crossing(placement, edge, choice[from].site, choice[to].site);
    const parentOnly = crossing(placement, edge, there[from].site, choice[to].site);
    const childOnly = crossing(placement, edge, choice[from].site, there[to].site);
    const both = crossing(placement, edge, there[from].site, there[to].site);
    moveCosts[to] += childOnly - neither;
    moveCosts[from] += both - childOnly;
    network.connect(from, to, parentOnly + childOnly - neither - both);
  }
  // Those that end on the source's side move.
  for (const [i, cost] of moveCosts.entries()) {
    if (cost > 0) network.connect(i, sink, cost);
    else network.connect(source, i, -cost);
  }
  const moved = network.cut(source, sink);
  return choice.map((response, i) => (moved.has(i) ? there[i] : response));
}

/** Frees slots one service at a time, each time at the least cost for a slot. */
function fitSlots(placement: Placement, start: Response[]): Response[] {
  let choice = start;
  for (let overflow = overflowOf(placement, choice); overflow > 0; overflow = overflowOf(placement, choice)) {
    const score = scoreOf(placement, choice);
    let best: { choice: Response[]; cost: number } | undefined;
    for (const [i, responses] of placement.responses.entries()) {
      for (const response of responses) {
        const next = choice.with(i, response);
        const freed = overflow - overflowOf(placement, next);
        const cost = freed > 0 ? (scoreOf(placement, next) - score) / freed : Infinity;
        if (cost < (best?.cost ?? Infinity)) best = { choice: next, cost };
      }
    }
    if (!best) break;
    choice = best.choice;
  }
  return choice;
}

const NOTHING = 1e-13;

interface Arc {
  to: number;
  left: number;
  back?: Arc;
}

/** A minimum cut by shortest augmenting paths. */
class Network {
  private readonly arcs: Arc[][];

  constructor(nodes: number) {
    this.arcs = Array.from({ length: nodes }, () => []);
  }

  connect(from: number, to: number, capacity: number): void {
    if (capacity <= NOTHING) return;
    const back: Arc = { to: from, left: 0 };
    back.back = { to, left: capacity, back };
    this.arcs[from].push(back.back);
    this.arcs[to].push(back);
  }

  /** The nodes on the source's side; of equal cuts, the one with fewest there. */
  cut(source: number, sink: number): Set<number> {
    for (;;) {
      const reached = new Map<number, Arc | undefined>([[source, undefined]]);
      for (const node of reached.keys()) {
        for (const arc of this.arcs[node]) if (arc.left > NOTHING && !reached.has(arc.to)) reached.set(arc.to, arc);
        if (reached.has(sink)) break;
      }
      if (!reached.has(sink)) return new Set(reached.keys());
      const path: Arc[] = [];
      for (let arc = reached.get(sink); arc?.back; arc = reached.get(arc.back.to)) path.push(arc);
      const flow = Math.min(...path.map(({ left }) => left));
      for (const arc of path) {
        arc.left -= flow;
        (arc.back as Arc).left += flow;
      }
    }
  }
}
