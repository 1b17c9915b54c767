import { KEY_GROUPS } from '../../base/key-groups.js';
import type { Batch } from '../../runtime/engine/batch.js';
import type { Program } from '../../runtime/engine/program.js';
import type { Pool } from '../../runtime/executor/assignment.js';
import { splitByKey } from '../../runtime/executor/routing.js';
import type { Edge } from '../../workflow/topology.js';
import type { Stage, Stages } from '../stages.js';

export const partitionOfGroup = (group: number, partitions: number): number => group % partitions;

/** A keyed service's pool, in which each partition stands for a worker. */
export function keyedPool(partitions: number, replicasEach: number): Pool {
  const count = <T>(length: number, item: (at: number) => T): T[] => Array.from({ length }, (_, at) => item(at));
  return {
    replicas: count(partitions * replicasEach, (replica) => Math.floor(replica / replicasEach)),
    groups: count(
      KEY_GROUPS,
      (group) => partitionOfGroup(group, partitions) * replicasEach + (Math.floor(group / partitions) % replicasEach),
    ),
    partitions: count(partitions, (partition) => partition),
  };
}

/** Pools a batch out among the partitions of the stage that takes it. */
export class Router {
  private readonly stageOf = new Map<number, Stage>();
  private readonly pool: Pool;
  /** By node: the partition that is next to get a stateless service's records. */
  private readonly turns = new Map<number, number>();

  constructor(
    stages: Stages,
    partitions: number,
    private readonly program: (node: number) => Program,
  ) {
    this.pool = keyedPool(partitions, 1);
    for (const stage of stages.values()) for (const { id } of stage.members) this.stageOf.set(id, stage);
  }

  split(edge: Pick<Edge, 'to' | 'input'>, batch: Batch): [partition: number, Batch][] {
    if (batch.length === 0) return [];
    const { id, table, partitions } = this.stageOf.get(edge.to) as Stage;
    if (table !== undefined && id === edge.to) {
      return [...splitByKey(batch, edge, this.program(edge.to), this.pool).entries()].filter(
        ([, part]) => part.length > 0,
      );
    }
    const named = batch.named(edge.input);
    const parts = Math.min(partitions.length, batch.length);
    const turn = this.turns.get(edge.to) ?? 0;
    // The larger parts come first, and the next batch starts where they end.
    this.turns.set(edge.to, (turn + batch.length) % partitions.length);
    const edgeOf = (part: number): number =>
      part * Math.floor(batch.length / parts) + Math.min(part, batch.length % parts);
    return Array.from({ length: parts }, (_, part) => [
      partitions[(turn + part) % partitions.length],
      named.slice(edgeOf(part), edgeOf(part + 1)),
    ]);
  }
}
