/**
 * One LMDB file of a view: the records of one span of time, with their indexes. LMDB leaves a deleted row's bytes in its
 * file, so nothing is ever deleted from a slice. The whole file goes instead.
 */

import { chmodSync, statSync } from 'node:fs';
import { crc32 } from 'node:zlib';
import { type Database, open, type RootDatabase } from 'lmdb';
import { ContraflowError } from '../../base/errors.js';
import { checkFormat, FORMAT } from '../failures.js';
import {
  comparePlaces,
  decodePlace,
  encodePlace,
  followedBy,
  NO_STANDING,
  PendingEntries,
  type Place,
  type Standing,
  standingFrom,
} from './index-entries.js';

const HEAD = Buffer.from('head');
const SEQ_KEY = Buffer.alloc(8);
const NOTHING = Buffer.alloc(0);
const BINARY = { encoding: 'binary', keyEncoding: 'binary' } as const;
/** Reading a key as a place at once spares a buffer for each. */
const PLACES = {
  encoding: 'binary' as const,
  keyEncoder: {
    writeKey(key: Buffer, target: Uint8Array, start: number): number {
      target.set(key, start);
      return start + key.length;
    },
    readKey: (bytes: Uint8Array, _start: number, end: number): Place => decodePlace(bytes, end),
  },
};
/** A checksum u32, the event time f64, the time of storing f64, and the sizes of the key and the id, each u16. */
const ROW_HEADER = 24;
/** An index takes a page for each key that a commit touches, so it is written only once so many rows wait for it. */
const UNINDEXED_ROWS = 20_000;

export interface Row {
  /** Counts the view's records in the order in which they came. */
  seq: number;
  time: number;
  at: number;
  id: string;
  /** Left out: it lacks the field that has since become the view's key. */
  key?: string;
  payload: Buffer;
}

/** What a view knows of itself. It is committed with the rows, and each slice takes it over from the one before. */
export interface Progress {
  origin: string;
  /** A record's `seq` is this plus its position in the outbox. */
  base: number;
  /** The `seq` after the last. */
  next: number;
  offset: number;
  dropped: number;
}

export interface Head extends Progress {
  format: number;
  /** The size of the file before this commit. */
  bytes: number;
  key: string[];
  first: number;
  /** The rows from this one on are not yet in the indexes. */
  indexed: number;
  rows: number;
  /** The range of the times at which its rows were stored, and that of their event times. Left out while it is empty. */
  stored?: [number, number];
  times?: [number, number];
  /** It holds only the rows that were the latest of their keys. */
  thinned?: true;
}

export class Slice {
  bytes = 0;
  /** The rows before this one have expired. */
  floor = 0;
  private stored: Head | undefined;
  private pending = new PendingEntries();
  private readonly root: RootDatabase<Buffer, Buffer>;
  private readonly rows: Database<Buffer, Buffer>;
  private readonly byTime: Database<Buffer, Buffer>;
  private readonly byKey: Database<Buffer, Buffer>;
  private readonly standings: Database<Buffer, Buffer>;

  constructor(readonly path: string) {
    // Overlapping sync would return from a commit before it is on disk.
    this.root = open({ path, noSubdir: true, overlappingSync: false, ...BINARY });
    chmodSync(path, 0o600);
    [this.rows, this.byTime, this.byKey, this.standings] = this.root.transactionSync(() =>
      ['rows', 'times', 'keys', 'latest'].map((name) =>
        this.root.openDB<Buffer, Buffer>({ name, ...(name === 'times' || name === 'keys' ? PLACES : BINARY) }),
      ),
    );
    const head = this.root.get(HEAD);
    this.stored = head && JSON.parse(head.toString());
    this.bytes = statSync(path).size;
  }

  /** Call it on a file that was there before. */
  load(): void {
    checkFormat(this.path, this.stored?.format ?? FORMAT);
    if (this.bytes < (this.stored?.bytes ?? 0)) throw damagedSlice(this.path, 'it is cut short');
    if (this.stored) this.note(this.rowsFrom(this.stored.indexed));
  }

  /** A crash came between the making of its file and its first commit. */
  get blank(): boolean {
    return this.stored === undefined;
  }

  get head(): Head {
    return this.stored as Head;
  }

