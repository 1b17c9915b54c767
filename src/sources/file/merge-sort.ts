/** An external merge sort: runs are sorted in memory, spilled end to end into one file, and merged from there. */
import { closeSync, openSync, read, unlinkSync, writeFile } from 'node:fs';
import { promisify } from 'node:util';
import TinyQueue from 'tinyqueue';
import { ContraflowError, messageOf } from '../../base/errors.js';
import { ByteWriter } from '../../storage/byte-writer.js';
import { EntryCursor, EntryKind, type RawMessage, writeEntry } from '../../storage/entries.js';

/** Rows are ordered by time, and those of one time by their number. */
export interface RowKey {
  time: number;
  number: number;
}

export interface Row extends RowKey {
  message: RawMessage;
}

export const compareRows = (a: RowKey, b: RowKey): number =>
  a.time === b.time ? a.number - b.number : a.time - b.time;

const RUN_BYTES = 8 * 2 ** 20;
const LEAST_READ_BYTES = 4096;
const MOST_READ_BYTES = 128 * 1024;
const BATCH_BYTES = 128 * 1024;
/** A stored row is its time f64, its number f64 and its whole size u32, then a journal entry. */
const HEAD = 20;

/** The rows must come with rising numbers. `runBytes` bounds the memory, both of a run and of the merge. */
export async function* mergeSort(
  batches: AsyncIterable<Row[]>,
  spillPath: string,
  runBytes = RUN_BYTES,
): AsyncGenerator<Row[]> {
  const spill = new Spill(spillPath);
  try {
    const held = new HeldRows();
    const spilled: [from: number, to: number][] = [];
    for await (const rows of batches) {
      for (const row of rows) held.add(row);
      if (held.size >= runBytes) spilled.push([spill.size, await spill.append(held.takeSorted())]);
    }
    const share = Math.min(MOST_READ_BYTES, Math.max(LEAST_READ_BYTES, Math.floor(runBytes / spilled.length)));
    const runs = spilled.map(([from, to]) => new Run(Buffer.alloc(0), { spill, from, to, share }));
    yield* merge([...runs, new Run(held.takeSorted())]);
  } finally {
    spill.close();
  }
}

async function* merge(runs: Run[]): AsyncGenerator<Row[]> {
  const queue = new TinyQueue<Run>([], compareRows);
  let rows: Row[] = [];
  let bytes = 0;
  for (const run of runs) if (run.readHead() || (await run.fetchHead())) queue.push(run);
  for (let run = queue.pop(); run; run = queue.pop()) {
    // Only the row whose turn it is must be whole, so that huge rows at the heads of many runs take no memory.
    if (!run.holds(run.rowBytes)) await run.fetch(run.rowBytes);
    bytes += run.rowBytes;
    rows.push(run.takeRow());
    if (run.readHead() || (await run.fetchHead())) queue.push(run);
    if (bytes < BATCH_BYTES && queue.length > 0) continue;
    yield rows;
    rows = [];
    bytes = 0;
  }
}

/** The rows of the next run, packed, since as objects they would take several times the memory. */
class HeldRows {
  private readonly packed = new ByteWriter();
  private sorted = Buffer.alloc(0);
  private starts: number[] = [];
  private times: number[] = [];

  get size(): number {
    return this.packed.length;
  }

  add({ time, number, message }: Row): void {
    const { packed } = this;
    const start = packed.claim(HEAD);
    packMessage(packed, message);
    packed.buffer.writeDoubleLE(time, start);
    packed.buffer.writeDoubleLE(number, start + 8);
    packed.buffer.writeUInt32LE(packed.length - start, start + 16);
    this.starts.push(start);
    this.times.push(time);
  }

  /** The bytes are valid until the next call. */
  takeSorted(): Buffer {
    const { packed, starts, times } = this;
    if (this.sorted.length < packed.length) this.sorted = Buffer.allocUnsafeSlow(packed.buffer.length);
    let size = 0;
    for (const row of times.map((_, index) => index).sort((a, b) => times[a] - times[b] || a - b)) {
      size += packed.buffer.copy(this.sorted, size, starts[row], starts[row + 1] ?? packed.length);
    }
    packed.length = 0;
    this.starts = [];
    this.times = [];
    return this.sorted.subarray(0, size);
  }
}

/** A sorted run, with the key of its next row. */
class Run implements RowKey {
  time = 0;
  number = 0;
  rowBytes = 0;
  private at = 0;
  private entry: EntryCursor;

  constructor(
    private bytes: Buffer,
    private readonly rest?: { spill: Spill; from: number; to: number; share: number },
  ) {
    this.entry = new EntryCursor(bytes);
  }

  holds(size: number): boolean {
    return this.at + size <= this.bytes.length;
  }

  /** False if the head is not in memory. */
  readHead(): boolean {
    if (!this.holds(HEAD)) return false;
    this.time = this.bytes.readDoubleLE(this.at);
    this.number = this.bytes.readDoubleLE(this.at + 8);
    this.rowBytes = this.bytes.readUInt32LE(this.at + 16);
    return true;
  }

  /** False at the end of the run. */
  async fetchHead(): Promise<boolean> {
    await this.fetch(HEAD);
    return this.readHead();
  }

  /** Into new memory, since the rows that were taken point into the old. */
  async fetch(size: number): Promise<void> {
    const { rest } = this;
    if (!rest) return;
    rest.from += this.at;
    this.bytes = await rest.spill.read(rest.from, Math.min(Math.max(size, rest.share), rest.to - rest.from));
    this.entry = new EntryCursor(this.bytes);
    this.at = 0;
  }

  takeRow(): Row {
    const { entry, time, number } = this;
    entry.end = this.at + HEAD;
    entry.next();
    this.at += this.rowBytes;
    return { time, number, message: entry.message() };
  }
}

/** It loses its name as it is opened, so the system frees it however the process ends. */
class Spill {
  size = 0;
  private descriptor: number | undefined;

  constructor(private readonly path: string) {}

  /** Gives the size after it. */
  async append(bytes: Buffer): Promise<number> {
    try {
      if (this.descriptor === undefined) {
        // With no pause between the two, so that every sort of the thread can use the one name.
        this.descriptor = openSync(this.path, 'w+', 0o600);
        unlinkSync(this.path);
      }
      await promisify(writeFile)(this.descriptor, bytes);
    } catch (cause) {
      const message = `The rows could not be written to disk to be put in order of time: ${messageOf(cause)}`;
      const hint = 'Make room in the data directory, or sort the input yourself.';
      throw new ContraflowError('SOURCE_FAILED', { message, hint, place: { file: this.path } }, { cause });
    }
    this.size += bytes.length;
    return this.size;
  }

  async read(from: number, size: number): Promise<Buffer> {
    const bytes = Buffer.allocUnsafeSlow(size);
    const { bytesRead } = await promisify(read)(this.descriptor as number, bytes, 0, size, from);
    if (bytesRead < size) throw new Error(`The rows that were being sorted in ${this.path} are cut short`);
    return bytes;
  }

  close(): void {
    if (this.descriptor !== undefined) closeSync(this.descriptor);
  }
}

/** Writes a file's message as a journal entry. An arrival that it lacks is stored as NaN. */
export function packMessage(out: ByteWriter, message: RawMessage): void {
  writeEntry(out, EntryKind.message, 0, message, Number.NaN);
}
