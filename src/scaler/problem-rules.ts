/** What the parts of a problem file must agree on. */
import type { Path, PathProblem } from '../workflow/graph.js';
import { didYouMean, suggestOrList } from '../workflow/suggest.js';
import type { WrittenProblem } from './problem-schema.js';

type Services = WrittenProblem['services'];

export function brokenRules({ clouds, sources, services, edges, noisy }: WrittenProblem): PathProblem[] {
  const problems: PathProblem[] = [];
  const refuse = (path: Path, message: string, hint?: string): void => void problems.push({ path, message, hint });
  const declare = (taken: Set<string>, name: string, path: Path): void => {
    if (taken.has(name)) refuse(path, `the name "${name}" is used twice`, 'Rename or remove one.');
    taken.add(name);
  };

  const sites = new Set<string>();
  clouds.forEach(({ name, offers }, at) => {
    declare(sites, name, ['clouds', at, 'name']);
    const offered = new Set<string>();
    for (const [index, offer] of offers.entries()) declare(offered, offer.name, ['clouds', at, 'offers', index]);
  });
  const nodes = new Set<string>();
  for (const [key, written] of Object.entries({ sources, services })) {
    written.forEach(({ id, cloud }, at) => {
      declare(nodes, id, [key, at, 'id']);
      if (id === '__proto__') refuse([key, at, 'id'], `"${id}" cannot be a name`);
      if (cloud === undefined || sites.has(cloud)) return;
      refuse([key, at, 'cloud'], `there is no cloud "${cloud}"`, suggestOrList(cloud, [...sites]));
    });
  }
  edges.forEach(([from, to], at) => {
    [from, to].forEach((end, side) => {
      if (!nodes.has(end))
        refuse(['edges', at, side], `there is no source or service "${end}"`, didYouMean(end, nodes));
    });
    if (sources.some(({ id }) => id === to)) {
      refuse(['edges', at], `an edge cannot lead into the source "${to}"`, 'An edge is ["from", "to"].');
    }
  });
  const edgesHold = problems.length === 0;
  services.forEach(({ id, mi, min, max }, at) => {
    const path = ['services', at];
    if (!mi && !noisy) refuse(path, `"${id}" needs an mi above 0`, 'Give its million instructions for each MB.');
    if (min > max) refuse([...path, 'min'], `"${id}" has a min of ${min}, above its max of ${max}`);
    if (edgesHold && !noisy && !edges.some(([, to]) => to === id)) {
      refuse(path, `nothing feeds "${id}"`, `Add an edge ["from", "${id}"].`);
    }
  });
  const cycle = edgesHold ? inTopologicalOrder(services, edges).cycle : undefined;
  if (cycle) {
    const at = edges.findIndex(([from, to]) => from === cycle[0] && to === cycle[1]);
    refuse(['edges', at], `the edges form a cycle: ${cycle.join(' -> ')}`, 'Remove one of them.');
  }
  return problems;
}

/** Services that are already in order stay so. */
export function inTopologicalOrder(
  services: Services,
  edges: WrittenProblem['edges'],
): { ordered: Services; cycle?: string[] } {
  const waiting = new Map(services.map((service) => [service.id, service]));
  const ordered: Services = [];
  let cycle: string[] | undefined;
  const visit = (id: string, below: string[]): void => {
    const service = waiting.get(id);
    if (below.includes(id)) cycle ??= [id, ...below.slice(0, below.indexOf(id) + 1)];
    if (!service) return;
    waiting.delete(id);
    for (const [from, to] of edges) if (to === id) visit(from, [id, ...below]);
    ordered.push(service);
  };
  for (const { id } of services) visit(id, []);
  return { ordered, cycle };
}
