/** What a plan means for the state of RxJS's operators, which are matched by their kind, code and order unless they are named. */

import type { Problem } from '../base/errors.js';
import type { Deployment, Plan, ServiceDescription } from './plan.js';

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
    const rekeyed = now.keyed && now.sole !== old?.sole && !now.accumulators;
    const cause = rekeyed ? `has ${now.sole ? 'no' : 'a'} key, so it ` : '';
    return [`the new version of "${name}" ${cause}drops the state of ${quoted(dropped)}`];
  });
}

type Described = Pick<Deployment, 'callbacks' | 'renames'>;

interface Unnamed {
  place: string;
  /** That of its state. */
  name: string;
  code: string;
}

const kindOf = (operator: string): string => operator.replace(/#\d+$/, '');

/** The new version, with each unnamed operator under the name of the one whose state it takes over. */
export function withOperatorsOf<Code extends ServiceDescription>(old: Described, code: Code): Code & Described {
  const renames: Record<string, string> = {};
  for (const kind of new Set(Object.keys(code.callbacks ?? {}).map(kindOf))) {
    const [before, after] = [unnamedOf(old, kind), unnamedOf(code, kind)];
    const heirs = heirsOf(before, after);
    const taken = new Set(before.map(({ name }) => name));
    for (const operator of after) {
      let name = heirs.get(operator)?.name;
      for (let number = 1; name === undefined; number++) {
        if (!taken.has(`${kind}#${number}`)) name = `${kind}#${number}`;
      }
      taken.add(name);
      if (name !== operator.place) renames[operator.place] = name;
    }
  }
  if (Object.keys(renames).length === 0) return code;
  const renamed = (states: string[] = []): string[] =>
    states.map((state) => (Object.hasOwn(renames, state) ? renames[state] : state));
  return { ...code, renames, states: renamed(code.states), operators: renamed(code.operators) };
}

function unnamedOf({ callbacks = {}, renames = {} }: Described, kind: string): Unnamed[] {
  return Object.entries(callbacks)
    .filter(([place]) => kindOf(place) === kind)
    .map(([place, code]) => ({ place, name: renames[place] ?? place, code }));
}

/** Those with unchanged callbacks find each other wherever they are. The others pair up between those, the most alike first. */
function heirsOf(before: Unnamed[], after: Unnamed[]): Map<Unnamed, Unnamed> {
  const heirs = new Map<Unnamed, Unnamed>();
  const isFree = (old: Unnamed): boolean => ![...heirs.values()].includes(old);
  for (const now of after) {
    const same = before.find((old) => old.code === now.code && isFree(old));
    if (same) heirs.set(now, same);
  }
  const edited = after.filter((now) => !heirs.has(now));
  const left = before.filter(isFree);
  const pairs =
    edited.length === left.length
      ? edited.map((now, at) => ({ now, old: left[at] }))
      : edited.flatMap((now) => left.map((old) => ({ now, old }))).sort((a, b) => likeness(b) - likeness(a));
  for (const { now, old } of pairs) {
    const crosses = ([other, its]: [Unnamed, Unnamed]): boolean =>
      after.indexOf(other) < after.indexOf(now) !== before.indexOf(its) < before.indexOf(old);
    if (!heirs.has(now) && isFree(old) && ![...heirs].some(crosses)) heirs.set(now, old);
  }
  return heirs;
}

/** The share of their words that both have. */
function likeness({ old, now }: { old: Unnamed; now: Unnamed }): number {
  const [before, after] = [old, now].map(({ code }) => new Set(code.split(' ')));
  return [...before].filter((word) => after.has(word)).length / (before.size + after.size);
}

/** A warning for each kind of operator of which one may now get the state of another. */
export function reorderedKinds(service: string, old: Deployment, now: Deployment): Problem[] {
  return [...new Set(old.operators?.map(kindOf))].flatMap((kind) => {
    const [before, after] = [unnamedOf(old, kind), unnamedOf(now, kind)];
    const isCertain = ({ code }: Unnamed): boolean =>
      [before, after].every((all) => all.filter((other) => other.code === code).length === 1);
    if (after.length === before.length || after.length === 0 || before.every(isCertain)) return [];
    return {
      message: `the number of unnamed ${kind} operators in "${service}" goes from ${before.length} to ${after.length}, and their callbacks do not show which is which, so one may get the state of another`,
      hint: `Name a new one, as in named('total', ${kind}(...)), so that the others keep their places.`,
    };
  });
}

/** A migration that names the kind of an operator and not the operator would never run. */
export function misnamedMigrations(service: string, old: Deployment, now: ServiceDescription): Problem[] {
  return now.migrates.flatMap((state) => {
    const meant = old.states.includes(state) ? [] : (old.operators ?? []).filter((name) => kindOf(name) === state);
    if (meant.length === 0) return [];
    return { message: `"${service}" has no state '${state}' to migrate`, hint: `Did you mean ${quoted(meant)}?` };
  });
}

export function oneReplicaOnly(service: string, { accumulators }: Deployment): Problem {
  if (accumulators) {
    return {
      message: `no column of a record is in every GROUP BY, PARTITION BY and join of "${service}", so it runs as one replica`,
      hint: 'To spread the work, make its first step a service of its own.',
    };
  }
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
    .map((name) => oneReplicaOnly(name, after.deployments[name]))
    .map(({ message, hint }) => ({ message: `${message}, whatever its "replicas" says`, hint }));
}
