import { isDeepStrictEqual } from 'node:util';
import { KEY_GROUPS } from '../../base/key-groups.js';
import { isPooled, type Topology } from '../../workflow/topology.js';
import type { Layout } from '../public/scaling.js';

/** Which worker runs each replica, and which replica owns each key group. None of it can change a result. */

export interface Pool {
  /** The worker of each replica. */
  replicas: number[];
  /** For a keyed node, the replica that owns each key group. */
  groups?: number[];
  /** The partitions that take the node's input. On one machine a stateless node has one, which holds its queue. */
  partitions: number[];
  /** It takes its parent's output on the partition where that was made. */
  chained?: boolean;
  /** Each partition has a state store of its own, and so saves its own copy of the broadcast state. */
  separateStores?: boolean;
}

/** A layout worked out to the key group, by node id. */
export interface Assignment {
  workers: number[];
  decoders: number[];
  pools: Record<number, Pool>;
}

const distinct = (workers: number[]): number[] => [...new Set(workers)].sort((a, b) => a - b);

export function assign(topology: Topology, layout: Layout, previous: Assignment | undefined): Assignment {
  const pools: Record<number, Pool> = {};
  for (const node of topology.values()) {
    if (node.kind === 'sink') pools[node.id] = { replicas: [], partitions: [0] };
    if (!isPooled(node)) continue;
    const replicas = node.kind === 'service' ? layout.pools[node.name] : [0];
    const before = previous?.pools[node.id];
    pools[node.id] = node.keyed
      ? { replicas, groups: shareGroups(replicas.length, before?.groups), partitions: distinct(replicas) }
      : { replicas, partitions: [queueWorker(distinct(replicas), before?.partitions[0])] };
  }
  const workers = distinct([0, ...layout.decoders, ...Object.values(pools).flatMap((pool) => pool.replicas)]);
  return { workers, decoders: layout.decoders, pools };
}

/** Equal shares, with each group left where it was if its replica still has room. */
function shareGroups(replicas: number, before: number[] = []): number[] {
  const room = Array.from({ length: replicas }, (_, replica) => Math.ceil((KEY_GROUPS - replica) / replicas));
  const kept = Array.from({ length: KEY_GROUPS }, (_, group) => {
    const owner = before[group];
    return owner < replicas && room[owner]-- > 0 ? owner : undefined;
  });
  return kept.map((owner) => {
    if (owner !== undefined) return owner;
    const free = room.findIndex((left) => left > 0);
    room[free]--;
    return free;
  });
}

/** A queue stays where it is while it can, since moving it means draining it. */
function queueWorker(workers: number[], before: number | undefined): number {
  if (before !== undefined && workers.includes(before)) return before;
  return workers.length === 1 ? workers[0] : 0;
}

export function ownerOfGroup({ replicas, groups }: Pool, group: number): number {
  return replicas[(groups as number[])[group]];
}

/** True if no state, queue or decoding moves and no worker stops, so that epochs in flight can go on. */
export function onlyResizesQueues(before: Assignment, after: Assignment): boolean {
  const fixedPart = ({ decoders, pools }: Assignment): unknown => [
    decoders,
    Object.values(pools).map((pool) => (pool.groups ? pool : pool.partitions)),
  ];
  const keepsWorkers = before.workers.every((worker) => after.workers.includes(worker));
  return keepsWorkers && isDeepStrictEqual(fixedPart(before), fixedPart(after));
}
