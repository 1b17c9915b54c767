/**
 * No packet past the limit is ever held whole. An oversized PUBLISH is read to its end and replaced by a small stand-in
 * with the same topic and id, so that it is journalled as a dead letter and acknowledged like any other.
 */
import { randomBytes } from 'node:crypto';
import { inMib, MAX_CONTROL_PACKET_BYTES, MAX_PAYLOAD_BYTES, SAMPLE_BYTES, tooLarge } from '../base/limits.js';
import type { RawMessage } from '../storage/entries.js';
import type { ProtocolLevel } from './connection.js';
import { PUBLISH, VariableInteger } from './frames.js';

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

export class PacketClipper {
  private readonly integer = new VariableInteger();
  /** A fixed header that a chunk ended in. */
  private held: Buffer | undefined;
  /** The bytes of the current packet that are still to come. */
  private left = 0;
  private clipped: { first: number; head: Buffer; filled: number } | undefined;

  constructor(
    /** A server sets it once it has read the CONNECT. */
    public level: ProtocolLevel,
    private readonly pass: (bytes: Buffer) => void,
  ) {}

  get heldBytes(): number {
    return this.clipped ? HEAD_BYTES : 0;
  }

  /** Throws on a malformed length or an oversized packet of another kind; the stream cannot be read after that. */
  feed(chunk: Buffer): void {
    const bytes = this.held ? Buffer.concat([this.held, chunk]) : chunk;
    this.held = undefined;
    for (let at = 0; at < bytes.length; ) at = this.clipped ? this.discard(bytes, at) : this.passOn(bytes, at);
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
        if (length > MAX_CONTROL_PACKET_BYTES && this.clips(bytes[at], length)) return integer.end;
        at = integer.end + length;
      }
      this.left = Math.max(0, at - bytes.length);
      return bytes.length;
    } finally {
      if (at > from) this.pass(bytes.subarray(from, at));
    }
  }

  private clips(first: number, length: number): boolean {
    if (first >> 4 !== PUBLISH) {
      throw new Error(`a control packet is larger than the limit of ${inMib(MAX_CONTROL_PACKET_BYTES)}`);
    }
    if (length <= MAX_PAYLOAD_BYTES + HEAD_BYTES) return false;
    this.clipped = { first, head: Buffer.alloc(HEAD_BYTES), filled: 0 };
    this.left = length;
    return true;
  }

  private discard(bytes: Buffer, from: number): number {
    const clipped = this.clipped as NonNullable<typeof this.clipped>;
    const end = Math.min(bytes.length, from + this.left);
    clipped.filled += bytes.copy(clipped.head, clipped.filled, from, end);
    this.left -= end - from;
    if (this.left === 0) {
      this.clipped = undefined;
      this.pass(this.standIn(clipped.first, clipped.head));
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
