/**
 * Journal entries lie end to end, and cross to the workers in this same form:
 * kind u8, flags u8, source u24, its revision u8, line u32, arrival f64, then topic and payload, each behind a u32 length.
 * A fault stands in the topic's place. A file's path, if the entry has one, comes first in that field and ends in a zero.
 */
import { asBuffer, type ByteWriter } from './byte-writer.js';

/** A note's topic is its key, and its payload its value. See `state-rows.ts`. */
export const EntryKind = { message: 0, tick: 1, retry: 2, note: 3 } as const;
export type EntryKind = (typeof EntryKind)[keyof typeof EntryKind];

export interface RawMessage {
  topic?: string | Uint8Array;
  payload: string | Uint8Array;
  /** Left out: now. A capture supplies its own. */
  arrival?: number;
  retained?: boolean;
  /** A Kafka message with no value, which is not the same as an empty one. */
  tombstone?: boolean;
  /** Which settings of its source it arrived under. Left out: the first. */
  revision?: number;
  /** The path of its file, if its source reads several. */
  file?: string;
  /** The line of a file on which it starts. */
  line?: number;
  /** Why the source could not frame it, such as a broken CSV row. It becomes a dead letter. */
  fault?: string;
  /** The trace that it belongs to. It is not part of the entry. */
  traceparent?: string;
}

/** A view that is valid only during the call that it is passed to. */
export interface JournalledMessage {
  readonly arrival: number;
  readonly retained: boolean;
  readonly tombstone?: boolean;
  topic(): string;
  payload(): Buffer;
  /** The payload as UTF-8. */
  text(): string;
}

/** `idle`: connected, and silent for its idle timeout. `offline`: disconnected for that long. */
export type SourceActivity = 'active' | 'idle' | 'offline' | 'ended';

/** The payload of a tick entry, as JSON. Every tick lists every source, by id. */
export interface Tick {
  wall: number;
  /** In a log in memory, it may set every node's watermark, whatever the sources say. The latest date ends the input. */
  watermark?: number;
  /** The file source that was read last, so that files keep their turns across a restart. */
  turn?: number;
  /** Like ticks came every second since the last, and were left out. */
  unbroken?: true;
  sources: Record<number, TickedSource>;
  /** By table id, its newest version. */
  tables?: Record<string, number>;
}

export interface TickedSource {
  activity: SourceActivity;
  position?: string;
  /** For some of the time since the last tick, it had no link to its senders. */
  unlinked?: true;
  /** The messages past its position that are journalled too: how many, and their checksum. */
  taken?: [count: number, checksum: number];
  /** It is merged with other files, which have reached this event time before its next message. */
  waitsAt?: number;
}

/** Ticks come every second, so unless they were left out, a longer gap means that the runtime stood still, or that its clock was set forward. */
export const LONGEST_TICK_GAP_MS = 5000;

const HEADER = 18;
const RETAINED = 1;
const FAULT = 2;
const TOMBSTONE = 4;
const HAS_FILE = 8;

export function writeEntry(out: ByteWriter, kind: EntryKind, source: number, message: RawMessage, now: number): void {
  const at = out.claim(HEADER);
  out.buffer[at] = kind;
  out.buffer[at + 1] =
    (message.retained ? RETAINED : 0) |
    (message.fault === undefined ? 0 : FAULT) |
    (message.tombstone ? TOMBSTONE : 0) |
    (message.file === undefined ? 0 : HAS_FILE);
  out.buffer.writeUIntLE(source, at + 2, 3);
  out.buffer[at + 5] = message.revision ?? 0;
  out.buffer.writeUInt32LE(message.line ?? 0, at + 6);
  out.buffer.writeDoubleLE(message.arrival ?? now, at + 10);
  const label = message.fault ?? message.topic ?? '';
  out.field(
    message.file === undefined ? label : `${message.file}\0${typeof label === 'string' ? label : asBuffer(label)}`,
  );
  out.field(message.payload);
}

/** Walks entries with no object for each. */
export class EntryCursor implements JournalledMessage {
  /** The current entry's bytes are `start` up to `end`. */
  start = 0;
  end = 0;
  payloadStart = 0;
  readonly bytes: Buffer;
  private readonly numbers: DataView;

  constructor(bytes: Uint8Array) {
    this.bytes = asBuffer(bytes);
    this.numbers = new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);
  }

  next(): boolean {
    if (this.end >= this.bytes.length) return false;
    this.start = this.end;
    this.payloadStart = this.start + HEADER + 8 + this.numbers.getUint32(this.start + HEADER, true);
    this.end = this.payloadStart + this.numbers.getUint32(this.payloadStart - 4, true);
    return true;
  }

  get kind(): EntryKind {
    return this.bytes[this.start] as EntryKind;
  }

  get retained(): boolean {
    return (this.bytes[this.start + 1] & RETAINED) !== 0;
  }

  get tombstone(): boolean {
    return (this.bytes[this.start + 1] & TOMBSTONE) !== 0;
  }

  get fault(): string | undefined {
    return this.bytes[this.start + 1] & FAULT ? this.topic() : undefined;
  }

  get source(): number {
    return this.numbers.getUint32(this.start + 2, true) & 0xffffff;
  }

  get revision(): number {
    return this.bytes[this.start + 5];
  }

  get file(): string | undefined {
    const from = this.start + HEADER + 4;
    return this.bytes[this.start + 1] & HAS_FILE
      ? this.bytes.toString('utf8', from, this.bytes.indexOf(0, from))
      : undefined;
  }

  get line(): number {
    return this.numbers.getUint32(this.start + 6, true);
  }

  get arrival(): number {
    return this.numbers.getFloat64(this.start + 10, true);
  }

  /** Only for a copy: the journal's own bytes may be shared. */
  set arrival(time: number) {
    this.numbers.setFloat64(this.start + 10, time, true);
  }

  /** Only for a copy too. */
  setSource(source: number, revision: number): void {
    this.numbers.setUint32(this.start + 2, source + revision * 2 ** 24, true);
  }

  /** Its payload points into the entry's bytes. An arrival of NaN is none. */
  message(): RawMessage {
    const { fault, file, line, arrival, revision } = this;
    const topic = fault === undefined ? this.topic() : undefined;
    return {
      payload: this.payload(),
      topic,
      file,
      line,
      fault,
      revision: revision || undefined,
      arrival: Number.isNaN(arrival) ? undefined : arrival,
    };
  }

  topic(): string {
    let from = this.start + HEADER + 4;
    if (this.bytes[this.start + 1] & HAS_FILE) from = this.bytes.indexOf(0, from) + 1;
    return this.bytes.toString('utf8', from, this.payloadStart - 4);
  }

  payload(): Buffer {
    return this.bytes.subarray(this.payloadStart, this.end);
  }

  text(): string {
    return this.bytes.toString('utf8', this.payloadStart, this.end);
  }
}

export function entryEnd(bytes: Buffer, start: number): number {
  const topicEnd = start + HEADER + 4 + bytes.readUInt32LE(start + HEADER);
  return topicEnd + 4 + bytes.readUInt32LE(topicEnd);
}
