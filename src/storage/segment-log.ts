/**
 * An append-only log of numbered items, which the journal and the outboxes extend. Appends are gathered into group
 * commits. Items can be read once they are synced, or sooner if they are released.
 */

import { ByteWriter } from './byte-writer.js';
import { DiskSpace } from './disk.js';
import { alreadyClosed, damaged, FileMutex, storageFailure } from './failures.js';
import { GroupCommit } from './group-commit.js';
import { type ItemEnd, SegmentReader } from './segment-reader.js';
import { encodeFrame, type Items, type LogPosition, SEGMENT_BYTES, SegmentFiles } from './segments.js';

/** Space comes back a segment at a time, so a budget holds at least this many. */
const SEGMENTS_PER_BUDGET = 8;
const SYNC_INTERVAL_MS = 4;
const CACHE_BYTES = 4 * 1024 * 1024;
/** So much is worth a sync at once. It also bounds what senders have unacknowledged, and so may send again. */
const FULL_COMMIT_BYTES = 512 * 1024;
/** A staging buffer that a burst grew past this is given back. */
const KEPT_STAGING_BYTES = 2 * 1024 * 1024;

export interface LogOptions {
  itemEnd: ItemEnd;
  onFailure: (error: Error) => void;
  space?: DiskSpace;
  segmentBytes?: number;
  cacheBytes?: number;
}

export class SegmentLog {
  /** Write items here, then call `added` in the same synchronous run. */
  staging = new ByteWriter();
  /** How many items were ever appended. */
  appended: number;
  mark: number;
  readonly space: DiskSpace;
  private readonly folder: string;
  private newSegmentWanted = false;
  /** What has been handed to the disk, synced or not. */
  private framed: LogPosition;
  /** Where frames end within the staging buffer. */
  private readonly frameEnds: { end: LogPosition; offset: number }[] = [];
  /** Where the items that the reader has been given end, and where that is within the staging buffer. */
  private remembered: { count: number; offset: number };
  private released = 0;
  private closing: Promise<void> | undefined;
  private readonly listeners = new Set<() => void>();
  private readonly reader: SegmentReader;
  private readonly commits: GroupCommit;
  /** Keeps a trim from deleting a file under a read. */
  protected readonly mutex: FileMutex;

  protected constructor(
    protected readonly files: SegmentFiles,
    options: LogOptions,
  ) {
    this.folder = files.folder;
    this.space = options.space ?? new DiskSpace();
    this.appended = files.end.count;
    this.mark = files.end.mark;
    this.framed = files.end;
    this.remembered = { count: files.end.count, offset: 0 };
    this.mutex = new FileMutex(files.folder);
    this.reader = new SegmentReader(files, options.itemEnd, options.cacheBytes ?? CACHE_BYTES);
    this.commits = new GroupCommit(
      () => this.commit(),
      () => this.announce(),
      options.onFailure,
      SYNC_INTERVAL_MS,
    );
  }

  static async open(folder: string, options: LogOptions): Promise<SegmentLog> {
    return new SegmentLog(await SegmentFiles.open(folder, options.segmentBytes), options);
  }

  get synced(): number {
    return this.files.end.count;
  }

  /** The mark that is on disk. */
  get syncedMark(): number {
    return this.files.end.mark;
  }

  /** How many items can be read. */
  get readable(): number {
    return this.commits.failure ? this.synced : Math.max(this.synced, this.released);
  }

  /** On disk, or waiting for the next commit. */
  get bytes(): number {
    return this.files.bytes + this.staging.length;
  }

  /** Its writes are waiting for room on the disk. */
  get stalled(): boolean {
    return this.space.waitsFor(this.folder);
  }

  get syncInterval(): number {
    return this.commits.syncInterval;
  }

  set syncInterval(milliseconds: number) {
    this.commits.syncInterval = milliseconds;
  }

  /** Sizes its segments for this budget. Keeping to the budget is up to the caller. */
  fit(budget: number): void {
    this.files.segmentBytes = Math.min(SEGMENT_BYTES, budget / SEGMENTS_PER_BUDGET);
  }

  /** Whether a trim to `count` would delete anything. */
  frees(count: number): boolean {
    return this.files.frees(count) || this.spent(count);
  }

  /** The count to trim to, for the rest to fit in so many bytes. The newest segment always stays. */
  excess(bytes: number): number {
    return this.files.excess(bytes);
  }

  /** Ends the newest segment, so that a trim can delete it. */
  async seal(): Promise<void> {
    if (this.closing || (this.files.newestIsEmpty && this.appended === this.synced)) return;
    this.newSegmentWanted = true;
    this.commits.request();
    this.commits.hurry(0);
    await this.commits.settled();
  }

