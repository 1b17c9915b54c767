/**
 * Keeps dead letters within their budget under `drop-unreadable`. A letter that holds a readable record stays until it
 * is retried or purged, and only such letters can stop the workflow. Unreadable ones get a share of the budget.
 */

import { NumberSet } from '../../base/number-set.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import type { Outbox } from '../../storage/contracts.js';
import { type EncodedRecords, readOutputRecords, writeOutputRecord } from '../../storage/output-records.js';
import { isUnreadable } from '../engine/dead-letter.js';

/** Past this share of the budget the oldest letters go, up to the first readable one that waits. */
export const UNREADABLE_SHARE = 1 / 8;
/** Behind such a letter nothing can go, so past this share new unreadable letters are left out. */
const LAST_SHARE = 1 / 4;

export interface RetriedLetters {
  numbers(): NumberSet;
  /** Resolves once their retries are on disk. */
  stored(): Promise<void>;
}

export class LetterKeeper {
  /** No letter up to this number has to be kept. */
  private cleared = 0;
  /** The readable letter at which the last search stopped. */
  private waiting = 0;
  /** These two are upper bounds, since what an earlier run stored is unknown until it is searched. */
  private lastReadable: number;
  private readableBytes: number;
  private searching = false;

  constructor(
    private readonly outbox: Outbox,
    private readonly retried: RetriedLetters,
  ) {
    this.lastReadable = outbox.appended;
    this.readableBytes = outbox.bytes;
  }

  /** About how many bytes of readable letters wait for a retry. */
  get waitingBytes(): number {
    if (this.allCleared) return 0;
    const rest = new NumberSet([[this.cleared + 1, this.lastReadable]]);
    return (Math.min(this.readableBytes, this.outbox.bytes) * rest.without(this.retried.numbers()).size) / rest.size;
  }

  /** Gives those of the new letters that are to be stored, and counts the others as dropped. */
  admit(letters: EncodedRecords, budget: number): EncodedRecords {
    const { outbox } = this;
    const records = readOutputRecords(letters.bytes);
    const unreadable = records.map(({ payload }) => isUnreadable(payload));
    if (this.allCleared) {
      this.readableBytes = 0;
      if (unreadable.every(Boolean)) return letters;
    }
    const out = new ByteWriter(letters.bytes.length);
    let [count, bytes] = [0, outbox.bytes];
    for (const [at, { id, route, payload }] of records.entries()) {
      if (unreadable[at] && bytes + payload.length > budget * LAST_SHARE) continue;
      writeOutputRecord(out, id, route, payload);
      count++;
      bytes += payload.length;
      if (unreadable[at]) continue;
      this.lastReadable = outbox.appended + count;
      this.readableBytes += payload.length;
    }
    if (count < letters.count) this.leave(outbox.cursor.delivered, letters.count - count);
    return { count, bytes: out.bytes() };
  }

  /** Drops the oldest letters that need not be kept, for the rest to fit in so many bytes. Says whether any went. */
  dropOldest(keptBytes: number): boolean {
    const { delivered } = this.outbox.cursor;
    const through = Math.min(this.outbox.excess(keptBytes), this.allCleared ? Infinity : this.cleared);
    if (through <= delivered) return false;
    this.leave(through, new NumberSet([[delivered + 1, through]]).without(this.retried.numbers()).size);
    return true;
  }

  /** Reads on to the first readable letter that waits. Says whether it passed any. */
  async search(): Promise<boolean> {
    const { outbox } = this;
    const retried = this.retried.numbers();
    const goesOn = (): boolean =>
      !this.allCleared && this.cleared < outbox.synced && (this.waiting <= this.cleared || retried.has(this.waiting));
    if (this.searching || !goesOn()) return false;
    const before = this.cleared;
    this.searching = true;
    try {
      await this.retried.stored();
      while (goesOn()) {
        const from = this.cleared;
        const letters = await outbox.read(from);
        const at = letters.findIndex(({ payload }, index) => !retried.has(from + index + 1) && !isUnreadable(payload));
        this.cleared = from + (at < 0 ? letters.length : at);
        if (at >= 0) this.waiting = this.cleared + 1;
      }
    } finally {
      this.searching = false;
    }
    return this.cleared > before;
  }

  private get allCleared(): boolean {
    // A purge moves the cursor.
    this.cleared = Math.max(this.cleared, this.outbox.cursor.delivered);
    return this.cleared >= this.lastReadable;
  }

  private leave(delivered: number, more: number): void {
    const { cursor } = this.outbox;
    this.outbox.advance({ ...cursor, delivered, dropped: (cursor.dropped ?? 0) + more });
  }
}
