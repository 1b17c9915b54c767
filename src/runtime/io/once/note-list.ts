/** A page is written again at each save until it holds this many items, so that a trickle makes few notes. */
const PAGE_ITEMS = 16;

/** Stores a note with the journal's next batch. An empty value deletes it. */
export type WriteNote = (key: string, value: Uint8Array) => void;

export const NO_NOTE = new Uint8Array(0);

/**
 * A queue of items of one size, kept in notes. Each note is a page of items, filed under the number of its first, so a
 * save writes only what is new.
 */
export class NoteList {
  /** The number of the oldest item, and the number that the next will get. */
  first = 0;
  end = 0;
  /** Read it only after `add`, which may replace it. */
  bytes = Buffer.alloc(0);
  /** The number of the item that `bytes` starts with. */
  private base = 0;
  private saved = 0;
  private readonly pages: { first: number; savedAt: number }[] = [];

  constructor(
    private readonly prefix: string,
    private readonly itemBytes: number,
    private readonly write: WriteNote,
    stored: [first: number, page: Uint8Array][] = [],
  ) {
    if (stored.length === 0) return;
    const pages = stored.toSorted((a, b) => a[0] - b[0]);
    this.pages = pages.map(([first]) => ({ first, savedAt: performance.now() }));
    this.bytes = Buffer.concat(pages.map(([, page]) => page));
    this.first = this.base = pages[0][0];
    this.end = this.saved = this.first + this.bytes.length / itemBytes;
  }

  get length(): number {
    return this.end - this.first;
  }

  /** How many items would be left without the oldest page, and when that was saved, on the monotonic clock. */
  get oldestPage(): { leaves: number; savedAt: number } {
    return { leaves: this.end - (this.pages[1]?.first ?? this.end), savedAt: this.pages[0]?.savedAt ?? 0 };
  }

  offsetOf(item: number): number {
    return (item - this.base) * this.itemBytes;
  }

  /** Gives the offset at which to write the new item. */
  add(): number {
    if (this.offsetOf(this.end) === this.bytes.length) {
      // Not from the shared pool, of which a small list would keep 8 KB alive.
      const bytes = Buffer.allocUnsafeSlow(Math.ceil(this.length * 1.5 + 4) * this.itemBytes);
      this.bytes.copy(bytes, 0, this.offsetOf(this.first));
      this.bytes = bytes;
      this.base = this.first;
    }
    return this.offsetOf(this.end++);
  }

  save(): void {
    if (this.saved === this.end) return;
    let page = this.pages.at(-1);
    if (!page || this.saved - page.first >= PAGE_ITEMS) {
      page = { first: this.saved, savedAt: 0 };
      this.pages.push(page);
    }
    page.savedAt = performance.now();
    this.saved = this.end;
    this.write(this.prefix + page.first, this.bytes.subarray(this.offsetOf(page.first), this.offsetOf(this.end)));
  }

  dropOldestPage(): void {
    const page = this.pages.shift();
    this.first = this.pages[0]?.first ?? this.saved;
    if (page) this.write(this.prefix + page.first, NO_NOTE);
  }

  clear(): void {
    this.saved = this.end;
    do this.dropOldestPage();
    while (this.pages.length > 0);
  }
}
