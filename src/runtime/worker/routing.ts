import type { Edge } from '../../workflow/topology.js';
import { type Pool, workerOfGroup } from '../assignment.js';
import { Batch } from '../engine/batch.js';
import { beacon } from '../engine/beacon.js';
import { groupOf } from '../engine/key-groups.js';
import type { Program } from '../engine/program.js';

/** Splits a batch among the workers of a keyed pool, in the order of `pool.stations`. */
export function splitByKey(
  batch: Batch,
  { to, input }: Pick<Edge, 'to' | 'input'>,
  program: Program,
  pool: Pool,
): Batch[] {
  const parts = pool.stations.map(() => new Batch());
  const partOf = (group: number): Batch => parts[pool.stations.indexOf(workerOfGroup(pool, group))];
  for (let row = 0; row < batch.length; row++) {
    const record = batch.values[row];
    try {
      if (beacon.enterRecord(to, batch, row)) partOf(0).copy(batch, row);
      else if (program.broadcastOf(record, input)) for (const part of parts) part.copy(batch, row);
      else partOf(groupOf(program.keyOf(record, input))).copy(batch, row);
    } catch {
      // It will throw there too, and become that service's dead letter.
      partOf(0).copy(batch, row);
    }
  }
  beacon.leave();
  for (const part of parts) part.input = input;
  return parts;
}
