/** Reads MQTT frames straight from socket buffers, within the size limits. A PUBLISH costs two views and no object. */
import { randomBytes } from 'node:crypto';
import { inMib, MAX_CONTROL_PACKET_BYTES, MAX_PAYLOAD_BYTES, SAMPLE_BYTES, tooLarge } from '../base/limits.js';
import type { RawMessage } from '../storage/entries.js';
import { sampling } from '../telemetry/tracing.js';
import type { ProtocolLevel } from './connection.js';

export interface FrameHandler {
  /** `packetId` is 0 at QoS 0. The views are valid only during the call. */
  publish(topic: Buffer, payload: Buffer, packetId: number, flags: number, traceparent?: string): void;
  /** Any other frame, whole. */
  control(frame: Buffer): void;
}

export const RETAIN = 1;
export const DUPLICATE = 8;
export const CONNACK = 2;
export const PUBLISH = 3;
export const PUBACK = 4;
export const SUBACK = 9;
export const UNSUBACK = 11;
export const PINGRESP = 13;

export class VariableInteger {
  /** Where the integer last read ends. */
  end = 0;

  /** Gives -1 if the integer runs past `limit`. */
  read(bytes: Buffer, from: number, limit: number): number {
    let value = 0;
    for (let digit = 0; digit < 4; digit++) {
      if (from + digit >= limit) return -1;
      value |= (bytes[from + digit] & 127) << (7 * digit);
      this.end = from + digit + 1;
      if (bytes[from + digit] < 128) return value;
    }
    throw new Error('a packet has a malformed length');
  }
}

export class FrameSlicer {
  /** The start of a frame, joined only once it is complete so that a large one is copied once. */
  private partial: Buffer[] = [];
  private missing = 0;
  private readonly integer = new VariableInteger();

  constructor(
    private readonly level: ProtocolLevel,
    private readonly handler: FrameHandler,
  ) {}

  /** Throws on a malformed frame; the stream cannot be read after that. */
  feed(chunk: Buffer): void {
    let bytes = chunk;
    if (this.partial.length > 0) {
      this.partial.push(chunk);
      this.missing -= chunk.length;
      if (this.missing > 0) return;
      bytes = Buffer.concat(this.partial);
      this.partial = [];
    }
    for (let start = 0; start < bytes.length; ) {
      const length = this.integer.read(bytes, start + 1, bytes.length);
      const end = length < 0 ? bytes.length + 1 : this.integer.end + length;
      if (end > bytes.length) {
        this.partial.push(bytes.subarray(start));
        this.missing = end - bytes.length;
        return;
      }
      if (bytes[start] >> 4 === PUBLISH) this.slicePublish(bytes, bytes[start] & 15, this.integer.end, end);
      else this.handler.control(bytes.subarray(start, end));
      start = end;
    }
  }

  private slicePublish(bytes: Buffer, flags: number, body: number, end: number): void {
    const qos = (flags >> 1) & 3;
    if (qos > 1) throw new Error('the broker sent QoS 2, which was not subscribed to');
    const topicEnd = body + 2 + ((bytes[body] << 8) | bytes[body + 1]);
    let payloadAt = topicEnd + qos * 2;
    let traceparent: string | undefined;
    if (this.level === 5) {
      const properties = this.integer.read(bytes, payloadAt, end);
      payloadAt = properties < 0 ? end + 1 : this.integer.end + properties;
      if (properties > 0 && sampling.open) traceparent = traceparentIn(bytes.subarray(this.integer.end, payloadAt));
    }
    if (payloadAt > end) throw new Error('the broker sent a malformed PUBLISH');
    const packetId = qos === 0 ? 0 : bytes.readUInt16BE(topicEnd);
    this.handler.publish(
      bytes.subarray(body + 2, topicEnd),
      bytes.subarray(payloadAt, end),
      packetId,
      flags,
      traceparent,
    );
  }
}

export function pubacks(packetIds: number[]): Buffer {
  const frames = Buffer.allocUnsafe(packetIds.length * 4);
  let at = 0;
  for (const id of packetIds) at = frames.writeUInt32BE((PUBACK << 28) | (2 << 16) | id, at);
  return frames;
}

const USER_PROPERTY = 0x26;
const NAME = 'traceparent';
const LEAD = Buffer.concat([Buffer.of(USER_PROPERTY, 0, NAME.length), Buffer.from(NAME)]);

/** Finds the user property by its bytes, which spares parsing the others. */
function traceparentIn(properties: Buffer): string | undefined {
  const found = properties.indexOf(LEAD);
  const start = found + LEAD.length + 2;
  if (found < 0 || start > properties.length) return undefined;
  return properties.toString('latin1', start, start + properties.readUInt16BE(start - 2));
}

