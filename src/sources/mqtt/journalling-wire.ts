/** No PUBACK leaves before its message is on disk. MQTT.js sees every frame but PUBLISH, so it never sends one. */

import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../base/errors.js';
import { SAMPLE_BYTES } from '../../base/limits.js';
import type { Inlet, SenderLink } from '../../connector/define.js';
import type { ProtocolLevel } from '../../mqtt/connection.js';
import {
  CONNACK,
  DUPLICATE,
  FrameSlicer,
  isStandIn,
  oversized,
  PacketSizeLimiter,
  PINGRESP,
  pubacks,
  RETAIN,
  SUBACK,
  UNSUBACK,
  VariableInteger,
} from '../../mqtt/frames.js';
import { hurry, SenderWindow } from '../../mqtt/sender-window.js';
import { Wire } from '../../mqtt/wire.js';

/** Withheld acknowledgements do not slow QoS 0, so reading stops while this much waits for the disk. */
const MAX_UNSTORED_BYTES = 16 << 20;
/** What a waiting batch costs beside its bytes, so that a trickle of tiny ones is bounded too. */
const BATCH_OVERHEAD = 512;
/** After this much at once, the socket's buffer may have been holding the sender back. */
const LARGE_READ = 60 << 10;
/** How long nothing must come for the broker's queue to count as empty, and how long that is waited for. */
const QUIET_MS = 100;
const CATCH_UP_MS = 2000;

type Matcher = (topic: string) => unknown;

/** The source's side of a connection. */
export interface Session {
  /** The broker has accepted the connection. */
  begin(resumed: boolean): SenderLink;
  /** For a topic that the source does not list: its fault, or `false` if its messages are only to be acknowledged. */
  vet(topic: Buffer, resumed: boolean): string | false | undefined;
}

export class JournallingWire extends Wire {
  /** Set before subscribing anew, to the topics whose retained messages the session has had. */
  skipRetained: Matcher | undefined;
  /** How many messages have come, and whether any had RETAIN set. */
  received = 0;
  sawRetained = false;
  /** Resolves when all that was taken is acknowledged, or never will be. */
  settled: Promise<void> = Promise.resolve();
  private readonly limiter: PacketSizeLimiter;
  private readonly window: SenderWindow;
  private link: SenderLink | undefined;
  private copies: CopyFilter | undefined;
  private taking = true;
  private resumedSession = false;
  private taken = 0;
  private takenBytes = 0;
  private packetIds: number[] = [];
  private unstoredBytes = 0;
  private lastRead = 0;
  private bytesInTurn = 0;
  /** What is read next has gathered during a rest. */
  private rested = false;
  private lastPacketId = 0;
  private unansweredPings = 0;
  private pingedAt = 0;
  /** The last packet, if the only unanswered ping followed its acknowledgement. */
  private acknowledgedBeforePing = 0;

  constructor(
    socket: Duplex,
    level: ProtocolLevel,
    private readonly inlet: Inlet,
    private readonly session: Session,
  ) {
    super(socket);
    this.window = new SenderWindow(() => hurry(inlet), level);
    const slicer = new FrameSlicer(level, {
      publish: (topic, payload, packetId, flags, traceparent) =>
        this.takeMessage(topic, payload, packetId, flags, traceparent),
      control: (frame) => {
        this.noteControl(frame);
        this.push(frame);
      },
    });
    this.limiter = new PacketSizeLimiter(level, (bytes) => slicer.feed(bytes));
    this.once('close', () => this.link?.close());
  }

  /** Resolves once the broker seems to have nothing queued, or after a while if messages keep coming. */
  async caughtUp(): Promise<void> {
    for (let waited = 0; waited < CATCH_UP_MS && !this.destroyed; waited += QUIET_MS) {
      const [before, idle] = [this.received, this.unstoredBytes === 0 && !this.resting];
      // The broker may hold more back until it has its acknowledgements.
      if (this.unstoredBytes > 0) hurry(this.inlet);
      await sleep(QUIET_MS);
      if (idle && this.received === before) return;
    }
  }

  /** Call it before asking for new filters and the end of old ones, where both match some topics. */
  expectCopies(matches: Matcher, unsubscribes: number): void {
    this.copies = new CopyFilter(matches, unsubscribes);
  }

  /** A broker that answers a ping has read the acknowledgements before it. */
  pinged(): void {
    const alone = this.unansweredPings++ === 0;
    if (alone) this.pingedAt = performance.now();
    this.acknowledgedBeforePing = alone && this.unstoredBytes === 0 ? this.lastPacketId : 0;
  }

  /** A ping has waited this long for its answer, and nothing else has come meanwhile. */
  unansweredFor(milliseconds: number): boolean {
    return (
      this.unansweredPings > 0 && performance.now() - this.pingedAt >= milliseconds && !this.busyWithin(milliseconds)
    );
  }

  /** Later messages are left unacknowledged, for the broker to send again. */
  stopTaking(): void {
    this.taking = false;
  }

  /** Whether an answer to a ping may be stuck behind messages that we have not read. */
  busyWithin(milliseconds: number): boolean {
    return this.resting || this.unstoredBytes > MAX_UNSTORED_BYTES || performance.now() - this.lastRead < milliseconds;
  }

