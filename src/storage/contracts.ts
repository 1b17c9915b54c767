/** What the runtime asks of a log, of checkpoints and of documents, whether they are on disk, in Kafka or in memory. */

import type { EntryKind, RawMessage } from './entries.js';

export const DEAD_LETTER_OUTBOX = '$dead-letters';

export interface EntryRange {
  /** The sequence number of the first entry. The first entry ever is 1. */
  first: number;
  count: number;
  /** Read them with an EntryCursor. They may be shared: never alter or transfer them. */
  bytes: Buffer;
}

/** The end of a log at which sources write. */
export interface LogWriter {
  /** Starts a commit by itself. Entries appended in one synchronous run are stored together or not at all. */
  append(kind: EntryKind, source: number, message: RawMessage): void;
  /** Resolves, in call order, once all appended so far is stored. It may wait that long for a fuller batch. */
  sync(withinMs?: number): Promise<void>;
}

/** The end at which the sequencer reads. */
export interface LogReader {
  /** The last entry that can be read; 0 if none. */
  readonly readable: number;
  /** Entries from exactly `from`, at least one and at most about a megabyte. `from` is at most `readable`. */
  read(from: number): Promise<EntryRange>;
}

/** Entries in the order of their arrival: segment files, a Kafka partition, or memory. */
export interface Log extends LogWriter, LogReader {}

/** One machine's log. Its entries are read before they are stored, and a crash may take those back. */
export interface SyncedLog extends LogReader {
  /** The last entry that is stored. */
  readonly synced: number;
  /** The output of entries up to this one may have left, though no outbox has stored it. No other plan may take them. */
  readonly answered: number;
  /** Stores all that was appended, and raises `answered` in the same write. */
  answer(through: number): Promise<void>;
}

/** What sources need of a journal. */
export interface JournalEnd extends LogWriter {
  /** Appends so many entries that are already in the journal's form. */
  appendEntries(entries: Buffer, count: number): void;
  /** Its writes are waiting for room on the disk. */
  readonly stalled: boolean;
  /** For how many milliseconds messages may gather before they are processed. */
  readonly latency: number;
}

export interface Checkpoint {
  /** The state includes every journal entry up to this one. */
  seq: number;
  /** The coordinator's own bookkeeping, as JSON. */
  summary: string;
}

export interface CheckpointChanges extends Checkpoint {
  /** State rows, applied in order. A table is the state of one service, from its start or its last reset. */
  changes: { table: number; rows: Uint8Array }[];
  /** Every other table is deleted. */
  tables: number[];
}

/** Keyed state with the position that it belongs to: LMDB, compacted topics, or memory. */
export interface StateStore {
  latest(): Promise<Checkpoint | undefined>;
  /** The state rows of these key groups, in a buffer that may be transferred. */
  rows(table: number, groups: number[]): Promise<Uint8Array>;
  /** One transaction, on disk when it resolves. */
  commit(changes: CheckpointChanges): Promise<void>;
}

/** Small named JSON documents, such as plans and bundles. A write is atomic, and on disk when it resolves. */
export interface DocumentStore {
  names(): Promise<string[]>;
  get<T>(name: string): Promise<T | undefined>;
  put(name: string, document: unknown): Promise<void>;
  delete(name: string): Promise<void>;
}
