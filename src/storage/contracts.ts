/** What the runtime asks of a workflow's journal, outboxes, checkpoints and documents. */

import type { EntryKind, RawMessage } from './entries.js';
import type { EncodedRecords, OutputRecord } from './output-records.js';

export const DEAD_LETTER_OUTBOX = '$dead-letters';

export interface EntryRange {
  /** The sequence number of the first entry. The first entry ever is 1. */
  first: number;
  count: number;
  /** Read them with an EntryCursor. They may be shared: never alter or transfer them. */
  bytes: Buffer;
}

export interface LogUsage {
  readonly bytes: number;
  /** Its writes are waiting for room on the disk. */
  readonly stalled: boolean;
  /** Sizes its segments for this budget. Keeping to the budget is up to the caller. */
  fit(budget: number): void;
}

/** The end of a log at which sources write. */
export interface LogWriter {
  /** Starts a commit by itself. Entries appended in one synchronous run are stored together or not at all. */
  append(kind: EntryKind, source: number, message: RawMessage): void;
  /** Resolves, in call order, once all appended so far is stored. `urgent` skips the wait for a fuller batch. */
  sync(urgent?: boolean): Promise<void>;
}

/** The end at which the sequencer reads. */
export interface LogReader {
  /** The last entry that can be read; 0 if none. */
  readonly synced: number;
  /** The least time between commits, in milliseconds. Each costs a sync and an epoch, so it trades latency for CPU. */
  readonly syncInterval: number;
  /** Entries from exactly `from`, at least one and at most about a megabyte. `from` is at most `synced`. */
  read(from: number): Promise<EntryRange>;
}

/** Entries in the order of their arrival: segment files, a Kafka partition, or memory. */
export interface Log extends LogWriter, LogReader {}

/** The log of one machine. */
export interface Journal extends Log, LogUsage {
  /** The last sequence number given out. */
  readonly appended: number;
  syncInterval: number;
  append(kind: EntryKind, source: number, message: RawMessage): number;
  /** Calls the listener whenever `synced` rises. Returns the way to stop that. */
  onSynced(listener: () => void): () => void;
  /** Deletes whole segments that hold nothing after `through`. */
  trim(through: number): Promise<void>;
  /** Whether that trim would delete anything. */
  frees(through: number): boolean;
  /** The entry to trim through, for the rest to fit in so many bytes. The newest segment always stays. */
  excess(bytes: number): number;
}

/** What sources need of a journal. */
export type JournalEnd = LogWriter & Pick<Journal, 'stalled' | 'syncInterval'>;

export interface OutboxCursor {
  /** How many records have ever left: delivered, or else dropped or purged. */
  delivered: number;
  /** How many were dropped to keep within the budget: of those, or of dead letters that were never appended. */
  dropped?: number;
  mark?: string;
}

export interface Outbox extends LogUsage {
  /** It holds all output of journal entries up to this one. Replay drops output up to here. */
  readonly through: number;
  /** How many records were ever appended, and how many of those are on disk. */
  readonly appended: number;
  readonly synced: number;
  readonly cursor: OutboxCursor;
  /** If set, only the records that it gives are appended. */
  admit?: (records: EncodedRecords) => EncodedRecords;
  /** Adds the whole output of the entries up to `through`, and starts a group commit by itself. */
  append(through: number, records: EncodedRecords): void;
  sync(): Promise<void>;
  onSynced(listener: () => void): () => void;
  /** Synced records, counted from 0: at least one and at most about a megabyte. `from` is below `synced`. */
  read(from: number): Promise<OutputRecord[]>;
  /** Moves the cursor at once. It is saved within a second and at close, and delivered segments are then deleted. */
  advance(cursor: OutboxCursor): void;
  saveCursor(): Promise<void>;
  /** How many records must have left, for the rest to fit in so many bytes. The newest segment always stays. */
  excess(bytes: number): number;
  /** Moves the cursor past the oldest segments, and counts their records. Says whether there were any. */
  dropOldest(keptBytes: number): boolean;
  /** Deletes every synced record, and says how many there were. */
  purge(): Promise<number>;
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