  /** Unless they are to `commit`, the items wait for a `sync`, or until there are many. So does a mark with no items. */
  added(count: number, mark: number, commit = count > 0): void {
    this.appended += count;
    this.mark = mark;
    // After a failure or a close these items never count as synced, and `sync` says why.
    if (this.commits.failure) this.staging.length = 0;
    else if (!this.closing) {
      const isFull = this.staging.length >= Math.min(FULL_COMMIT_BYTES, this.files.segmentBytes);
      if (commit || isFull) this.commits.request();
      if (isFull) this.commits.hurry(0);
    }
  }

  /** What is added after this goes in another frame, and so in another segment if this frame fills one. */
  endFrame(): void {
    this.remember();
    if (this.staging.length > 0) this.frameEnds.push(this.stagedEnd);
  }

  /** Resolves once all that was added is on disk. The commit starts within that time, or within the interval. */
  sync(withinMs = 0): Promise<void> {
    if (this.appended !== this.framed.count || this.mark !== this.framed.mark) {
      if (this.closing) return this.closing.then(() => Promise.reject(alreadyClosed(this.folder)));
      this.commits.request();
    }
    this.commits.hurry(withinMs);
    return this.commits.settled();
  }

  /** Calls the listener whenever more is synced or readable. Returns the way to stop that. */
  onProgress(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  async readItems(from: number): Promise<Items> {
    if (!Number.isInteger(from) || from < 0 || from >= this.readable) {
      throw new RangeError(`Item ${from} is not among the ${this.readable} readable items of ${this.folder}`);
    }
    if (from < this.files.trimmed) {
      throw damaged(this.folder, `item ${from + 1} is needed, but its oldest is ${this.files.trimmed + 1}`);
    }
    if (this.readable > this.remembered.count) this.remember();
    const items = this.reader.fromMemory(from, this.readable);
    if (items) return items;
    // Memory holds only the newest.
    if (from >= this.synced) await this.sync();
    return this.mutex.run(() => this.reader.fromDisk(from));
  }

  /** Deletes whole segments that hold only the first `count` items. */
  async trim(count: number): Promise<void> {
    if (!this.closing) await this.mutex.run(() => this.files.trim(count));
    if (!this.spent(count) || this.space.problem) return;
    // Nothing more may be written until it is gone, so no later commit can be counted on to end it.
    await this.seal();
    if (!this.closing) await this.mutex.run(() => this.files.trim(count));
  }

  /** It does not repeat a failure that was reported before the call. */
  close(): Promise<void> {
    this.closing ??= this.finish();
    return this.closing;
  }

  /** Lets all that was added be read before it is on disk. */
  protected release(): void {
    if (!this.closing && !this.stalled) this.released = this.appended;
  }

  protected announce(): void {
    for (const listener of this.listeners) listener();
  }

  /** Gives the reader a copy of what has been staged since the last call. */
  protected remember(): void {
    const { count: first, offset } = this.remembered;
    if (first === this.appended || this.commits.failure) return;
    const bytes = Buffer.from(this.staging.buffer.subarray(offset, this.staging.length));
    this.reader.remember({ first, count: this.appended - first, bytes });
    this.remembered = { count: this.appended, offset: this.staging.length };
  }

  private get stagedEnd(): { end: LogPosition; offset: number } {
    return { end: { count: this.appended, mark: this.mark }, offset: this.staging.length };
  }

  private spent(count: number): boolean {
    return count >= this.appended && this.files.newestIsFull;
  }

  private async finish(): Promise<void> {
    try {
      if (!this.commits.failure) await this.sync();
    } finally {
      await this.mutex.run(() => this.files.close());
    }
  }

  private async commit(): Promise<void> {
    const { newSegmentWanted } = this;
    this.newSegmentWanted = false;
    try {
      for (const { frame, end } of this.takeFrames()) {
        await this.space.persist(this.folder, () => this.files.commit(frame, newSegmentWanted));
        this.files.end = end;
      }
    } catch (error) {
      throw storageFailure(this.folder, error);
    }
  }

  /** Encodes all that is staged, and empties the staging buffer. */
  private takeFrames(): { frame: Buffer; end: LogPosition }[] {
    this.remember();
    this.remembered.offset = 0;
    let start = 0;
    const frames = [...this.frameEnds.splice(0), this.stagedEnd].map(({ end, offset }) => {
      const first = this.framed.count;
      const bytes = this.staging.buffer.subarray(start, offset);
      this.framed = end;
      start = offset;
      return { end, frame: encodeFrame({ first, count: end.count - first, mark: end.mark, bytes }) };
    });
    if (this.staging.buffer.length > KEPT_STAGING_BYTES) this.staging = new ByteWriter();
    else this.staging.length = 0;
    return frames;
  }
}
