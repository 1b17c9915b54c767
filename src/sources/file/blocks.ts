/** Cuts one file into blocks of messages, each with the position at which reading resumes after it. */
import { existsSync } from 'node:fs';
import { crc32 } from 'node:zlib';
import { ContraflowError, messageOf } from '../../base/errors.js';
import { MAX_PAYLOAD_BYTES, SAMPLE_BYTES, tooLarge } from '../../base/limits.js';
import type { Block } from '../../connector/define.js';
import { captureFramer } from '../../formats/capture.js';
import { readContent, withHead } from '../../formats/content.js';
import type { CsvSettings } from '../../formats/csv/layout.js';
import { type Frame, type Framer, LF, LineError, lineEnd, lineFramer } from '../../formats/framer.js';
import { jsonFramer, ndjsonFramer } from '../../formats/json.js';
import { msgpackFramer } from '../../formats/msgpack.js';
import type { RawMessage } from '../../storage/entries.js';
import { type Logger, silentLogger } from '../../telemetry/logger.js';
import type { FileFormat } from '../../workflow/spec.js';

/** A position holds a checksum of all the content before it, so it fits a file that grew and no other. */
export interface Position {
  /** In the content after unzipping. */
  offset: number;
  line: number;
  checksum: number;
  /** The framer's own. */
  state?: unknown;
  /** For a file in local time. */
  course?: TimeTrend;
}

/** Where the rows' times have got to. */
export interface TimeTrend {
  last?: number;
  /** Steps forward less steps back, so it is negative in a file that has its newest row first. */
  trend: number;
}

export const START: Position = { offset: 0, line: 1, checksum: 0 };

export type ReadLog = Pick<Logger, 'info' | 'warn'>;

const framers: Record<FileFormat, (settings: CsvSettings) => Framer | Promise<Framer>> = {
  ndjson: () => ndjsonFramer,
  text: () => lineFramer(),
  json: () => jsonFramer,
  msgpack: () => msgpackFramer,
  capture: () => captureFramer,
  csv: async (settings) => new (await import('../../formats/csv/framer.js')).CsvFramer(settings),
  gpx: async () => (await import('../../formats/gpx.js')).gpxFramer,
  nmea: async () => (await import('../../formats/nmea.js')).nmeaFramer,
  protobuf: async () => (await import('../../formats/profiles/gtfs-rt.js')).feedMessageFramer,
};

const causes: Record<string, string> = {
  ENOENT: 'The file does not exist',
  EISDIR: 'This is a folder, not a file',
  EACCES: 'This user may not read the file',
};

const holdsText = (format: FileFormat): boolean => format !== 'msgpack' && format !== 'protobuf';

/** Whether the file still begins with all that was read up to the position. */
export async function stillHolds(
  { path, format }: { path: string; format: FileFormat },
  position: string,
): Promise<boolean> {
  if (!existsSync(path)) return false;
  const rest = await contentAfter(readContent(path, holdsText(format)), JSON.parse(position) as Position);
  // Leaving the loop closes the file.
  for await (const _chunk of rest ?? []) return true;
  return false;
}

export async function* readBlocks(
  { path, format, ...settings }: { path: string; format: FileFormat } & CsvSettings,
  position: string | undefined,
  log: ReadLog,
): AsyncGenerator<Block> {
  const isText = holdsText(format);
  let cutter: BlockCutter | undefined;
  try {
    const framer = await framers[format](settings);
    const stored = position === undefined ? undefined : (JSON.parse(position) as Position);
    const rest = stored && (await contentAfter(readContent(path, isText), stored));
    if (stored && !rest) log.warn({ path }, 'The file was replaced since it was last read; reading it from the start');
    cutter = new BlockCutter(framer, isText, stored && rest ? stored : START);
    for await (const chunk of rest ?? readContent(path, isText)) yield* cutter.push(chunk, false);
    yield* cutter.push(Buffer.alloc(0), true);
    yield* cutter.flush();
    if (Object.keys(cutter.passed).length > 0)
      log.info({ path, ...cutter.passed }, 'Passed over rows that hold no record');
  } catch (error) {
    if (cutter) yield* cutter.flush();
    const known = causes[(error as NodeJS.ErrnoException).code ?? ''];
    const ahead = error instanceof LineError ? error.linesAhead : 0;
    const place = { file: path, line: known || !cutter ? undefined : cutter.line + ahead };
    throw new ContraflowError('SOURCE_FAILED', { message: known ?? messageOf(error), place }, { cause: error });
  }
}

const BLOCK_MESSAGES = 1000;
const BLOCK_BYTES = 4 * 2 ** 20;

export const isFullBlock = (messages: number, bytes: number): boolean =>
  messages >= BLOCK_MESSAGES || bytes >= BLOCK_BYTES;

/** Where a block ends follows from the content, never from how it was cut into chunks. */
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
      if (!this.framer.resumesAtNextLine?.(this.state)) throw new Error(fault);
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

function extendChecksum(checksum: number, bytes: Buffer): number {
  return bytes.length === 0 ? checksum : crc32(bytes, checksum);
}

/** The content after the position, or `undefined` if the content before it is not what was read. */
async function contentAfter(
  content: AsyncIterable<Buffer>,
  { offset, checksum }: Position,
): Promise<AsyncIterable<Buffer> | undefined> {
  const iterator = content[Symbol.asyncIterator]();
  let found = 0;
  let left = offset;
  let rest: Buffer = Buffer.alloc(0);
  while (left > 0) {
    const next = await iterator.next();
    if (next.done) return undefined;
    found = extendChecksum(found, next.value.subarray(0, left));
    rest = next.value.subarray(left);
    left -= next.value.length;
  }
  if (found === checksum) return withHead(rest, iterator);
  await iterator.return?.();
  return undefined;
}

/** `time` is when it was received, in epoch milliseconds. */
type CaptureLine = { line: number } & ({ time: number; topic: string; payload: Buffer } | { fault: string });

export async function* readCapture(path: string): AsyncIterable<CaptureLine> {
  for await (const { messages } of readBlocks({ path, format: 'capture' }, undefined, silentLogger)) {
    for (const { fault, line = 0, arrival = 0, topic = '', payload } of messages) {
      if (fault !== undefined) yield { fault, line };
      else yield { time: arrival, topic: Buffer.from(topic).toString(), payload: Buffer.from(payload), line };
    }
  }
}
