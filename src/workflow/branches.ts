/**
 * Divides a plan into its trunk and its branches. A branch is a slow service with all that follows it. It reads its
 * input from logs, at its own pace, so it holds up nothing else. How a plan is divided changes no result.
 */

import { isDeepStrictEqual } from 'node:util';
import { ancestors, descendants, readersOf, topologicalOrder } from './graph.js';
import type { Branch, Plan } from './plan.js';
import type { EdgeSpec, WorkflowSpec } from './spec.js';

/** The sources, and all that follows no slow service. It reads the journal. */
export const TRUNK = 0;
/** Above every node's id. Branches count by themselves, so that making one changes the id of no later record. */
const FIRST_ID = 2 ** 20;

export interface BranchChoices {
  /** Services that were found not to keep up. */
  slow?: string[];
  /** The heads that are slow no more, by id. */
  recovered?: number[];
}

/** By service or sink, the ids of the heads that it follows, in rising order. */
type Heads = Map<string, number[]>;

const inputsOf = ({ services, sinks }: WorkflowSpec, name: string): EdgeSpec[] => (services[name] ?? sinks[name]).from;

export function branchOf({ branches }: Plan, name: string): number {
  return branches?.find(({ members }) => members.includes(name))?.id ?? TRUNK;
}

export function findBranch({ branches }: Plan, id: number): Branch | undefined {
  return branches?.find((branch) => branch.id === id);
}

/** The plan with the deployments of one part alone. */
export function withServicesOf(plan: Plan, part: number): Plan {
  if (!plan.branches) return plan;
  const own = Object.entries(plan.deployments).filter(([name]) => branchOf(plan, name) === part);
  return { ...plan, deployments: Object.fromEntries(own) };
}

export function logsOf({ branches = [] }: Plan): number[] {
  return branches.flatMap(({ logs }) => Object.values(logs));
}

/** `plan` is complete but for its branches. */
export function nextBranches(
  previous: Plan | undefined,
  plan: Plan,
  choices: BranchChoices,
): Pick<Plan, 'branches' | 'nextBranchId'> {
  let nextBranchId = previous?.nextBranchId ?? FIRST_ID;
  const branches: Branch[] = [];
  for (const [name, heads] of headsOf(previous, plan, choices)) {
    if (heads.length === 0) continue;
    const isIt = (branch: Branch): boolean => isDeepStrictEqual(branch.heads, heads);
    const old = previous?.branches?.find(isIt);
    if (!branches.some(isIt)) branches.push({ id: old?.id ?? nextBranchId++, heads, members: [], logs: {} });
    const branch = branches.find(isIt) as Branch;
    branch.members.push(name);
    // The trunk's log also brings the times, and retried dead letters.
    const writers = inputsOf(plan.spec, name).map(({ node }) => branchOf({ ...plan, branches }, node));
    for (const writer of [TRUNK, ...writers]) {
      if (writer !== branch.id) branch.logs[writer] ??= old?.logs[writer] ?? nextBranchId++;
    }
  }
  return { ...(branches.length > 0 && { branches }), ...(nextBranchId > FIRST_ID && { nextBranchId }) };
}

/**
 * A node keeps its heads through a change, even those that are removed. If it went back to a part that is further
 * ahead, that part would have to wait for its state.
 */
function headsOf(previous: Plan | undefined, plan: Plan, { slow = [], recovered = [] }: BranchChoices): Heads {
  const { spec, ids, deployments } = plan;
  const services = topologicalOrder(spec);
  const names = [...services, ...Object.keys(spec.sinks)];
  const own: Heads = new Map();
  for (const { members, heads } of previous?.branches ?? []) {
    const kept = heads.filter((head) => !recovered.includes(head));
    for (const name of members) if (previous?.ids[name] === ids[name]) own.set(name, kept);
  }
  const inherit = (): Heads => {
    const all: Heads = new Map();
    for (const name of names) {
      const heads = [...(own.get(name) ?? []), ...inputsOf(spec, name).flatMap(({ node }) => all.get(node) ?? [])];
      all.set(
        name,
        [...new Set(heads)].sort((a, b) => a - b),
      );
    }
    return all;
  };
  const ends = names.filter((name) => readersOf(spec, name).length === 0);
  for (const name of services) {
    const { concurrency, retries } = deployments[name];
    if (concurrency === 0 && !slow.includes(name)) continue;
    const all = inherit();
    const [heads, behind] = [all.get(name) as number[], descendants(spec, name).add(name)];
    const holdsUpOthers = ends.some((end) => !behind.has(end) && heads.every((head) => all.get(end)?.includes(head)));
    // A change waits for the trunk's records, and a call that is tried again may take hours.
    if (holdsUpOthers || (retries && heads.length === 0)) own.set(name, [...heads, ids[name]]);
  }
  return inherit();
}

