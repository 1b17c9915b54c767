/** All that the coordinator knows of storage: it reads entries, and commits an epoch's output and state. */
import type { CheckpointChanges, EntryRange } from '../../storage/contracts.js';
import type { EncodedRecords } from '../../storage/output-records.js';

/** Dead letters are an outbox like a sink's, under an id that no node has. */
export const DEAD_LETTERS = 0;

export interface EpochCommit {
  first: number;
  last: number;
  /** By sink id. */
  outputs: Map<number, EncodedRecords>;
  checkpoint?: CheckpointChanges;
}

export interface EpochStore {
  /** The last entry that may be handed out. */
  readonly available: number;
  read(from: number): Promise<EntryRange>;
  /** For each outbox, the last entry whose output it already holds. A replayed epoch must not straddle one. */
  outputMarks(): number[];
  /** The state rows of these key groups at the checkpoint. */
  stateRows(table: number, groups: number[]): Promise<Uint8Array>;
  /** Called in epoch order. It drops output that is already stored, and resolves once any checkpoint is. */
  commit(epoch: EpochCommit): Promise<void>;
}
