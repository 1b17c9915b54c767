import { FrameSlicer } from '../mqtt/frames.js';
import { Wire } from '../mqtt/wire.js';

const PUBACK = 0x40;
const PACKET_TOO_LARGE = 0x95;
const PAYLOAD_INVALID = 0x99;

/**
 * Over its `message_size_limit`, Mosquitto answers with a reason code that MQTT 5 does not allow in a PUBACK, and
 * MQTT.js would drop the connection at each try. This wire puts the nearest lawful code in its place.
 */
export class SinkWire extends Wire {
  private readonly frames: Buffer[] = [];
  // A sink subscribes to nothing, so no PUBLISH arrives.
  private readonly slicer = new FrameSlicer(5, { publish: () => {}, control: (frame) => this.keep(frame) });

  protected override receive(chunk: Buffer): void {
    try {
      this.slicer.feed(chunk);
    } catch (error) {
      this.fail(error as Error);
      return;
    }
    if (this.frames.length > 0) super.receive(Buffer.concat(this.frames.splice(0)));
  }

  private keep(frame: Buffer): void {
    if (frame[0] === PUBACK) {
      // After the length, whose last byte is below 0x80, and the packet id.
      const reason = frame.findIndex((byte, at) => at > 0 && byte < 0x80) + 3;
      if (frame[reason] === PACKET_TOO_LARGE) frame[reason] = PAYLOAD_INVALID;
    }
    this.frames.push(frame);
  }
}
