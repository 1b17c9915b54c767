/**
 * What a worker keeps and copies of a keyed service for forks. A recording is a small checkpoint and log: the state of
 * some keys at one moment, with all the records that they got from then on. Recording must never fail a record.
 */

import { BROADCAST_GROUP } from '../../base/key-groups.js';
import { asBuffer, ByteWriter } from '../../storage/byte-writer.js';
import { type StateRow, writeStateRow } from '../../storage/state-rows.js';
import type { Batch } from '../engine/batch.js';
import { type Cell, KeyEntry } from '../engine/cells.js';
import type { KeyedState } from '../engine/keyed-state.js';
import { pack, unpack } from '../engine/plain-data.js';

/** Both are for a whole pool. Few keys, so that even in a large fleet each has a run of records. */
const MAX_KEYS = 128;
const MAX_BYTES = 512 * 1024;
/** A smaller record counts as this much, which bounds their number. */
const MIN_RECORD_BYTES = 256;
/** Under load it begins a recording this often, after a burst of so many. */
const PAUSE_MS = 2000;
const BURST = 2;
/** Keys that have gone silent give their places up after this long. */
const TURN_MS = 60_000;
/** A key with more cells is left out, since packing it would hold its records up each time. */
const MAX_CELLS = 10_000;

const isHuge = (entry: KeyEntry | undefined): boolean => (entry?.many?.size ?? 0) > MAX_CELLS;

export interface Recording {
  rows: Uint8Array;
  /** Left out if the broadcast state is the same today. */
  broadcast?: Uint8Array;
  /** End to end, each packed behind a u32 length. */
  records: Uint8Array;
}

/** A record as a service got it, with the watermark that it met. */
export interface InputRecord {
  value: unknown;
  input: string;
  id: string;
  time: number;
  watermark: number;
}

type Recorded = [value: unknown, input: string, id: string, time: number, watermark: number];

class OpenRecording {
  readonly rows = new ByteWriter();
  readonly records = new ByteWriter();
  /** Whether each is still recorded. */
  readonly keys = new Map<string, boolean>();
  readonly began = performance.now();
  bytes = 0;

  constructor(readonly broadcast: readonly Cell[]) {}
}

/** Keeps the last two recordings of one worker's part of a keyed service. */
export class Recorder {
  /** The journal entry of the newest record that the state has seen. */
  seq = 0;
  /** Among how many workers or tasks the pool is divided. */
  parts = 1;
  private upstream = '';
  private program = '';
  private swapped = false;
  private kept: OpenRecording[] = [];
  private open: OpenRecording | undefined;
  /** When the pauses for all recordings so far would be over. */
  private paidUntil = 0;

  constructor(readonly state: KeyedState) {}

  record(key: string | undefined, input: Batch, row: number, watermark: number): void {
    this.seq = input.seq(row);
    if (this.open && this.open.bytes >= MAX_BYTES / this.parts) this.begin();
    const { open } = this;
    if (!open) return;
    const recorded = key === undefined || (open.keys.get(key) ?? this.admit(open, key));
    if (!recorded) return;
    const entry: Recorded = [input.value(row), input.inputOf(row), input.id(row), input.time(row), watermark];
    const bytes = this.packed(open, () => pack(entry));
    if (bytes) open.records.field(bytes);
    else if (key !== undefined) open.keys.set(key, false);
  }

  /** Call it before a batch runs. */
  prepare(): void {
    // Once a version has written state, the next one need not cope with what its predecessor wrote.
    if (this.swapped) this.clear();
    const { open } = this;
    if (!open || (this.isFull(open) && performance.now() - open.began > TURN_MS)) this.begin();
  }

  /** Newest first. */
  recordings(): Recording[] {
    const changed = (broadcast: readonly Cell[]): boolean => broadcast !== this.state.broadcast.cells;
    return this.kept.map(({ rows, records, broadcast }) => ({
      rows: new Uint8Array(rows.bytes()),
      records: new Uint8Array(records.bytes()),
      ...(changed(broadcast) && { broadcast: broadcastRow(broadcast) }),
    }));
  }

