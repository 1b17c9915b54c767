import { join } from 'node:path';
import { redactStored } from '../base/redaction.js';
import type { Outbox, OutboxCursor } from './contracts.js';
import { disk, isDiskFull, unlessDiskFull, writeAtomically } from './disk.js';
import { encodeDocument, readDocument } from './documents.js';
import { damaged, TaskQueue } from './failures.js';
import { listIfThere } from './layout.js';
import { LogOwner } from './log-owner.js';
import { type EncodedRecords, type OutputRecord, outputRecordEnd, readOutputRecords } from './output-records.js';
import { type LogOptions, SegmentLog } from './segment-log.js';
import { decodeFrames, decodeSegmentHeader, encodeFrame, SEGMENT_HEADER } from './segments.js';

const CURSOR_FILE = 'cursor.json';
const SAVE_DELAY_MS = 800;
/** The delay doubles from here. Else a process that keeps dying young would repeat the same backlog in every life. */
const FIRST_SAVE_DELAY_MS = 25;

/** `through` is the log's mark, so it reaches disk in the same frame as the records that it covers. */
export class DiskOutbox extends LogOwner implements Outbox {
  admit: Outbox['admit'];
  private saved: OutboxCursor;
  private saveTimer: NodeJS.Timeout | undefined;
  private saveDelayMs = FIRST_SAVE_DELAY_MS;
  private closing: Promise<void> | undefined;
  private readonly saves: TaskQueue;

  private constructor(
    log: SegmentLog,
    private readonly cursorFile: CursorFile,
    public cursor: OutboxCursor,
    private readonly onFailure: (error: Error) => void,
  ) {
    super(log);
    this.saved = cursor;
    this.saves = new TaskQueue(cursorFile.path);
  }

  static async open(folder: string, options: Omit<LogOptions, 'itemEnd'>): Promise<DiskOutbox> {
    const cursorPath = join(folder, CURSOR_FILE);
    const cursor = (await readDocument<OutboxCursor>(cursorPath))?.document ?? { delivered: 0 };
    if (!Number.isInteger(cursor.delivered)) throw damaged(cursorPath, 'it has no count of delivered records');
    const log = await SegmentLog.open(folder, { ...options, itemEnd: outputRecordEnd });
    if (cursor.delivered > log.synced) {
      await log.close();
      throw damaged(folder, `${cursor.delivered} records were delivered, but its log ends at ${log.synced}`);
    }
    const cursorFile = new CursorFile(cursorPath);
    await cursorFile.keepSpare();
    return new DiskOutbox(log, cursorFile, cursor, options.onFailure);
  }

  get through(): number {
    return this.log.mark;
  }

  append(through: number, records: EncodedRecords): void {
    const { count, bytes } = this.admit?.(records) ?? records;
    const { staging } = this.log;
    const at = staging.claim(bytes.length);
    staging.buffer.set(bytes, at);
    // Replay passes through entries that the outbox already covers.
    this.log.added(count, Math.max(through, this.log.mark));
  }

  sync(): Promise<void> {
    return this.log.sync();
  }

  async read(from: number): Promise<OutputRecord[]> {
    return readOutputRecords((await this.log.read(from)).bytes);
  }

  advance(cursor: OutboxCursor): void {
    if (this.closing) return;
    this.cursor = { ...cursor };
    if (this.saveTimer) return;
    this.saveTimer = setTimeout(() => this.saveCursor().catch(this.onFailure), this.saveDelayMs).unref();
    this.saveDelayMs = Math.min(SAVE_DELAY_MS, 2 * this.saveDelayMs);
  }

  excess(bytes: number): number {
    return this.log.excess(bytes);
  }

  dropOldest(keptBytes: number): boolean {
    const { delivered, dropped = 0 } = this.cursor;
    const next = this.excess(keptBytes);
    if (next <= delivered) return false;
    this.advance({ ...this.cursor, delivered: next, dropped: dropped + next - delivered });
    return true;
  }

  async purge(): Promise<number> {
    const { cursor, synced } = this;
    this.advance({ ...cursor, delivered: synced });
    // The older segments go first, since a new one needs room.
    await this.saveCursor();
    await this.log.seal();
    await this.log.trim(synced);
    return synced - cursor.delivered;
  }

  saveCursor(): Promise<void> {
    clearTimeout(this.saveTimer);
    this.saveTimer = undefined;
    return this.saves.run(async () => {
      if (this.cursor === this.saved) return;
      await this.log.space.persist(this.cursorFile.path, async () => {
        const { cursor } = this;
        // A saved cursor must never point past what is on disk.
        if (cursor.delivered > this.log.synced) await this.log.sync();
        await this.cursorFile.save(cursor, this.log.frees(cursor.delivered));
        this.saved = cursor;
      });
      await this.log.trim(this.saved.delivered);
      await this.cursorFile.keepSpare();
    });
  }

  close(): Promise<void> {
    this.closing ??= this.saveCursor().finally(() => this.log.close());
    return this.closing;
  }
}

/**
 * An outbox's cursor on disk. Delivered segments are deleted only after it is saved, so an outbox that has filled the
 * disk could never empty it again. A spare file, written over in place, breaks that circle.
 */

const SPARE_BYTES = 1024;

export class CursorFile {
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

/** Dead letters of format 1 quote errors as they were thrown, secrets included. */

const ERROR = /(?<="error":")[^"\\]*(?:\\.[^"\\]*)*(?=")/g;

/** Call it before the outbox is opened. An error is padded to its old length, so every letter keeps its place. */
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
