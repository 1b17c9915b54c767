/** The messages that wait for the embedded broker's subscribers, within one budget for all, and their sending. */
import type { IConnectPacket } from 'mqtt-packet';
import { inMib, MAX_QUEUED_BYTES } from '../../base/limits.js';
import { Condition } from '../../base/waiting.js';
import type { ClientLog } from './gate.js';
import type { PacketWire } from './packets.js';
import { AFTER_TRIM, hasExpired, type Message, ofHeaviestUser, type Queued, type Session } from './session.js';
import type { Change, Place } from './store.js';

const PLACE_OVERHEAD = 128;

export interface Recipient {
  session: Session;
  qos: 0 | 1;
  retain: boolean;
}

export class Queues {
  private bytes = 0;
  /** In how many queues each message is. Its size counts once. */
  private readonly references = new Map<Message, number>();
  private readonly sessions = new Set<Session>();

  constructor(
    private readonly record: (change: Change) => void,
    private readonly log: ClientLog,
  ) {}

  add(message: Message, recipients: Recipient[]): void {
    const places: Place[] = [];
    for (const { session, qos, retain } of recipients) {
      const place = { session: session.id, number: session.next, qos, retain };
      const stored = session.lasting && (qos > 0 || !session.client);
      this.put(session, message, place, stored, false);
      if (stored) places.push(place);
    }
    if (places.length > 0) this.record({ type: 'queue', message, places });
    for (const { session } of recipients) session.client?.wake();
    if (this.bytes > MAX_QUEUED_BYTES) this.makeRoom();
  }

  restore(session: Session, message: Message, place: Place): void {
    this.put(session, message, place, true, true);
  }

  remove(session: Session, number: number): void {
    if (this.take(session, number)) this.record({ type: 'dequeue', session: session.id, number });
  }

  /** For a session that ends, which the store is told as a whole. */
  clear(session: Session): void {
    for (const number of session.queue.keys()) this.take(session, number);
  }

  *snapshot(): Generator<Change> {
    const placesOf = new Map<Message, Place[]>();
    for (const session of this.sessions) {
      for (const [number, { message, qos, retain, stored }] of session.queue) {
        if (!stored) continue;
        const places = placesOf.get(message) ?? [];
        places.push({ session: session.id, number, qos, retain });
        placesOf.set(message, places);
      }
    }
    for (const [message, places] of placesOf) yield { type: 'queue', message, places };
  }

  private put(
    session: Session,
    message: Message,
    { number, qos, retain }: Place,
    stored: boolean,
    sent: boolean,
  ): void {
    const references = this.references.get(message) ?? 0;
    this.references.set(message, references + 1);
    this.bytes += PLACE_OVERHEAD + (references === 0 ? message.size : 0);
    session.put(number, { message, qos, retain, stored, sent });
    this.sessions.add(session);
  }

  /** Says whether the store has it. */
  private take(session: Session, number: number): boolean {
    const queued = session.take(number);
    if (!queued) return false;
    const references = (this.references.get(queued.message) as number) - 1;
    if (references > 0) this.references.set(queued.message, references);
    else this.references.delete(queued.message);
    this.bytes -= PLACE_OVERHEAD + (references === 0 ? queued.message.size : 0);
    if (session.queue.size === 0) this.sessions.delete(session);
    return queued.stored;
  }

  /** Long queues are shortened alike, as a message that they share takes its room until it has left them all. */
  private makeRoom(): void {
    const target = MAX_QUEUED_BYTES * AFTER_TRIM;
    while (this.bytes > target) {
      const sessions = ofHeaviestUser(this.sessions, ({ queuedBytes }) => queuedBytes);
      const kept = AFTER_TRIM * sessions.reduce((most, { queuedBytes }) => Math.max(most, queuedBytes), 0);
      for (const session of sessions.filter(({ queuedBytes }) => queuedBytes > kept)) {
        while (session.queuedBytes > kept) this.remove(session, session.oldest);
        const limit = inMib(MAX_QUEUED_BYTES);
        this.log.warn(
          session.facts,
          `The embedded broker drops the oldest messages for a subscriber that is offline or does not read, since its queues hold more than the limit of ${limit}`,
        );
      }
    }
  }
}

