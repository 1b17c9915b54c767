/**
 * Reads a log forwards, a megabyte at a time: from what was just appended if the reader keeps up, or else from the
 * files. What the reader has passed is dropped, so going back costs a scan of one segment.
 */

import { disk } from './disk.js';
import { damaged } from './failures.js';
import type { Segment, SegmentFiles } from './segments.js';
import { decodeFrames, frameSize, type Items, SEGMENT_HEADER } from './segments.js';

const READ_BYTES = 1024 * 1024;
/** What a cached frame costs beyond its bytes, so that tiny frames are bounded too. */
const FRAME_OVERHEAD = 512;

/** Gives the offset at which the item that starts at `at` ends. */
export type ItemEnd = (bytes: Buffer, at: number) => number;

interface Bookmark {
  segment: Segment;
  offset: number;
  first: number;
}

export class SegmentReader {
  private readonly recent: Items[] = [];
  private recentCost = 0;
  private loaded: Items[] = [];
  /** Where in the files `loaded` ends. */
  private bookmark: Bookmark | undefined;
  /** The last place found inside a frame, so that a large frame is walked only once. */
  private inside = { frameFirst: -1, item: 0, offset: 0 };

  constructor(
    private readonly files: Pick<SegmentFiles, 'holding' | 'end'>,
    private readonly itemEnd: ItemEnd,
    private readonly cacheBytes: number,
  ) {}

  remember(frame: Items): void {
    this.recent.push(frame);
    this.recentCost += frame.bytes.length + FRAME_OVERHEAD;
    while (this.recentCost > this.cacheBytes) this.dropOldest();
  }

  /** It gives no item past `end`, at which a frame ends. */
  fromMemory(from: number, end: number): Items | undefined {
    if (this.recent.length === 0 || from < this.recent[0].first) return undefined;
    while (!holds(this.recent[0], from)) this.dropOldest();
    if (this.loaded.length > 0) this.loaded = [];
    return this.gather(this.recent, 0, from, end);
  }

  /** One call at a time. */
  async fromDisk(from: number): Promise<Items> {
    for (;;) {
      const index = this.loaded.findIndex((frame) => holds(frame, from));
      if (index >= 0) return this.gather(this.loaded, index, from, this.files.end.count);
      await this.loadTowards(from);
    }
  }

  private dropOldest(): void {
    this.recentCost -= this.recent[0].bytes.length + FRAME_OVERHEAD;
    this.recent.shift();
  }

  private async loadTowards(from: number): Promise<void> {
    const segment = this.files.holding(from);
    if (!segment) throw new RangeError(`Item ${from} was trimmed while it was being read`);
    const { offset, first } =
      this.bookmark?.segment === segment && this.bookmark.first <= from
        ? this.bookmark
        : { offset: SEGMENT_HEADER, first: segment.start.count };
    let bytes = await disk.read(segment.path, offset, READ_BYTES);
    const size = frameSize(bytes, 0) ?? 0;
    if (size > bytes.length) bytes = await disk.read(segment.path, offset, size);
    const { frames, end } = decodeFrames(bytes, 0, first);
    const last = frames.at(-1);
    if (!last) throw damaged(segment.path, `the frame at byte ${offset} is cut short or fails its checksum`);
    this.loaded = frames;
    this.bookmark = { segment, offset: offset + end, first: last.first + last.count };
  }

  private gather(frames: Items[], index: number, from: number, end: number): Items {
    const head = this.slice(frames[index], from);
    if (from + head.count < frames[index].first + frames[index].count) return head;
    const parts = [head.bytes];
    let { count } = head;
    let size = head.bytes.length;
    for (let next = index + 1; next < frames.length; next++) {
      const frame = frames[next];
      // The file can hold a frame whose sync has not finished.
      if (size + frame.bytes.length > READ_BYTES || frame.first >= end) break;
      parts.push(frame.bytes);
      count += frame.count;
      size += frame.bytes.length;
    }
    return parts.length === 1 ? head : { first: from, count, bytes: Buffer.concat(parts, size) };
  }

  private slice({ first, count, bytes }: Items, from: number): Items {
    const resumes = this.inside.frameFirst === first && this.inside.item <= from;
    let { item, offset } = resumes ? this.inside : { item: first, offset: 0 };
    for (; item < from; item++) offset = this.itemEnd(bytes, offset);
    this.inside = { frameFirst: first, item, offset };
    if (bytes.length - offset <= READ_BYTES) {
      return { first: from, count: first + count - from, bytes: bytes.subarray(offset) };
    }
    let end = offset;
    for (; end - offset < READ_BYTES; item++) end = this.itemEnd(bytes, end);
    return { first: from, count: item - from, bytes: bytes.subarray(offset, end) };
  }
}

function holds(frame: Items, item: number): boolean {
  return item >= frame.first && item < frame.first + frame.count;
}
