/**
 * Makes the next plan from the running one and a blueprint. It gives out ids and the slots of shared outputs, and
 * decides what becomes of each service's state.
 */

import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { ContraflowError, type Problem } from '../base/errors.js';
import { type BranchChoices, nextBranches } from './branches.js';
import { keepsPosition } from './connectors.js';
import { asStored } from './edits.js';
import { edgesOf, graphProblems, inputName, outputName, SLOTS, slotsOf } from './graph.js';
import {
  type Blueprint,
  boundsOf,
  type Deployment,
  isBackfilled,
  type MigrationStep,
  type Partition,
  type Partitions,
  type Plan,
  type PreviousVersion,
  partitionKey,
  type ServiceDescription,
  type SlotRange,
  withNewTag,
} from './plan.js';
import { misnamedMigrations, withOperatorsOf } from './plan-operators.js';
import { siteProblems } from './scheduling.js';
import { nextSourceHistory, successorsOf } from './source-revisions.js';
import { codeOriginOf, type EdgeSpec, type ServiceSpec, type TableSpec, type WorkflowSpec } from './spec.js';
import { IDS_PER_SOURCE } from './topology.js';

/** Records pass through these, so each has an id. */
const NODE_SECTIONS = ['sources', 'services', 'sinks'] as const;

export interface PlanChoices extends BranchChoices {
  /** Services that start again with no state. */
  resetState?: string[];
  /** Services that return to their previous version. */
  rollBack?: string[];
  /** Services whose version has passed its probation. */
  proved?: string[];
  /** Services whose code stays, though they are described again. */
  redescribed?: string[];
  isUrgent?: boolean;
  /** Epoch milliseconds. */
  now?: number;
  /** Every message that arrived before this time is processed. */
  decodedUntil?: number;
}

/** The one way to a new plan. `described` holds each of the changed services. */
export function nextPlan(
  previous: Plan | undefined,
  { spec, bundles }: Blueprint,
  described: Record<string, ServiceDescription>,
  {
    resetState = [],
    rollBack = [],
    proved = [],
    redescribed = [],
    now,
    decodedUntil,
    isUrgent,
    ...branching
  }: PlanChoices = {},
): Plan {
  refuseBrokenGraph(spec);
  const problems: Problem[] = [];
  const revision = (previous?.revision ?? 0) + 1;
  const plan: Plan = { revision, spec, ids: {}, nextId: previous?.nextId ?? 1, deployments: {}, retiredSinks: [] };
  const take = (count: number): number => {
    plan.nextId += count;
    return plan.nextId - count;
  };
  for (const section of NODE_SECTIONS) {
    for (const name of Object.keys(spec[section])) {
      const former = previous && formerName(previous.spec, spec, section, name);
      plan.ids[name] = former ? previous.ids[former] : take(section === 'sources' ? IDS_PER_SOURCE : 1);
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
      proved: proved.includes(name),
      redescribed: redescribed.includes(name),
      newTable: () => take(1),
      refuse: (problem) => problems.push(problem),
    });
  }

  if (previous) Object.assign(plan, nextSourceHistory(previous, plan, now ?? 0, decodedUntil));
  if (spec.tables) plan.tableIds = nextTableIds(previous, spec);
  plan.bounds = nextBounds(previous, spec);
  plan.idTags = previous ? previous.idTags : withNewTag([], 1);
  plan.partitions = nextPartitions(previous, spec);
  if (previous) plan.retiredSinks = retiredSinks(previous, spec);
  if (problems.length > 0) throw new ContraflowError('CHANGE_REFUSED', problems);
  if (rollBack.length > 0) plan.rollback = isUrgent ? 'urgent' : 'asked';
  return { ...plan, ...nextBranches(previous, plan, branching) };
}

