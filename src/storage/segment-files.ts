import { join } from 'node:path';
import { disk, prepareFolder, type WritableFile, writeAtomically } from './disk.js';
import { damaged } from './failures.js';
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
  start: LogPosition;
}

const SEGMENT_NAME = /^\d{12}\.log$/;

function segmentPath(folder: string, ordinal: number): string {
  return join(folder, `${String(ordinal).padStart(12, '0')}.log`);
}

async function createSegment(folder: string, ordinal: number, start: LogPosition): Promise<Segment> {
  const path = segmentPath(folder, ordinal);
  await writeAtomically(path, encodeSegmentHeader(start));
  return { path, ordinal, start };
}

async function findSegments(folder: string): Promise<Segment[]> {
  const names = (await prepareFolder(folder)).filter((name) => SEGMENT_NAME.test(name)).sort();
  const segments: Segment[] = [];
  for (const name of names) {
    const ordinal = Number.parseInt(names[0], 10) + segments.length;
    const path = segmentPath(folder, ordinal);
    if (path !== join(folder, name)) throw damaged(folder, `the segment ${path} is missing`);
    segments.push({ path, ordinal, start: decodeSegmentHeader(path, await disk.read(path, 0, SEGMENT_HEADER)) });
  }
  return segments;
}

/** The files of one log. The newest is never deleted: it carries the numbering. */
export class SegmentFiles {
  private constructor(
    private readonly folder: string,
    private readonly segmentBytes: number,
    private readonly segments: Segment[],
    private file: WritableFile,
    private size: number,
    /** What is on disk. */
    public end: LogPosition,
  ) {}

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
    const file = await disk.open(path, 'r+');
    try {
      if (size < bytes.length) await file.truncate(size);
      // A killed process may have left its last frame, or the file's name, in the page cache only.
      await file.sync();
      await disk.syncFolder(folder);
    } catch (error) {
      await file.close();
      throw error;
    }
    return new SegmentFiles(folder, segmentBytes, segments, file, size, end);
  }

  /** How many items have been trimmed away. */
  get trimmed(): number {
    return this.segments[0].start.count;
  }

  holding(item: number): Segment | undefined {
    return this.segments.findLast((segment) => segment.start.count <= item);
  }

  /** One call at a time. The caller moves `end` once it has resolved. */
  async commit(frame: Buffer): Promise<void> {
    if (this.size >= this.segmentBytes) await this.startSegment();
    await this.file.write(frame, this.size);
    await this.file.sync();
    this.size += frame.length;
  }

  /** Deletes the segments that hold only items below `count`, oldest first so that a crash leaves no gap. */
  async trim(count: number): Promise<void> {
    while (this.segments.length > 1 && this.segments[1].start.count <= count) {
      await disk.remove(this.segments[0].path);
      this.segments.shift();
    }
  }

  close(): Promise<void> {
    return this.file.close();
  }

  private async startSegment(): Promise<void> {
    const segment = await createSegment(this.folder, this.segments[this.segments.length - 1].ordinal + 1, this.end);
    const full = this.file;
    this.file = await disk.open(segment.path, 'r+');
    this.size = SEGMENT_HEADER;
    this.segments.push(segment);
    await full.close();
  }
}
