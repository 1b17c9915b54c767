/** Which worker runs each replica and owns each key group, and so where each record goes. None of it can change a result. */

import { isDeepStrictEqual } from 'node:util';
import { groupOf, hash32, KEY_GROUPS } from '../../base/key-groups.js';
import { fieldReader } from '../../workflow/field-reader.js';
import { SLOTS } from '../../workflow/graph.js';
import { type Edge, isOutlet, isPooled, type Topology } from '../../workflow/topology.js';
import { Batch } from '../engine/batch.js';
import { count, type Outcome } from '../engine/outcome.js';
import type { Program } from '../engine/program.js';
import { tracker } from '../engine/turn-tracker.js';
import type { Layout } from '../public/scaling.js';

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
    if (isOutlet(node)) pools[node.id] = { replicas: [], partitions: [0] };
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

/**
 * A step from one assignment to another that moves about so many keys, and at least one group. `keysOf` counts those
 * that a node takes over. It is `after` itself once the rest fits.
 */
export function stepTowards(
  before: Assignment,
  after: Assignment,
  keysOf: (node: number) => number,
  mostKeys: number,
): Assignment {
  const pools = { ...after.pools };
  let room = mostKeys;
  for (const id of Object.keys(pools).map(Number)) {
    const [old, pool] = [before.pools[id], pools[id]];
    if (!old?.groups || !pool.groups || keysOf(id) === 0) continue;
    const replicas = [...pool.replicas];
    const groups = pool.groups.map((replica, group) => {
      const holder = ownerOfGroup(old, group);
      if (holder === replicas[replica]) return replica;
      if (room > 0) {
        room -= keysOf(id) / KEY_GROUPS;
        return replica;
      }
      return replicas.includes(holder) ? replicas.indexOf(holder) : replicas.push(holder) - 1;
    });
    if (!isDeepStrictEqual(groups, pool.groups)) pools[id] = { replicas, groups, partitions: distinct(replicas) };
  }
  if (isDeepStrictEqual(pools, after.pools)) return after;
  const workers = distinct([...after.workers, ...Object.values(pools).flatMap(({ replicas }) => replicas)]);
  return { ...after, workers, pools };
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

/** What each of a node's edges carries. Records that fall in no reader's share are counted as skipped. */
export function batchesByEdge(edges: Edge[], outcome: Outcome): [Edge, Batch][] {
  const routes = edges.map((edge): [Edge, Batch] => [edge, edge.partition ? new Batch() : outcome.output(edge.output)]);
  for (const output of new Set(edges.filter((edge) => edge.partition).map((edge) => edge.output))) {
    const siblings = routes.filter(([edge]) => edge.output === output);
    const shares = siblings.flatMap(([{ partition }, part]) => (partition ? [{ ...partition, part }] : []));
    const [read, seed] = [fieldReader(shares[0].by), hash32(shares[0].salt)];
    const batch = outcome.output(output);
    for (let row = 0; row < batch.length; row++) {
      const value = read(batch.values[row]);
      const named = typeof value === 'string' || typeof value === 'number' || typeof value === 'bigint';
      const slot = Math.floor((hash32(named ? String(value) : batch.id(row), seed) / 2 ** 32) * SLOTS);
      const owner = shares.find(({ ranges }) => ranges.some(([start, end]) => slot >= start && slot < end));
      if (owner) owner.part.copy(batch, row);
      else if (shares.length === siblings.length) count(outcome.tally.skipped, 'no-share');
    }
  }
  return routes;
}

export class Router {
  /** By node: the place of the partition that is next to get a stateless service's records. */
  private readonly turns = new Map<number, number>();

  constructor(
    private readonly assignment: Pick<Assignment, 'pools'>,
    private readonly programOf: (node: number) => Program,
  ) {}

  /** Gives a batch for each of the reader's partitions, in their order. */
  split({ to, input }: Pick<Edge, 'to' | 'input'>, batch: Batch): Batch[] {
    const pool = this.assignment.pools[to];
    if (pool.partitions.length === 1) return [batch.named(input)];
    return pool.groups
      ? this.byKey(to, input, batch, pool)
      : this.evenly(to, batch.named(input), pool.partitions.length);
  }

  private byKey(to: number, input: string, batch: Batch, pool: Pool): Batch[] {
    const program = this.programOf(to);
    const parts = pool.partitions.map(() => new Batch());
    const partOf = (group: number): Batch => parts[pool.partitions.indexOf(ownerOfGroup(pool, group))];
    for (let row = 0; row < batch.length; row++) {
      const record = batch.values[row];
      try {
        if (tracker.enterRecord(to, batch, row)) partOf(0).copy(batch, row);
        else if (program.broadcastOf(record, input)) for (const part of parts) part.copy(batch, row);
        else partOf(groupOf(program.keyOf(record, input))).copy(batch, row);
      } catch {
        // It will throw there too, and become that service's dead letter.
        partOf(0).copy(batch, row);
      }
    }
    tracker.leave();
    for (const part of parts) part.input = input;
    return parts;
  }

  /** The larger parts come first, and the next batch starts where they end. */
  private evenly(to: number, batch: Batch, count: number): Batch[] {
    const turn = this.turns.get(to) ?? 0;
    this.turns.set(to, (turn + batch.length) % count);
    const startOf = (part: number): number =>
      part * Math.floor(batch.length / count) + Math.min(part, batch.length % count);
    return Array.from({ length: count }, (_, at) => {
      const part = (at - turn + count) % count;
      return batch.slice(startOf(part), startOf(part + 1));
    });
  }
}
