import { ContraflowError, type ErrorCode } from '../errors.js';
import type { Connection } from './connection.js';
import type { Publication, PublishingWire } from './publishing-wire.js';

const LARGEST_WINDOW = 1024;
const PACKET_IDS = 4 * LARGEST_WINDOW;

const FIRST_FAILURE = 0x80;

/** Why no retry of the same message can succeed. Mosquitto uses 149, though MQTT 5 does not allow it in a PUBACK. */
const FINAL_REFUSALS: Record<number, string | undefined> = {
  144: 'the topic is not valid',
  149: 'the payload is too large or not valid',
  153: 'the payload is too large or not valid',
};
const FAILURES: Record<number, string | undefined> = { 135: 'Not authorized', 151: 'Quota exceeded' };

type OnAnswer = (refusal?: string) => void;
type Sent = { topic: string; onAnswer: OnAnswer | undefined };

/**
 * Publishes in order, with no more unacknowledged than the broker allows. After a refusal
 * or a lost connection every call rejects, so a message is never taken for delivered.
 */
export class PublishWindow {
  private readonly size: number;
  private inFlight = 0;
  private lastPacketId = 0;
  /** By packet id. A busy Map leaves dead tables in the old generation, and they keep their messages alive. */
  private readonly unanswered = new Array<Sent | undefined>(PACKET_IDS + 1).fill(undefined);
  private failure: ContraflowError | undefined;
  private waiters: (() => void)[] = [];

  constructor(
    private readonly connection: Connection<PublishingWire>,
    private readonly broker: string,
    private readonly code: ErrorCode,
  ) {
    this.size = Math.min(connection.connack.properties?.receiveMaximum ?? LARGEST_WINDOW, LARGEST_WINDOW);
    connection.wire.onPuback = (packetId, reason) => this.hear(packetId, reason);
    void connection.closed.then((cause) => this.fail(`Lost the connection to ${broker}: ${cause}`));
  }

  get isFull(): boolean {
    return this.inFlight >= this.size && !this.failure;
  }

  /** Resolves once the message is on its way. */
  async publish(message: Publication, onAnswer?: OnAnswer): Promise<void> {
    while (this.isFull) await this.progress();
    this.send(message, onAnswer);
  }

  /**
   * Not while `isFull`. Those sent in one turn of the event loop leave in one write.
   * `onAnswer` hears of its acknowledgement, or of why the broker refuses it for good, which then fails nothing.
   */
  send(message: Publication, onAnswer?: OnAnswer): void {
    if (this.failure) throw this.failure;
    const { topic, qos } = message;
    const { wire, connack } = this.connection;
    do this.lastPacketId = (this.lastPacketId % PACKET_IDS) + 1;
    while (this.unanswered[this.lastPacketId]);
    const written = qos === 0 ? (): void => this.settle(topic, onAnswer) : undefined;
    const refusal = wire.publish(message, this.lastPacketId, connack.properties?.maximumPacketSize, written);
    this.inFlight++;
    if (refusal) this.settle(topic, onAnswer, refusal);
    else if (qos > 0) this.unanswered[this.lastPacketId] = { topic, onAnswer };
  }

  /** Resolves once everything is acknowledged or, at QoS 0, written. */
  async drained(): Promise<void> {
    while (this.inFlight > 0) {
      if (this.failure) throw this.failure;
      await this.progress();
    }
  }

  private hear(packetId: number, reason: number): void {
    const sent = this.unanswered[packetId];
    if (!sent) return;
    this.unanswered[packetId] = undefined;
    if (reason < FIRST_FAILURE || FINAL_REFUSALS[reason])
      this.settle(sent.topic, sent.onAnswer, FINAL_REFUSALS[reason]);
    else this.fail(`${this.broker} refused "${sent.topic}": ${FAILURES[reason] ?? `reason code ${reason}`}`);
  }

  private settle(topic: string, onAnswer: OnAnswer | undefined, cause?: string): void {
    const refusal = cause && `${this.broker} refused "${topic}": ${cause}`;
    if (refusal && !onAnswer) this.fail(refusal);
    else {
      this.inFlight--;
      onAnswer?.(refusal);
      this.wake();
    }
  }

  private progress(): Promise<void> {
    return new Promise((resolve) => this.waiters.push(resolve));
  }

  private fail(message: string): void {
    this.failure ??= new ContraflowError(this.code, message);
    this.wake();
  }

  /** Waits out the turn, so that a run of acknowledgements is answered by one write. */
  private wake(): void {
    if (this.waiters.length === 0) return;
    const woken = this.waiters;
    this.waiters = [];
    setImmediate(() => {
      for (const resume of woken) resume();
    });
  }
}
