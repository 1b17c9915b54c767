/**
 * The rule: a sender repeats its unacknowledged packets first, in their order, and acknowledgements go in order too. So
 * a redelivery is a run of packets that matches the end of what was journalled from the session. An id alone proves
 * nothing, because a sender may use it again as soon as it is acknowledged.
 */
import { crc32 } from 'node:zlib';
import type { Packet, SenderLink } from '../../../connector/connector.js';
import type { RawMessage } from '../../../storage/entries.js';
import type { SenderSession } from './sender-session.js';

/** How long a run may stop short of the end before it is taken for new messages. */
export const RUN_PAUSE_MS = 3000;
/** A run this large is believed, which bounds what is held. */
const MAX_HELD_BYTES = 4 << 20;
const HELD_OVERHEAD = 256;

export interface LinkHooks {
  /** Says whether the journal took it. */
  append(message: RawMessage): boolean;
  /** The session has something to save. */
  changed(): void;
  /** Saves at once, where no call of the inlet's `stored` is sure to follow. */
  save(): void;
}

interface Held {
  id: number;
  digest: number;
  message: RawMessage | undefined;
}

/** One connection of a sender. It tells the packets that are sent again from those that are new. */
export class RedeliveryFilter implements SenderLink {
  /** Until the first new packet, any may be a redelivery. */
  private opening = true;
  /** The first of the session's packets that may come again outside a run. */
  private from: number;
  /** The packet that would continue the run. */
  private next = -1;
  /**
   * The run so far, while it could still be new messages that equal old ones. They are acknowledged meanwhile, since
   * some senders repeat one at a time.
   */
  private held: Held[] = [];
  private heldBytes = 0;
  private pause: NodeJS.Timeout | undefined;

  constructor(
    private readonly session: SenderSession,
    private readonly hooks: LinkHooks,
  ) {
    this.from = session.packets.end;
  }

  receive(packet: Packet, message: RawMessage | undefined): void {
    const { id, duplicate } = packet;
    const digest = crc32(packet.payload, crc32(packet.topic));
    if (this.opening && this.continuesRun(packet, digest, message)) return;
    // Some senders also repeat on a connection that is up, when an acknowledgement is slow.
    if (duplicate && this.held.length === 0 && this.session.isAt(this.session.lastWith(id, this.from), id, digest)) {
      return;
    }
    if (this.opening && this.held.length === 0 && this.startsRun(packet, digest, message)) return;
    if (this.opening) this.endOpening();
    // Mosquitto's client library and Paho can send a new packet ahead of their repeats, if they had no CONNACK yet.
    if (!duplicate) this.from = Math.min(this.from, this.session.confirmed);
    this.take(id, digest, message);
  }

  confirm(id: number): void {
    const { session } = this;
    const packet = session.lastWith(id, session.confirmed);
    if (packet < 0) return;
    session.confirmed = packet + 1;
    this.hooks.changed();
    this.hooks.save();
  }

  /** A run that the connection's end cut short is a redelivery, and the next connection brings its rest. */
  close(): void {
    this.release();
  }

  private startsRun({ id, duplicate }: Packet, digest: number, message: RawMessage | undefined): boolean {
    const { session } = this;
    const packet = session.lastWith(id);
    if (!session.isAt(packet, id, digest)) return false;
    const expected = duplicate && packet >= session.confirmed;
    // MQTT.js repeats without DUP, and a broker that restarts from an old save repeats what it saw acknowledged.
    const certain = session.countsUpFrom(packet) && (expected || session.isUnique(packet));
    if (!certain && !expected) return false;
    this.from = Math.min(this.from, packet);
    this.next = packet;
    this.advance(certain ? undefined : { id, digest, message });
    return true;
  }

  private continuesRun({ id, duplicate }: Packet, digest: number, message: RawMessage | undefined): boolean {
    const doubtful = this.held.length > 0;
    if ((doubtful && !duplicate) || !this.session.isAt(this.next, id, digest)) return false;
    this.advance(doubtful ? { id, digest, message } : undefined);
    return true;
  }

  private advance(doubtful: Held | undefined): void {
    const complete = ++this.next === this.session.packets.end;
    if (complete) this.opening = false;
    if (complete || !doubtful || this.heldBytes > MAX_HELD_BYTES) {
      this.release();
      return;
    }
    const { message } = doubtful;
    this.held.push({ ...doubtful, message: message && copyOf(message) });
    this.heldBytes += (message?.payload.length ?? 0) + HELD_OVERHEAD;
    clearTimeout(this.pause);
    this.pause = setTimeout(() => {
      // After a stall of this process, the rest of the run may be waiting in the socket.
      const { next } = this;
      setImmediate(() => {
        if (this.next !== next || this.held.length === 0) return;
        this.endOpening();
        this.hooks.save();
      });
    }, RUN_PAUSE_MS).unref();
  }

  /** A run that broke off before the end was new messages after all. */
  private endOpening(): void {
    this.opening = false;
    if (this.held.length > 0) this.from = this.session.packets.end;
    for (const { id, digest, message } of this.release()) this.take(id, digest, message);
  }

  private release(): Held[] {
    clearTimeout(this.pause);
    this.heldBytes = 0;
    return this.held.splice(0);
  }

  private take(id: number, digest: number, message: RawMessage | undefined): void {
    if (message && !this.hooks.append(message)) return;
    this.session.add(id, digest);
    this.hooks.changed();
  }
}

/** Its topic and payload may be views of a socket's buffer. */
function copyOf(message: RawMessage): RawMessage {
  return { ...message, topic: message.topic && Buffer.from(message.topic), payload: Buffer.from(message.payload) };
}
