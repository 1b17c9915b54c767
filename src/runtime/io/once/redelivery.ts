/**
 * Tells the MQTT packets that a sender repeats from new ones. A sender repeats its unacknowledged packets first and in
 * order, so a redelivery is a run of packets that matches the end of what was journalled from its session. An id alone
 * proves nothing, because a sender may use it again as soon as it is acknowledged.
 */

import { createHash } from 'node:crypto';
import { crc32 } from 'node:zlib';
import { MAX_REMEMBERED_PACKETS, MAX_REMEMBERED_SENDERS } from '../../../base/limits.js';
import type { Packet, SenderLink } from '../../../connector/define.js';
import type { RawMessage } from '../../../storage/entries.js';
import { NO_NOTE, NoteList, type WriteNote } from './note-list.js';

const PREFIX = 'sender/';
/** Past this many packets in all, each session gives up those that are long acknowledged, but for a few. */
const MANY_PACKETS = 250_000;
const FEW_PACKETS = 64;
const ACKNOWLEDGED_WITHIN_MS = 120_000;
/** Past this many, whole sessions are forgotten. */
const MOST_PACKETS = 4_000_000;
/** How long a run may stop short of the end before it is taken for new messages. */
export const RUN_PAUSE_MS = 3000;
/** A run this large is believed, which bounds what is held. */
const MAX_HELD_BYTES = 4 << 20;
const HELD_OVERHEAD = 256;
/** Packet id u16, then the CRC-32 of topic and payload. */
const PACKET_BYTES = 6;
const PACKET_IDS = 65_535;
/** So many rising ids in a row show a sender that counts them up, and does not take the lowest free one. */
const RISING_IDS = 16;
/** Ids that have risen by more than this may be about to come round again. */
const MOST_RISE = 49_152;
const CONFIRMED = 'confirmed';

/** The MQTT sessions that one source has heard from, in bounded memory. */
export class Senders {
  /** By the prefix of their notes, the least recently heard first. Each has its size when it was last saved. */
  private readonly sessions = new Map<string, { session: SenderSession; packets: number }>();
  private readonly unsaved = new Set<SenderSession>();
  private packets = 0;

  constructor(
    notes: ReadonlyMap<string, Buffer>,
    private readonly write: WriteNote,
  ) {
    for (const [prefix, stored] of storedSessions(notes)) this.file(new SenderSession(prefix, write, stored));
  }

  open(name: string, resumed: boolean, append: LinkHooks['append']): SenderLink {
    // A client id can be very long.
    const prefix = `${PREFIX}${createHash('sha256').update(name).digest('base64url').slice(0, 16)}/`;
    const session = this.sessions.get(prefix)?.session ?? new SenderSession(prefix, this.write);
    session.connectedAt = performance.now();
    if (!resumed) session.clear();
    this.file(session);
    return new RedeliveryFilter(session, { append, changed: () => this.unsaved.add(session), save: () => this.save() });
  }

  /** Call it in the same synchronous run as the appends, so that both reach the disk or neither does. */
  save(): void {
    for (const session of this.unsaved) {
      session.save();
      while (this.canSpareOldestPage(session)) session.packets.dropOldestPage();
      this.file(session);
    }
    this.unsaved.clear();
    if (!this.overfull) return;
    for (const { session } of this.sessions.values()) {
      this.unfile(session.prefix);
      session.clear();
      if (!this.overfull) return;
    }
  }

  private get overfull(): boolean {
    return this.sessions.size > MAX_REMEMBERED_SENDERS || this.packets > MOST_PACKETS;
  }

  private canSpareOldestPage({ packets, connectedAt }: SenderSession): boolean {
    const { leaves, savedAt } = packets.oldestPage;
    if (leaves >= MAX_REMEMBERED_PACKETS) return true;
    if (this.packets <= MANY_PACKETS || leaves < FEW_PACKETS) return false;
    return performance.now() - Math.max(savedAt, connectedAt) > ACKNOWLEDGED_WITHIN_MS;
  }

  private file(session: SenderSession): void {
    this.unfile(session.prefix);
    this.sessions.set(session.prefix, { session, packets: session.packets.length });
    this.packets += session.packets.length;
  }