  /** One transaction. The rows follow all that it has. */
  commit(rows: Row[], changes: Partial<Head>): void {
    this.transact(changes, (head) => {
      for (const row of rows) {
        this.rows.putSync(seqKey(row.seq), encodeRow(row), { append: true });
        head.stored = widened(head.stored, row.at);
        if (row.key === undefined) continue;
        head.rows++;
        head.times = widened(head.times, row.time);
      }
    });
    this.note(rows);
    if (this.pending.places.length >= UNINDEXED_ROWS) this.index();
  }

  /** Writes the entries that wait in memory. */
  index(): void {
    const { places, keys } = this.pending;
    if (places.length === 0) return;
    this.transact({ indexed: places[places.length - 1].seq + 1 }, () => {
      for (const place of places) this.byTime.putSync(encodePlace(place), NOTHING);
      for (const [text, ofKey] of keys) {
        const name = Buffer.from(text, 'latin1');
        const prefix = prefixOf(name);
        for (const place of ofKey.places) this.byKey.putSync(Buffer.concat([prefix, encodePlace(place)]), NOTHING);
        this.standings.putSync(name, encodeStanding(this.standing(name) as Standing));
      }
    });
    this.pending = new PendingEntries();
  }

  row(seq: number): Row {
    return this.decodeRow(seq, this.rows.get(seqKey(seq)));
  }

  /** The row as a `ViewRecord`. It is read in LMDB's own buffer, since a page has thousands. */
  json(seq: number): string {
    SEQ_KEY.writeDoubleBE(seq);
    const bytes = this.checked(this.rows.getBinaryFast(SEQ_KEY));
    const idAt = ROW_HEADER + bytes.readUInt16LE(20);
    const payloadAt = idAt + bytes.readUInt16LE(22);
    const key = JSON.stringify(bytes.toString('utf8', ROW_HEADER + 1, idAt));
    const id = JSON.stringify(bytes.toString('utf8', idAt, payloadAt));
    return `{"key":${key},"id":${id},"time":${bytes.readDoubleLE(4)},"value":${bytes.toString('utf8', payloadAt, bytes.length)}}`;
  }

  /** Those that have not expired, in the order in which they came. */
  rowsFrom(seq: number, limit?: number): Iterable<Row> {
    return this.rows
      .getRange({ start: seqKey(Math.max(seq, this.floor)), limit })
      .map(({ key, value }) => this.decodeRow(key.readDoubleBE(0), value));
  }

  /** Hides the rows that were stored before that time. */
  expire(before: number): void {
    const { stored, next } = this.head;
    if (!stored || stored[0] >= before) {
      this.floor = 0;
      return;
    }
    let [low, high] = [this.head.first, next];
    for (this.floor = 0; low < high; ) {
      const middle = Math.floor((low + high) / 2);
      const [row] = this.rowsFrom(middle, 1);
      if (row && row.at < before) low = row.seq + 1;
      else high = middle;
    }
    this.floor = low;
  }

  standing(name: Buffer): Standing | undefined {
    const bytes = this.standings.getBinaryFast(name);
    const written = bytes && this.decodeStanding(bytes);
    const pending = this.pending.keys.get(name.toString('latin1'))?.standing;
    return pending ? followedBy(written ?? NO_STANDING, standingFrom(this.floor, pending)) : written;
  }

  /** At least the first `limit` by name, which is given as Latin-1 to sort as text. A key may come twice, in turn. */
  *standingsAfter(name: Buffer | undefined, limit?: number): Iterable<[string, Standing]> {
    for (const { key, value } of this.standings.getRange({ start: name, exclusiveStart: name !== undefined, limit }))
      yield [key.toString('latin1'), this.decodeStanding(value)];
    const after = name?.toString('latin1') ?? '';
    for (const [text, { standing }] of this.pending.keys)
      if (text > after) yield [text, standingFrom(this.floor, standing)];
  }

  /** At least the first `limit` places on the way from `start` to `end`, unsorted. With a name, only those of that key. */
  places(name: Buffer | undefined, start: Place, end: Place, limit: number): Place[] {
    const prefix = name ? prefixOf(name) : NOTHING;
    const reverse = comparePlaces(start, end) > 0;
    const range = {
      start: Buffer.concat([prefix, encodePlace(start)]),
      end: Buffer.concat([prefix, encodePlace(end)]),
      exclusiveStart: true,
      reverse,
    };
    const places: Place[] = [];
    for (const place of (name ? this.byKey : this.byTime).getKeys(range) as Iterable<unknown> as Iterable<Place>) {
      if (place.seq >= this.floor && places.push(place) >= limit) break;
    }
    const [low, high] = reverse ? [end, start] : [start, end];
    const pending = (name ? this.pending.keys.get(name.toString('latin1')) : this.pending)?.places ?? [];
    return places.concat(
      pending.filter(
        (place) => place.seq >= this.floor && comparePlaces(place, low) > 0 && comparePlaces(place, high) < 0,
      ),
    );
  }