const PACKET_IDS = 0xffff;
const MAX_IN_FLIGHT = 10_000;
/**
 * Sinks wait for a subscriber that is slow, but not for one that has taken nothing for a while. They are more patient
 * once its queue is long, since it would soon lose messages, and a slow reader frees its socket's buffer in rare steps.
 */
const PATIENCE_SECONDS = 2;
const LONG_PATIENCE_SECONDS = 30;
const LONG_QUEUE_BYTES = 8 << 20;

/** Sends a session's queue over one connection, in order, as fast as the client takes it. */
export class QueueSender {
  /** The number of the next message to send. */
  private next: number;
  /** The messages below this number are in the kernel's hands. */
  private writtenUpTo = 0;
  /** The numbers of the messages that await their PUBACK, by packet id. */
  private readonly inFlight = new Map<number, number>();
  private readonly window: number;
  private readonly maxPacketBytes: number;
  private readonly progress = new Condition();
  private idleSeconds = 0;
  private stopped = false;

  constructor(
    private readonly session: Session,
    private readonly wire: PacketWire,
    private readonly queues: Queues,
    private readonly log: ClientLog,
    limits: IConnectPacket['properties'],
  ) {
    this.next = session.oldest;
    this.window = Math.min(limits?.receiveMaximum || MAX_IN_FLIGHT, MAX_IN_FLIGHT);
    this.maxPacketBytes = limits?.maximumPacketSize || Number.POSITIVE_INFINITY;
  }

  send(): void {
    const { session, inFlight } = this;
    for (; this.next < session.next && !this.wire.congested && !this.stopped; this.next++) {
      const queued = session.queue.get(this.next);
      if (!queued) continue;
      // From the number, so that a message has the same id on every connection, also after a restart.
      const packetId = (this.next % PACKET_IDS) + 1;
      if (queued.qos > 0 && (inFlight.size >= this.window || inFlight.has(packetId))) break;
      if (this.publish(queued, packetId) && queued.qos > 0) inFlight.set(packetId, this.next);
      else this.queues.remove(session, this.next);
    }
    if (this.wire.unwrittenBytes === 0) this.writtenUpTo = this.next;
    this.progress.notify();
  }

  acknowledged(packetId: number): void {
    const number = this.inFlight.get(packetId);
    if (number === undefined) return;
    this.inFlight.delete(packetId);
    this.queues.remove(this.session, number);
    this.idleSeconds = 0;
    this.send();
  }

  /** Call it when all that was sent goes to the socket, and what it returns when the kernel has taken that. */
  writing(): () => void {
    const upTo = this.next;
    return () => {
      if (upTo > this.writtenUpTo) [this.writtenUpTo, this.idleSeconds] = [upTo, 0];
      this.send();
    };
  }

  sent(): Promise<void> {
    const { session } = this;
    const target = session.next;
    const patience = session.queuedBytes < LONG_QUEUE_BYTES ? PATIENCE_SECONDS : LONG_PATIENCE_SECONDS;
    return this.progress.until(() => this.writtenUpTo >= target || this.idleSeconds > patience || this.stopped);
  }

  passSecond(): void {
    this.idleSeconds = this.writtenUpTo < this.session.next ? this.idleSeconds + 1 : 0;
    this.progress.notify();
  }

  stop(): void {
    this.stopped = true;
    this.progress.notify();
  }

  /** Says whether it was sent. */
  private publish(queued: Queued, messageId: number): boolean {
    const { message, qos, retain, sent } = queued;
    if (hasExpired(message)) return false;
    const { topic, payload, expiresAt } = message;
    const properties =
      expiresAt === undefined
        ? message.properties
        : { ...message.properties, messageExpiryInterval: Math.max(1, Math.ceil((expiresAt - Date.now()) / 1000)) };
    const dup = sent && qos > 0;
    const bytes = this.wire.encode({ cmd: 'publish', topic, payload, qos, retain, dup, messageId, properties });
    if (bytes.length > this.maxPacketBytes) {
      this.log.warn(
        this.session.facts,
        `A message on "${topic}" is larger than a subscriber's Maximum Packet Size, and does not reach it`,
      );
      return false;
    }
    queued.sent = true;
    this.wire.send(bytes);
    return true;
  }
}
