/** The journal on disk: every message in order of arrival. The entry with sequence number n is item n - 1. */

import type { EntryRange, Log } from './contracts.js';
import { type EntryKind, entryEnd, type RawMessage, writeEntry } from './entries.js';
import { type LogOptions, SegmentLog } from './segment-log.js';
import { SegmentFiles } from './segments.js';

export class Journal extends SegmentLog implements Log {
  static override async open(folder: string, options: Omit<LogOptions, 'itemEnd'>): Promise<Journal> {
    return new Journal(await SegmentFiles.open(folder, options.segmentBytes), { ...options, itemEnd: entryEnd });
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
    this.added(1, 0);
    return this.appended;
  }

  async read(from: number): Promise<EntryRange> {
    const { count, bytes } = await this.readItems(from - 1);
    return { first: from, count, bytes };
  }
}
