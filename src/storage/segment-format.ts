/**
 * A segment is a header, then frames. One frame is one commit, and none is written until the one before it is on
 * disk. So only the last frame can be torn, and a bad frame with another behind it is damage.
 */
import { crc32 } from 'node:zlib';
import { checkFormat, damaged } from './failures.js';
import { FORMAT } from './format.js';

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

export interface SegmentHeader extends LogPosition {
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

export function encodeSegmentHeader({ count, mark }: LogPosition): Buffer {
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
  checkFormat(path, format, FORMAT);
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
