/** A client's connection to the embedded broker as packets in and out, and the faults for which it is closed. */
import type { Duplex } from 'node:stream';
import { generate, type IPublishPacket, type Packet, parser, writeToStream } from 'mqtt-packet';
import { messageOf } from '../../base/errors.js';
import { isValidTopic } from '../../workflow/topics.js';
import type { ProtocolLevel } from '../connection.js';
import { PacketSizeLimiter } from '../frames.js';
import { Wire } from '../wire.js';
import type { MessageProperties, Publication } from './session.js';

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
  private readonly limiter = new PacketSizeLimiter(4, (bytes) => {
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
    return this.limiter.level;
  }

  set level(level: ProtocolLevel) {
    this.limiter.level = level;
  }

  /** What it holds of packets that are on their way in or out. */
  get heldBytes(): number {
    return this.partialBytes + this.limiter.heldBytes + this.unwrittenBytes;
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
      this.limiter.feed(chunk);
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

const PASSED_ON = new Set<string>([
  'payloadFormatIndicator',
  'messageExpiryInterval',
  'contentType',
  'responseTopic',
  'correlationData',
  'userProperties',
] satisfies (keyof MessageProperties)[]);

type Published = Pick<IPublishPacket, 'topic' | 'payload' | 'properties'> & { qos?: number; retain?: boolean };

/** Checks a PUBLISH or a will. */
export function publicationOf({ topic, payload, qos = 0, retain = false, properties }: Published): Publication {
  if (properties?.topicAlias !== undefined) throw new ClientFault(REASON.invalidTopicAlias, 'it uses topic aliases');
  if (!isValidTopic(topic))
    throw new ClientFault(REASON.invalidTopic, `it publishes to "${topic}", which is not a topic`);
  return { topic, payload: payload as Buffer, qos, retain, properties: passedOn(properties) };
}

/** The parser lets through properties that are repeated or cut short, which no subscriber could be sent. */
function passedOn(given: MessageProperties | undefined): MessageProperties | undefined {
  if (!given) return undefined;
  const properties = Object.fromEntries(Object.entries(given).filter(([name]) => PASSED_ON.has(name)));
  try {
    if (Object.values(properties).some(Array.isArray)) throw new Error('one is repeated');
    const packet = { cmd: 'publish', topic: '-', payload: '', qos: 0, dup: false, retain: false, properties } as const;
    generate(packet, { protocolVersion: 5 });
  } catch (error) {
    throw new ClientFault(REASON.malformedPacket, `a message has malformed properties: ${messageOf(error)}`);
  }
  return properties;
}

/** The reason codes of MQTT 5 that the embedded broker uses. */
export const REASON = {
  success: 0,
  disconnectWithWill: 0x04,
  noSubscriptionExisted: 0x11,
  unspecified: 0x80,
  malformedPacket: 0x81,
  protocolError: 0x82,
  unsupportedVersion: 0x84,
  invalidClientId: 0x85,
  badCredentials: 0x86,
  notAuthorized: 0x87,
  serverUnavailable: 0x88,
  serverBusy: 0x89,
  shuttingDown: 0x8b,
  badAuthenticationMethod: 0x8c,
  keepaliveTimeout: 0x8d,
  sessionTakenOver: 0x8e,
  invalidFilter: 0x8f,
  invalidTopic: 0x90,
  invalidTopicAlias: 0x94,
  quotaExceeded: 0x97,
  noSharedSubscriptions: 0x9e,
  noSubscriptionIdentifiers: 0xa1,
} as const;

/** What a CONNACK of MQTT 3.1.1 says in their place. It has no word for the others. */
export const RETURN_CODE: Record<number, number | undefined> = {
  [REASON.unsupportedVersion]: 1,
  [REASON.invalidClientId]: 2,
  [REASON.serverBusy]: 3,
  [REASON.badCredentials]: 4,
};

/** Why the broker closes a client's connection. */
export class ClientFault extends Error {
  constructor(
    readonly reasonCode: number,
    message: string,
  ) {
    super(message);
  }
}
