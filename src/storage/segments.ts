/**
 * The files of a log, and their format. A segment is a header, then frames. One frame is one commit, and none is
 * written until the one before it is on disk. So only the last frame can be torn, and a bad frame with another behind
 * it is damage.
 */

import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import { disk, prepareFolder, type WritableFile, writeAtomically } from './disk.js';
import { checkFormat, damaged, FORMAT } from './failures.js';

export const SEGMENT_BYTES = 8 * 1024 * 1024;
const MAGIC = 'CFLG';
/** Magic, format u32, count f64, mark f64, checksum u32. */
export const SEGMENT_HEADER = 28;
/** Payload size u32, count u32, first f64, mark f64, payload checksum u32, header checksum u32. */
export const FRAME_HEADER = 32;

export interface LogPosition {
  /** How many items the log has ever held up to here. */
  count: number;
  /** A number of the owner's that is committed along with the items. */
  mark: number;
}

interface SegmentHeader extends LogPosition {
  format: number;
}

export interface Items {
  /** Counted from 0. */
  first: number;
  count: number;
  bytes: Buffer;
}

export interface Frame extends Items {
  mark: number;
}

function encodeSegmentHeader({ count, mark }: LogPosition): Buffer {
  const header = Buffer.alloc(SEGMENT_HEADER);
  header.write(MAGIC);
  header.writeUInt32LE(FORMAT, 4);
  header.writeDoubleLE(count, 8);
  header.writeDoubleLE(mark, 16);
  header.writeUInt32LE(crc32(header.subarray(0, 24)), 24);
  return header;
}

export function decodeSegmentHeader(path: string, bytes: Buffer): SegmentHeader {
  if (bytes.length < SEGMENT_HEADER || bytes.toString('latin1', 0, 4) !== MAGIC) {
    throw damaged(path, 'it does not start with a segment header');
  }
  const format = bytes.readUInt32LE(4);
  checkFormat(path, format);
  if (crc32(bytes.subarray(0, 24)) !== bytes.readUInt32LE(24)) throw damaged(path, 'its header fails its checksum');
  return { format, count: bytes.readDoubleLE(8), mark: bytes.readDoubleLE(16) };
}

export function encodeFrame({ first, count, mark, bytes }: Frame): Buffer {
  const frame = Buffer.allocUnsafeSlow(FRAME_HEADER + bytes.length);
  frame.writeUInt32LE(bytes.length, 0);
  frame.writeUInt32LE(count, 4);
  frame.writeDoubleLE(first, 8);
  frame.writeDoubleLE(mark, 16);
  frame.writeUInt32LE(checksum(bytes), 24);
  frame.writeUInt32LE(crc32(frame.subarray(0, 28)), 28);
  bytes.copy(frame, FRAME_HEADER);
  return frame;
}

/** The size of the frame at `at` with its header, if that header is whole and sound. */
export function frameSize(bytes: Buffer, at: number): number | undefined {
  if (at + FRAME_HEADER > bytes.length) return undefined;
  if (crc32(bytes.subarray(at, at + 28)) !== bytes.readUInt32LE(at + 28)) return undefined;
  return FRAME_HEADER + bytes.readUInt32LE(at);
}

/** The sound frames that lie end to end from `start`, numbered on from `first`, and the offset where they stop. */
export function decodeFrames(bytes: Buffer, start: number, first: number): { frames: Frame[]; end: number } {
  const frames: Frame[] = [];
  for (let at = start, next = first; ; ) {
    const size = frameSize(bytes, at);
    if (size === undefined || at + size > bytes.length) return { frames, end: at };
    const payload = bytes.subarray(at + FRAME_HEADER, at + size);
    if (bytes.readDoubleLE(at + 8) !== next || checksum(payload) !== bytes.readUInt32LE(at + 24)) {
      return { frames, end: at };
    }
    const count = bytes.readUInt32LE(at + 4);
    frames.push({ first: next, count, mark: bytes.readDoubleLE(at + 16), bytes: payload });
    next += count;
    at += size;
  }
}

/** Whether the bad frame at `at`, which should start with item `first`, is the last thing that was written. */
export function isTornTail(bytes: Buffer, at: number, first: number): boolean {
  const size = frameSize(bytes, at);
  if (size !== undefined) return at + size >= bytes.length;
  for (let later = at + 1; later + FRAME_HEADER <= bytes.length; later++) {
    const itemsBetween = bytes.readDoubleLE(later + 8) - first;
    const plausible = Number.isInteger(itemsBetween) && itemsBetween >= 0 && itemsBetween <= later - at;
    if (plausible && frameSize(bytes, later) !== undefined) return false;
  }
  return true;
}

function checksum(bytes: Buffer): number {
  return bytes.length === 0 ? 0 : crc32(bytes);
}

export interface Segment {
  path: string;
  ordinal: number;
  format: number;
  start: LogPosition;
  bytes: number;
}

export const isSegment = (file: string): boolean => /^\d{12}\.log$/.test(file);

function segmentPath(folder: string, ordinal: number): string {
  return join(folder, `${String(ordinal).padStart(12, '0')}.log`);
}

async function createSegment(folder: string, ordinal: number, start: LogPosition): Promise<Segment> {
  const path = segmentPath(folder, ordinal);
  await writeAtomically(path, encodeSegmentHeader(start));
  return { path, ordinal, format: FORMAT, start, bytes: SEGMENT_HEADER };
}

export async function findSegments(folder: string): Promise<Segment[]> {
  const names = (await prepareFolder(folder)).filter(isSegment).sort();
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
  /** If set, a segment that is trimmed goes to it in place of being deleted. */
  retire: ((segment: Segment) => Promise<void>) | undefined;

  private constructor(
    readonly folder: string,
    public segmentBytes: number,
    private readonly segments: Segment[],
    private file: WritableFile,
    /** What is on disk. */
    public end: LogPosition,
  ) {
    this.bytes = segments.reduce((sum, segment) => sum + segment.bytes, 0);
  }

  /** Cuts a torn tail. Older segments are checked as they are read, so a backlog does not slow a start. */
  static async open(folder: string, segmentBytes = SEGMENT_BYTES): Promise<SegmentFiles> {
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
    return this.oldest.start.count;
  }

  get oldest(): Segment {
    return this.segments[0];
  }

  holding(item: number): Segment | undefined {
    return this.segments.findLast((segment) => segment.start.count <= item);
  }

  /** The next commit starts a new segment. */
  get newestIsFull(): boolean {
    return this.newest.bytes >= this.segmentBytes;
  }

  get newestIsEmpty(): boolean {
    return this.newest.start.count === this.end.count && !this.newestIsFull;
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
      await (this.retire?.(this.oldest) ?? disk.remove(this.oldest.path));
      this.bytes -= this.oldest.bytes;
      this.segments.shift();
    }
  }

  /** Gives up all that it holds, and goes on from a later position. */
  async restartAt(position: LogPosition): Promise<void> {
    this.end = position;
    await this.startSegment();
    await this.trim(position.count);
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
