/** The placement problem: one response for each service, so that scores and egress together are least. */
import type { Model } from '../../contract.js';
import type { Response } from './responses.js';

/** Between two services, by index. */
export interface Edge {
  from: number;
  to: number;
  megabytes: number;
}

export interface Placement {
  /** Each service's, best first, with the egress of its sources added to the scores. */
  responses: Response[][];
  edges: Edge[];
  /** By site. */
  egress: number[];
  slots: number[];
}

export function placementOf(model: Model, responses: Response[][]): Placement {
  const egress = model.sites.map((site) => site.egressCentsPerMB);
  const indexes = new Map(model.services.map(({ name }, index) => [name, index]));
  const sources = new Map(model.sources.map((source) => [source.name, source]));
  const edges: Edge[] = [];
  const scored = model.services.map((service, to) => {
    const fed = model.sites.map(() => 0);
    for (const { node, share } of service.from) {
      const [from, source] = [indexes.get(node), sources.get(node)];
      if (from !== undefined) {
        const { rate, gamma, unitMB } = model.services[from];
        edges.push({ from, to, megabytes: share * rate * gamma * unitMB });
      } else if (source) {
        const home = model.sites.findIndex(({ name }) => name === source.site);
        const cents = share * source.rate * source.unitMB * (egress[home] ?? 0);
        for (const site of fed.keys()) if (site !== home) fed[site] += cents;
      }
    }
    return responses[to].map((it) => ({ ...it, score: it.score + fed[it.site] })).sort((a, b) => a.score - b.score);
  });
  return { responses: scored, edges, egress, slots: model.sites.map((site) => site.slots ?? Infinity) };
}

export function crossing({ egress }: Placement, { megabytes }: Edge, from: number, to: number): number {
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
