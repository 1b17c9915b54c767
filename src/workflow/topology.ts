/** A plan as it is run: nodes by id, with the steps of each source as nodes of their own. */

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
  kind: 'source' | SourceStep | 'service' | 'sink';
  /** The length of the longest way to it from a source. */
  depth: number;
  keyed: boolean;
  inputs: Edge[];
  outputs: Edge[];
  sideOutputs: string[];
  /** The ids of the sources whose records can reach it. */
  sources: number[];
}

/** By id, parents first. */
export type Topology = Map<number, TopologyNode>;

export function topologyOf(plan: Plan): Topology {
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
  return topology;
}

/** Services and steps: the nodes that have replicas. */
export function isPooled({ kind }: TopologyNode): boolean {
  return kind !== 'source' && kind !== 'sink';
}

/** The name of a keyed node's state in the checkpoint. */
export function tableOf(plan: Plan, node: TopologyNode): number {
  return node.kind === 'service' ? plan.deployments[node.name].table : node.id;
}
