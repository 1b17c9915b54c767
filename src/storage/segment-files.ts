import { join } from 'node:path';
import { disk, prepareFolder, type WritableFile, writeAtomically } from './disk.js';
import { damaged } from './failures.js';
import { FORMAT } from './format.js';
import {
  decodeFrames,
  decodeSegmentHeader,
  encodeSegmentHeader,
  isTornTail,
  type LogPosition,
  SEGMENT_HEADER,
} from './segment-format.js';

export interface Segment {
  path: string;
  ordinal: number;
  format: number;
  start: LogPosition;
  bytes: number;
}

const SEGMENT_NAME = /^\d{12}\.log$/;

function segmentPath(folder: string, ordinal: number): string {
  return join(folder, `${String(ordinal).padStart(12, '0')}.log`);
}

async function createSegment(folder: string, ordinal: number, start: LogPosition): Promise<Segment> {
  const path = segmentPath(folder, ordinal);
  await writeAtomically(path, encodeSegmentHeader(start));
  return { path, ordinal, format: FORMAT, start, bytes: SEGMENT_HEADER };
}

async function findSegments(folder: string): Promise<Segment[]> {
  const names = (await prepareFolder(folder)).filter((name) => SEGMENT_NAME.test(name)).sort();
  const segments: Segment[] = [];
  for (const name of names) {
    const ordinal = Number.parseInt(names[0], 10) + segments.length;
    const path = segmentPath(folder, ordinal);
    if (path !== join(folder, name)) throw damaged(folder, `the segment ${path} is missing`);
    const { format, ...start } = decodeSegmentHeader(path, await disk.read(path, 0, SEGMENT_HEADER));
    segments.push({ path, ordinal, format, start, bytes: await disk.size(path) });
  }
  return segments;
}

/** The files of one log. The newest is never deleted: it carries the numbering. */
export class SegmentFiles {
  /** The size of all of them. */
  bytes: number;

  private constructor(
    private readonly folder: string,
    public segmentBytes: number,
    private readonly segments: Segment[],
    private file: WritableFile,
    /** What is on disk. */
    public end: LogPosition,
  ) {
    this.bytes = segments.reduce((sum, segment) => sum + segment.bytes, 0);
  }

  /** Cuts a torn tail. Older segments are checked as they are read, so a backlog does not slow a start. */
  static async open(folder: string, segmentBytes: number): Promise<SegmentFiles> {
    const segments = await findSegments(folder);
    if (segments.length === 0) segments.push(await createSegment(folder, 1, { count: 0, mark: 0 }));
    const { path, start } = segments[segments.length - 1];
    const bytes = await disk.readAll(path);
    const { frames, end: size } = decodeFrames(bytes, SEGMENT_HEADER, start.count);
    const last = frames.at(-1);
    const end = last ? { count: last.first + last.count, mark: last.mark } : start;
    if (!isTornTail(bytes, size, end.count)) throw damaged(path, `the frame at byte ${size} fails its checksum`);
    const file = await disk.open(path, 'rs+');
    try {
      if (size < bytes.length) await file.truncate(size);
      // A killed process may have left its last frame, or the file's name, in the page cache only.
      await file.sync();
      await disk.syncFolder(folder);
    } catch (error) {
      await file.close();
      throw error;
    }
    segments[segments.length - 1].bytes = size;
    return new SegmentFiles(folder, segmentBytes, segments, file, end);
  }

  /** How many items have been trimmed away. */
  get trimmed(): number {
    return this.segments[0].start.count;
  }

  holding(item: number): Segment | undefined {
    return this.segments.findLast((segment) => segment.start.count <= item);
  }

  /** The next commit starts a new segment. */
  get newestIsFull(): boolean {
    return this.newest.bytes >= this.segmentBytes;
  }

  /** Whether a trim to `count` would delete a segment. */
  frees(count: number): boolean {
    return this.segments.length > 1 && this.segments[1].start.count <= count;
  }

  /** The count to trim to, for the rest to fit in `bytes` or be the newest segment alone. */
  excess(bytes: number): number {
    let kept = 0;
    for (let left = this.bytes; left > bytes && kept < this.segments.length - 1; kept++) {
      left -= this.segments[kept].bytes;
    }
    return this.segments[kept].start.count;
  }

  /** One call at a time, and again with the same frame if it fails. The caller moves `end` once it has resolved. */
  async commit(frame: Buffer, inNewSegment: boolean): Promise<void> {
    // An earlier release would misread a new frame behind its own header.
    const closed = this.newestIsFull || this.newest.format < FORMAT;
    if (closed || (inNewSegment && this.newest.bytes > SEGMENT_HEADER)) await this.startSegment();
    const { newest, file } = this;
    try {
      await file.write(frame, newest.bytes);
      await file.sync();
    } catch (error) {
      // The kernel may count pages as written that never were. If they stay, the next try writes over them.
      await file.truncate(newest.bytes).catch(() => {});
      throw error;
    }
    newest.bytes += frame.length;
    this.bytes += frame.length;
  }

  /** Deletes the segments that hold only items below `count`, oldest first so that a crash leaves no gap. */
  async trim(count: number): Promise<void> {
    while (this.frees(count)) {
      await disk.remove(this.segments[0].path);
      this.bytes -= this.segments[0].bytes;
      this.segments.shift();
    }
  }

  close(): Promise<void> {
    return this.file.close();
  }

  private get newest(): Segment {
    return this.segments[this.segments.length - 1];
  }

  private async startSegment(): Promise<void> {
    const segment = await createSegment(this.folder, this.newest.ordinal + 1, this.end);
    const full = this.file;
    this.file = await disk.open(segment.path, 'rs+');
    this.bytes += segment.bytes;
    this.segments.push(segment);
    await full.close();
  }
}
