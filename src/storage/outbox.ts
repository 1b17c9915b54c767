/** An outbox on disk: the log of the records that wait for one sink, and the cursor that says how many have left. */

import { join } from 'node:path';
import { Backoff } from '../base/backoff.js';
import { redactStored } from '../base/redaction.js';
import { disk, isDiskFull, unlessDiskFull, writeAtomically } from './disk.js';
import { encodeDocument, readDocument } from './documents.js';
import { damaged, FileMutex } from './failures.js';
import { listIfThere } from './layout.js';
import { type EncodedRecords, type OutputRecord, outputRecordEnd, readOutputRecords } from './output-records.js';
import { type LogOptions, SegmentLog } from './segment-log.js';
import { decodeFrames, decodeSegmentHeader, encodeFrame, SEGMENT_HEADER, SegmentFiles } from './segments.js';

const CURSOR_FILE = 'cursor.json';
/** The first saves come sooner. Otherwise a process that keeps dying young would repeat the same backlog each time. */
const SAVE_DELAYS = { firstMs: 25, longestMs: 800 };

type OutboxOptions = Omit<LogOptions, 'itemEnd'>;

export interface OutboxCursor {
  /** How many records have ever left: delivered, or else dropped or purged. */
  delivered: number;
  /** How many were dropped to keep within the budget: of those, or of dead letters that were never appended. */
  dropped?: number;
  /** How many of those that left became dead letters, since their destination refused them. */
  rejected?: number;
  mark?: string;
  /** Saved only if all had left before the log was synced: the last journal entry whose output that was. */
  through?: number;
}

/** `through` is the log's mark, so it reaches disk in the same frame as the records that it covers. */
export class Outbox extends SegmentLog {
  /** If set, only the records that it gives are appended. */
  admit?: (records: EncodedRecords) => EncodedRecords;
  private saved: OutboxCursor;
  private saveTimer: NodeJS.Timeout | undefined;
  private readonly saveDelays = new Backoff(SAVE_DELAYS);
  private finishing: Promise<void> | undefined;
  private readonly saves: FileMutex;

  private constructor(
    files: SegmentFiles,
    private readonly options: OutboxOptions,
    private readonly cursorFile: CursorFile,
    public cursor: OutboxCursor,
  ) {
    super(files, { ...options, itemEnd: outputRecordEnd });
    this.saved = cursor;
    this.saves = new FileMutex(cursorFile.path);
  }

  static override async open(folder: string, options: OutboxOptions): Promise<Outbox> {
    const cursorPath = join(folder, CURSOR_FILE);
    const { through, ...cursor } = (await readDocument<OutboxCursor>(cursorPath))?.document ?? { delivered: 0 };
    if (!Number.isInteger(cursor.delivered)) throw damaged(cursorPath, 'it has no count of delivered records');
    const files = await SegmentFiles.open(folder, options.segmentBytes);
    if (cursor.delivered > files.end.count && through !== undefined) {
      await files.restartAt({ count: cursor.delivered, mark: through });
    } else if (cursor.delivered > files.end.count) {
      await files.close();
      throw damaged(folder, `${cursor.delivered} records were delivered, but its log ends at ${files.end.count}`);
    }
    const cursorFile = new CursorFile(cursorPath);
    await cursorFile.keepSpare();
    return new Outbox(files, options, cursorFile, cursor);
  }

  /** It holds all output of journal entries up to this one. Replay drops output up to here. */
  get through(): number {
    return this.mark;
  }

  /**
   * Adds the whole output of the entries up to `through`, and starts a group commit by itself. Records that a replay is
   * sure to give again are `repeatable`. They leave at once, and need no sync until a checkpoint.
   */
  append(through: number, records: EncodedRecords, repeatable = false): void {
    const early = repeatable && this.readable === this.appended && !this.stalled;
    const { count, bytes } = this.admit?.(records) ?? records;
    const at = this.staging.claim(bytes.length);
    this.staging.buffer.set(bytes, at);
    // Replay passes through entries that the outbox already covers.
    this.added(count, Math.max(through, this.mark), count > 0 && !early);
    if (!early) return;
    this.release();
    this.remember();
    this.announce();
  }

  /** Records, counted from 0: at least one and at most about a megabyte. `from` is below `readable`. */
  async read(from: number): Promise<OutputRecord[]> {
    return readOutputRecords((await this.readItems(from)).bytes);
  }

  /** Moves the cursor at once. It is saved within a second and at close, and delivered segments are then deleted. */
  advance(cursor: OutboxCursor): void {
    if (this.finishing) return;
    this.cursor = { ...cursor };
    if (this.saveTimer) return;
    this.saveTimer = setTimeout(() => this.saveCursor().catch(this.options.onFailure), this.saveDelays.next()).unref();
  }

