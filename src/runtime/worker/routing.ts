import { type Pool, workerOfGroup } from '../assignment.js';
import { Batch } from '../engine/batch.js';
import { groupOf } from '../engine/key-groups.js';
import type { Program } from '../engine/program.js';

/** Splits a batch among the workers of a keyed pool, in the order of `pool.stations`. */
export function splitByKey(batch: Batch, input: string, program: Program, pool: Pool): Batch[] {
  const parts = pool.stations.map(() => new Batch());
  const partOf = (group: number): Batch => parts[pool.stations.indexOf(workerOfGroup(pool, group))];
  for (let row = 0; row < batch.length; row++) {
    const record = batch.values[row];
    try {
      if (program.broadcastOf(record, input)) for (const part of parts) part.copy(batch, row);
      else partOf(groupOf(program.keyOf(record, input))).copy(batch, row);
    } catch {
      // It will throw there too, and become that service's dead letter.
      partOf(0).copy(batch, row);
    }
  }
  for (const part of parts) part.input = input;
  return parts;
}
