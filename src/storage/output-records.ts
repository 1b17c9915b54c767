/** Outbox records lie end to end: id, route and payload, each behind a u32 length. Workers write this form. */
import { asBuffer, type ByteWriter } from './byte-writer.js';

export interface OutputRecord {
  /** The same in every delivery of this record. */
  readonly id: string;
  readonly route: string;
  readonly payload: Buffer;
  /** Set at delivery if its message is traced, for the sink to pass on. It is not stored. */
  traceparent?: string;
}

export interface EncodedRecords {
  count: number;
  bytes: Uint8Array;
}

export function writeOutputRecord(out: ByteWriter, id: string, route: string, payload: string | Uint8Array): void {
  out.field(id);
  out.field(route);
  out.field(payload);
}

/** Decodes a part only when a sink asks for it: a file sink never reads ids. */
class StoredRecord implements OutputRecord {
  readonly end: number;
  private readonly routeAt: number;
  private readonly payloadAt: number;

  constructor(
    private readonly bytes: Buffer,
    private readonly start: number,
  ) {
    this.routeAt = start + 4 + bytes.readUInt32LE(start);
    this.payloadAt = this.routeAt + 4 + bytes.readUInt32LE(this.routeAt);
    this.end = this.payloadAt + 4 + bytes.readUInt32LE(this.payloadAt);
  }

  get id(): string {
    return this.bytes.toString('utf8', this.start + 4, this.routeAt);
  }

  get route(): string {
    return this.bytes.toString('utf8', this.routeAt + 4, this.payloadAt);
  }

  get payload(): Buffer {
    return this.bytes.subarray(this.payloadAt + 4, this.end);
  }
}

export function readOutputRecords(encoded: Uint8Array): OutputRecord[] {
  const bytes = asBuffer(encoded);
  const records: StoredRecord[] = [];
  for (let at = 0; at < bytes.length; at = records[records.length - 1].end) records.push(new StoredRecord(bytes, at));
  return records;
}

export function outputRecordEnd(bytes: Buffer, start: number): number {
  return new StoredRecord(bytes, start).end;
}
