/** Publishing to an MQTT broker in order: the window of unacknowledged messages, and a simple client made of it. */

import { randomBytes } from 'node:crypto';
import { ContraflowError } from '../base/errors.js';
import { sharedInterval } from '../base/waiting.js';
import { type Connection, dial, resolveEndpoint } from './connection.js';
import { FIRST_FAILURE, type Publication, PublishingWire, type Refusal, refusalOf } from './publishing-wire.js';

const LARGEST_WINDOW = 1024;
const PACKET_IDS = 4 * LARGEST_WINDOW;
/** At QoS 0 a ping follows this many bytes, so that answers keep coming over a slow link. */
const BYTES_PER_PING = 8192;
/** A large message is given the time that it takes at this speed, which is that of a GSM call. */
const SLOWEST_BYTES_PER_MS = 1;
/** An acknowledgement is overdue after this long. If later messages have had theirs, it is not coming. */
const OVERDUE_MS = 5000;

type OnAnswer = (refusal?: Refusal) => void;
type Sent = { number: number; onAnswer: OnAnswer };

/**
 * Publishes in order, with no more unacknowledged than the broker allows, and keeps the connection alive. Any answer
 * shows that the link works, so a ping may wait behind the window. A broker reads packets in order, so at QoS 0 the
 * answer to a ping acknowledges the messages before it.
 */
export class PublishWindow {
  readonly qos: 0 | 1;
  readonly size: number;
  inFlight = 0;
  /** How many it has written. */
  sent = 0;
  /** Why the connection is gone. What was in flight gets no answer. */
  loss: Refusal | undefined;
  /** It gave the connection up itself, for want of an acknowledgement. */
  timedOut = false;
  private lastPacketId = 0;
  /** By packet id. A busy Map leaves dead tables in the old generation, and they keep their messages alive. */
  private readonly unanswered = new Array<Sent | undefined>(PACKET_IDS + 1).fill(undefined);
  private latestAnswered = 0;
  /** For each unanswered ping, the messages that it acknowledges. */
  private readonly pings: Sent[][] = [];
  private unpinged: Sent[] = [];
  private unpingedBytes = 0;
  private largestInFlight = 0;
  /** Counted in ticks, so that a pause of this process is not held against the broker. */
  private readonly msSince = { write: 0, answer: 0, acknowledgement: 0 };
  private waiters: (() => void)[] = [];

  constructor(
    private readonly connection: Connection<PublishingWire>,
    /** Lowered to the broker's Maximum QoS. */
    qos: 0 | 1,
    /** For how long no acknowledgement may come before the connection is given up. Left out: for ever. */
    private readonly patienceMs?: () => number,
  ) {
    const { client, wire, connack, closed } = connection;
    const { maximumQoS, receiveMaximum = LARGEST_WINDOW } = connack.properties ?? {};
    this.qos = maximumQoS === 0 ? 0 : qos;
    this.size = this.qos === 0 ? LARGEST_WINDOW : Math.min(receiveMaximum, LARGEST_WINDOW);
    wire.onPuback = (packetId, reason) => this.hear(packetId, reason);
    wire.onPingResponse = () => {
      this.msSince.answer = 0;
      for (const sent of this.pings.shift() ?? []) this.settle(sent);
    };
    // The library sees neither these messages nor their answers.
    client.keepaliveManager?.destroy();
    const keepaliveMs = 1000 * client.keepalive || Number.POSITIVE_INFINITY;
    const tickMs = Math.min(1000, keepaliveMs / 4);
    const stopTicks = sharedInterval(tickMs, () => this.tick(tickMs, keepaliveMs));
    void closed.then((cause) => {
      stopTicks();
      // MQTT 3.1.1 can refuse a message only by hanging up.
      const fault = wire.disconnectReason === undefined ? 'unknown' : refusalOf(wire.disconnectReason).fault;
      this.loss = { fault, cause };
      this.wake();
    });
  }

  get isOverdue(): boolean {
    return this.msSince.acknowledgement > OVERDUE_MS + this.transferMs;
  }

  /** Only with its `qos`, and while `inFlight` is below `size`. Those sent in one turn of the event loop leave in one write. */
  send(message: Publication, onAnswer: OnAnswer): void {
    const { wire, connack } = this.connection;
    do this.lastPacketId = (this.lastPacketId % PACKET_IDS) + 1;
    while (this.unanswered[this.lastPacketId]);
    const cause = wire.publish(message, this.lastPacketId, connack.properties?.maximumPacketSize);
    if (cause) {
      onAnswer({ fault: 'message', cause });
      return;
    }
    const bytes = message.topic.length + message.payload.length;
    const sent = { number: ++this.sent, onAnswer };
    this.inFlight++;
    this.msSince.write = 0;
    this.largestInFlight = Math.max(this.largestInFlight, bytes);
    if (this.qos > 0) this.unanswered[this.lastPacketId] = sent;
    else {
      this.unpinged.push(sent);
      this.unpingedBytes += bytes;
      if (this.unpingedBytes >= BYTES_PER_PING) this.ping();
    }
  }

