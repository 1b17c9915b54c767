/** A plan as it is run: nodes by id, with the steps of each source as nodes of their own. */

import { branchOf, TRUNK } from './branches.js';
import { inputName, sharedBy, topologicalOrder } from './graph.js';
import { type Partition, type Plan, partitionKey } from './plan.js';
import { hasParts } from './source-revisions.js';
import type { EdgeSpec } from './spec.js';

/** A keyed step that a source's records pass before any reader sees them. */
export type SourceStep = keyof typeof STEP_OFFSETS;

/** A step's id is its source's id plus this. Stored plans and record ids depend on the numbers. */
const STEP_OFFSETS = { assemble: 1, dedupe: 2 };

/** A source reserves an id for itself and one for each step, whether it has that step or not. */
export const IDS_PER_SOURCE = 1 + Object.keys(STEP_OFFSETS).length;

/** The ids that a source reserves for its steps. */
export function stepIdsOf(source: number): number[] {
  return Object.values(STEP_OFFSETS).map((offset) => source + offset);
}

export interface Edge {
  from: number;
  to: number;
  /** Which of the parent's outputs it carries; empty for the main one. */
  output: string;
  /** The name by which the child knows it. */
  input: string;
  /** Left out: it carries every record. */
  partition?: Partition & { by: string };
}

export interface TopologyNode {
  id: number;
  /** A step has its source's name. */
  name: string;
  /** A log takes what goes from one part of the plan to a branch. */
  kind: 'source' | SourceStep | 'service' | 'sink' | 'log';
  /** The length of the longest way to it from a source. */
  depth: number;
  keyed: boolean;
  inputs: Edge[];
  outputs: Edge[];
  sideOutputs: string[];
  /** The ids of the sources whose records can reach it. */
  sources: number[];
  /** Set for a log. The trunk's lists all the nodes of its branch, as it brings their times and retried dead letters. */
  serves?: number[];
}

/** By id, parents first. */
export type Topology = Map<number, TopologyNode>;

/** With a `part`, only the nodes of the trunk or of that branch. Their inputs may then come from nodes that it lacks. */
export function topologyOf(plan: Plan, part?: number): Topology {
  const { spec, ids, deployments, partitions } = plan;
  const topology: Topology = new Map();
  const lastNodeOf = new Map<string, TopologyNode>();

  function add(id: number, name: string, kind: TopologyNode['kind'], keyed: boolean, from: EdgeSpec[]): void {
    const node: TopologyNode = {
      id,
      name,
      kind,
      keyed,
      depth: 0,
      inputs: [],
      outputs: [],
      sideOutputs: [],
      sources: [],
    };
    for (const written of from) {
      const parent = lastNodeOf.get(written.node) as TopologyNode;
      const edge: Edge = { from: parent.id, to: id, output: written.output ?? '', input: inputName(written) };
      const partition = partitions?.[partitionKey(name, written)];
      if (partition) edge.partition = { ...partition, by: sharedBy(written) };
      node.inputs.push(edge);
      parent.outputs.push(edge);
      if (edge.output) parent.sideOutputs.push(edge.output);
      node.depth = Math.max(node.depth, parent.depth + 1);
      node.sources = [...new Set([...node.sources, ...parent.sources])];
    }
    if (kind === 'source') node.sources = [id];
    topology.set(id, node);
    lastNodeOf.set(name, node);
  }

  for (const [name, source] of Object.entries(spec.sources)) {
    add(ids[name], name, 'source', false, []);
    if (hasParts(plan, name)) add(ids[name] + STEP_OFFSETS.assemble, name, 'assemble', true, [{ node: name }]);
    if (source.dedupe) add(ids[name] + STEP_OFFSETS.dedupe, name, 'dedupe', true, [{ node: name }]);
  }
  for (const name of topologicalOrder(spec)) {
    add(ids[name], name, 'service', deployments[name].keyed, spec.services[name].from);
  }
  for (const [name, sink] of Object.entries(spec.sinks)) add(ids[name], name, 'sink', false, sink.from);
  return part === undefined || !plan.branches ? topology : partOf(topology, plan, part);
}

/** Each edge that leaves the part goes to a log instead. */
function partOf(whole: Topology, plan: Plan, part: number): Topology {
  const topology: Topology = new Map([...whole].filter(([, { name }]) => branchOf(plan, name) === part));
  const edges = [...topology.values()].flatMap(({ outputs }) => outputs);
  for (const { members, logs } of plan.branches ?? []) {
    if (!(part in logs)) continue;
    const [id, ids] = [logs[part], members.map((name) => plan.ids[name])];
    const inputs = edges.filter(({ to }) => ids.includes(to));
    // New objects, since the readers' own `inputs` hold the old ones.
    for (const [at, edge] of inputs.entries()) {
      const { outputs } = topology.get(edge.from) as TopologyNode;
      inputs[at] = outputs[outputs.indexOf(edge)] = { ...edge, to: id, input: addressed(edge.to, edge.input) };
    }
    const serves = part === TRUNK ? ids : [];
    const rest = { depth: 0, keyed: false, outputs: [], sideOutputs: [], sources: [] };
    topology.set(id, { id, name: members[0], kind: 'log', inputs, serves, ...rest });
  }
  return topology;
}

/** The name of an input of a log. It says which node of the branch takes the records, and by which of its inputs. */
export const addressed = (node: number, input: string): string => `${node} ${input}`;

export function addressOf(input: string): [node: number, input: string] {
  return [Number.parseInt(input, 10), input.slice(input.indexOf(' ') + 1)];
}

/** Where the trunk sends a record for that node: to the node itself, or to the log of its branch. */
export function wayTo(topology: Topology, node: number): number | undefined {
  return topology.has(node) ? node : [...topology.values()].find(({ serves }) => serves?.includes(node))?.id;
}

/** Those nodes, and after them all that lie upstream, the nearest first. */
export function withAncestors(topology: Topology, nodes: TopologyNode[]): TopologyNode[] {
  const all = new Set(nodes);
  for (const { inputs } of all) for (const { from } of inputs) all.add(topology.get(from) as TopologyNode);
  return [...all];
}

/** Whether a replay is sure to make these nodes give what they first gave. */
export function isRepeatable({ deployments }: Plan, topology: Topology): boolean {
  return [...topology.values()].every(({ kind, name }) => kind !== 'service' || deployments[name].repeatable);
}

/** Services and steps: the nodes that have replicas. */
export function isPooled({ kind }: TopologyNode): boolean {
  return kind !== 'source' && !isOutlet({ kind });
}

/** Sinks and logs: the nodes that encode their input for an outbox. */
export function isOutlet({ kind }: Pick<TopologyNode, 'kind'>): boolean {
  return kind === 'sink' || kind === 'log';
}

/** The name of a keyed node's state in the checkpoint. */
export function tableOf(plan: Plan, node: TopologyNode): number {
  return node.kind === 'service' ? plan.deployments[node.name].table : node.id;
}

/** Those of the whole plan, or of one part. */
export function keyedTables(plan: Plan, part?: number): number[] {
  return [...topologyOf(plan, part).values()].flatMap((node) => (node.keyed ? tableOf(plan, node) : []));
}
