/**
 * A round is what the files have gained since they were last read, given in order of time. Its ledger says which rows
 * those are, so a start in mid-round can order them again and go on after the last that was journalled. Every tick
 * repeats a position, and a glob may have thousands of files, so the ledger is the source's note and is stored once.
 */
import { crc32 } from 'node:zlib';
import type { Block } from '../../connector/connector.js';
import type { RawMessage } from '../../storage/entries.js';
import type { FileSourceSpec } from '../../workflow/spec.js';
import { isFullBlock } from './block-cutter.js';
import type { Row, RowKey } from './merge-sort.js';

/** One file's share of a round. Its ends are positions in that file; one that is left out is its start. */
export interface Stretch {
  name: string;
  from?: string;
  until?: string;
  rows: number;
}

export interface Ledger {
  /** Those under which the round began. Others might give another order. */
  settings: Omit<FileSourceSpec, 'path'>;
  stretches: Stretch[];
  /** The rows are in order as they stand. */
  sorted: boolean;
}

interface RoundPosition {
  /** The checksum of the note that it goes with. */
  ledger: number;
  /** The last row that was given. Left out once the round is over. */
  after?: RowKey;
}

export interface Progress {
  ledger?: Ledger;
  after?: RowKey;
  /** The position in a file that was last read straight through. */
  plain?: string;
}

export function progressOf(position: string | undefined, note: string | undefined): Progress {
  const { ledger, after } = JSON.parse(position ?? '{}') as Partial<RoundPosition>;
  if (ledger === undefined) return { plain: position };
  if (note === undefined || crc32(note) !== ledger) {
    throw new Error('The note of which rows the source has read is missing; rename the source to read them all again');
  }
  return { ledger: JSON.parse(note) as Ledger, after };
}

/** The ledger must be complete by the time that the first rows come. */
export async function* blocksOf(batches: AsyncIterable<Row[]>, ledger: Ledger): AsyncGenerator<Block> {
  let note: string | undefined;
  let checksum = 0;
  let messages: RawMessage[] = [];
  let bytes = 0;
  let last: RowKey | undefined;
  const block = (after?: RowKey): Block => {
    if (note === undefined) {
      note = JSON.stringify(ledger);
      checksum = crc32(note);
    }
    const position: RoundPosition = { ledger: checksum, after: after && { time: after.time, number: after.number } };
    return { messages, position: JSON.stringify(position), note };
  };
  for await (const rows of batches) {
    for (const row of rows) {
      // A full block waits for one more row, so that the last block can say that it is the last.
      if (isFullBlock(messages.length, bytes)) {
        yield block(last);
        messages = [];
        bytes = 0;
      }
      messages.push(row.message);
      bytes += row.message.payload.length;
      last = row;
    }
  }
  if (messages.length > 0) yield block();
}
