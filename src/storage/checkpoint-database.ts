/**
 * One workflow's checkpoint in LMDB. Every call blocks, so it runs only in the checkpoint thread.
 * A row's key is ROW, table f64 big-endian, group u8, PLAIN or HASHED, then the key or its SHA-256.
 */
import { createHash } from 'node:crypto';
import { statSync } from 'node:fs';
import { open, type RootDatabase } from 'lmdb';
import { asBuffer, ByteWriter } from './byte-writer.js';
import type { Checkpoint, CheckpointChanges } from './contracts.js';
import { checkFormat, damaged } from './failures.js';

const FORMAT = 1;
const LATEST = Buffer.from([1]);
const ROW = 2;
const PLAIN = 0;
const HASHED = 1;
const KEY_START = 11;
const LONGEST_PLAIN_KEY = 400;
const PAST_EVERY_GROUP = 255;
const PAST_EVERY_TABLE = Buffer.from([ROW + 1]);
const META_PAGES = 2;
const DELETE_BATCH = 2000;

function prefix(table: number, group: number): Buffer {
  const bytes = Buffer.alloc(KEY_START - 1, ROW);
  bytes.writeDoubleBE(table, 1);
  bytes[9] = group;
  return bytes;
}

export class CheckpointDatabase {
  private readonly db: RootDatabase<Buffer, Buffer>;

  constructor(private readonly path: string) {
    // Overlapping sync would return from a commit before it is on disk.
    this.db = open({ path, noSubdir: true, encoding: 'binary', keyEncoding: 'binary', overlappingSync: false });
    // Touching a mapped page past the end of the file would kill the whole process.
    const stats = this.db.getStats() as Record<string, number>;
    const pagesInUse = META_PAGES + stats.treeBranchPageCount + stats.treeLeafPageCount + stats.overflowPages;
    if (statSync(path).size < pagesInUse * stats.pageSize) {
      void this.db.close();
      throw damaged(path, 'it is cut short');
    }
  }

  latest(): Checkpoint | undefined {
    const stored = this.db.get(LATEST);
    if (!stored) return undefined;
    if (stored.length < 12) throw damaged(this.path, 'its summary is cut short');
    checkFormat(this.path, stored.readUInt32LE(0), FORMAT);
    return { seq: stored.readDoubleLE(4), summary: stored.toString('utf8', 12) };
  }

  rows(table: number, groups: number[]): Uint8Array {
    const out = new ByteWriter();
    for (const group of new Set(groups)) {
      for (const { value } of this.db.getRange({ start: prefix(table, group), end: prefix(table, group + 1) })) {
        const at = out.claim(value.length);
        out.buffer.set(value, at);
      }
    }
    return out.bytes();
  }

  commit({ seq, summary, changes, tables }: CheckpointChanges): void {
    const latest = Buffer.concat([Buffer.alloc(12), Buffer.from(summary)]);
    latest.writeUInt32LE(FORMAT, 0);
    latest.writeDoubleLE(seq, 4);
    const kept = new Set(tables);
    // Unlike `transaction`, this rolls back when the callback throws.
    this.db.transactionSync(() => {
      for (const { table, rows } of changes) if (kept.has(table)) this.apply(table, asBuffer(rows));
      for (const table of this.tables()) if (!kept.has(table)) this.drop(table);
      this.db.putSync(LATEST, latest);
    });
  }

  close(): Promise<void> {
    return this.db.close();
  }

  /** Stores each row whole, in the form of state-rows.ts, so that loading is only copying. */
  private apply(table: number, rows: Buffer): void {
    const scratch = Buffer.concat([prefix(table, 0)], KEY_START + LONGEST_PLAIN_KEY);
    for (let at = 0; at < rows.length; ) {
      const keyEnd = at + 14 + rows.readUInt32LE(at + 10);
      const end = keyEnd + 4 + rows.readUInt32LE(keyEnd);
      if (end > rows.length) throw new RangeError(`A state row of table ${table} is cut short`);
      const name = rows.subarray(at + 14, keyEnd);
      const isLong = name.length > LONGEST_PLAIN_KEY;
      const stored = isLong ? createHash('sha256').update(name).digest() : name;
      scratch[9] = rows[at];
      scratch[10] = isLong ? HASHED : PLAIN;
      scratch.set(stored, KEY_START);
      const key = scratch.subarray(0, KEY_START + stored.length);
      rows[at + 1] = 0; // No longer unsaved.
      if (end === keyEnd + 4) this.db.removeSync(key);
      else this.db.putSync(key, rows.subarray(at, end));
      at = end;
    }
  }

  private tables(): number[] {
    const tables: number[] = [];
    for (let start: Buffer = Buffer.from([ROW]); ; ) {
      const [key] = [...this.db.getKeys({ start, end: PAST_EVERY_TABLE, limit: 1 })];
      if (!key) return tables;
      const table = asBuffer(key).readDoubleBE(1);
      tables.push(table);
      start = prefix(table, PAST_EVERY_GROUP);
    }
  }

  private drop(table: number): void {
    const range = { start: prefix(table, 0), end: prefix(table, PAST_EVERY_GROUP), limit: DELETE_BATCH };
    for (;;) {
      const keys = Array.from(this.db.getKeys({ ...range }), (key) => Buffer.from(key));
      if (keys.length === 0) return;
      for (const key of keys) this.db.removeSync(key);
    }
  }
}
