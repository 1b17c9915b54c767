import type { PathProblem } from './graph.js';
import { declaredSites, schedulingOf } from './scheduling.js';
import type { ClusterSpec, WorkflowSpec } from './spec.js';
import { suggestOrList } from './suggest.js';

type Provided = Pick<WorkflowSpec, 'scheduling'> & { cluster?: Pick<ClusterSpec, 'providers'> };

/** Providers for what is not a site, and those whose nodes are too large for their site. */
export function providerProblems(spec: Provided): PathProblem[] {
  const { sites } = schedulingOf(spec);
  const names = Object.keys(declaredSites(schedulingOf(spec)));
  return Object.entries(spec.cluster?.providers ?? {}).flatMap(([site, { slots }]): PathProblem[] => {
    const path = ['cluster', 'providers', site];
    if (!names.includes(site)) {
      const hint = `${suggestOrList(site, names)} Sites are named under scheduling.sites.`;
      return [{ path, message: `there is a provider for "${site}", which is not a site`, hint }];
    }
    const room = sites[site]?.slots ?? Infinity;
    if (slots <= room) return [];
    const message = `each node at "${site}" would have ${slots} slots, and the whole site has ${room}`;
    return [{ path, message, hint: `Give the provider "slots: ${room}" or fewer.` }];
  });
}
