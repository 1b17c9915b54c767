/**
 * A record's path alone decides its order and its id, so neither depends on replicas, workers or epochs.
 *
 *   from a message:  seq, hop, hop, ...
 *   from a timer:    seq of the tick, timer mark, time, key hash, emission index, hop, hop, ...
 *
 * A hop packs a node and an emission index. Paths compare element by element, a prefix first. Deeper nodes have
 * smaller hops, which keeps a node's output sorted when one of its inputs is derived from another. Deeper nodes have
 * larger timer marks, since a node fires its timers after it has taken the output of those upstream.
 */

import { NarrowRecord } from './narrow-record.js';
import { pack, unpack } from './plain-data.js';

const EMISSIONS = 2 ** 24;
const NODES = 2 ** 19;
const DEPTHS = 2 ** 10;

export interface PathNode {
  id: number;
  depth: number;
}

/** Add the emission index to it. */
export function hopBase({ id, depth }: PathNode): number {
  return ((DEPTHS - 1 - depth) * NODES + id) * EMISSIONS;
}

/** Negative, to tell it from a hop. */
export function timerMark({ id, depth }: PathNode): number {
  return (depth - DEPTHS) * NODES + id;
}

export function pathId(path: ArrayLike<number>, start = 0, end = path.length): string {
  let id = `${path[start]}`;
  for (let at = start + 1; at < end; at++) {
    const step = path[at];
    if (step >= 0) {
      const node = Math.floor(step / EMISSIONS);
      id += `-${node % NODES}.${step - node * EMISSIONS}`;
    } else {
      id += `-${(step + DEPTHS * NODES) % NODES}t${path[at + 1]}.${path[at + 2].toString(36)}.${path[at + 3]}`;
      at += 3;
    }
  }
  return id;
}

/** The node that emitted the record with this id. */
export function lastNodeOf(id: string): number {
  return Number(/.*-(\d+)[.t]/.exec(id)?.[1]);
}

const NO_NUMBERS = new Float64Array(0);
const FIRST_NUMBERS = 32;
const SLAB_NUMBERS = 4096;

/** A batch as it crosses threads. */
export interface PackedBatch {
  values: Uint8Array<ArrayBuffer>;
  rows: Float64Array;
  paths: Float64Array;
  input: string | string[];
}

/** Records in path order. Times and paths lie in typed arrays beside the values, with no envelope for each record. */
export class Batch {
  private records: unknown[] = [];
  private mayBeNarrow = false;
  /** The input that the records came by, or one for each record. */
  input: string | string[] = '';
  /** Two numbers a record: its event time, and where its path ends. */
  private rows: Float64Array = NO_NUMBERS;
  private paths: Float64Array = NO_NUMBERS;
  private pathsUsed = 0;

  get length(): number {
    return this.records.length;
  }

  get values(): unknown[] {
    if (this.mayBeNarrow) for (let row = 0; row < this.length; row++) this.value(row);
    this.mayBeNarrow = false;
    return this.records;
  }

  /** Unlike `values`, it makes no other narrow record whole. */
  value(row: number): unknown {
    const record = this.records[row];
    if (record instanceof NarrowRecord) this.records[row] = record.whole();
    return this.records[row];
  }

  /** The record as far as it was decoded. It has its `vehicle`, and all that the queries which read its source want. */
  narrowValue(row: number): unknown {
    const record = this.records[row];
    return record instanceof NarrowRecord ? record.fields : record;
  }

  markNarrow(row: number, record: NarrowRecord): void {
    this.records[row] = record;
    this.mayBeNarrow = true;
  }

  time(row: number): number {
    return this.rows[2 * row];
  }

  seq(row: number): number {
    return this.paths[this.pathStart(row)];
  }

  id(row: number): string {
    return pathId(this.paths, this.pathStart(row), this.pathEnd(row));
  }

  path(row: number): number[] {
    return Array.from(this.paths.subarray(this.pathStart(row), this.pathEnd(row)));
  }

  /** Gives the path's length. */
  copyPath(row: number, target: Float64Array, offset: number): number {
    const start = this.pathStart(row);
    const length = this.pathEnd(row) - start;
    for (let at = 0; at < length; at++) target[offset + at] = this.paths[start + at];
    return length;
  }

  inputOf(row: number): string {
    return typeof this.input === 'string' ? this.input : this.input[row];
  }

  /** Build a record's path with `step` and `follow`, then `push` the record. */
  step(element: number): this {
    if (this.pathsUsed === this.paths.length) this.paths = grown(this.paths);
    this.paths[this.pathsUsed++] = element;
    return this;
  }

