/** Cuts a plan into stages. Records cross Kafka wherever the key or the site may change, and nowhere else. */
import { ContraflowError } from '../base/errors.js';
import { groupOf, KEY_GROUPS } from '../base/key-groups.js';
import { type Assignment, type Pool, SOLE_KEY } from '../runtime/index.js';
import type { KafkaSinkSpec } from '../sinks/kafka.js';
import { TRUNK } from '../workflow/branches.js';
import { isView, usesClusterKafka } from '../workflow/connectors.js';
import type { Plan } from '../workflow/plan.js';
import type { SinkSpec } from '../workflow/spec.js';
import { isOutlet, type TopologyNode, tableOf, topologyOf } from '../workflow/topology.js';

/** A zone is the nodes that may run something: those of one site, or for what is not pinned, all. */
export const ANYWHERE = '_any';

export interface Stage {
  /** That of its first node. */
  id: number;
  /** As `zoneIn` gives it. */
  zone: string;
  /** A keyed or spread node, a sink or a log, then the stateless services that follow it on the same thread. */
  members: TopologyNode[];
  /** Each is run by one task. A sink or a log has a single partition, so that its records keep their order. */
  partitions: number[];
  /** Set if its first node is keyed. */
  table?: number;
  /** The stages that feed it. Sources belong to none. */
  upstream: number[];
}

export type Stages = Map<number, Stage>;

/** A task is one partition of all the stages of one zone. */
export const taskName = (zone: string, partition: number): string => `${zone}.${partition}`;

export const zoneOf = ({ site }: { site?: string }): string => site ?? ANYWHERE;

/** A branch has its own tasks and inbox in each zone, so that what it has left undone holds up no other. */
export const zoneIn = (part: number, zone: string): string => (part === TRUNK ? zone : `${zone}.branch-${part}`);

const known = new WeakMap<Plan, Map<string, Stages>>();

/** Those of the trunk, or of one branch. The result is shared: never alter it. */
export function cutIntoStages(plan: Plan, partitions: number, part = TRUNK): Stages {
  const cuts = known.get(plan) ?? new Map<string, Stages>();
  const stages = cuts.get(`${partitions} ${part}`) ?? cut(plan, partitions, part);
  known.set(plan, cuts.set(`${partitions} ${part}`, stages));
  return stages;
}

/** Those of the trunk and of every branch. */
export function allStages(plan: Plan, partitions: number): Stage[] {
  const parts = [TRUNK, ...(plan.branches ?? []).map(({ id }) => id)];
  return parts.flatMap((part) => [...cutIntoStages(plan, partitions, part).values()]);
}

function cut(plan: Plan, partitions: number, part: number): Stages {
  const stages: Stages = new Map();
  const stageOf = new Map<number, Stage>();
  for (const node of topologyOf(plan, part).values()) {
    if (node.kind === 'source') continue;
    const zone = zoneIn(part, node.kind === 'service' ? zoneOf(plan.spec.services[node.name]) : ANYWHERE);
    const parents = node.inputs.map(({ from }) => stageOf.get(from));
    const [parent] = parents;
    if (parent?.zone === zone && parents.length === 1 && followsItsParent(plan, node)) {
      parent.members.push(node);
      stageOf.set(node.id, parent);
      continue;
    }
    const stage: Stage = {
      id: node.id,
      zone,
      members: [node],
      partitions: isOutlet(node) ? [node.id % partitions] : Array.from({ length: partitions }, (_, at) => at),
      table: node.keyed ? tableOf(plan, node) : undefined,
      upstream: [...new Set(parents.flatMap((stage) => stage?.id ?? []))],
    };
    stages.set(node.id, stage);
    stageOf.set(node.id, stage);
  }
  return stages;
}

/** A service that waits, or was given replicas, is spread over all partitions, however few keys its parent has. */
function followsItsParent({ spec, deployments }: Plan, { kind, keyed, name }: TopologyNode): boolean {
  return kind === 'service' && !keyed && deployments[name].concurrency === 0 && !spec.services[name].replicas;
}

/** Where each node's input goes. Replicas are no part of it, since each node of the cluster chooses its own. */
export function assignmentOf(stages: Stages): Assignment {
  const pools: Assignment['pools'] = {};
  for (const { members, partitions } of stages.values()) {
    for (const [at, { id, keyed }] of members.entries()) {
      pools[id] = keyed ? keyedPool(partitions.length, 1) : { replicas: [], partitions, chained: at > 0 };
    }
  }
  return { workers: [0], decoders: [0], pools };
}

/** A key group belongs to the partition that its number leaves as a remainder, however many replicas each has. */
export function keyedPool(partitions: number, replicasEach: number): Pool {
  const list = (length: number, item: (at: number) => number): number[] => Array.from({ length }, (_, at) => item(at));
  return {
    replicas: list(partitions * replicasEach, (replica) => Math.floor(replica / replicasEach)),
    groups: list(
      KEY_GROUPS,
      (group) => (group % partitions) * replicasEach + (Math.floor(group / partitions) % replicasEach),
    ),
    partitions: list(partitions, (partition) => partition),
    separateStores: true,
  };
}

/** The task that has the one subscription of a service with no key. */
export function soleTaskOf({ zone, partitions }: Stage): string {
  return taskName(zone, groupOf(SOLE_KEY) % partitions.length);
}

export function tasksOf(stages: Iterable<Stage>): string[] {
  return [...new Set([...stages].flatMap(({ zone, partitions }) => partitions.map((at) => taskName(zone, at))))];
}

/** A sink on the cluster's own Kafka is written in its task's transaction, and so exactly once. */
export function writesDirectly(sink: SinkSpec): sink is KafkaSinkSpec {
  return usesClusterKafka('sinks', sink);
}

/**
 * A sink that is written directly has no delivery, so what its outbox still held would never leave. A view's topic
 * is the view, so it can hold nothing else.
 */
export function refuseReroutedSinks(before: Plan, next: Plan): void {
  for (const [name, sink] of Object.entries(next.spec.sinks)) {
    if (before.ids[name] !== next.ids[name]) continue;
    if (isView(before.spec.sinks[name]) !== isView(sink)) {
      const message = `in a cluster, the sink "${name}" cannot ${isView(sink) ? 'become' : 'stop being'} a view`;
      throw new ContraflowError('CHANGE_REFUSED', { message, hint: 'Give it a new name.' });
    }
    if (writesDirectly(before.spec.sinks[name]) === writesDirectly(sink)) continue;
    throw new ContraflowError('CHANGE_REFUSED', {
      message: `the sink "${name}" cannot move ${writesDirectly(sink) ? 'onto' : 'off'} the cluster's own Kafka`,
      hint: 'Give it a new name. The old sink then delivers what it has, and ends.',
    });
  }
}
