/** The defaults of a workflow's `scheduling` block, and the checks that tie its sites to services and providers. */

import { type PathProblem, SECTIONS } from './graph.js';
import type { ClusterSpec, SchedulingSpec, SiteSpec, WorkflowSpec } from './spec.js';
import { suggestOrList } from './suggest.js';

export const BUILT_IN_SCHEDULERS = ['adaptive', 'baseline', 'fair-share', 'genetic', 'threshold'];

export const SITE_POLICIES = ['burst', 'cost', 'conserve', 'resilience'] as const;

/** The one site of a workflow that names none. */
const LOCAL_SITE = 'local';

export const DEFAULT_SCHEDULING: SchedulingSpec = {
  scheduler: 'adaptive',
  params: {},
  priority: 1,
  policy: 'cost',
  sites: {},
};

type Scheduled = Pick<WorkflowSpec, 'scheduling' | 'services'> &
  Partial<Pick<WorkflowSpec, 'sources' | 'tables' | 'sinks'>>;

export function schedulingOf({ scheduling }: Pick<WorkflowSpec, 'scheduling'>): SchedulingSpec {
  return scheduling ?? DEFAULT_SCHEDULING;
}

/** Those that it names, or else the local one. */
export function declaredSites({ sites }: SchedulingSpec): Record<string, SiteSpec> {
  return Object.keys(sites).length > 0 ? sites : { [LOCAL_SITE]: { price: 0, boot: 0, egress: 0 } };
}

/** A path, and not the name of a built-in scheduler. */
export function isSchedulerModule(scheduler: string): boolean {
  return /[/\\]|\.\w+$/.test(scheduler);
}

/** Pins that name no site, and sites too small for the fewest replicas that the services may have. */
export function siteProblems(spec: Scheduled): PathProblem[] {
  const { sites } = schedulingOf(spec);
  const names = Object.keys(sites);
  const services = Object.entries(spec.services);
  const fewest = (some: typeof services): number => some.reduce((sum, [, it]) => sum + (it.replicas?.min ?? 1), 0);
  const problems: PathProblem[] = [];
  const pins = SECTIONS.flatMap((section) =>
    Object.entries<{ site?: string }>(spec[section] ?? {}).map(([name, { site }]) => ({ section, name, site })),
  );
  const pinnable = declaredSites(schedulingOf(spec));
  for (const { section, name, site } of pins) {
    if (site === undefined || Object.hasOwn(pinnable, site)) continue;
    problems.push({
      path: [section, name, 'site'],
      message: `the ${section.slice(0, -1)} "${name}" is pinned to "${site}", which is not a site`,
      hint: suggestOrList(site, names) ?? 'Name it under scheduling.sites.',
    });
  }
  const hint = 'Add slots, or ask for fewer replicas.';
  for (const [name, { slots = Infinity }] of Object.entries(sites)) {
    const pinned = fewest(services.filter(([, { site }]) => site === name));
    if (pinned <= slots) continue;
    const message = `the services pinned to "${name}" need ${pinned} slots, and it has ${slots}`;
    problems.push({ path: ['scheduling', 'sites', name, 'slots'], message, hint });
  }
  const slots = Object.values(sites).reduce((sum, site) => sum + (site.slots ?? Infinity), 0);
  if (problems.length === 0 && names.length > 0 && fewest(services) > slots) {
    const message = `the services need ${fewest(services)} slots, and all sites together have ${slots}`;
    problems.push({ path: ['scheduling', 'sites'], message, hint });
  }
  return problems;
}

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