  protected override receive(chunk: Buffer): void {
    try {
      this.limiter.feed(chunk);
    } catch (error) {
      this.fail(new Error(messageOf(error)));
    }
    if (this.taken > 0) this.acknowledgeWhenStored();
    // TLS hands one read over in several chunks, so the turn's are judged together.
    if (this.bytesInTurn === 0) setImmediate(() => this.pace());
    this.bytesInTurn += chunk.length;
  }

  private noteControl(frame: Buffer): void {
    const type = frame[0] >> 4;
    if (type === CONNACK) {
      const length = new VariableInteger();
      length.read(frame, 1, frame.length);
      this.resumedSession = (frame[length.end] & 1) === 1;
      if (frame[length.end + 1] === 0) this.link = this.session.begin(this.resumedSession);
    } else if (type === PINGRESP) {
      this.unansweredPings--;
      if (this.acknowledgedBeforePing !== 0) this.link?.confirm(this.acknowledgedBeforePing);
    } else if (type === SUBACK) this.copies?.subscribed();
    else if (type === UNSUBACK && this.copies?.unsubscribed()) this.copies = undefined;
  }

  private takeMessage(topic: Buffer, payload: Buffer, packetId: number, flags: number, traceparent?: string): void {
    if (!this.taking) return;
    if (!this.link) throw new Error('the broker sent a PUBLISH before it accepted the connection');
    const retained = (flags & RETAIN) !== 0;
    const duplicate = (flags & DUPLICATE) !== 0;
    const fault = this.session.vet(topic, this.resumedSession);
    // One marked as a duplicate was sent before this subscription, so the link judges it.
    const had =
      (retained && !duplicate && this.skipRetained?.(topic.toString())) || this.copies?.isCopy(topic, payload);
    const message =
      had || fault === false
        ? undefined
        : (oversized(topic, payload) ?? { topic, payload, retained, fault, traceparent });
    this.sawRetained ||= retained;
    this.received++;
    this.taken++;
    this.takenBytes += topic.length + payload.length;
    if (packetId === 0) {
      if (message) this.inlet.append(message);
      return;
    }
    // A stand-in's mark differs from one process to the next.
    const content = isStandIn(payload) ? payload.subarray(-SAMPLE_BYTES) : payload;
    this.link.receive({ id: packetId, duplicate, topic, payload: content }, message);
    this.lastPacketId = packetId;
    this.acknowledgedBeforePing = 0;
    this.packetIds.push(packetId);
  }

  private acknowledgeWhenStored(): void {
    const { packetIds } = this;
    const bytes = this.takenBytes + BATCH_OVERHEAD;
    this.packetIds = [];
    this.taken = this.takenBytes = 0;
    this.account(bytes);
    const patienceMs = packetIds.length > 0 ? this.window.received(packetIds.length, this.rested) : Infinity;
    this.settled = this.inlet.stored(patienceMs).then(
      () => {
        this.account(-bytes);
        this.window.acknowledged(packetIds.length);
        if (packetIds.length > 0 && this.writable) this.acknowledge(packetIds);
      },
      (error) => this.fail(new Error(`cannot store messages: ${messageOf(error)}`)),
    );
  }

  /** One sync answers several reads, and their acknowledgements leave in one write. */
  private acknowledge(packetIds: number[]): void {
    if (!this.writableCorked) {
      this.cork();
      process.nextTick(() => this.uncork());
    }
    this.write(pubacks(packetIds));
  }

  private account(bytes: number): void {
    this.unstoredBytes += bytes;
    this.brake('journal', this.unstoredBytes > MAX_UNSTORED_BYTES);
  }

  /** Under load, waking for each message costs more than handling it, so let them gather in the socket. */
  private pace(): void {
    const now = performance.now();
    const { latency } = this.inlet;
    const busy = now - this.lastRead < 2 * latency && this.bytesInTurn < LARGE_READ;
    this.lastRead = now;
    // No window holds QoS 0 back.
    const restMs = this.lastPacketId === 0 ? latency : this.window.restMs(latency);
    this.rested = busy && restMs > 0 && this.rest(restMs);
    this.bytesInTurn = 0;
  }
}

/**
 * While a session holds a new filter and an old one that it overlaps, the broker may send a message once for each. That
 * lasts from the first SUBACK to the last UNSUBACK, and the copies come one after the other.
 */
class CopyFilter {
  private overlapping = false;
  private previous: { topic: Buffer; payload: Buffer } | undefined;

  constructor(
    private readonly matchesOld: (topic: string) => unknown,
    private unsubscribes: number,
  ) {}

  subscribed(): void {
    this.overlapping = true;
  }

  /** Says whether that was the last of the old filters. */
  unsubscribed(): boolean {
    return --this.unsubscribes === 0;
  }

  isCopy(topic: Buffer, payload: Buffer): boolean {
    if (!this.overlapping) return false;
    const copy = this.previous?.topic.equals(topic) === true && this.previous.payload.equals(payload);
    const mayBeCopied = !copy && this.matchesOld(topic.toString());
    this.previous = mayBeCopied ? { topic: Buffer.from(topic), payload: Buffer.from(payload) } : undefined;
    return copy;
  }
}
