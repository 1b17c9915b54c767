import type { Codecs } from '../../formats/codec.js';
import type { Assignment, Pool } from '../../runtime/executor/assignment.js';
import type { Installation } from '../../runtime/executor/exchange.js';
import { Pools } from '../../runtime/executor/pools.js';
import { type ModuleLookup, programOf } from '../../runtime/executor/programs.js';
import type { Plan } from '../../workflow/plan.js';
import type { Topology, TopologyNode } from '../../workflow/topology.js';

const ELSEWHERE: Pool = { replicas: [], partitions: [] };

/** Pools that are whole on one thread: what they send elsewhere goes through Kafka, and state is taken by the caller. */
export function newShares(partition: number, modules: ModuleLookup, codecs: Codecs): Pools {
  const links = { toMain() {}, toPeer() {} };
  return new Pools({ worker: partition, links, saved() {} }, (plan, node) => programOf(plan, node, modules, codecs));
}

export function installShares(
  shares: Pools,
  plan: Plan,
  topology: Topology,
  poolOf: (node: TopologyNode) => Pool | undefined,
  state: Installation['state'] = [],
): void {
  const pools = Object.fromEntries([...topology.values()].map((node) => [node.id, poolOf(node) ?? ELSEWHERE]));
  const assignment: Assignment = { workers: [], decoders: [], pools };
  shares.install(plan, topology, assignment, state);
}

export function statelessPool(replicas: number): Pool {
  return { replicas: new Array(replicas).fill(0), partitions: [0] };
}