/** The services whose code, params or tables differ from the plan's, and so must be loaded before they can run. */
export function changedServices(previous: Plan | undefined, { spec, bundles }: Blueprint): string[] {
  return Object.keys(spec.services).filter(
    (name) =>
      previous?.deployments[name]?.bundle !== bundles[name] ||
      !isDeepStrictEqual(previous.spec.services[name].params, spec.services[name].params) ||
      !isDeepStrictEqual(previous.spec.services[name].tables, spec.services[name].tables),
  );
}

/** The services whose running version ends by `latest`. It gives no list if that is no later plan. */
export function replacedServices(running: Plan, latest: Plan): string[] | undefined {
  if (latest.revision <= running.revision) return undefined;
  return Object.keys(running.deployments).filter(
    (name) => latest.deployments[name]?.codeRevision !== running.deployments[name].codeRevision,
  );
}

export function removedIds(running: Plan, next: Plan): number[] {
  const removed = Object.keys(running.deployments).filter((name) => !Object.hasOwn(next.deployments, name));
  return removed.map((name) => running.ids[name]);
}

export function refuseBrokenGraph(spec: WorkflowSpec): void {
  const problems = [...graphProblems(spec), ...siteProblems(spec)].map(({ message, hint }) => ({ message, hint }));
  if (problems.length > 0) throw new ContraflowError('CHANGE_REFUSED', problems);
}

function nextTableIds(previous: Plan | undefined, { tables = {} }: WorkflowSpec): Plan['tableIds'] {
  const rowsOf = (table: TableSpec | undefined): unknown => ({ ...table, every: 0, site: '' });
  const isSame = (name: string): boolean =>
    isDeepStrictEqual(rowsOf(previous?.spec.tables?.[name]), rowsOf(tables[name]));
  const idOf = (name: string): string => (isSame(name) && previous?.tableIds?.[name]) || randomBytes(6).toString('hex');
  return Object.fromEntries(Object.keys(tables).map((name) => [name, idOf(name)]));
}

function nextBounds(previous: Plan | undefined, { services }: WorkflowSpec): Plan['bounds'] {
  const bounds = Object.entries(services).map(([name, { replicas }]) => [
    name,
    replicas && (boundsOf(replicas) ?? previous?.bounds?.[name]),
  ]);
  return Object.fromEntries(bounds.filter(([, range]) => range));
}

function retiredSinks(previous: Plan, { sinks }: WorkflowSpec): Plan['retiredSinks'] {
  const removed = Object.entries(previous.spec.sinks).filter(([name]) => !(name in sinks));
  return [...previous.retiredSinks, ...removed.map(([name, spec]) => ({ id: previous.ids[name], name, spec }))];
}

type Section = (typeof NODE_SECTIONS)[number];

/** The name that the node had, unless it is new. A source that is only renamed goes on from its position. */
function formerName(a: WorkflowSpec, b: WorkflowSpec, section: Section, name: string): string | undefined {
  if (isSameNode(a, b, section, name)) return name;
  if (section !== 'sources') return undefined;
  const [former] = [...successorsOf(a, b)].find(([, successor]) => successor === name) ?? [];
  return former && isDeepStrictEqual(a.sources[former], b.sources[name]) ? former : undefined;
}

/** A file source that names another file is another source: its position and its clock start afresh. */
function isSameNode(a: WorkflowSpec, b: WorkflowSpec, section: Section, name: string): boolean {
  if (!Object.hasOwn(a[section], name)) return false;
  return section !== 'sources' || keepsPosition(a.sources[name], b.sources[name]);
}

/** The plan that takes the place of `failed`, under which no epoch has run. Some messages may have arrived under it. */
export function planBefore(failed: Plan, before: Plan, now: number): Plan {
  const { sourceRevisions, earlierSources } = nextSourceHistory(failed, before, now);
  return {
    ...before,
    revision: failed.revision,
    nextId: failed.nextId,
    nextBranchId: failed.nextBranchId,
    rollback: undefined,
    sourceRevisions: { ...before.sourceRevisions, ...sourceRevisions },
    earlierSources,
    retiredSinks: retiredSinks({ ...failed, retiredSinks: before.retiredSinks }, before.spec),
  };
}

