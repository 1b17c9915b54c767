/**
 * One workflow's checkpoint in LMDB. Every call blocks, so it runs only in the checkpoint thread.
 *
 * A row's key is ROW, table f64 big-endian, group u8, PLAIN or HASHED, then the key or its SHA-256. Every value ends
 * in a checksum of its key and itself. The head holds their sum, which shows a lost or stale row.
 */

import { createHash } from 'node:crypto';
import { crc32 } from 'node:zlib';
import { ABORT, open, type RootDatabase } from 'lmdb';
import { type ContraflowError, messageOf } from '../base/errors.js';
import { asBuffer, ByteWriter } from './byte-writer.js';
import type { Checkpoint, CheckpointChanges } from './contracts.js';
import { checkFormat, damaged, FORMAT, storageFailure } from './failures.js';
import { KEY_OFFSET, keyEndOf } from './state-rows.js';

const LATEST = Buffer.from([1]);
const ROW = 2;
const PLAIN = 0;
const HASHED = 1;
const KEY_START = 11;
const LONGEST_PLAIN_KEY = 400;
const PAST_EVERY_GROUP = 255;
const PAST_EVERY_TABLE = Buffer.from([ROW + 1]);
const DELETE_BATCH = 2000;
/** Format u32, seq f64, sum u32. The summary follows. */
const HEAD = 16;
const CHECKSUM = 4;
const EVERY_GROUP = Array.from({ length: PAST_EVERY_GROUP }, (_, group) => group);
const LMDB_DAMAGE = /MDB_(CORRUPTED|INVALID|PAGE_NOTFOUND|VERSION_MISMATCH|INCOMPATIBLE|CURSOR_FULL|BAD_TXN)/;

export class CheckpointDatabase {
  private readonly db: RootDatabase<Buffer, Buffer>;
  /** Of the checksums of all rows, during a commit. */
  private sum = 0;

  constructor(private readonly path: string) {
    // Overlapping sync would return from a commit before it is on disk.
    this.db = open({ path, noSubdir: true, overlappingSync: false, ...BORROWED_BYTES });
  }

  latest(): Checkpoint | undefined {
    const head = this.head();
    return head && { seq: head.readDoubleLE(4), summary: head.toString('utf8', HEAD) };
  }

  rows(table: number, groups: number[]): Uint8Array {
    const out = new ByteWriter();
    for (const group of new Set(groups)) {
      for (const { key, value } of this.db.getRange({ start: prefix(table, group), end: prefix(table, group + 1) })) {
        const row = this.checked(key, value);
        const at = out.claim(row.length);
        out.buffer.set(row, at);
      }
    }
    return out.bytes();
  }

  /** The whole checkpoint, as the one commit that would make it. */
  dump(): CheckpointChanges | undefined {
    const latest = this.latest();
    const tables = this.tables();
    return (
      latest && { ...latest, tables, changes: tables.map((table) => ({ table, rows: this.rows(table, EVERY_GROUP) })) }
    );
  }

  /** Reads every row, and tries a write, which reads the list of free pages. It changes nothing. */
  verify(): void {
    const head = this.head();
    let sum = 0;
    let entries = head ? 1 : 0;
    for (const { key, value } of this.db.getRange({ start: Buffer.from([ROW]) })) {
      this.checked(key, value);
      sum = (sum + checksumIn(value)) >>> 0;
      entries++;
    }
    const { entryCount } = this.db.getStats() as { entryCount: number };
    if (sum !== (head?.readUInt32LE(12) ?? 0) || entries !== entryCount) throw damaged(this.path, 'rows are missing');
    this.db.transactionSync(() => {
      this.db.putSync(LATEST, LATEST);
      return ABORT;
    });
  }

  commit({ seq, summary, changes, tables }: CheckpointChanges): void {
    this.sum = this.head()?.readUInt32LE(12) ?? 0;
    const head = Buffer.concat([Buffer.alloc(HEAD), Buffer.from(summary)]);
    head.writeUInt32LE(FORMAT, 0);
    head.writeDoubleLE(seq, 4);
    const kept = new Set(tables);
    // Unlike `transaction`, this rolls back when the callback throws.
    this.db.transactionSync(() => {
      for (const { table, rows } of changes) if (kept.has(table)) this.apply(table, asBuffer(rows));
      for (const table of this.tables()) if (!kept.has(table)) this.drop(table);
      head.writeUInt32LE(this.sum, 12);
      this.db.putSync(LATEST, withChecksum(LATEST, head));
    });
  }

  close(): Promise<void> {
    return this.db.close();
  }

