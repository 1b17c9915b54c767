/** Writes publishes and pings and reads their answers, at a fraction of the cost of packet objects. MQTT.js does the rest. */
import type { Duplex } from 'node:stream';
import { ByteWriter } from '../storage/byte-writer.js';
import type { ProtocolLevel } from './connection.js';
import { FrameSlicer, PINGRESP, PUBACK, PUBLISH, RETAIN } from './frames.js';
import { Wire } from './wire.js';

const PINGREQ = 12;
const DISCONNECT = 14;
const USER_PROPERTY = 0x26;
const MAX_TEXT_BYTES = 0xffff;
const LARGEST_PACKET = 268_435_460;
/** Brokers write each PUBACK apart, so those of a run this long are left to gather. Mosquitto's own window is 20. */
const LONG_RUN = 32;
const GATHER_MS = 1;

export interface Publication {
  topic: string;
  payload: string | Uint8Array;
  qos: 0 | 1;
  retain?: boolean;
  /** Names and values in turn. MQTT 3.1.1 carries none. */
  userProperties?: string[];
}

const integerSize = (value: number): number => (value < 0x80 ? 1 : value < 0x4000 ? 2 : value < 0x200000 ? 3 : 4);

function writeInteger(buffer: Buffer, value: number, at: number): number {
  const end = at + integerSize(value);
  for (let index = at, left = value; index < end; index++, left >>>= 7)
    buffer[index] = (left & 127) | (index < end - 1 ? 128 : 0);
  return end;
}

function writeText(buffer: Buffer, text: string, at: number): number {
  const size = buffer.write(text, at + 2);
  return buffer.writeUInt16BE(size, at) + size;
}

export class PublishingWire extends Wire {
  /** `reason` is 0 on MQTT 3.1.1. */
  onPuback: (packetId: number, reason: number) => void = () => {};
  onPingResponse: () => void = () => {};
  /** The code in the broker's DISCONNECT, if it sent one. */
  disconnectReason: number | undefined;
  private readonly slicer: FrameSlicer;
  private out: ByteWriter | undefined;
  private unanswered = 0;
  /** The most that were unanswered at once since none were. */
  private run = 0;

  constructor(
    socket: Duplex,
    private readonly level: ProtocolLevel,
  ) {
    super(socket);
    // It subscribes to nothing, so no PUBLISH arrives.
    this.slicer = new FrameSlicer(level, { publish: () => {}, control: (frame) => this.sort(frame) });
  }

  /** Those sent in one turn of the event loop leave in one write. Gives the reason if it cannot be sent at all. */
  publish(message: Publication, packetId: number, largest = LARGEST_PACKET): string | undefined {
    const { topic, payload, qos, retain, userProperties = [] } = message;
    const topicSize = Buffer.byteLength(topic);
    if (topicSize > MAX_TEXT_BYTES) return `the topic is longer than ${MAX_TEXT_BYTES} bytes`;
    const propertiesSize = userProperties.reduce(
      (sum, text) => sum + 2 + Buffer.byteLength(text),
      userProperties.length / 2,
    );
    const payloadSize = typeof payload === 'string' ? Buffer.byteLength(payload) : payload.length;
    const length =
      2 + topicSize + 2 * qos + (this.level === 5 ? integerSize(propertiesSize) + propertiesSize : 0) + payloadSize;
    const size = 1 + integerSize(length) + length;
    if (size > largest) return `packet size ${size} exceeds the broker's maximum of ${largest} bytes`;

    const out = this.writer();
    let at = out.claim(size);
    const { buffer } = out;
    buffer[at] = (PUBLISH << 4) | (qos << 1) | (retain ? RETAIN : 0);
    at = writeText(buffer, topic, writeInteger(buffer, length, at + 1));
    if (qos > 0) at = buffer.writeUInt16BE(packetId, at);
    if (this.level === 5) {
      at = writeInteger(buffer, propertiesSize, at);
      for (let index = 0; index < userProperties.length; index++) {
        if (index % 2 === 0) buffer[at++] = USER_PROPERTY;
        at = writeText(buffer, userProperties[index], at);
      }
    }
    if (typeof payload === 'string') buffer.write(payload, at);
    else buffer.set(payload, at);
    this.unanswered += qos;
    this.run = Math.max(this.run, this.unanswered);
    return undefined;
  }

  ping(): void {
    const out = this.writer();
    const at = out.claim(2);
    out.buffer.writeUInt16BE(PINGREQ << 12, at);
  }

  protected override receive(chunk: Buffer): void {
    try {
      this.slicer.feed(chunk);
    } catch (error) {
      this.fail(error as Error);
    }
    if (this.unanswered <= 0) this.run = this.unanswered = 0;
    else if (this.run >= LONG_RUN) this.rest(GATHER_MS);
  }

  private sort(frame: Buffer): void {
    const type = frame[0] >> 4;
    // The last byte of the length is below 0x80.
    const body = frame.findIndex((byte, at) => at > 0 && byte < 0x80) + 1;
    if (type === PUBACK) {
      this.unanswered--;
      this.onPuback(frame.readUInt16BE(body), frame[body + 2] ?? 0);
    } else if (type === PINGRESP) this.onPingResponse();
    else {
      if (type === DISCONNECT) this.disconnectReason = frame[body] ?? 0;
      super.receive(frame);
    }
  }

  private writer(): ByteWriter {
    if (!this.out) process.nextTick(() => this.flush());
    this.out ??= new ByteWriter(4096);
    return this.out;
  }

  private flush(): void {
    const { out } = this;
    this.out = undefined;
    if (out && this.writable) this.write(out.bytes());
  }
}

/** What the reason code of a PUBACK or a DISCONNECT says about the message before it (MQTT 5, 3.4.2.1 and 3.14.2.1). */
export interface Refusal {
  /** Whose fault it is. After `unknown`, only more tries can tell. */
  fault: 'message' | 'broker' | 'unknown';
  cause: string;
}

export const FIRST_FAILURE = 0x80;

const REFUSALS: Record<number, Refusal | undefined> = {
  128: { fault: 'unknown', cause: 'Unspecified error' },
  129: { fault: 'message', cause: 'Malformed packet' },
  130: { fault: 'message', cause: 'Protocol error' },
  131: { fault: 'unknown', cause: 'Implementation specific error' },
  135: { fault: 'message', cause: 'Not authorized' },
  144: { fault: 'message', cause: 'the topic is not valid' },
  // Mosquitto uses it in a PUBACK too, though MQTT 5 does not allow that.
  149: { fault: 'message', cause: 'the payload is too large or not valid' },
  151: { fault: 'broker', cause: 'Quota exceeded' },
  153: { fault: 'message', cause: 'the payload is too large or not valid' },
};

export function refusalOf(code: number): Refusal {
  return REFUSALS[code] ?? { fault: 'broker', cause: `reason code ${code}` };
}
