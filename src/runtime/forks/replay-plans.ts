/**
 * What a replay runs under each plan of the past: the version that is tried, and upstream of it the services as they
 * were then. So the version gets the very records that it would have got.
 */

import { isDeepStrictEqual } from 'node:util';
import { ancestors, descendants, inputName, topologicalOrder } from '../../workflow/graph.js';
import { type Plan, partitionKey, withNewTag } from '../../workflow/plan.js';
import type { EdgeSpec } from '../../workflow/spec.js';
import { type Topology, type TopologyNode, tableOf, topologyOf, withAncestors } from '../../workflow/topology.js';

/** The name under which a diff runs the live version. No node of a workflow can have it. */
export const LIVE_VERSION = '$live';

export interface Replayed {
  service: string;
  running: Plan;
  /** The running plan with the version that is tried. If that has the running version's table, it inherits its state. */
  next: Plan;
  diff?: boolean;
  emitPast?: boolean;
}

/** What one fork runs. */
export interface ReplayPlan {
  plan: Plan;
  nodes: number[];
  /** Those of them that are not as they were: the versions, and what lies downstream. */
  added: number[];
}

export class ReplayPlans {
  /** The sinks that get past output, and the stateless services on the way to them. */
  readonly downstream: string[];
  private readonly idTags = withNewTag([], 1);

  constructor(private readonly replayed: Replayed) {
    this.downstream = replayed.emitPast ? statelessReach(replayed.next, replayed.service) : [];
  }

  /** Where a diff holds the live version's state. No plan has given out this number. */
  get liveTable(): number {
    return this.replayed.next.nextId + 1;
  }

  get inheritsState(): boolean {
    const { service, running, next } = this.replayed;
    const [old, now] = [running.deployments[service], next.deployments[service]];
    return now.keyed && old?.table === now.table;
  }

  /** Whether the state of that plan has the keys and the shape of the running one, though a reset or a backfill came between. */
  understands(past: Plan): boolean {
    const { service, running } = this.replayed;
    const shapeIn = ({ deployments, spec }: Plan): unknown => {
      const { bundle, states, accumulators, migrations, renames } = deployments[service];
      // The names of a query's states hold its keys.
      return [migrations, renames ?? {}, accumulators ? states : [bundle, spec.services[service].params]];
    };
    return isDeepStrictEqual(shapeIn(past), shapeIn(running));
  }

  /** An input or a table that the version needs and that plan lacked. */
  missingFrom(past: Plan): string | undefined {
    const { service, next } = this.replayed;
    const isLacking = (node: string): boolean =>
      !(Object.hasOwn(past.spec.sources, node) || Object.hasOwn(past.spec.services, node)) ||
      node === service ||
      ancestors(past.spec, node).has(service);
    const tables = [service, ...this.downstream].flatMap((name) => next.spec.services[name]?.tables ?? []);
    const inputs = this.versions().flatMap(([, plan]) => this.wiredIn(past, plan).spec.services[service].from);
    return inputs.find(({ node }) => isLacking(node))?.node ?? tables.find((table) => !past.tableIds?.[table]);
  }

  /** For each of these plans, the ids of the nodes with state that must run in it, if only for a later plan's sake. */
  keyedNodes(plans: Plan[]): Set<number>[] {
    const needed: Set<number>[] = [];
    let laterTables = new Set<number>();
    for (const [at, past] of [...plans.entries()].reverse()) {
      const topology = topologyOf(past);
      const roots = [...topology.values()].filter((node) => node.keyed && laterTables.has(tableOf(past, node)));
      const own = this.inheritsState ? topology.get(past.ids[this.replayed.service]) : undefined;
      const inputs = this.missingFrom(past) === undefined ? this.inputsIn(past, topology) : [];
      const keyed = withAncestors(topology, [...roots, ...inputs, ...(own ? [own] : [])]).filter(({ keyed }) => keyed);
      needed[at] = new Set(keyed.map(({ id }) => id));
      laterTables = new Set(keyed.map((node) => tableOf(past, node)));
    }
    return needed;
  }