/** The parts that had a node of this part under the plan before. They must have passed the change first. */
export function formerHolders(before: Plan, after: Plan, part: number): number[] {
  const kept = Object.keys(after.ids).filter((name) => before.ids[name] === after.ids[name]);
  const holders = kept.filter((name) => branchOf(after, name) === part).map((name) => branchOf(before, name));
  return [...new Set(holders)].filter((holder) => holder !== part);
}

/** Whether the part ends at this change, or gives a node to another. */
export function handsOver(before: Plan, after: Plan, part: number): boolean {
  const parts = [TRUNK, ...(after.branches ?? []).map(({ id }) => id)];
  return !parts.includes(part) || parts.some((other) => formerHolders(before, after, other).includes(part));
}

const keepsState = (before: Plan, after: Plan, name: string): boolean => {
  const [old, now] = [before.deployments[name], after.deployments[name]];
  return before.ids[name] === after.ids[name] && old.keyed === now.keyed && (!old.keyed || old.table === now.table);
};

/**
 * The services of a branch whose new versions may take over its backlog. They mend what makes it slow, or are
 * rolled back. Records of the backlog would not suit a change that reaches further.
 */
export function overtakers(before: Plan, after: Plan, id: number): string[] {
  const { members = [], heads = [] } = findBranch(before, id) ?? {};
  const inputsIn = ({ spec }: Plan, name: string): unknown => [spec.services[name]?.from, spec.services[name]?.tables];
  const isRewired = (name: string): boolean => !isDeepStrictEqual(inputsIn(before, name), inputsIn(after, name));
  const isChanged = (name: string): boolean =>
    before.deployments[name]?.codeRevision !== after.deployments[name]?.codeRevision || isRewired(name);
  const swapped = members.filter((name) => isChanged(name) && !isRewired(name) && keepsState(before, after, name));
  const related = swapped.flatMap((name) => [...ancestors(after.spec, name), ...descendants(after.spec, name)]);
  if (related.some((name) => isChanged(name) && !swapped.includes(name))) return [];
  const isSlow = (name: string): boolean =>
    before.deployments[name].concurrency > 0 || heads.includes(before.ids[name]);
  return swapped.some(isSlow) || after.rollback ? swapped : [];
}

/** The newest plan that may overtake a branch which still runs `plan`. `plans` are in a row, oldest first. */
export function lastOvertaking(plan: Plan, plans: Plan[], id: number): Plan | undefined {
  return plans.findLast(
    (after, at) => at > 0 && after.revision > plan.revision && overtakers(plans[at - 1], after, id).length > 0,
  );
}

/** The plan with the versions that have overtaken the branch, up to that revision. It is `plan` if none has. */
export function overtakenPlan(plan: Plan, plans: Plan[], id: number, revision: number): Plan {
  let result = plan;
  for (const [at, after] of plans.entries()) {
    if (at === 0 || after.revision <= plan.revision || after.revision > revision) continue;
    for (const name of overtakers(plans[at - 1], after, id).filter((name) => keepsState(plan, after, name))) {
      const [old, now] = [plan.deployments[name], after.deployments[name]];
      // A cluster has cut the plan into stages by whether it waits.
      const concurrency = old.concurrency > 0 && now.concurrency > 0 ? now.concurrency : old.concurrency;
      const service = { ...plan.spec.services[name], params: after.spec.services[name].params };
      result = {
        ...result,
        spec: { ...result.spec, services: { ...result.spec.services, [name]: service } },
        deployments: { ...result.deployments, [name]: { ...now, concurrency } },
      };
    }
  }
  return result;
}

/** The services that a later plan removes or resets. No version can take their backlog, so their calls must not hang. */
export function abandonedServices(running: Plan, latest: Plan): string[] | undefined {
  const abandoned = Object.keys(running.deployments).filter((name) => !keepsState(running, latest, name));
  return latest.revision > running.revision && abandoned.length > 0 ? abandoned : undefined;
}
