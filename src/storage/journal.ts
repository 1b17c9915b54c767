import type { EntryRange, Journal } from './contracts.js';
import { type EntryKind, entryEnd, type RawMessage, writeEntry } from './entries.js';
import { LogOwner } from './log-owner.js';
import { type LogOptions, SegmentLog } from './segment-log.js';

/** The entry with sequence number n is item n - 1 of the log. */
export class DiskJournal extends LogOwner implements Journal {
  static async open(folder: string, options: Omit<LogOptions, 'itemEnd'>): Promise<DiskJournal> {
    return new DiskJournal(await SegmentLog.open(folder, { ...options, itemEnd: entryEnd }));
  }

  get syncInterval(): number {
    return this.log.spacingMs;
  }

  set syncInterval(milliseconds: number) {
    this.log.spacingMs = milliseconds;
  }

  append(kind: EntryKind, source: number, message: RawMessage): number {
    const { staging } = this.log;
    const start = staging.length;
    try {
      writeEntry(staging, kind, source, message, message.arrival ?? Date.now());
    } catch (error) {
      // Half an entry would garble every one after it.
      staging.length = start;
      throw error;
    }
    this.log.added(1, 0);
    return this.log.appended;
  }

  sync(urgent = false): Promise<void> {
    return this.log.sync(urgent);
  }

  async read(from: number): Promise<EntryRange> {
    const { count, bytes } = await this.log.read(from - 1);
    return { first: from, count, bytes };
  }

  frees(through: number): boolean {
    return this.log.frees(through);
  }

  excess(bytes: number): number {
    return this.log.excess(bytes);
  }

  trim(through: number): Promise<void> {
    return this.log.trim(through);
  }

  close(): Promise<void> {
    return this.log.close();
  }
}
