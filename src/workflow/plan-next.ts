import { isDeepStrictEqual } from 'node:util';
import { ContraflowError, type Problem } from '../errors.js';
import { graphProblems } from './graph.js';
import { type Blueprint, type Deployment, IDS_PER_SOURCE, type Plan, type ServiceDescription } from './plan.js';
import type { WorkflowSpec } from './spec.js';

export interface PlanChoices {
  /** Services that start again with no state. */
  resetState?: string[];
}

/** The services whose code or params differ from the plan's, and so must be loaded before they can run. */
export function changedServices(previous: Plan | undefined, { spec, bundles }: Blueprint): string[] {
  return Object.keys(spec.services).filter(
    (name) =>
      previous?.deployments[name]?.bundle !== bundles[name] ||
      !isDeepStrictEqual(previous.spec.services[name].params, spec.services[name].params),
  );
}

/** The one way to a new plan. `described` holds each of the changed services. */
export function nextPlan(
  previous: Plan | undefined,
  { spec, bundles }: Blueprint,
  described: Record<string, ServiceDescription>,
  { resetState = [] }: PlanChoices = {},
): Plan {
  const problems: Problem[] = graphProblems(spec).map(({ message, hint }) => ({ message, hint }));
  const revision = (previous?.revision ?? 0) + 1;
  const plan: Plan = { revision, spec, ids: {}, nextId: previous?.nextId ?? 1, deployments: {}, retiredSinks: [] };
  const take = (count: number): number => {
    plan.nextId += count;
    return plan.nextId - count;
  };
  for (const section of ['sources', 'services', 'sinks'] as const) {
    for (const name of Object.keys(spec[section])) {
      const kept = previous && isSameNode(previous.spec, spec, section, name);
      plan.ids[name] = kept ? previous.ids[name] : take(section === 'sources' ? IDS_PER_SOURCE : 1);
    }
  }

  for (const name of Object.keys(spec.services)) {
    const old = previous?.deployments[name];
    const description = described[name] ?? (old as Deployment);
    const fresh = { ...description, bundle: bundles[name], codeRevision: revision };
    if (!old?.keyed || resetState.includes(name)) {
      plan.deployments[name] =
        old && !described[name] && !old.keyed ? old : { ...fresh, table: take(1), migrations: [] };
    } else if (!described[name]) plan.deployments[name] = old;
    else {
      if (!description.keyed && old.states.length > 0) problems.push(losesKey(name));
      const migrates = description.version !== old.version && description.migrates.length > 0;
      const step = { bundle: bundles[name], fromVersion: old.version, states: description.migrates };
      plan.deployments[name] = {
        ...fresh,
        table: old.table,
        migrations: [...old.migrations, ...(migrates ? [step] : [])],
      };
    }
  }

  const removed = Object.entries(previous?.spec.sinks ?? {}).filter(([name]) => !(name in spec.sinks));
  plan.retiredSinks = [
    ...(previous?.retiredSinks ?? []),
    ...removed.map(([name, sink]) => ({ id: (previous as Plan).ids[name], name, spec: sink })),
  ];
  if (problems.length > 0) throw new ContraflowError('CHANGE_REFUSED', problems);
  return plan;
}

/** A file source that names another file is another source: its position and its clock start afresh. */
function isSameNode(
  a: WorkflowSpec,
  b: WorkflowSpec,
  section: 'sources' | 'services' | 'sinks',
  name: string,
): boolean {
  if (!Object.hasOwn(a[section], name)) return false;
  if (section !== 'sources') return true;
  const [before, after] = [a.sources[name], b.sources[name]];
  return (
    before.type !== 'file' || after.type !== 'file' || (before.path === after.path && before.format === after.format)
  );
}

function losesKey(name: string): Problem {
  return {
    message: `the new version of "${name}" has no key, so its state cannot carry over`,
    hint: 'Give it a key, or pass --reset-state to drop the state.',
  };
}
