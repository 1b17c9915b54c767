/** A client's connection to the embedded broker, as packets in and out. */
import type { Duplex } from 'node:stream';
import { generate, type Packet, parser, writeToStream } from 'mqtt-packet';
import { messageOf } from '../base/errors.js';
import { ClientFault, REASON } from './broker-codes.js';
import { PacketClipper } from './clipper.js';
import type { ProtocolLevel } from './connection.js';
import { Wire } from './wire.js';

// The cache is 65,536 buffers that are never freed.
writeToStream.cacheNumbers = false;

const CONNECT = 0x10;
/** Messages wait in their session's queue, where they are shared and counted, once this much is on its way out. */
const CONGESTED_BYTES = 256 << 10;
const CLOSE_GRACE_MS = 1000;

export interface PacketHandler {
  /** May throw a `ClientFault`. */
  packet(packet: Packet): void;
  /** The stream cannot be read any further. */
  fault(fault: ClientFault): void;
  /** Bytes have arrived. */
  heard(): void;
  /** All that was sent goes to the socket. What this returns is called when the kernel has taken it. */
  writing(): (() => void) | undefined;
}

export class PacketWire extends Wire {
  startedWithConnect = false;
  private readonly parser = parser();
  private readonly clipper = new PacketClipper(4, (bytes) => {
    this.partialBytes = this.parser.parse(bytes);
  });
  private partialBytes = 0;
  private outgoing: Buffer[] = [];
  private outgoingBytes = 0;
  private finishing = false;

  constructor(
    socket: Duplex,
    private readonly handler: PacketHandler,
  ) {
    super(socket);
    this.parser.on('packet', (packet) => this.finishing || handler.packet(packet));
    this.parser.on('error', (error) => {
      throw error;
    });
    // Nothing is pushed but the end of the stream.
    this.resume();
  }

  get level(): ProtocolLevel {
    return this.clipper.level;
  }

  set level(level: ProtocolLevel) {
    this.clipper.level = level;
  }

  /** What it holds of packets that are on their way in or out. */
  get heldBytes(): number {
    return this.partialBytes + this.clipper.heldBytes + this.unwrittenBytes;
  }

  get unwrittenBytes(): number {
    return this.outgoingBytes + this.writableLength;
  }

  get congested(): boolean {
    return this.unwrittenBytes >= CONGESTED_BYTES;
  }

  encode(packet: Packet): Buffer {
    return generate(packet, { protocolVersion: this.level });
  }

  /** All that is sent in one turn leaves in one write. */
  send(packet: Packet | Buffer): void {
    if (this.finishing) return;
    const bytes = Buffer.isBuffer(packet) ? packet : this.encode(packet);
    this.outgoingBytes += bytes.length;
    if (this.outgoing.push(bytes) === 1) process.nextTick(() => this.flush());
  }

  /** Reads no more, and closes after what was sent. */
  finish(): void {
    if (this.finishing) return;
    this.finishing = true;
    this.flush();
    this.end();
    setTimeout(() => this.destroy(), CLOSE_GRACE_MS).unref();
  }

  protected override receive(chunk: Buffer): void {
    if (this.finishing) return;
    this.handler.heard();
    try {
      if (!this.startedWithConnect && chunk[0] !== CONNECT) {
        throw new Error(
          'it does not start with an MQTT CONNECT; check that it uses neither WebSockets nor TLS by mistake',
        );
      }
      this.startedWithConnect = true;
      this.clipper.feed(chunk);
    } catch (error) {
      this.handler.fault(
        error instanceof ClientFault ? error : new ClientFault(REASON.malformedPacket, messageOf(error)),
      );
    }
  }

  private flush(): void {
    const { outgoing } = this;
    [this.outgoing, this.outgoingBytes] = [[], 0];
    if (outgoing.length === 0 || !this.writable) return;
    this.write(outgoing.length === 1 ? outgoing[0] : Buffer.concat(outgoing), this.handler.writing());
  }
}
