/** Sends a session's queue over one connection, in order, as fast as the client takes it. */
import type { IConnectPacket } from 'mqtt-packet';
import { Condition } from '../base/waiting.js';
import type { ClientLog } from './broker-log.js';
import { hasExpired } from './broker-message.js';
import type { Queues } from './broker-queues.js';
import type { Queued, Session } from './broker-session.js';
import type { PacketWire } from './broker-wire.js';

const PACKET_IDS = 0xffff;
const MAX_IN_FLIGHT = 10_000;
/**
 * Sinks wait for a subscriber that is slow, but not for one that has taken nothing for a while. They are more patient
 * once its queue is long, since it would soon lose messages, and a slow reader frees its socket's buffer in rare steps.
 */
const PATIENCE_SECONDS = 2;
const LONG_PATIENCE_SECONDS = 30;
const LONG_QUEUE_BYTES = 8 << 20;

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
