/** Frames chunks of content into blocks. Where a block ends follows from the content, never from the chunks. */

import { MAX_PAYLOAD_BYTES, SAMPLE_BYTES, tooLarge } from '../../base/limits.js';
import type { Block } from '../../connector/connector.js';
import type { Frame, Framer } from '../../formats/framer.js';
import { LF, lineEnd } from '../../formats/lines.js';
import type { RawMessage } from '../../storage/entries.js';
import { extendChecksum, type Position } from './position.js';

const BLOCK_MESSAGES = 1000;
const BLOCK_BYTES = 4 * 2 ** 20;

export const isFullBlock = (messages: number, bytes: number): boolean =>
  messages >= BLOCK_MESSAGES || bytes >= BLOCK_BYTES;

export class BlockCutter {
  line: number;
  /** Rows that held no record, by kind. */
  readonly passed: Record<string, number> = {};
  private state: unknown;
  private bytes: Buffer = Buffer.alloc(0);
  /** The content offset of `bytes[0]`. */
  private base: number;
  private at = 0;
  private checksum: number;
  private checksummedTo: number;
  /** The end of the last message. What follows, such as an array's `]`, may change as the file grows. */
  private readonly mark: Position;
  private messages: RawMessage[] = [];
  private blockBytes = 0;
  /** Stands for an overlong line while the rest of it is passed over. */
  private overlong: RawMessage | undefined;

  /** Binary content has no lines, so `line` then counts records. */
  constructor(
    private readonly framer: Framer,
    private readonly hasLines: boolean,
    from: Position,
  ) {
    this.mark = { ...from };
    this.line = from.line;
    this.state = from.state;
    this.base = from.offset;
    this.checksum = from.checksum;
    this.checksummedTo = from.offset;
  }

  /** Yields the blocks that the chunk completes. `last` says that the content ends with it. */
  *push(chunk: Buffer, last: boolean): Generator<Block> {
    const bytes = this.refill(chunk);
    let newline = this.hasLines ? bytes.indexOf(LF) : -1;
    while (this.at < bytes.length || (last && this.overlong)) {
      const frame = this.nextFrame(last);
      if (!frame) return;
      const { line } = this;
      for (; newline >= 0 && newline < frame.end; newline = bytes.indexOf(LF, newline + 1)) this.line++;
      this.state = frame.state ?? this.state;
      this.at = frame.end;
      if (frame.passed) this.count(frame.passed);
      if (!frame.message) continue;
      this.add(frame.message, line);
      if (isFullBlock(this.messages.length, this.blockBytes)) yield* this.flush();
    }
  }

  /** Yields the messages framed so far, if any. */
  *flush(): Generator<Block> {
    const { messages } = this;
    if (messages.length === 0) return;
    this.messages = [];
    this.blockBytes = 0;
    this.checksumMark();
    yield { messages, position: JSON.stringify(this.mark) };
  }

  private count(passed: Record<string, number>): void {
    for (const [kind, rows] of Object.entries(passed))
      if (rows > 0) this.passed[kind] = (this.passed[kind] ?? 0) + rows;
  }

  private add(message: RawMessage, line: number): void {
    message.line = line;
    if (!this.hasLines) this.line++;
    this.messages.push(message);
    this.blockBytes += message.payload.length;
    this.mark.offset = this.base + this.at;
    this.mark.line = this.line;
    this.mark.state = this.state;
  }

  private nextFrame(last: boolean): Frame<unknown> | undefined {
    const { bytes, at } = this;
    if (!this.overlong) {
      const frame = this.framer.next(bytes, at, last, this.state);
      if ((frame?.end ?? bytes.length) - at <= MAX_PAYLOAD_BYTES + '\r\n'.length) return frame;
      const fault = tooLarge('The record');
      if (!this.framer.resumesAtNextLine(this.state)) throw new Error(fault);
      this.overlong = { payload: Buffer.from(bytes.subarray(at, at + SAMPLE_BYTES)), fault };
    }
    const end = lineEnd(bytes, at, last);
    if (end === undefined) return { end: bytes.length };
    const message = this.overlong;
    this.overlong = undefined;
    return { end, message };
  }

  private refill(chunk: Buffer): Buffer {
    this.checksumMark();
    this.checksumTo(this.base + this.at);
    this.bytes = this.at === this.bytes.length ? chunk : Buffer.concat([this.bytes.subarray(this.at), chunk]);
    this.base += this.at;
    this.at = 0;
    return this.bytes;
  }

  private checksumMark(): void {
    if (this.mark.offset <= this.checksummedTo) return;
    this.checksumTo(this.mark.offset);
    this.mark.checksum = this.checksum;
  }

  private checksumTo(offset: number): void {
    const bytes = this.bytes.subarray(this.checksummedTo - this.base, offset - this.base);
    this.checksum = extendChecksum(this.checksum, bytes);
    this.checksummedTo = offset;
  }
}
