import { NO_NOTE, NoteList, type WriteNote } from './note-list.js';

/** Packet id u16, then the CRC-32 of topic and payload. */
const PACKET_BYTES = 6;
const PACKET_IDS = 65_535;
/** So many rising ids in a row show a sender that counts them up, and does not take the lowest free one. */
const RISING_IDS = 16;
/** Ids that have risen by more than this may be about to come round again. */
const MOST_RISE = 49_152;

export const CONFIRMED = 'confirmed';

export interface StoredSession {
  pages: [first: number, page: Uint8Array][];
  confirmed: number;
}

/** The last packets that were journalled from one MQTT session, numbered in the order in which they came. */
export class SenderSession {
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