  /** Runs those nodes and their ancestors. Once it has `begun`, the version runs in place of the service of that time. */
  planFor(past: Plan, keyed: Iterable<number>, begun: boolean): ReplayPlan {
    const { service } = this.replayed;
    const topology = topologyOf(past);
    const replaced = begun ? descendants(past.spec, service).add(service) : new Set<string>();
    const roots = [...keyed].map((id) => topology.get(id) as TopologyNode).filter(({ name }) => !replaced.has(name));
    const upstream = withAncestors(topology, [...roots, ...(begun ? this.inputsIn(past, topology) : [])]);
    const plan: Plan = {
      ...past,
      spec: { ...past.spec, services: {}, sinks: {} },
      ids: { ...past.ids },
      deployments: {},
      partitions: {},
      branches: undefined,
      idTags: this.idTags,
    };
    for (const { kind, name } of upstream) if (kind === 'service') copyNode(plan, name, past, name);
    const added = begun ? this.addVersions(plan, past) : [];
    // A message of a source that is left out would become a dead letter, which costs more than decoding it.
    const sources = Object.keys(past.spec.sources).map((name) => past.ids[name]);
    return { plan, nodes: [...new Set([...sources, ...upstream.map(({ id }) => id), ...added])], added };
  }

  private addVersions(plan: Plan, past: Plan): number[] {
    const { service, next, diff } = this.replayed;
    for (const [name, own] of this.versions()) copyNode(plan, name, own, service, this.wiredIn(past, own));
    if (diff) {
      plan.ids[LIVE_VERSION] = next.nextId;
      plan.deployments[LIVE_VERSION] = { ...plan.deployments[LIVE_VERSION], table: this.liveTable };
    }
    for (const name of this.downstream) copyNode(plan, name, next, name, next, [service, ...this.downstream]);
    return [...this.versions().map(([name]) => name), ...this.downstream].map((name) => plan.ids[name]);
  }

  private versions(): [name: string, plan: Plan][] {
    const { service, running, next, diff } = this.replayed;
    return diff
      ? [
          [service, next],
          [LIVE_VERSION, running],
        ]
      : [[service, next]];
  }

  /** The plan whose edges lead to the version. It reads what the service read then, if it knows those inputs by name. */
  private wiredIn(past: Plan, own: Plan): Plan {
    const { service } = this.replayed;
    const namesIn = ({ spec }: Plan): string[] => spec.services[service].from.map(inputName).sort();
    return past.ids[service] === own.ids[service] && isDeepStrictEqual(namesIn(past), namesIn(own)) ? past : own;
  }

  /** Readers of a source see the output of its last step. */
  private inputsIn(past: Plan, topology: Topology): TopologyNode[] {
    const edges = this.versions().flatMap(
      ([, own]) => this.wiredIn(past, own).spec.services[this.replayed.service].from,
    );
    return edges.flatMap(({ node }) => [...topology.values()].findLast(({ name }) => name === node) ?? []);
  }
}

/** Copies a service or sink under the name `as`, with its edges in the plan `wired`, or only those from `among`. */
function copyNode(plan: Plan, as: string, origin: Plan, name: string, wired = origin, among?: string[]): void {
  const isService = Object.hasOwn(origin.spec.services, name);
  const { from: edges } = isService ? wired.spec.services[name] : wired.spec.sinks[name];
  const from = edges.filter(({ node }: EdgeSpec) => among?.includes(node) !== false);
  plan.ids[as] = origin.ids[name];
  if (isService) {
    plan.spec.services[as] = { ...origin.spec.services[name], from };
    plan.deployments[as] = origin.deployments[name];
  } else plan.spec.sinks[as] = { ...origin.spec.sinks[name], from };
  for (const edge of from) {
    const partition = wired.partitions?.[partitionKey(name, edge)];
    if (partition) plan.partitions = { ...plan.partitions, [partitionKey(as, edge)]: partition };
  }
}

/** A service that remembers has had the past already, so nothing goes through one. */
function statelessReach({ spec, deployments }: Plan, service: string): string[] {
  const reached = [service];
  const isReached = ({ from }: { from: EdgeSpec[] }): boolean => from.some(({ node }) => reached.includes(node));
  for (const name of topologicalOrder(spec)) {
    if (!deployments[name].keyed && isReached(spec.services[name])) reached.push(name);
  }
  const sinks = Object.keys(spec.sinks).filter((name) => isReached(spec.sinks[name]));
  const leadsToSink = (name: string): boolean => sinks.some((sink) => ancestors(spec, sink).has(name));
  return [...reached.slice(1).filter(leadsToSink), ...sinks];
}
