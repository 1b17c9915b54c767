/**
 * Appends records to many files, each record once. A mark cannot hold every file's end, so the records go in steps.
 * Before a step, the ends of just its files are stored as the mark. After it, an empty mark is stored.
 */

import { stat } from 'node:fs/promises';
import { finishAll } from '../../base/waiting.js';
import type { BytesWriter, Receipt } from '../../connector/define.js';
import { ifThere } from '../../storage/disk.js';
import type { OutputRecord } from '../../storage/output-records.js';
import { AppendedFile } from './appended-file.js';

/** It bounds the size of a mark. */
const FILES_PER_STEP = 1000;
/** Node has four threads for files, and the journal needs one. */
const FILES_AT_ONCE = 3;

interface Step {
  /** How many records, from the outbox's cursor on, may be in their files already. */
  count: number;
  /** Each file's name, and its mark from before those records. */
  ends: [string, string][];
  spool?: string;
}

export interface Addition {
  lines: Buffer;
  /** What the file must start with, should it be gone by the time that the lines are added. */
  header?: Buffer;
}

export interface Layout {
  /** The name of a record's file. */
  nameOf(record: OutputRecord): string;
  pathOf(name: string): string;
  /** Makes the file ready for the records. Called again after a crash, it must give the same lines. */
  prepare(path: string, records: OutputRecord[]): Addition | Promise<Addition>;
  /** The folder of a Parquet sink's rows. The mark names it, so that they are not forgotten when the path changes. */
  spool?: string;
}

/** Undefined for the mark of a single NDJSON file. */
export function stepOf(mark: string | undefined): Step | undefined {
  return mark?.startsWith('{"count":') ? JSON.parse(mark) : undefined;
}

export class FileSet implements BytesWriter {
  private count = 0;
  private ends = new Map<string, string>();

  constructor(
    private readonly layout: Layout,
    private readonly signal: AbortSignal,
  ) {}

  /** No record that the files hold will come again. */
  get isSettled(): boolean {
    return this.count === 0;
  }

  async start(mark: string | undefined): Promise<string | undefined> {
    const step = stepOf(mark);
    if (step) [this.count, this.ends] = [step.count, new Map(step.ends)];
    return mark ?? this.markOf(0);
  }

  async writeBytes(records: OutputRecord[], receipt: Receipt): Promise<string> {
    for (let done = 0; done < records.length; ) {
      if (done > 0) this.signal.throwIfAborted();
      // Repeats go alone, since a later record may widen a CSV file and so move its lines.
      const groups = await this.firstGroups(records.slice(done, this.count > 0 ? done + this.count : undefined));
      const taken = [...groups.values()].reduce((sum, group) => sum + group.length, 0);
      const additions = new Map<string, Addition>();
      await forEach(groups, async (name, group) => {
        const path = this.layout.pathOf(name);
        additions.set(name, await this.layout.prepare(path, group));
        if (!this.ends.has(name)) await this.noteEnd(name, (file) => file.endMark());
      });

      this.count ||= taken;
      await receipt.settled(done, this.markOf(this.count));
      await forEach(additions, (name, { lines, header }) =>
        this.noteEnd(name, async (file) => {
          await file.resume(this.ends.get(name) as string);
          return file.append(header && file.stats.size === 0 ? Buffer.concat([header, lines]) : lines);
        }),
      );

      done += taken;
      if (taken === this.count) this.ends.clear();
      await receipt.settled(done, this.markOf(this.count - taken));
      this.count -= taken;
    }
    return this.markOf(this.count);
  }

  /**
   * The records by their files, up to the first that would be one file too many. A file goes by one name, even on a disk
   * that ignores letter case, since two writers would spoil each other's lines and marks.
   */
  private async firstGroups(records: OutputRecord[]): Promise<Map<string, OutputRecord[]>> {
    const groups = new Map<string, OutputRecord[]>();
    const files = new Map<string, string>();
    const alike = new Map<string, string[]>();
    const add = (name: string): string => {
      files.set(name, name);
      alike.set(spellingOf(name), [...(alike.get(spellingOf(name)) ?? []), name]);
      return name;
    };
    for (const name of this.ends.keys()) add(name);
    for (const record of records) {
      const name = this.layout.nameOf(record);
      if (!files.has(name)) {
        if (groups.size >= FILES_PER_STEP) break;
        files.set(name, (await this.sameFile(name, alike.get(spellingOf(name)) ?? [])) ?? add(name));
      }
      const file = files.get(name) as string;
      const group = groups.get(file);
      if (group) group.push(record);
      else groups.set(file, [record]);
    }
    return groups;
  }

  /** Only the disk can tell, and only once the other file is there. */
  private async sameFile(name: string, others: string[]): Promise<string | undefined> {
    const { pathOf } = this.layout;
    for (const other of others) {
      await (await AppendedFile.open(pathOf(other))).close();
      if ((await identityOf(pathOf(name))) === (await identityOf(pathOf(other)))) return other;
    }
    return undefined;
  }

  private markOf(count: number): string {
    return JSON.stringify({ count, ends: [...this.ends], spool: this.layout.spool } satisfies Step);
  }

  private async noteEnd(name: string, work: (file: AppendedFile) => Promise<string | undefined>): Promise<void> {
    const file = await AppendedFile.open(this.layout.pathOf(name));
    this.ends.set(name, (await work(file).finally(() => file.close())) ?? '');
  }
}

/** It is the same for all names that some disk takes for one. */
const spellingOf = (name: string): string => name.toLowerCase().toUpperCase().normalize('NFD');

async function identityOf(path: string): Promise<string | undefined> {
  const stats = await ifThere(stat(path, { bigint: true }));
  return stats && `${stats.dev}:${stats.ino}`;
}

/** After a failure it waits for the rest, so that nothing still writes when the records are tried again. */
async function forEach<T>(items: Map<string, T>, work: (key: string, item: T) => Promise<void>): Promise<void> {
  const queue = items.entries();
  const worker = async (): Promise<void> => {
    for (const [key, item] of queue) await work(key, item);
  };
  await finishAll(Array.from({ length: FILES_AT_ONCE }, worker));
}
