import type { Decoder } from '../../formats/codec.js';
import { EntryCursor } from '../../storage/entries.js';

/** A record of which only some fields were decoded. It stands in a batch, which gives out the whole one in its place. */
export class NarrowRecord {
  constructor(
    readonly fields: unknown,
    private readonly decode: Decoder,
    private readonly entries: Buffer,
    /** Where its entry starts. That gave no other record. */
    private readonly start: number,
  ) {}

  whole(): unknown {
    const entry = new EntryCursor(this.entries.subarray(this.start));
    let whole: unknown;
    const record = (value: unknown): void => {
      whole = value;
    };
    entry.next();
    this.decode(entry, { record, skip() {} });
    return whole;
  }
}