type Code = ServiceDescription & { bundle: string };

interface ServiceChange {
  name: string;
  revision: number;
  now: number | undefined;
  /** Left out for a new service. */
  running: { deployment: Deployment; spec: ServiceSpec } | undefined;
  /** Left out if its code and params stay. */
  loaded: Code | undefined;
  reset: boolean;
  /** It is a rollback. */
  back: boolean;
  /** The running version has passed its probation. */
  proved: boolean;
  /** `loaded` is the running version. */
  redescribed: boolean;
  newTable(): number;
  refuse(problem: Problem): void;
}

/** State outlives a version only where there is a way from its shape to the next version's. */
function nextDeployment(change: ServiceChange): Deployment {
  const { running, loaded, reset, back, revision: codeRevision } = change;
  const empty = (): Pick<Deployment, 'table' | 'migrations'> => ({ table: change.newTable(), migrations: [] });
  if (!running) return { ...(loaded as Code), codeRevision, ...empty() };
  const old = running.deployment;
  if (!loaded) {
    const { keeps: _, ...withoutKept } = old;
    if (reset && old.keyed) return { ...withoutKept, codeRevision, ...empty() };
    return change.proved ? withoutKept : old;
  }

  if (change.redescribed) {
    return { ...old, ...loaded, ...(old.keyed !== loaded.keyed && { codeRevision, ...empty() }) };
  }

  const matched = withOperatorsOf(old, loaded);
  const state =
    reset || startsAfresh(old, matched, back)
      ? empty()
      : {
          ...matched,
          table: old.table,
          migrations: [...old.migrations, ...(back ? stepsBack : stepsForward)(old, matched, change)],
        };
  if (back) return { ...loaded, codeRevision, ...state };
  const previous: PreviousVersion = {
    ...asStored(codeOriginOf(running.spec)),
    params: running.spec.params,
    bundle: old.bundle,
    version: old.version,
    table: old.table,
    stamp: old.migrations.length,
  };
  const deployment = { ...loaded, codeRevision, ...state, previous, deployedAt: change.now };
  const keeps = oneWayStates(deployment);
  return keeps.length > 0 ? { ...deployment, keeps } : deployment;
}

/** Whether the state is of no use to the next version. The loss of Contraflow's named states is refused instead. */
function startsAfresh(old: Deployment, code: Code, back: boolean): boolean {
  // A stateless version had no state to return to.
  if (!old.keyed || (back && !code.keyed)) return true;
  if (old.states.some((state) => !old.operators?.includes(state))) return false;
  if (!code.keyed || code.sole !== old.sole) return true;
  return back && old.previous?.table !== old.table && !old.states.some((state) => code.states.includes(state));
}

function oneWayStates({ migrations, previous, reverts = [] }: Deployment): string[] {
  const step = previous && migrations.at(previous.stamp);
  return step?.states.filter((state) => !reverts.includes(state)) ?? [];
}

function stepsForward(old: Deployment, code: Code, { name, refuse }: ServiceChange): MigrationStep[] {
  if (!code.keyed || code.sole !== old.sole) {
    refuse({
      message: `the new version of "${name}" has no key, so its state cannot carry over`,
      hint: 'Give it a key, or pass --reset-state to drop the state.',
    });
  }
  misnamedMigrations(name, old, code).forEach(refuse);
  // With only a `revert`, the step changes no value, but it marks those that this version writes.
  const reshapes = code.version !== old.version && code.migrates.length + (code.reverts?.length ?? 0) > 0;
  return reshapes ? [{ bundle: code.bundle, fromVersion: old.version, states: code.migrates }] : [];
}

