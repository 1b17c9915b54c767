/** Reads MQTT frames straight from socket buffers. A PUBLISH costs two views and no packet object. */

import type { ProtocolLevel } from '../mqtt/connection.js';
import { sampling } from '../telemetry/sampling.js';
import { traceparentIn } from './user-property.js';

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