  /** Moves the cursor past the oldest segments, and counts their records. Says whether there were any. */
  dropOldest(keptBytes: number): boolean {
    const { delivered, dropped = 0 } = this.cursor;
    const next = this.excess(keptBytes);
    if (next <= delivered) return false;
    this.advance({ ...this.cursor, delivered: next, dropped: dropped + next - delivered });
    return true;
  }

  /** Deletes every synced record, and says how many there were. */
  async purge(): Promise<number> {
    const { cursor, synced } = this;
    this.advance({ ...cursor, delivered: synced });
    // The older segments go first, since a new one needs room.
    await this.saveCursor();
    await this.seal();
    await this.trim(synced);
    return synced - cursor.delivered;
  }

  /** Delivered records stay until their segment is full. This ends it, so they go now, or at the next call. */
  async forgetDelivered(): Promise<void> {
    await this.saveCursor();
    await this.seal();
    await this.trim(this.saved.delivered);
  }

  saveCursor(): Promise<void> {
    clearTimeout(this.saveTimer);
    this.saveTimer = undefined;
    return this.saves.run(async () => {
      if (this.cursor === this.saved) return;
      await this.space.persist(this.cursorFile.path, async () => {
        const { cursor } = this;
        // A cursor may point past what is on disk only if it says where the log goes on.
        if (cursor.delivered > this.synced && cursor.delivered < this.appended) await this.sync();
        const through = cursor.delivered > this.synced ? this.through : undefined;
        await this.cursorFile.save({ ...cursor, through }, this.frees(cursor.delivered));
        this.saved = cursor;
      });
      await this.trim(this.saved.delivered);
      await this.cursorFile.keepSpare();
    });
  }

  override close(): Promise<void> {
    this.finishing ??= this.saveCursor().finally(() => super.close());
    return this.finishing;
  }
}

const SPARE_BYTES = 1024;

/**
 * Delivered segments are deleted only after the cursor is saved, so an outbox that has filled the disk could never
 * empty it again. A spare file, written over in place, breaks that circle.
 */
class CursorFile {
  private hasSpare = false;
  private readonly sparePath: string;

  constructor(readonly path: string) {
    this.sparePath = `${path}.spare`;
  }

  /** `freesSpace`: a segment will be deleted once this cursor is saved. */
  async save(cursor: OutboxCursor, freesSpace: boolean): Promise<void> {
    const bytes = encodeDocument('cursor', cursor);
    try {
      await writeAtomically(this.path, bytes);
    } catch (error) {
      if (!(isDiskFull(error) && freesSpace && this.hasSpare)) throw error;
      this.hasSpare = false;
      await this.writeSpare(bytes, 'r+');
      await disk.rename(this.sparePath, this.path);
    }
  }

  /** Without room for a spare, the outbox works on and the next call tries again. */
  async keepSpare(): Promise<void> {
    if (this.hasSpare) return;
    try {
      await this.writeSpare(Buffer.alloc(SPARE_BYTES, ' '), 'w');
      this.hasSpare = true;
    } catch (error) {
      unlessDiskFull(error);
    }
  }

  private async writeSpare(bytes: Buffer, flags: 'r+' | 'w'): Promise<void> {
    const file = await disk.open(this.sparePath, flags);
    try {
      await file.write(bytes, 0);
      await file.truncate(bytes.length);
      await file.sync();
    } finally {
      await file.close();
    }
  }
}

const ERROR = /(?<="error":")[^"\\]*(?:\\.[^"\\]*)*(?=")/g;

/**
 * Dead letters of format 1 quote errors as they were thrown, secrets included. Call this before the outbox is opened.
 * An error is padded to its old length, so every letter keeps its place.
 */
export async function scrubLetters(folder: string): Promise<void> {
  for (const name of (await listIfThere(folder))?.filter((file) => file.endsWith('.log')) ?? []) {
    const path = join(folder, name);
    const { format, count } = decodeSegmentHeader(path, await disk.read(path, 0, SEGMENT_HEADER));
    if (format > 1) continue;
    const stored = await disk.readAll(path);
    const { frames, end } = decodeFrames(stored, SEGMENT_HEADER, count);
    const scrubbed = frames.map((frame) =>
      encodeFrame({ ...frame, bytes: Buffer.from(frame.bytes.toString('latin1').replace(ERROR, hidden), 'latin1') }),
    );
    const bytes = Buffer.concat([stored.subarray(0, SEGMENT_HEADER), ...scrubbed, stored.subarray(end)]);
    if (!bytes.equals(stored)) await writeAtomically(path, bytes);
  }
}

/** It takes and gives one character for each byte. */
function hidden(error: string): string {
  const text = Buffer.from(error, 'latin1').toString();
  const redacted = redactStored(text);
  return redacted === text ? error : Buffer.from(redacted).toString('latin1').padEnd(error.length);
}
