/**
 * Retry entries. One that names a node holds a record for it. One under the source `RETRIES` lists the dead letters
 * that the entries written with it came from, so a letter is marked if and only if its retry is on disk.
 */
import { type EntryCursor, EntryKind } from '../../storage/entries.js';
import type { Topology } from '../../workflow/topology.js';
import { Batch } from './batch.js';
import { type DeadLetter, parseWithRecord } from './dead-letter.js';
import { Outcome } from './outcome.js';

/** Retried records are counted like the messages of a source, under an id that no node has. */
export const RETRIES = 0;

/** The input by which a sink takes a dead letter's `message`, to send as it is. No edge can have this name. */
export const ENCODED_INPUT = '\0encoded';

/** The input by which a service takes a `StagedRecord`. */
export const STAGED_INPUT = '\0staged';

export type StagedRecord = Required<Pick<DeadLetter, 'key' | 'input' | 'stage' | 'record'>>;

/** The payload of a retry entry, as `jsonWithRecord` writes it. */
export interface Retry {
  /** The node's name, for the dead letter that this becomes if the node has gone. */
  node: string;
  input: string;
  time: number;
  record: unknown;
}

export function listsRetriedLetters(entry: EntryCursor): boolean {
  return entry.kind === EntryKind.retry && entry.source === RETRIES;
}

/** The retried records of an epoch. */
export class RetriedRecords {
  readonly outcome = new Outcome();
  /** By node id and input name. */
  readonly batches = new Map<number, Map<string, Batch>>();

  constructor(private readonly topology: Topology) {}

  take(entry: EntryCursor, seq: number): void {
    if (listsRetriedLetters(entry)) return;
    const { node, input, time, record } = parseWithRecord<Retry>(entry.text());
    this.outcome.tally.in++;
    if (!this.topology.has(entry.source)) {
      const content = input === ENCODED_INPUT || input === STAGED_INPUT ? (record as object) : { input, record };
      const error = `"${node}" was removed while this retry waited`;
      this.outcome.reject({ id: `${seq}`, node, reason: 'node-removed', error, time, ...content });
      return;
    }
    const inputs = this.batches.get(entry.source) ?? new Map<string, Batch>();
    const batch = inputs.get(input) ?? new Batch();
    this.batches.set(entry.source, inputs.set(input, batch));
    batch.step(seq).push(record, time);
  }
}
