/** No PUBACK leaves before its message is on disk. MQTT.js sees every frame but PUBLISH, so it never sends one. */

import type { Duplex } from 'node:stream';
import { messageOf } from '../../errors.js';
import { oversized, PacketClipper } from '../../mqtt/clipper.js';
import type { ProtocolLevel } from '../../mqtt/connection.js';
import { CONNACK, DUPLICATE, FrameSlicer, pubacks, RETAIN } from '../../mqtt/frames.js';
import { SenderWindow } from '../../mqtt/sender-window.js';
import { Wire } from '../../mqtt/wire.js';
import type { Inlet } from '../../runtime/connectors.js';

/** Withheld acknowledgements do not slow QoS 0, so reading stops while this much waits for the disk. */
const MAX_UNSTORED_BYTES = 16 << 20;
/** What a waiting batch costs beside its bytes, so that a trickle of tiny ones is bounded too. */
const BATCH_OVERHEAD = 512;
/** After this much at once, the socket's buffer may have been holding the sender back. */
const LARGE_READ = 60 << 10;

export class JournallingWire extends Wire {
  /** Set before subscribing anew to a session that has had its retained messages. */
  skipRetained = false;
  /** Resolves when all that was taken is acknowledged, or never will be. */
  settled: Promise<void> = Promise.resolve();
  private readonly clipper: PacketClipper;
  private readonly window = new SenderWindow();
  private taking = true;
  private resumedSession = false;
  private taken = 0;
  private takenBytes = 0;
  private packetIds: number[] = [];
  private unstoredBytes = 0;
  private lastRead = 0;
  private bytesInTurn = 0;
  /** What is read next has gathered during a rest, and need not wait for a fuller batch. */
  private rested = false;

  /** `vet` names the fault of a topic that only a subscription left over in a resumed session can have brought. */
  constructor(
    socket: Duplex,
    level: ProtocolLevel,
    private readonly inlet: Inlet,
    private readonly vet: (topic: string) => string | undefined,
  ) {
    super(socket);
    const slicer = new FrameSlicer(level, {
      publish: (topic, payload, packetId, flags, traceparent) =>
        this.takeMessage(topic, payload, packetId, flags, traceparent),
      control: (frame) => {
        if (frame[0] >> 4 === CONNACK) this.resumedSession = (frame[2] & 1) === 1;
        this.push(frame);
      },
    });
    this.clipper = new PacketClipper(level, (bytes) => slicer.feed(bytes));
  }

  /** Later messages are left unacknowledged, for the broker to send again. */
  stopTaking(): void {
    this.taking = false;
  }

  /** Whether an answer to a ping may be stuck behind messages that we have not read. */
  busyWithin(milliseconds: number): boolean {
    return this.unstoredBytes > MAX_UNSTORED_BYTES || performance.now() - this.lastRead < milliseconds;
  }

  protected override receive(chunk: Buffer): void {
    try {
      this.clipper.feed(chunk);
    } catch (error) {
      this.fail(new Error(messageOf(error)));
    }
    if (this.taken > 0) this.acknowledgeWhenStored();
    // TLS hands one read over in several chunks, so the turn's are judged together.
    if (this.bytesInTurn === 0) setImmediate(() => this.pace());
    this.bytesInTurn += chunk.length;
  }

  private takeMessage(topic: Buffer, payload: Buffer, packetId: number, flags: number, traceparent?: string): void {
    if (!this.taking) return;
    const retained = (flags & RETAIN) !== 0;
    // One marked as a duplicate was never acknowledged, so it may not be in the journal.
    if (!(retained && this.skipRetained && (flags & DUPLICATE) === 0)) {
      const fault = this.resumedSession ? this.vet(topic.toString()) : undefined;
      this.inlet.append(oversized(topic, payload) ?? { topic, payload, retained, fault, traceparent });
    }
    this.taken++;
    this.takenBytes += topic.length + payload.length;
    if (packetId === 0) return;
    this.packetIds.push(packetId);
    this.window.received();
  }

  private acknowledgeWhenStored(): void {
    const { packetIds } = this;
    const bytes = this.takenBytes + BATCH_OVERHEAD;
    this.packetIds = [];
    this.taken = this.takenBytes = 0;
    this.account(bytes);
    this.settled = this.inlet.stored(this.rested || this.window.exhausted).then(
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
    const { syncInterval } = this.inlet;
    const busy = now - this.lastRead < 2 * syncInterval;
    this.lastRead = now;
    this.rested = busy && this.bytesInTurn < LARGE_READ && this.window.hasRoom && this.rest(syncInterval);
    this.bytesInTurn = 0;
  }
}