function stepsBack(old: Deployment, code: Code, { name, refuse }: ServiceChange): MigrationStep[] {
  const { table, stamp } = old.previous as PreviousVersion;
  const hint = 'Pass --reset-state to roll back without the state, or deploy a version whose "migrate" converts it.';
  if (table !== old.table) {
    const message = `the state of "${name}" was ${isBackfilled(old.table) ? 'rebuilt' : 'reset'}, and version ${code.version} may not understand what it holds now`;
    if (old.states.length > 0) refuse({ message, hint });
    return [];
  }
  const step = old.migrations.at(stamp);
  if (!step) return [];
  const oneWay = oneWayStates(old).map((state) => `'${state}'`);
  if (oneWay.length > 0 && !old.keeps) {
    const message = `version ${old.version} of "${name}" migrates ${oneWay.join(', ')}, and has no "revert" to undo that`;
    refuse({ message: `${message} now that its probation is over`, hint });
  }
  return [{ ...step, states: old.reverts ?? [], back: true, ...(old.keeps && { restores: old.keeps }) }];
}

interface Claim {
  key: string;
  reader: string;
  edge: EdgeSpec;
}

/**
 * Splits an output among the readers that each take a share of it. Keys are hashed into slots, and each reader owns
 * some ranges of them. It keeps those while other readers come and go, so its keys stay with it.
 * The graph must be sound: no output is shared out beyond the whole.
 */
function nextPartitions(previous: Plan | undefined, spec: WorkflowSpec): Partitions {
  const claims = claimsOf(spec);
  const held = previous?.partitions ?? {};
  const vanished = (previous ? claimsOf(previous.spec) : []).filter(
    (old) => !claims.some(({ key }) => key === old.key),
  );
  // A rerouted edge keeps its keys, and so does one that replaces another.
  const inherited = ({ reader, edge }: Claim): Partition | undefined => {
    const rerouted = vanished.find((old) => old.reader === reader && inputName(old.edge) === inputName(edge));
    const replaced = vanished.find((old) => outputName(old.edge) === outputName(edge) && old.edge.share === edge.share);
    const donor = rerouted ?? replaced;
    return donor && held[donor.key];
  };

  const partitions: Partitions = {};
  for (const output of new Set(claims.map(({ edge }) => outputName(edge)))) {
    const siblings = claims
      .filter(({ edge }) => outputName(edge) === output)
      .sort((a, b) => Number(b.key in held) - Number(a.key in held));
    const wishes = siblings.map((claim) => held[claim.key] ?? inherited(claim));
    const salt = wishes.find(Boolean)?.salt ?? output;
    let free: SlotRange[] = [[0, SLOTS]];
    const take = (among: SlotRange[], count: number): SlotRange[] => {
      const taken = first(without(among, without(among, free)), count);
      free = without(free, taken);
      return taken;
    };
    const kept = siblings.map(({ edge }, at) =>
      take(wishes[at]?.salt === salt ? wishes[at].ranges : [], slotsOf(edge)),
    );
    for (const [at, { key, edge }] of siblings.entries()) {
      partitions[key] = { salt, ranges: [...kept[at], ...take(free, slotsOf(edge) - sizeOf(kept[at]))] };
    }
  }
  return partitions;
}

function claimsOf(spec: WorkflowSpec): Claim[] {
  return edgesOf(spec)
    .filter(({ edge }) => edge.share !== undefined)
    .map(({ reader, edge }) => ({ key: partitionKey(reader, edge), reader, edge }));
}

function sizeOf(ranges: SlotRange[]): number {
  return ranges.reduce((size, [start, end]) => size + end - start, 0);
}

function first(ranges: SlotRange[], count: number): SlotRange[] {
  const taken: SlotRange[] = [];
  for (const [start, end] of ranges) {
    const size = Math.min(end - start, count - sizeOf(taken));
    if (size > 0) taken.push([start, start + size]);
  }
  return taken;
}

function without(ranges: SlotRange[], holes: SlotRange[]): SlotRange[] {
  const cut = (rest: SlotRange[], [from, to]: SlotRange): SlotRange[] =>
    rest
      .flatMap(([start, end]): SlotRange[] => [
        [start, Math.min(end, from)],
        [Math.max(start, to), end],
      ])
      .filter(([start, end]) => start < end);
  return holes.reduce(cut, ranges);
}
