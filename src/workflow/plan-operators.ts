/** What a plan means for the state of RxJS's operators, which is matched by their kind and order unless they are named. */

import type { Problem } from '../base/errors.js';
import type { Deployment, Plan } from './plan.js';

export const quoted = (states: string[]): string => states.map((state) => `'${state}'`).join(', ');

export function droppedOperators(old: Deployment, now: Deployment): string[] {
  return (old.operators ?? []).filter((operator) => old.table !== now.table || !now.states.includes(operator));
}

/** A sentence for each service, but for the `exempt`, that would lose what an operator keeps. */
export function operatorLosses(before: Plan, after: Plan, exempt: string[]): string[] {
  return Object.entries(after.deployments).flatMap(([name, now]) => {
    const old = Object.hasOwn(before.deployments, name) ? before.deployments[name] : undefined;
    const dropped = old && !exempt.includes(name) ? droppedOperators(old, now) : [];
    if (dropped.length === 0) return [];
    const rekeyed = now.keyed && now.sole !== old?.sole;
    const cause = rekeyed ? `has ${now.sole ? 'no' : 'a'} key, so it ` : '';
    return [`the new version of "${name}" ${cause}drops the state of ${quoted(dropped)}`];
  });
}

/** A warning for each kind of operator of which one may now get the state of another. */
export function reorderedKinds(service: string, old: Deployment, now: Deployment): Problem[] {
  const [before, after] = [old, now].map(countsByKind);
  return [...before].flatMap(([kind, was]) => {
    const is = after.get(kind) ?? 0;
    if (is === was || is === 0) return [];
    return {
      message: `the number of unnamed ${kind} operators in "${service}" goes from ${was} to ${is}, and they are matched by their order, so one may get the state of another`,
      hint: `Name a new one, as in named('total', ${kind}(...)), so that the others keep their places.`,
    };
  });
}

function countsByKind({ operators = [] }: Deployment): Map<string, number> {
  const counts = new Map<string, number>();
  for (const operator of operators) {
    const kind = /^(.*)#\d+$/.exec(operator)?.[1];
    if (kind && !operators.includes(kind)) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  }
  return counts;
}

export function oneReplicaOnly(service: string): Problem {
  return {
    message: `"${service}" remembers and has no key, so it is one subscription and runs as one replica`,
    hint: 'To spread it over replicas, give it a key, such as key: (fix) => fix.vehicle.',
  };
}

/** Warns of each service that is newly asked for more replicas than it can have. */
export function unusedReplicas(before: Plan | undefined, after: Plan): Problem[] {
  const asked = (plan: Plan | undefined, name: string): number =>
    (plan?.deployments[name]?.sole && plan.spec.services[name].replicas?.max) || 1;
  return Object.keys(after.deployments)
    .filter((name) => asked(after, name) > 1 && asked(after, name) !== asked(before, name))
    .map(oneReplicaOnly)
    .map(({ message, hint }) => ({ message: `${message}, whatever its "replicas" says`, hint }));
}
