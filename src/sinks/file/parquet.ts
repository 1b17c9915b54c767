/**
 * Parquet cannot be appended to. So records are first appended, as JSON, to a spool: a hidden folder beside the output.
 * From time to time the spool is published, which replaces each Parquet file by one that also has the new rows.
 *
 * Publishing first renames the spool's `open` folder to a random stamp, and each file notes the last stamp that it took.
 * After a crash, that tells which files have their rows already.
 */

import { randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { readdir, rename, rm, rmdir, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { messageOf } from '../../base/errors.js';
import { Mutex } from '../../base/waiting.js';
import { valueOfPayload } from '../../connector/connect.js';
import type { BytesWriter, OpenContext, Receipt } from '../../connector/define.js';
import { type Row, rowOf } from '../../formats/cells.js';
import { openParquet, type ParquetFile, type Rows, writeParquet } from '../../formats/parquet.js';
import { ifThere } from '../../storage/disk.js';
import type { OutputRecord } from '../../storage/output-records.js';
import { isFiniteSource } from '../../workflow/connectors.js';
import { FileSet, type Layout } from './file-set.js';
import { replaceFile, syncFolder } from './folders.js';

const OPEN = 'open';
/** It keeps a spool's files out of a reader's `**` glob. */
const SUFFIX = '.rows';
/** On a live feed, a file this long is left as it is, and the next is begun. */
const FULL_ROWS = 500_000;
const PAUSE = { leastMs: 10_000, mostMs: 600_000, timesTheWork: 20 };

export class ParquetSink implements BytesWriter {
  private readonly spool: Spool;
  private readonly files: FileSet;
  private timer: NodeJS.Timeout | undefined;
  private pauseMs = PAUSE.leastMs;
  private failure: unknown;

  constructor(
    folder: string,
    nameOf: Layout['nameOf'],
    private readonly context: OpenContext,
  ) {
    this.spool = Spool.at(folder);
    const pathOf = (name: string): string => join(folder, OPEN, name + SUFFIX);
    this.files = new FileSet({ nameOf, pathOf, prepare, spool: folder }, context.signal);
  }

  async start(mark: string | undefined): Promise<string | undefined> {
    const started = await this.spool.writes.run(() => {
      this.spool.files = this.files;
      return this.files.start(mark);
    });
    await this.spool.recover(this.fullRows);
    this.schedule();
    return started;
  }

  async writeBytes(records: OutputRecord[], receipt: Receipt): Promise<string> {
    if (this.failure) throw this.failure;
    const mark = await this.spool.writes.run(() => this.files.writeBytes(records, receipt));
    this.schedule();
    return mark;
  }

  finish(): Promise<void> {
    return this.spool.publish(this.fullRows);
  }

  async close(): Promise<void> {
    clearTimeout(this.timer);
    await this.finish().catch((error) => this.warn(error));
  }

  private get isFinite(): boolean {
    const sources = Object.values(this.context.currentSpec?.().sources ?? {});
    return sources.length > 0 && sources.every(isFiniteSource);
  }

  /** A run that ends gives the one file that its path names. */
  private get fullRows(): number {
    return this.isFinite ? Number.POSITIVE_INFINITY : FULL_ROWS;
  }

  /** Each publication writes whole files, so the pause grows with that work. A finite run publishes only in a lull. */
  private schedule(): void {
    if (this.isFinite) this.timer?.refresh();
    if (this.timer || this.context.signal.aborted) return;
    this.timer = setTimeout(async () => {
      this.timer = undefined;
      const began = performance.now();
      await this.finish().catch((error) => {
        this.failure = error;
        this.warn(error);
      });
      const pauseMs = (performance.now() - began) * PAUSE.timesTheWork;
      this.pauseMs = Math.min(PAUSE.mostMs, Math.max(PAUSE.leastMs, pauseMs));
    }, this.pauseMs).unref();
  }

  private warn(error: unknown): void {
    const fields = { problem: messageOf(error), folder: this.spool.folder };
    this.context.log.warn(fields, 'A Parquet file cannot be written; its rows wait in this folder');
  }
}

/** A payload may be in the format of a sink that this one has replaced. */
function prepare(_path: string, records: OutputRecord[]): { lines: Buffer } {
  const isLine = (payload: Buffer): boolean => payload[0] === 0x7b && !payload.includes('\n');
  const lineOf = (payload: Buffer): string =>
    isLine(payload) ? payload.toString() : JSON.stringify(valueOfPayload(payload));
  return { lines: Buffer.from(records.map(({ payload }) => `${lineOf(payload)}\n`).join('')) };
}

export class Spool {
  /** A sink that has been replaced may still be publishing. */
  private static readonly all = new Map<string, Spool>();
  readonly writes = new Mutex();
  /** Of the sink that writes to it. */
  files: FileSet | undefined;
  private readonly publications = new Mutex();

  private constructor(readonly folder: string) {}

  static at(folder: string): Spool {
    if (!Spool.all.has(folder)) Spool.all.set(folder, new Spool(folder));
    return Spool.all.get(folder) as Spool;
  }

  /** Finishes a publication that was cut short. */
  recover(fullRows: number): Promise<void> {
    return this.publications.run(() => this.moveRows(fullRows));
  }

  publish(fullRows = FULL_ROWS): Promise<void> {
    return this.publications.run(async () => {
      await this.moveRows(fullRows);
      await this.writes.run(async () => {
        // Rows that may be repeated must stay where the repeat will find them.
        if (this.files?.isSettled === false) return;
        await ifThere(rename(join(this.folder, OPEN), join(this.folder, randomUUID())));
        await syncFolder(this.folder);
      });
      await this.moveRows(fullRows);
      // It fails if new rows have come.
      await this.writes.run(() => rmdir(this.folder).catch(() => {}));
    });
  }

  private async moveRows(fullRows: number): Promise<void> {
    for (const stamp of (await ifThere(readdir(this.folder))) ?? []) {
      if (stamp === OPEN || stamp.startsWith('.')) continue;
      const sealed = join(this.folder, stamp);
      for (const name of await readdir(sealed, { recursive: true })) {
        const from = join(sealed, name);
        if (!name.endsWith(SUFFIX) || !(await stat(from)).isFile()) continue;
        await addRows(join(dirname(this.folder), name.slice(0, -SUFFIX.length)), from, stamp, fullRows);
      }
      await rm(sealed, { recursive: true });
      await syncFolder(this.folder);
    }
  }
}

/** The second file of `out.parquet` is `out~2.parquet`. No value in a path can hold a `~`. */
const partOf = (path: string, number: number): string =>
  number === 1 ? path : path.replace(/(\.\w+)?$/, `~${number}$1`);

async function addRows(path: string, from: string, stamp: string, fullRows: number): Promise<void> {
  let parts = 0;
  while (await ifThere(stat(partOf(path, parts + 1)))) parts++;
  let last: ParquetFile | undefined = parts > 0 ? await openParquet(partOf(path, parts)) : undefined;
  if (last?.stamp === stamp) return;
  if (last && last.count >= fullRows) last = undefined;
  await replaceFile(partOf(path, last ? parts : parts + 1), (file) =>
    writeParquet(file, last, () => rowsIn(from), stamp),
  );
}

async function* rowsIn(path: string): Rows {
  let rest = '';
  for await (const chunk of createReadStream(path, { encoding: 'utf8', highWaterMark: 256 * 1024 })) {
    const lines = (rest + chunk).split('\n');
    rest = lines.pop() as string;
    yield lines.flatMap(rowIn);
  }
}

function rowIn(line: string): Row[] {
  try {
    return [rowOf(JSON.parse(line))];
  } catch {
    // A line that a crash tore was never acknowledged.
    return [];
  }
}
