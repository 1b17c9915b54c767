/** Placement as an integer program, for HiGHS. */
import type { Placement } from './placement.js';
import type { Response } from './responses.js';

interface Solver {
  solve(program: string, options: object): { Status: string; Columns: Record<string, { Primal?: number }> };
}

/** It is 3.5 MB of WebAssembly, which a live workflow never needs. */
let solver: Promise<Solver> | undefined;

function load(): Promise<Solver> {
  // Its types describe the CommonJS build, whose default export is one level down.
  solver ??= import('highs').then((module) => (module.default as unknown as () => Promise<Solver>)());
  return solver;
}

export interface Solution {
  /** Left out: none was found. */
  choice?: Response[];
  /** That nothing is better, or with no choice, that nothing fits. */
  proven: boolean;
}

export async function solve(placement: Placement, seconds: number): Promise<Solution> {
  const options = { output_flag: false, time_limit: seconds, mip_rel_gap: 1e-7 };
  const { Status, Columns } = (await load()).solve(programOf(placement), options);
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
