import { isDeepStrictEqual } from 'node:util';
import { ContraflowError, type Problem } from '../errors.js';
import { hasWayBack, nextDeployment } from './deployment.js';
import { graphProblems } from './graph.js';
import { nextPartitions } from './partitions.js';
import { type Blueprint, blueprintOf, IDS_PER_SOURCE, type Plan, type ServiceDescription } from './plan.js';
import { siteProblems } from './scheduling.js';
import type { WorkflowSpec } from './spec.js';

export interface PlanChoices {
  /** Services that start again with no state. */
  resetState?: string[];
  /** Services that return to their previous version. */
  rollBack?: string[];
  /** Epoch milliseconds. */
  now?: number;
}

/** The services whose code or params differ from the plan's, and so must be loaded before they can run. */
export function changedServices(previous: Plan | undefined, { spec, bundles }: Blueprint): string[] {
  return Object.keys(spec.services).filter(
    (name) =>
      previous?.deployments[name]?.bundle !== bundles[name] ||
      !isDeepStrictEqual(previous.spec.services[name].params, spec.services[name].params),
  );
}

/** The services whose running version ends by `latest`. It gives no list if that is no later plan. */
export function replacedServices(running: Plan, latest: Plan): string[] | undefined {
  if (latest.revision <= running.revision) return undefined;
  return Object.keys(running.deployments).filter(
    (name) => latest.deployments[name]?.codeRevision !== running.deployments[name].codeRevision,
  );
}

export function refuseBrokenGraph(spec: WorkflowSpec): void {
  const problems = [...graphProblems(spec), ...siteProblems(spec)].map(({ message, hint }) => ({ message, hint }));
  if (problems.length > 0) throw new ContraflowError('CHANGE_REFUSED', problems);
}

/** The one way to a new plan. `described` holds each of the changed services. */
export function nextPlan(
  previous: Plan | undefined,
  { spec, bundles }: Blueprint,
  described: Record<string, ServiceDescription>,
  { resetState = [], rollBack = [], now }: PlanChoices = {},
): Plan {
  refuseBrokenGraph(spec);
  const problems: Problem[] = [];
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
    const old = previous && Object.hasOwn(previous.deployments, name) ? previous.deployments[name] : undefined;
    plan.deployments[name] = nextDeployment({
      name,
      revision,
      now,
      running: old && { deployment: old, spec: (previous as Plan).spec.services[name] },
      loaded: described[name] && { ...described[name], bundle: bundles[name] },
      reset: resetState.includes(name),
      back: rollBack.includes(name),
      newTable: () => take(1),
      refuse: (problem) => problems.push(problem),
    });
  }

  plan.partitions = nextPartitions(previous, spec);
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
  // Neither could read the other's position.
  if (before.type !== after.type && [before.type, after.type].includes('kafka')) return false;
  return (
    before.type !== 'file' || after.type !== 'file' || (before.path === after.path && before.format === after.format)
  );
}

/** The plan that undoes `failed` whole. Unlike a rollback it cannot be refused: state with no way back is dropped. */
export function planBefore(failed: Plan, before: Plan): Plan {
  const blueprint = blueprintOf(before);
  const changed = changedServices(failed, blueprint);
  const described: Record<string, ServiceDescription> = {};
  for (const name of changed) {
    const { version, keyed, concurrency, states, migrates, reverts } = before.deployments[name];
    described[name] = { version, keyed, concurrency, states, migrates, reverts };
  }
  const resetState = changed.filter((name) => name in failed.deployments && !hasWayBack(failed.deployments[name]));
  const plan = nextPlan(failed, blueprint, described, { rollBack: changed, resetState });
  return { ...plan, partitions: before.partitions };
}
