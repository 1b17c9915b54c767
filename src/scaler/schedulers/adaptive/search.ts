/** Placement without a solver, by expansion moves: the best group of services to move to one site is a minimum cut. */
import { Network } from './min-cut.js';
import { crossing, overflowOf, type Placement, scoreOf } from './placement.js';
import type { Response } from './responses.js';

const GAIN = 1e-12;

/** Starts from each service's best response. Its answer may overflow the slots, if no single move mends that. */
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
        const next = [...choice];
        next[i] = response;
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