  /** Stores each row whole, in the form of state-rows.ts, so that loading is only copying. */
  private apply(table: number, rows: Buffer): void {
    const scratch = Buffer.concat([prefix(table, 0)], KEY_START + LONGEST_PLAIN_KEY);
    for (let at = 0; at < rows.length; ) {
      const keyEnd = keyEndOf(rows, at);
      const end = keyEnd + 4 + rows.readUInt32LE(keyEnd);
      if (end > rows.length) throw new RangeError(`A state row of table ${table} is cut short`);
      const name = rows.subarray(at + KEY_OFFSET, keyEnd);
      const isLong = name.length > LONGEST_PLAIN_KEY;
      const stored = isLong ? createHash('sha256').update(name).digest() : name;
      scratch[9] = rows[at];
      scratch[10] = isLong ? HASHED : PLAIN;
      scratch.set(stored, KEY_START);
      const key = scratch.subarray(0, KEY_START + stored.length);
      rows[at + 1] = 0; // No longer unsaved.
      if (end === keyEnd + 4) this.remove(key);
      else this.put(key, withChecksum(key, rows.subarray(at, end)));
      at = end;
    }
  }

  private put(key: Buffer, stored: Buffer): void {
    this.sum = (this.sum - this.checksumAt(key) + checksumIn(stored)) >>> 0;
    this.db.putSync(key, stored);
  }

  private remove(key: Buffer): void {
    this.sum = (this.sum - this.checksumAt(key)) >>> 0;
    this.db.removeSync(key);
  }

  private checksumAt(key: Buffer): number {
    const stored = this.db.getBinaryFast(key);
    return stored ? checksumIn(stored) : 0;
  }

  private checked(key: Buffer, stored: Buffer): Buffer {
    const content = stored.subarray(0, -CHECKSUM);
    if (content.length > 0 && crc32(content, crc32(key)) === checksumIn(stored)) return content;
    throw damaged(this.path, 'a stored value fails its checksum');
  }

  private head(): Buffer | undefined {
    const stored = this.db.getBinary(LATEST);
    if (!stored) return undefined;
    if (stored.length < HEAD) throw damaged(this.path, 'its summary is cut short');
    checkFormat(this.path, stored.readUInt32LE(0));
    return this.checked(LATEST, stored);
  }

  private tables(): number[] {
    const tables: number[] = [];
    for (let start: Buffer = Buffer.from([ROW]); ; ) {
      const [table] = Array.from(this.db.getKeys({ start, end: PAST_EVERY_TABLE, limit: 1 }), (key) =>
        key.readDoubleBE(1),
      );
      if (table === undefined) return tables;
      tables.push(table);
      start = prefix(table, PAST_EVERY_GROUP);
    }
  }

  private drop(table: number): void {
    const range = { start: prefix(table, 0), end: prefix(table, PAST_EVERY_GROUP), limit: DELETE_BATCH };
    for (;;) {
      const keys = Array.from(this.db.getKeys({ ...range }), (key) => Buffer.from(key));
      if (keys.length === 0) return;
      for (const key of keys) this.remove(key);
    }
  }
}

const view = (bytes: Uint8Array, start: number, end: number): Buffer =>
  Buffer.from(bytes.buffer, bytes.byteOffset + start, end - start);

/**
 * Options that make LMDB lend its own buffers, where its binary encoding allocates two for every row.
 * A key or value that it gives is good only until the next read or write.
 */
const BORROWED_BYTES = {
  encoding: 'binary' as const,
  encoder: {
    encode: (value: Buffer): Buffer => value,
    decode: (bytes: Uint8Array, size: number): Buffer => view(bytes, 0, size),
  },
  keyEncoder: {
    writeKey(key: Buffer, target: Uint8Array, start: number): number {
      target.set(key, start);
      return start + key.length;
    },
    readKey: view,
  },
};

export function databaseFailure(path: string, error: unknown): ContraflowError {
  const cause = messageOf(error);
  return LMDB_DAMAGE.test(cause) ? damaged(path, cause) : storageFailure(path, error);
}

const checksumIn = (stored: Buffer): number => stored.readUInt32LE(stored.length - CHECKSUM);

function withChecksum(key: Buffer, content: Buffer): Buffer {
  const stored = Buffer.allocUnsafe(content.length + CHECKSUM);
  stored.set(content);
  stored.writeUInt32LE(crc32(content, crc32(key)), content.length);
  return stored;
}

function prefix(table: number, group: number): Buffer {
  const bytes = Buffer.alloc(KEY_START - 1, ROW);
  bytes.writeDoubleBE(table, 1);
  bytes[9] = group;
  return bytes;
}
