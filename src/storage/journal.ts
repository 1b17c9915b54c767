/** The journal on disk: every message in order of arrival. The entry with sequence number n is item n - 1. */

import type { EntryRange, JournalEnd, SyncedLog } from './contracts.js';
import { type EntryKind, entryEnd, type RawMessage, writeEntry } from './entries.js';
import { type LogOptions, SegmentLog } from './segment-log.js';
import { SegmentReader } from './segment-reader.js';
import { type Items, type Segment, SegmentFiles } from './segments.js';

export class Journal extends SegmentLog implements SyncedLog, JournalEnd {
  latency = 0;
  private announcing = false;

  static override async open(folder: string, options: Omit<LogOptions, 'itemEnd'>): Promise<Journal> {
    return new Journal(await SegmentFiles.open(folder, options.segmentBytes), { ...options, itemEnd: entryEnd });
  }

  get answered(): number {
    return this.syncedMark;
  }

  get oldest(): Segment {
    return this.files.oldest;
  }

  set retire(retire: SegmentFiles['retire']) {
    this.files.retire = retire;
  }

  /** Reads synced items with a cursor of its own. `retired` finds those that have been trimmed. */
  readerWith(retired: (item: number) => Segment | undefined): (from: number) => Promise<Items> {
    const { files } = this;
    const segments = {
      holding: (item: number): Segment | undefined => files.holding(item) ?? retired(item),
      get end(): SegmentFiles['end'] {
        return files.end;
      },
    };
    const reader = new SegmentReader(segments, entryEnd, 0);
    return (from) => this.mutex.run(() => reader.fromDisk(from));
  }

  answer(through: number): Promise<void> {
    this.added(0, Math.max(through, this.mark));
    return this.sync();
  }

  /** Gives the sequence number of the entry. */
  append(kind: EntryKind, source: number, message: RawMessage): number {
    const start = this.staging.length;
    try {
      writeEntry(this.staging, kind, source, message, message.arrival ?? Date.now());
    } catch (error) {
      // Half an entry would garble every one after it.
      this.staging.length = start;
      throw error;
    }
    this.gained(1);
    return this.appended;
  }

  appendEntries(entries: Buffer, count: number): void {
    const at = this.staging.claim(entries.length);
    this.staging.buffer.set(entries, at);
    this.gained(count);
  }

  async read(from: number): Promise<EntryRange> {
    const { count, bytes } = await this.readItems(from - 1);
    return { first: from, count, bytes };
  }

  private gained(count: number): void {
    this.added(count, this.mark);
    if (!this.announcing) setImmediate(() => this.releaseTurn());
    this.announcing = true;
  }

  /** All that one turn of the event loop brought can be processed, without waiting for the disk. */
  private releaseTurn(): void {
    this.announcing = false;
    this.release();
    this.announce();
  }
}