  /** Resolves after an answer, when the connection is lost, or within a second. */
  progress(): Promise<void> {
    if (this.loss) return Promise.resolve();
    if (this.unpinged.length > 0) this.ping();
    return new Promise((resolve) => this.waiters.push(resolve));
  }

  private get transferMs(): number {
    return this.largestInFlight / SLOWEST_BYTES_PER_MS;
  }

  private ping(): void {
    this.connection.wire.ping();
    this.pings.push(this.unpinged);
    this.unpinged = [];
    this.unpingedBytes = this.msSince.write = 0;
  }

  private tick(tickMs: number, keepaliveMs: number): void {
    const { msSince, connection } = this;
    msSince.write += tickMs;
    msSince.answer = this.pings.length > 0 ? msSince.answer + tickMs : 0;
    msSince.acknowledgement = this.inFlight > 0 ? msSince.acknowledgement + tickMs : 0;
    const skipped = this.latestAnswered > this.sent - this.inFlight;
    const longestMs = this.patienceMs?.() ?? Number.POSITIVE_INFINITY;
    const patienceMs = skipped && this.patienceMs ? Math.min(longestMs, OVERDUE_MS) : longestMs;
    if (msSince.acknowledgement > patienceMs + this.transferMs) {
      this.timedOut = true;
      connection.wire.fail(new Error(`a message was not acknowledged within ${patienceMs / 1000} s`));
    } else if (msSince.answer > keepaliveMs + this.transferMs) {
      connection.wire.fail(new Error(`a ping was not answered within ${keepaliveMs / 1000} s`));
    } else if (msSince.write >= keepaliveMs - tickMs) this.ping();
    this.wake();
  }

  private hear(packetId: number, reason: number): void {
    const sent = this.unanswered[packetId];
    if (!sent) return;
    this.unanswered[packetId] = undefined;
    this.settle(sent, reason < FIRST_FAILURE ? undefined : refusalOf(reason));
  }

  private settle({ number, onAnswer }: Sent, refusal?: Refusal): void {
    this.msSince.answer = this.msSince.acknowledgement = 0;
    this.latestAnswered = Math.max(this.latestAnswered, number);
    if (--this.inFlight === 0) this.largestInFlight = 0;
    onAnswer(refusal);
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

export interface PublisherOptions {
  /** Left out: 1. */
  qos?: 0 | 1;
  username?: string;
  password?: string;
  /** The path of a PEM file. */
  ca?: string;
}

/** It does not reconnect: once the connection is lost or a message is refused, both methods reject. */
export interface Publisher {
  /** Resolves when the window had room for the message. Await it before the next, to keep order and bound memory. */
  publish(topic: string, payload: string | Uint8Array): Promise<void>;
  /** Resolves when every message is acknowledged. It disconnects either way. */
  end(): Promise<void>;
}

export async function connectPublisher(url: string, options: PublisherOptions = {}): Promise<Publisher> {
  const { qos = 1, username, password, ca } = options;
  const endpoint = await resolveEndpoint({ url, username, password, tls: ca ? { ca } : undefined }, 'BAD_REQUEST');
  const connection = await dial(endpoint, {
    clientId: `contraflow${randomBytes(6).toString('hex')}`,
    clean: true,
    keepalive: 60_000,
    wrap: (socket, level) => new PublishingWire(socket, level),
  });
  const window = new PublishWindow(connection, qos);
  let refused: string | undefined;
  const check = (): void => {
    const problem = refused ?? (window.loss && `Lost the connection to ${endpoint.label}: ${window.loss.cause}`);
    if (problem) throw new ContraflowError('UNREACHABLE', problem);
  };
  const drain = async (): Promise<void> => {
    for (; window.inFlight > 0; await window.progress()) check();
    if (refused) check();
  };
  return {
    async publish(topic, payload) {
      for (check(); window.inFlight >= window.size; check()) await window.progress();
      window.send({ topic, payload, qos: window.qos }, (refusal) => {
        refused ??= refusal && `${endpoint.label} refused "${topic}": ${refusal.cause}`;
      });
    },
    end: () => drain().finally(connection.end),
  };
}