  private unfile(prefix: string): void {
    this.packets -= this.sessions.get(prefix)?.packets ?? 0;
    this.sessions.delete(prefix);
  }
}

function storedSessions(notes: ReadonlyMap<string, Buffer>): Map<string, StoredSession> {
  const sessions = new Map<string, StoredSession>();
  for (const [key, value] of notes) {
    if (!key.startsWith(PREFIX)) continue;
    const cut = key.lastIndexOf('/') + 1;
    const [prefix, part] = [key.slice(0, cut), key.slice(cut)];
    const session = sessions.get(prefix) ?? { pages: [], confirmed: 0 };
    sessions.set(prefix, session);
    if (part === CONFIRMED) session.confirmed = Number(value.toString());
    else session.pages.push([Number(part), value]);
  }
  return sessions;
}

interface LinkHooks {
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
class RedeliveryFilter implements SenderLink {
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

interface StoredSession {
  pages: [first: number, page: Uint8Array][];
  confirmed: number;
}

/** The last packets that were journalled from one MQTT session, numbered in the order in which they came. */
class SenderSession {
  readonly packets: NoteList;
  /** The sender is known to have the acknowledgements of all packets before this one. */
  confirmed: number;
  /** On the monotonic clock. */
  connectedAt = 0;
  private savedConfirmed: number;

  constructor(
    readonly prefix: string,
    private readonly write: WriteNote,
    stored?: StoredSession,
  ) {
    this.packets = new NoteList(prefix, PACKET_BYTES, write, stored?.pages);
    this.confirmed = this.savedConfirmed = stored?.confirmed ?? 0;
  }

  add(id: number, digest: number): void {
    const at = this.packets.add();
    this.packets.bytes.writeUInt16LE(id, at);
    this.packets.bytes.writeUInt32LE(digest, at + 2);
  }

  isAt(packet: number, id: number, digest: number): boolean {
    const { first, end } = this.packets;
    return packet >= first && packet < end && this.idOf(packet) === id && this.digestOf(packet) === digest;
  }

  /** The newest packet with this id that is not before `from`, or -1. No older one can be unacknowledged. */
  lastWith(id: number, from = 0): number {
    const oldest = Math.max(from, this.packets.first);
    for (let packet = this.packets.end - 1; packet >= oldest; packet--) if (this.idOf(packet) === id) return packet;
    return -1;
  }

  /** Whether the sender's ids have only risen since this packet, so that its id cannot be due again. */
  countsUpFrom(packet: number): boolean {
    const { first, end } = this.packets;
    const from = Math.min(packet, end - RISING_IDS);
    // A sender that starts over, or takes the lowest free id, comes back to 1.
    if (from < first || this.idOf(packet) === 1) return false;
    let rise = 0;
    for (let at = from + 1; at < end && rise <= MOST_RISE; at++) {
      rise += (this.idOf(at) - this.idOf(at - 1) + PACKET_IDS) % PACKET_IDS || PACKET_IDS;
    }
    return rise <= MOST_RISE;
  }

  /** Whether no other packet had this one's topic and payload. */
  isUnique(packet: number): boolean {
    const digest = this.digestOf(packet);
    for (let at = this.packets.first; at < this.packets.end; at++) {
      if (at !== packet && this.digestOf(at) === digest) return false;
    }
    return true;
  }

  save(): void {
    this.packets.save();
    if (this.confirmed === this.savedConfirmed) return;
    this.savedConfirmed = this.confirmed;
    this.write(this.prefix + CONFIRMED, Buffer.from(String(this.confirmed)));
  }

  clear(): void {
    this.packets.clear();
    if (this.savedConfirmed > 0) this.write(this.prefix + CONFIRMED, NO_NOTE);
    this.confirmed = this.savedConfirmed = 0;
  }

  private idOf(packet: number): number {
    const { bytes } = this.packets;
    const at = this.packets.offsetOf(packet);
    return bytes[at] | (bytes[at + 1] << 8);
  }

  private digestOf(packet: number): number {
    return this.packets.bytes.readUInt32LE(this.packets.offsetOf(packet) + 2);
  }
}
