import { join } from 'node:path';
import type { Outbox, OutboxCursor } from './contracts.js';
import { writeAtomically } from './disk.js';
import { encodeDocument, readDocument } from './documents.js';
import { damaged } from './failures.js';
import { type EncodedRecords, type OutputRecord, outputRecordEnd, readOutputRecords } from './output-records.js';
import { type LogOptions, SegmentLog } from './segment-log.js';
import { TaskQueue } from './task-queue.js';

const CURSOR_FILE = 'cursor.json';
const SAVE_DELAY_MS = 800;

/** `through` is the log's mark, so it reaches disk in the same frame as the records that it covers. */
export class DiskOutbox implements Outbox {
  private saved: OutboxCursor;
  private saveTimer: NodeJS.Timeout | undefined;
  private closing: Promise<void> | undefined;
  private readonly saves: TaskQueue;

  private constructor(
    private readonly log: SegmentLog,
    private readonly cursorPath: string,
    public cursor: OutboxCursor,
    private readonly onFailure: (error: Error) => void,
  ) {
    this.saved = cursor;
    this.saves = new TaskQueue(cursorPath);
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
    return new DiskOutbox(log, cursorPath, cursor, options.onFailure);
  }

  get through(): number {
    return this.log.mark;
  }

  get appended(): number {
    return this.log.appended;
  }

  get synced(): number {
    return this.log.synced;
  }

  append(through: number, { count, bytes }: EncodedRecords): void {
    const { staging } = this.log;
    const at = staging.claim(bytes.length);
    staging.buffer.set(bytes, at);
    // Replay passes through entries that the outbox already covers.
    this.log.added(count, Math.max(through, this.log.mark));
  }

  sync(): Promise<void> {
    return this.log.sync();
  }

  onSynced(listener: () => void): () => void {
    return this.log.onSynced(listener);
  }

  async read(from: number): Promise<OutputRecord[]> {
    return readOutputRecords((await this.log.read(from)).bytes);
  }

  advance(cursor: OutboxCursor): void {
    if (this.closing) return;
    this.cursor = { ...cursor };
    this.saveTimer ??= setTimeout(() => this.saveCursor().catch(this.onFailure), SAVE_DELAY_MS).unref();
  }

  saveCursor(): Promise<void> {
    clearTimeout(this.saveTimer);
    this.saveTimer = undefined;
    return this.saves.run(async () => {
      const { cursor } = this;
      if (cursor === this.saved) return;
      // A saved cursor must never point past what is on disk.
      if (cursor.delivered > this.log.synced) await this.log.sync();
      await writeAtomically(this.cursorPath, encodeDocument('cursor', cursor));
      this.saved = cursor;
      await this.log.trim(cursor.delivered);
    });
  }

  close(): Promise<void> {
    this.closing ??= this.saveCursor().finally(() => this.log.close());
    return this.closing;
  }
}
