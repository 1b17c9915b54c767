import { type FileHandle, open } from 'node:fs/promises';
import { join } from 'node:path';
import { disk } from '../disk.js';
import { damaged } from '../failures.js';
import { isSegment } from '../layout.js';
import { decodeFrames, decodeSegmentHeader, isTornTail, SEGMENT_HEADER } from '../segment-format.js';
import { type Part, readExactly } from './archive.js';

/** A log's segments, held open so that they stay readable after a trim has deleted them. */
export class PinnedLog {
  private readonly segments: { file: string; handle: FileHandle; size: number }[] = [];

  /** `name` is the log's place within the workflow's folder. */
  constructor(
    private readonly folder: string,
    readonly name: string,
  ) {}

  /** Rejects with ENOENT if a trim was quicker. */
  async pin(): Promise<void> {
    const newest = this.segments.at(-1)?.file ?? '';
    for (const file of (await disk.list(join(this.folder, this.name))).filter(isSegment).sort()) {
      if (file > newest) this.segments.push({ file, handle: await open(this.pathOf(file), 'r'), size: 0 });
    }
  }

  /** Fixes where the copy ends. */
  async seal(): Promise<void> {
    await this.pin();
    for (const segment of this.segments) segment.size = (await segment.handle.stat()).size;
  }

  get hasGap(): boolean {
    const ordinals = this.segments.map(({ file }) => Number.parseInt(file, 10));
    return ordinals.some((ordinal, index) => ordinal !== ordinals[0] + index);
  }

  /** Checks every frame, so that damage is not found only on the day of the restore. */
  async *parts(): AsyncIterable<Part> {
    let next: number | undefined;
    for (const [index, { file, handle, size }] of this.segments.entries()) {
      const path = this.pathOf(file);
      const bytes = await readExactly(handle, 0, size);
      if (!bytes) throw new Error(`${path} shrank while it was copied; try again`);
      await handle.close();
      const { count } = decodeSegmentHeader(path, bytes);
      if (count !== (next ?? count)) throw damaged(path, 'the segment before it is cut short');
      const { frames, end } = decodeFrames(bytes, SEGMENT_HEADER, count);
      next = frames.reduce((sum, frame) => sum + frame.count, count);
      const sound = index === this.segments.length - 1 ? isTornTail(bytes, end, next) : end === size;
      if (!sound) throw damaged(path, `the frame at byte ${end} fails its checksum`);
      yield { name: `${this.name}/${file}`, content: bytes.subarray(0, end) };
    }
  }

  async release(): Promise<void> {
    await Promise.allSettled(this.segments.map(({ handle }) => handle.close()));
  }

  private pathOf(file: string): string {
    return join(this.folder, this.name, file);
  }
}