  verify(): void {
    this.load();
    for (const table of [this.rows, this.byTime, this.byKey, this.standings]) {
      for (const reverse of [false, true]) Array.from(table.getRange({ limit: 1, reverse }));
    }
  }

  close(): Promise<void> {
    return this.root.close();
  }

  private transact(changes: Partial<Head>, work: (head: Head) => void): void {
    const head = { ...this.stored, ...changes, format: FORMAT, bytes: this.bytes } as Head;
    this.root.transactionSync(() => {
      work(head);
      this.root.putSync(HEAD, Buffer.from(JSON.stringify(head)));
    });
    this.stored = head;
    this.bytes = statSync(this.path).size;
  }

  private note(rows: Iterable<Row>): void {
    for (const { key, seq, time, at } of rows) if (key !== undefined) this.pending.add(key, seq, time, at);
  }

  private decodeStanding(bytes: Buffer): Standing {
    const standing = { time: bytes.readDoubleLE(0), seq: bytes.readDoubleLE(8), ahead: bytes.readDoubleLE(16) };
    return standingFrom(this.floor, standing);
  }

  private checked(bytes: Buffer | undefined): Buffer {
    const sum = bytes && crc32(new Uint8Array(bytes.buffer, bytes.byteOffset + 4, bytes.length - 4));
    if (bytes && sum === bytes.readUInt32LE(0)) return bytes;
    throw damagedSlice(this.path, 'a record fails its checksum');
  }

  private decodeRow(seq: number, stored: Buffer | undefined): Row {
    const bytes = this.checked(stored);
    const keySize = bytes.readUInt16LE(20);
    const idAt = ROW_HEADER + keySize;
    const payloadAt = idAt + bytes.readUInt16LE(22);
    return {
      seq,
      time: bytes.readDoubleLE(4),
      at: bytes.readDoubleLE(12),
      key: keySize === 0 ? undefined : bytes.toString('utf8', ROW_HEADER + 1, idAt),
      id: bytes.toString('utf8', idAt, payloadAt),
      payload: bytes.subarray(payloadAt),
    };
  }
}

export function damagedSlice(file: string, what: string): ContraflowError {
  const hint = 'Stop the runtime and delete this file. The view then goes on without the records that it held.';
  return new ContraflowError('STORAGE_CORRUPT', { place: { file }, message: `is damaged: ${what}`, hint });
}

function encodeRow({ time, at, key, id, payload }: Row): Buffer {
  const name = key === undefined ? '' : `k${key}`;
  const [keySize, idSize] = [Buffer.byteLength(name), Buffer.byteLength(id)];
  const bytes = Buffer.allocUnsafe(ROW_HEADER + keySize + idSize + payload.length);
  bytes.writeDoubleLE(time, 4);
  bytes.writeDoubleLE(at, 12);
  bytes.writeUInt16LE(keySize, 20);
  bytes.writeUInt16LE(idSize, 22);
  bytes.write(name + id, ROW_HEADER);
  bytes.set(payload, ROW_HEADER + keySize + idSize);
  bytes.writeUInt32LE(crc32(bytes.subarray(4)), 0);
  return bytes;
}

function encodeStanding({ time, seq, ahead }: Standing): Buffer {
  const bytes = Buffer.allocUnsafe(24);
  for (const [index, value] of [time, seq, ahead].entries()) bytes.writeDoubleLE(value, 8 * index);
  return bytes;
}

function seqKey(seq: number): Buffer {
  const bytes = Buffer.allocUnsafe(8);
  bytes.writeDoubleBE(seq);
  return bytes;
}

/** Its length comes first, so that no key's places lie among those of a longer one. */
function prefixOf(name: Buffer): Buffer {
  return Buffer.concat([Buffer.from([name.length >> 8, name.length]), name]);
}

function widened(range: [number, number] | undefined, value: number): [number, number] {
  return range ? [Math.min(range[0], value), Math.max(range[1], value)] : [value, value];
}