  /** Records say nothing of what comes from another `upstream`. */
  place(parts: number, upstream: string, program: string): void {
    if (upstream !== this.upstream) this.clear();
    this.swapped ||= program !== this.program;
    Object.assign(this, { parts, upstream, program });
  }

  private clear(): void {
    this.swapped = false;
    this.kept = [];
    this.open = undefined;
  }

  private begin(): void {
    const now = performance.now();
    this.open = undefined;
    if (this.paidUntil - now > BURST * PAUSE_MS) return;
    this.paidUntil = Math.max(this.paidUntil, now) + PAUSE_MS;
    this.open = new OpenRecording(this.state.broadcast.cells);
    this.kept = [this.open, ...this.kept.slice(0, 1)];
  }

  private isFull({ keys }: OpenRecording): boolean {
    return keys.size >= MAX_KEYS / this.parts;
  }

  private admit(open: OpenRecording, key: string): boolean {
    if (this.isFull(open)) return false;
    const entry = this.state.get(key);
    const value = entry && !isHuge(entry) ? this.packed(open, () => entry.bytes()) : undefined;
    if (entry && value) writeStateRow(open.rows, rowOf(entry, value));
    const admitted = entry === undefined || value !== undefined;
    open.keys.set(key, admitted);
    return admitted;
  }

  /** Undefined if it cannot be packed, or is larger than a recording. */
  private packed(open: OpenRecording, pack: () => Uint8Array): Uint8Array | undefined {
    try {
      const bytes = pack();
      open.bytes += Math.max(bytes.length, MIN_RECORD_BYTES);
      return bytes.length > MAX_BYTES / this.parts ? undefined : bytes;
    } catch {
      return undefined;
    }
  }
}

function broadcastRow(cells: readonly Cell[]): Uint8Array {
  const [entry, out] = [new KeyEntry('', BROADCAST_GROUP), new ByteWriter()];
  entry.cells = cells;
  writeStateRow(out, rowOf(entry));
  return new Uint8Array(out.bytes());
}

export function readRecording({ records }: Recording): InputRecord[] {
  const bytes = asBuffer(records);
  const read: InputRecord[] = [];
  for (let at = 0, end = 0; at < bytes.length; at = end) {
    end = at + 4 + bytes.readUInt32LE(at);
    const [value, input, id, time, watermark] = unpack(bytes.subarray(at + 4, end)) as Recorded;
    read.push({ value, input, id, time, watermark });
  }
  return read;
}

/** Of further keys, for a whole pool. In a cluster, a node's answer must fit in one message. */
const MAX_COPY_BYTES = 3 * 2 ** 20;

export interface StateCopy {
  rows: Uint8Array;
  /** The journal entry of the newest record that these rows have seen. */
  seq: number;
  /** No key of this part of the pool is left out, but for those too large ever to be copied. */
  whole: boolean;
}

/** The rows of these keys, of the broadcast state, and of this part's share of up to `others` further keys. */
export function copyState({ state, seq, parts }: Recorder, keys: string[], others: number): StateCopy {
  const wanted = new Set(keys);
  const further: string[] = [];
  let whole = true;
  for (const key of state.keys()) {
    whole = further.length < others / parts;
    if (!whole) break;
    if (!wanted.has(key)) further.push(key);
  }
  const out = new ByteWriter();
  for (const key of further) {
    if (out.length >= MAX_COPY_BYTES / parts) {
      whole = false;
      break;
    }
    const entry = state.get(key) as KeyEntry;
    if (!isHuge(entry)) writeStateRow(out, rowOf(entry));
  }
  return { rows: new Uint8Array(Buffer.concat([state.copy(wanted, MAX_CELLS), out.bytes()])), seq, whole };
}

function rowOf(entry: KeyEntry, value = entry.bytes()): StateRow {
  return { group: entry.group, key: entry.key, due: entry.due, value, unsaved: false };
}
