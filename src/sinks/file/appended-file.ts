/**
 * A file that takes each line once. After a crash the outbox repeats the records that follow the stored mark, byte for
 * byte, so it passes over those that it holds and finishes a torn line. It takes back only lines whose sync failed.
 */

import type { Stats } from 'node:fs';
import { type FileHandle, open } from 'node:fs/promises';
import { dirname } from 'node:path';
import { crc32 } from 'node:zlib';
import { LF } from '../../formats/framer.js';
import { ifThere } from '../../storage/disk.js';
import { makeFolder, syncFolder } from './folders.js';

/** A mark is an offset and a checksum of this many bytes before it, which tells whether it is still the same file. */
const FINGERPRINT_BYTES = 4096;

export class AppendedFile {
  private tail: FileTail | undefined;

  private constructor(
    private readonly path: string,
    private readonly file: FileHandle,
    /** As it was when it was opened. */
    readonly stats: Stats,
  ) {}

  /** Makes the file and its folders if they are missing. */
  static async open(path: string): Promise<AppendedFile> {
    const opening = (): Promise<FileHandle> => open(path, 'a+');
    const existing = await ifThere(opening());
    if (!existing) await makeFolder(dirname(path));
    const file = existing ?? (await opening());
    return new AppendedFile(path, file, await file.stat());
  }

  /** The mark of all that it held when it was opened. A pipe or a device has none. */
  async endMark(): Promise<string | undefined> {
    return this.stats.isFile() ? markAt(this.file, this.stats.size) : undefined;
  }

  /** What follows the mark may be about to be repeated. */
  async resume(mark: string): Promise<void> {
    const { file, stats } = this;
    const offset = Number.parseInt(mark, 10);
    const isSameFile = offset <= stats.size && (await markAt(file, offset)) === mark;
    // A file that was rotated or emptied just before a crash starts with the records that are about to be repeated.
    this.tail = new FileTail(file, isSameFile ? offset : 0, stats.size, isSameFile);
  }

  /** Resolves, with the new mark, once the lines are on disk. */
  async append(lines: Buffer): Promise<string | undefined> {
    const { file } = this;
    if (!this.stats.isFile()) return file.appendFile(lines).then(() => undefined);
    const { size } = await file.stat();
    if (size === 0) await syncFolder(dirname(this.path));

    const matched = (await this.tail?.match(lines)) ?? 0;
    if (matched < lines.length) {
      this.tail = undefined;
      const finishesLine = matched > 0 && lines[matched - 1] !== LF;
      if (!finishesLine && (await endsMidLine(file, size))) await file.appendFile('\n');
      await file.appendFile(lines.subarray(matched));
    }
    await file.datasync().catch(async (error) => {
      // A second sync could report success for pages that the first one lost, so these lines are written again.
      if (matched < lines.length) await file.truncate(size - matched);
      throw error;
    });
    return markAt(file, this.tail?.offset ?? (await file.stat()).size);
  }

  close(): Promise<void> {
    return this.file.close();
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