/** Room for the longest topic, and as much again for properties. */
const HEAD_BYTES = 128 * 1024;
/** Opens a stand-in's payload. It never leaves the process, so no sender can write it. */
const MARK = randomBytes(16);
const STAND_IN_BYTES = MARK.length + SAMPLE_BYTES;

export function isStandIn(payload: string | Buffer): payload is Buffer {
  return (
    payload.length === STAND_IN_BYTES && typeof payload !== 'string' && MARK.equals(payload.subarray(0, MARK.length))
  );
}

/** What to journal in place of a message that is too large, if this is one. */
export function oversized(topic: string | Buffer, payload: string | Buffer): RawMessage | undefined {
  const start = isStandIn(payload) ? MARK.length : 0;
  if (start === 0 && payload.length <= MAX_PAYLOAD_BYTES) return undefined;
  return { payload: payload.slice(start, start + SAMPLE_BYTES), fault: tooLarge(`The message on "${topic}"`) };
}

/**
 * No packet past the limit is ever held whole. An oversized PUBLISH is read to its end and replaced by a small stand-in
 * with the same topic and id, so that it is journalled as a dead letter and acknowledged like any other.
 */
export class PacketSizeLimiter {
  private readonly integer = new VariableInteger();
  /** A fixed header that a chunk ended in. */
  private held: Buffer | undefined;
  /** The bytes of the current packet that are still to come. */
  private left = 0;
  private skipped: { first: number; head: Buffer; filled: number } | undefined;

  constructor(
    /** A server sets it once it has read the CONNECT. */
    public level: ProtocolLevel,
    private readonly pass: (bytes: Buffer) => void,
  ) {}

  get heldBytes(): number {
    return this.skipped ? HEAD_BYTES : 0;
  }

  /** Throws on a malformed length or an oversized packet of another kind; the stream cannot be read after that. */
  feed(chunk: Buffer): void {
    const bytes = this.held ? Buffer.concat([this.held, chunk]) : chunk;
    this.held = undefined;
    for (let at = 0; at < bytes.length; ) at = this.skipped ? this.discard(bytes, at) : this.passOn(bytes, at);
  }

  /** Passes on all up to the next oversized packet, and gives the offset at which to go on. */
  private passOn(bytes: Buffer, from: number): number {
    const { integer } = this;
    let at = from + this.left;
    try {
      while (at < bytes.length) {
        const length = integer.read(bytes, at + 1, bytes.length);
        if (length < 0) {
          this.held = bytes.subarray(at);
          break;
        }
        if (length > MAX_CONTROL_PACKET_BYTES && this.skips(bytes[at], length)) return integer.end;
        at = integer.end + length;
      }
      this.left = Math.max(0, at - bytes.length);
      return bytes.length;
    } finally {
      if (at > from) this.pass(bytes.subarray(from, at));
    }
  }

  private skips(first: number, length: number): boolean {
    if (first >> 4 !== PUBLISH) {
      throw new Error(`a control packet is larger than the limit of ${inMib(MAX_CONTROL_PACKET_BYTES)}`);
    }
    if (length <= MAX_PAYLOAD_BYTES + HEAD_BYTES) return false;
    this.skipped = { first, head: Buffer.alloc(HEAD_BYTES), filled: 0 };
    this.left = length;
    return true;
  }

  private discard(bytes: Buffer, from: number): number {
    const skipped = this.skipped as NonNullable<typeof this.skipped>;
    const end = Math.min(bytes.length, from + this.left);
    skipped.filled += bytes.copy(skipped.head, skipped.filled, from, end);
    this.left -= end - from;
    if (this.left === 0) {
      this.skipped = undefined;
      this.pass(this.standIn(skipped.first, skipped.head));
    }
    return end;
  }

  private standIn(first: number, head: Buffer): Buffer {
    const idEnd = 2 + head.readUInt16BE(0) + (first & 6 ? 2 : 0);
    const hasProperties = this.level === 5;
    const payloadAt = hasProperties ? this.integer.read(head, idEnd, head.length) + this.integer.end : idEnd;
    const payload = Buffer.concat([MARK, head.subarray(payloadAt)], STAND_IN_BYTES);
    const body = Buffer.concat([head.subarray(0, idEnd), Buffer.alloc(hasProperties ? 1 : 0), payload]);
    const digits = [body.length & 127, (body.length >> 7) & 127, body.length >> 14].slice(0, body.length >> 14 ? 3 : 2);
    const length = digits.map((digit, index) => (index < digits.length - 1 ? digit | 128 : digit));
    return Buffer.concat([Buffer.from([first, ...length]), body]);
  }
}
