/** What lies past a file sink's stored mark: lines that it wrote before a crash, and perhaps lines of others. */
import type { FileHandle } from 'node:fs/promises';
import { LF } from './ndjson.js';

const CHUNK_BYTES = 256 * 1024;

export async function readRange(file: FileHandle, start: number, end: number): Promise<Buffer> {
  const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(end - start), 0, end - start, start);
  return buffer.subarray(0, bytesRead);
}

export class FileTail {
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
