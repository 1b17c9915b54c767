/**
 * The file sink. It appends NDJSON, and takes back only lines whose sync failed. After a crash the outbox repeats the
 * records that follow the stored mark, byte for byte, so the sink passes over those that the file holds and finishes a
 * torn line.
 */

import type { Stats } from 'node:fs';
import { type FileHandle, mkdir, open, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { crc32 } from 'node:zlib';
import { ContraflowError, messageOf } from '../base/errors.js';
import { type BytesWriter, defineSink } from '../connector/define.js';
import { toLines } from '../formats/encoder.js';
import { LF } from '../formats/framer.js';
import { disk } from '../storage/disk.js';
import type { OutputRecord } from '../storage/output-records.js';
import type { Logger } from '../telemetry/logger.js';
import { sinkKeys } from '../workflow/schema/nodes.js';
import { mapping, text } from '../workflow/schema/values.js';
import type { CommonSinkSpec } from '../workflow/spec.js';

/** A mark is an offset and a checksum of this many bytes before it, which tells whether it is still the same file. */
const FINGERPRINT_BYTES = 4096;

export interface FileSinkSpec extends CommonSinkSpec {
  path: string;
}

export const fileSink = defineSink({
  description: 'Appends each record to a file, as a line of JSON.',
  settings: mapping({ ...sinkKeys('file'), path: text('the path of a file') }),
  docs: { path: "The file, from the workflow's folder." },
  paths: { path: 'output' },
  open: ({ path }, { log }) => new FileSink(path, log),
});

class FileSink implements BytesWriter {
  private file: FileHandle | undefined;
  private tail: FileTail | undefined;
  private busy: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly path: string,
    private readonly log: Logger,
  ) {}

  start(mark: string | undefined): Promise<string | undefined> {
    return this.attempt(async () => {
      const file = await this.openFile();
      const stats = await file.stat();
      if (!stats.isFile()) return undefined;
      if (mark === undefined) return markAt(file, stats.size);
      const offset = Number.parseInt(mark, 10);
      const isSameFile = offset <= stats.size && (await markAt(file, offset)) === mark;
      // A file that was rotated or emptied just before a crash starts with the records that are about to be repeated.
      this.tail = new FileTail(file, isSameFile ? offset : 0, stats.size, isSameFile);
      return mark;
    });
  }

  writeBytes(records: OutputRecord[]): Promise<string | undefined> {
    return this.attempt(async () => {
      const { file, stats } = await this.currentFile();
      const lines = toLines(records);
      if (!stats.isFile()) return file.appendFile(lines).then(() => undefined);

      const matched = (await this.tail?.match(lines)) ?? 0;
      if (matched < lines.length) {
        this.tail = undefined;
        const finishesLine = matched > 0 && lines[matched - 1] !== LF;
        if (!finishesLine && (await endsMidLine(file, stats.size))) await file.appendFile('\n');
        await file.appendFile(lines.subarray(matched));
      }
      await file.datasync().catch(async (error) => {
        // A second sync could report success for pages that the first one lost, so these lines are written again.
        if (matched < lines.length) await file.truncate(stats.size - matched);
        throw error;
      });
      return markAt(file, this.tail?.offset ?? (await file.stat()).size);
    });
  }

  async close(): Promise<void> {
    await this.busy;
    await this.file?.close();
    this.file = undefined;
  }

  /** Follows the path to a new file once the open one has been deleted or rotated away. */
  private async currentFile(): Promise<{ file: FileHandle; stats: Stats }> {
    if (!this.file) throw new Error('the sink is closed');
    const [stats, named] = await Promise.all([this.file.stat(), stat(this.path).catch(() => undefined)]);
    if (named?.ino === stats.ino && named.dev === stats.dev) return { file: this.file, stats };
    this.log.info({ path: this.path }, 'The output file was moved or deleted; starting a new one');
    await this.file.close();
    this.tail = undefined;
    const file = await this.openFile();
    return { file, stats: await file.stat() };
  }

  private async openFile(): Promise<FileHandle> {
    await mkdir(dirname(this.path), { recursive: true });
    this.file = await open(this.path, 'a+');
    // It makes a new file's name survive a power cut. Some network disks cannot sync a folder.
    await disk.syncFolder(dirname(this.path)).catch(() => {});
    return this.file;
  }

  private attempt<T>(work: () => Promise<T>): Promise<T> {
    const result = work().catch((error: unknown) => {
      const problem = { message: `Cannot write the file: ${messageOf(error)}`, place: { file: this.path } };
      throw new ContraflowError('SINK_FAILED', problem, { cause: error });
    });
    this.busy = result.catch(() => {});
    return result;
  }
}

async function markAt(file: FileHandle, offset: number): Promise<string> {
  return `${offset}:${crc32(await readRange(file, Math.max(0, offset - FINGERPRINT_BYTES), offset))}`;
}

async function endsMidLine(file: FileHandle, size: number): Promise<boolean> {
  return size > 0 && ((await readRange(file, size - 1, size))[0] ?? LF) !== LF;
}

const CHUNK_BYTES = 256 * 1024;

async function readRange(file: FileHandle, start: number, end: number): Promise<Buffer> {
  const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(end - start), 0, end - start, start);
  return buffer.subarray(0, bytesRead);
}

/** What lies past a file sink's stored mark: lines that it wrote before a crash, and perhaps lines of others. */
class FileTail {
  private unread: Buffer = Buffer.alloc(0);

  /** With `skipsForeign`, lines that are not the next record are passed over; without, the first one ends the search. */
  constructor(
    private readonly file: FileHandle,
    public offset: number,
    private readonly end: number,
    private readonly skipsForeign: boolean,
  ) {}

  /** How many leading bytes of `lines` the file holds already. It stops inside a line only where the file does. */
  async match(lines: Buffer): Promise<number> {
    let matched = 0;
    while (matched < lines.length) {
      const found = await this.nextLine();
      if (found.length === 0) break;
      if (found.equals(lines.subarray(matched, matched + found.length))) matched += found.length;
      else if (!this.skipsForeign) break;
    }
    return matched;
  }

  private async nextLine(): Promise<Buffer> {
    while (!this.unread.includes(LF)) {
      const from = this.offset + this.unread.length;
      const more = await readRange(this.file, from, Math.min(from + CHUNK_BYTES, this.end));
      if (more.length === 0) break;
      this.unread = Buffer.concat([this.unread, more]);
    }
    const line = this.unread.subarray(0, this.unread.indexOf(LF) + 1 || this.unread.length);
    this.unread = this.unread.subarray(line.length);
    this.offset += line.length;
    return line;
  }
}
