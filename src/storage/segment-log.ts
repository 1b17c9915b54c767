/**
 * An append-only log of numbered items, which the journal and the outboxes extend. Appends are gathered into group
 * commits, and only synced items can be read.
 */

import { Deferred } from '../base/waiting.js';
import { ByteWriter } from './byte-writer.js';
import { DiskSpace } from './disk.js';
import { alreadyClosed, damaged, FileMutex, storageFailure } from './failures.js';
import { type ItemEnd, SegmentReader } from './segment-reader.js';
import { encodeFrame, FRAME_HEADER, type Items, type LogPosition, SEGMENT_BYTES, SegmentFiles } from './segments.js';

/** Space comes back a segment at a time, so a budget holds at least this many. */
const SEGMENTS_PER_BUDGET = 8;
const SYNC_INTERVAL_MS = 4;
const CACHE_BYTES = 4 * 1024 * 1024;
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
  private announced: number;
  private closing: Promise<void> | undefined;
  private readonly listeners = new Set<() => void>();
  private readonly reader: SegmentReader;
  private readonly commits: GroupCommit;
  /** Keeps a trim from deleting a file under a read. */
  private readonly mutex: FileMutex;

  protected constructor(
    private readonly files: SegmentFiles,
    options: LogOptions,
  ) {
    this.folder = files.folder;
    this.space = options.space ?? new DiskSpace();
    this.appended = files.end.count;
    this.mark = files.end.mark;
    this.framed = files.end;
    this.announced = files.end.count;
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
    if (this.closing) return;
    this.newSegmentWanted = true;
    this.commits.request();
    await this.commits.settled();
  }

  /** A mark with no items waits for the next commit or `sync`: an idle outbox should not cost a sync an epoch. */
  added(count: number, mark: number): void {
    this.appended += count;
    this.mark = mark;
    // After a failure or a close these items never count as synced, and `sync` says why.
    if (this.commits.failure) this.staging.length = 0;
    else if (count > 0 && !this.closing) this.commits.request();
  }

  /** What is added after this goes in another frame, and so in another segment if this frame fills one. */
  endFrame(): void {
    if (this.staging.length > 0) this.frameEnds.push(this.stagedEnd);
  }

  sync(urgent = false): Promise<void> {
    if (this.appended !== this.framed.count || this.mark !== this.framed.mark) {
      if (this.closing) return this.closing.then(() => Promise.reject(alreadyClosed(this.folder)));
      this.commits.request();
    }
    if (urgent) this.commits.hurry();
    return this.commits.settled();
  }

  /** Calls the listener whenever `synced` rises. Returns the way to stop that. */
  onSynced(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  async readItems(from: number): Promise<Items> {
    if (!Number.isInteger(from) || from < 0 || from >= this.synced) {
      throw new RangeError(`Item ${from} is not among the ${this.synced} synced items of ${this.folder}`);
    }
    if (from < this.files.trimmed) {
      throw damaged(this.folder, `item ${from + 1} is needed, but its oldest is ${this.files.trimmed + 1}`);
    }
    return this.reader.fromMemory(from) ?? this.mutex.run(() => this.reader.fromDisk(from));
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

  private get stagedEnd(): { end: LogPosition; offset: number } {
    return { end: { count: this.appended, mark: this.mark }, offset: this.staging.length };
  }

  private spent(count: number): boolean {
    return count >= this.appended && this.files.newestIsFull;
  }

  private async finish(): Promise<void> {
    try {
      if (!this.commits.failure) await this.sync(true);
    } finally {
      await this.mutex.run(() => this.files.close());
    }
  }

  private async commit(): Promise<void> {
    const { newSegmentWanted } = this;
    this.newSegmentWanted = false;
    try {
      for (const { frame, end } of this.takeFrames()) {
        const first = this.synced;
        await this.space.persist(this.folder, () => this.files.commit(frame, newSegmentWanted));
        this.files.end = end;
        this.reader.remember({ first, count: end.count - first, bytes: frame.subarray(FRAME_HEADER) });
      }
    } catch (error) {
      throw storageFailure(this.folder, error);
    }
  }

  /** Encodes all that is staged, and empties the staging buffer. */
  private takeFrames(): { frame: Buffer; end: LogPosition }[] {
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

  private announce(): void {
    if (this.announced === this.synced) return;
    this.announced = this.synced;
    for (const listener of this.listeners) listener();
  }
}

/** Decides when to commit: one at a time, never within the caller's synchronous run, and never after a failure. */
class GroupCommit {
  failure: Error | undefined;
  private waiting: Deferred | undefined;
  private running: Deferred | undefined;
  private urgent = false;
  private timer: NodeJS.Timeout | undefined;
  private lastStart = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly commit: () => Promise<void>,
    private readonly onCommitted: () => void,
    private readonly onFailure: (error: Error) => void,
    /** A sync costs about 0.4 ms of CPU whatever it carries, so under load they start at least this far apart. */
    public syncInterval: number,
  ) {}

  /** Asks for a commit that starts after now. */
  request(): void {
    if (this.waiting || this.failure) return;
    this.waiting = new Deferred();
    if (!this.running) this.schedule();
  }

  /** Lets the requested commit start as soon as it can. */
  hurry(): void {
    if (!this.waiting) return;
    this.urgent = true;
    if (!this.timer) return;
    clearTimeout(this.timer);
    this.timer = undefined;
    this.schedule();
  }

  /** Resolves once every commit requested so far is done. */
  settled(): Promise<void> {
    if (this.failure) return Promise.reject(this.failure);
    return (this.waiting ?? this.running)?.promise ?? Promise.resolve();
  }

  private schedule(): void {
    const wait = this.urgent ? 0 : this.lastStart + this.syncInterval - performance.now();
    if (wait > 0) this.timer = setTimeout(() => this.start(), Math.ceil(wait));
    else setImmediate(() => this.start());
  }

  private start(): void {
    this.running = this.waiting;
    this.waiting = undefined;
    this.timer = undefined;
    this.urgent = false;
    this.lastStart = performance.now();
    this.commit().then(
      () => this.finish(),
      (error: Error) => this.fail(error),
    );
  }

  private finish(): void {
    this.running?.resolve();
    this.running = undefined;
    if (this.waiting) this.schedule();
    this.onCommitted();
  }

  /** After a failed sync the kernel may have dropped the pages, so a retry could report success for lost data. */
  private fail(error: Error): void {
    this.failure = error;
    this.running?.reject(error);
    this.waiting?.reject(error);
    this.running = undefined;
    this.waiting = undefined;
    this.onFailure(error);
  }
}
