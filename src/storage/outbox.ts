import { join } from 'node:path';
import type { Outbox, OutboxCursor } from './contracts.js';
import { CursorFile } from './cursor-file.js';
import { readDocument } from './documents.js';
import { damaged } from './failures.js';
import { LogOwner } from './log-owner.js';
import { type EncodedRecords, type OutputRecord, outputRecordEnd, readOutputRecords } from './output-records.js';
import { type LogOptions, SegmentLog } from './segment-log.js';
import { TaskQueue } from './task-queue.js';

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