  follow(parent: Batch, row: number): this {
    for (let at = parent.pathStart(row), end = parent.pathEnd(row); at < end; at++) this.step(parent.paths[at]);
    return this;
  }

  push(value: unknown, time: number): void {
    const at = 2 * this.records.length;
    if (at === this.rows.length) this.rows = grown(this.rows);
    this.rows[at] = time;
    this.rows[at + 1] = this.pathsUsed;
    this.records.push(value);
  }

  copy(from: Batch, row: number): void {
    this.follow(from, row).push(from.records[row], from.time(row));
    this.mayBeNarrow ||= from.mayBeNarrow;
  }

  truncate(length: number): void {
    this.records.length = length;
    this.pathsUsed = this.pathStart(length);
  }

  slice(start: number, end: number): Batch {
    if (start === 0 && end === this.length) return this;
    const part = new Batch();
    for (let row = start; row < end; row++) part.copy(this, row);
    part.input = typeof this.input === 'string' ? this.input : this.input.slice(start, end);
    return part;
  }

  /** The same records, as seen through an input of that name. */
  named(input: string): Batch {
    const batch = Batch.of(this.records, this.rows, this.paths, this.pathsUsed, input);
    batch.mayBeNarrow = this.mayBeNarrow;
    return batch;
  }

  compare(row: number, other: Batch, otherRow: number): number {
    const end = this.pathEnd(row);
    const otherEnd = other.pathEnd(otherRow);
    let at = this.pathStart(row);
    let otherAt = other.pathStart(otherRow);
    for (; at < end && otherAt < otherEnd; at++, otherAt++) {
      if (this.paths[at] !== other.paths[otherAt]) return this.paths[at] - other.paths[otherAt];
    }
    return end - at - (otherEnd - otherAt);
  }

  pack(): PackedBatch {
    return {
      values: new Uint8Array(pack(this.values)),
      rows: this.rows.slice(0, 2 * this.length),
      paths: this.paths.slice(0, this.pathsUsed),
      input: this.input,
    };
  }

  static unpack({ values, rows, paths, input }: PackedBatch): Batch {
    return Batch.of(unpack(values), rows, paths, paths.length, input);
  }

  /** Interleaves batches by path. */
  static merge(all: Batch[]): Batch {
    const batches = all.filter((batch) => batch.length > 0);
    if (batches.length <= 1) return batches[0] ?? new Batch();
    const merged = new Batch();
    const inputs: string[] = [];
    const next = batches.map(() => 0);
    while (batches.length > 0) {
      let least = 0;
      for (let at = 1; at < batches.length; at++) {
        if (batches[at].compare(next[at], batches[least], next[least]) < 0) least = at;
      }
      merged.copy(batches[least], next[least]);
      inputs.push(batches[least].inputOf(next[least]));
      if (++next[least] === batches[least].length) {
        batches.splice(least, 1);
        next.splice(least, 1);
      }
    }
    merged.input = inputs;
    return merged;
  }

  private static of(
    values: unknown[],
    rows: Float64Array,
    paths: Float64Array,
    pathsUsed: number,
    input: string | string[],
  ): Batch {
    const batch = new Batch();
    batch.records = values;
    batch.rows = rows;
    batch.paths = paths;
    batch.pathsUsed = pathsUsed;
    batch.input = input;
    return batch;
  }

  private pathStart(row: number): number {
    return row === 0 ? 0 : this.rows[2 * row - 1];
  }

  private pathEnd(row: number): number {
    return this.rows[2 * row + 1];
  }
}

function grown(numbers: Float64Array): Float64Array {
  const larger = allocate(Math.max(FIRST_NUMBERS, numbers.length * 4));
  larger.set(numbers);
  return larger;
}

let slab = NO_NUMBERS;
let slabUsed = 0;

/** A buffer of its own costs a small batch more than its records do, so those share slabs. */
function allocate(length: number): Float64Array {
  if (length > SLAB_NUMBERS / 4) return new Float64Array(length);
  if (slabUsed + length > slab.length) [slab, slabUsed] = [new Float64Array(SLAB_NUMBERS), 0];
  slabUsed += length;
  return slab.subarray(slabUsed - length, slabUsed);
}

/** The node of an id's last hop, or NaN if it ends in none. A stored dead letter keeps only the id of its path. */
export function lastHopNode(id: string): number {
  return Number(id.split('-').slice(1).at(-1)?.split('.')[0]);
}
