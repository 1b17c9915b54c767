/** A load test's connection to a broker. MQTT.js connects, subscribes and pings, and messages bypass it for speed. */

import { randomBytes } from 'node:crypto';
import type { Duplex } from 'node:stream';
import { type Connection, dial, type ProtocolLevel, resolveEndpoint } from '../mqtt/connection.js';
import { FrameSlicer, pubacks } from '../mqtt/frames.js';
import { Wire } from '../mqtt/wire.js';

export interface Credentials {
  username?: string;
  password?: string;
  /** The path of a PEM file. */
  ca?: string;
}

interface Listener {
  message?(payload: Buffer): void;
  acknowledged?(packetId: number): void;
}

const PUBACK_HEADER = 0x40;
/** A wake-up for each packet would take the cores from what is measured. Latency reads up to this much too high. */
const GATHER_MS = 1;

class SlicingWire extends Wire {
  private readonly slicer: FrameSlicer;
  private readonly toAcknowledge: number[] = [];

  constructor(socket: Duplex, level: ProtocolLevel, listener: Listener) {
    super(socket);
    this.slicer = new FrameSlicer(level, {
      publish: (_topic, payload, packetId) => {
        listener.message?.(payload);
        if (packetId > 0) this.toAcknowledge.push(packetId);
      },
      control: (frame) => {
        if (frame[0] === PUBACK_HEADER) listener.acknowledged?.(frame.readUInt16BE(2));
        else super.receive(frame);
      },
    });
  }

  protected override receive(chunk: Buffer): void {
    try {
      this.slicer.feed(chunk);
    } catch (error) {
      this.fail(error as Error);
    }
    if (this.toAcknowledge.length > 0 && this.writable) this.write(pubacks(this.toAcknowledge.splice(0)));
    this.rest(GATHER_MS);
  }
}

export async function linkTo(
  url: string,
  { username, password, ca }: Credentials,
  listener: Listener,
  version?: '3.1.1',
): Promise<Connection> {
  return dial(await resolveEndpoint({ url, username, password, tls: ca ? { ca } : undefined }, 'BAD_REQUEST'), {
    clientId: `loadtest${randomBytes(6).toString('hex')}`,
    clean: true,
    keepalive: 60_000,
    version,
    properties: { receiveMaximum: 0xffff },
    wrap: (socket, level) => new SlicingWire(socket, level, listener),
  });
}
