import type { Following } from '../../kafka/follower.js';
import type { KafkaMessage } from '../../kafka/library.js';
import type { DeliveredOutbox } from '../../runtime/io/delivery.js';
import type { OutboxCursor } from '../../storage/contracts.js';
import type { OutputRecord } from '../../storage/output-records.js';
import type { NodeContext } from '../context.js';
import type { Shift } from '../duty.js';
import { sessionMs } from '../membership.js';
import { cursorKey, type SinkCursor } from '../progress.js';
import { readOutboxMessage } from '../tasks/sink-output.js';
import { holdLease } from './lease.js';

const READ_AHEAD_BYTES = 8_000_000;
const WRITE_BYTES = 1_000_000;

/** A sink's outbox topic. It holds a few megabytes from where delivery last read, and goes back for what it let go. */
export class KafkaOutbox implements DeliveredOutbox {
  synced: number;
  cursor: SinkCursor;
  private saved: SinkCursor;
  private readonly chunks: { offset: number; first: number; records: OutputRecord[]; bytes: number }[] = [];
  private buffered = 0;
  /** The positions of the first record that it holds, and of the one after the last. */
  private held = { from: 0, end: 0 };
  private readonly listeners = new Set<() => void>();
  private following: Following;
  private readonly checkLease: () => void;

  constructor(
    private readonly context: NodeContext,
    private readonly sink: number,
    private readonly shift: Shift,
  ) {
    // Kafka counts from the last heartbeat, which came a little before the node stopped.
    this.checkLease = holdLease(shift, sessionMs(context.spec) * 0.75);
    this.cursor = this.saved = context.progress.cursor(sink);
    this.synced = this.cursor.delivered;
    this.following = this.followFromCursor();
    shift.defer(() => this.following.stop());
  }

  get appended(): number {
    return this.synced;
  }

  onSynced(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }

  async read(from: number): Promise<OutputRecord[]> {
    this.checkLease();
    if (from < this.held.from) {
      this.following.stop();
      this.following = this.followFromCursor();
    }
    for (this.makeRoom(from); from >= this.held.end; this.makeRoom(from)) {
      const { end } = this.held;
      await this.shift.until(() => this.held.end > end);
    }
    let bytes = 0;
    return this.chunks.flatMap((chunk) => {
      if (bytes >= WRITE_BYTES || chunk.first + chunk.records.length <= from) return [];
      bytes += chunk.bytes;
      // Delivery must learn whether more follow, however large these are.
      if (chunk === this.chunks.at(-1)) this.following.pause(false);
      return chunk.records.slice(Math.max(0, from - chunk.first));
    });
  }

  advance(cursor: OutboxCursor): void {
    const { chunks } = this;
    let { offset } = this.cursor;
    while (chunks.length > 0 && chunks[0].first + chunks[0].records.length <= cursor.delivered) {
      offset = chunks[0].offset + 1;
      this.buffered -= chunks[0].bytes;
      chunks.shift();
    }
    this.cursor = { ...cursor, offset };
    if (this.buffered < READ_AHEAD_BYTES / 2) this.following.pause(false);
  }

  async saveCursor(): Promise<void> {
    const { cursor } = this;
    if (cursor === this.saved) return;
    this.checkLease();
    await this.context.progress.table.put(cursorKey(this.sink), cursor);
    this.saved = cursor;
  }

  private followFromCursor(): Following {
    const { context, cursor } = this;
    this.chunks.length = this.buffered = 0;
    this.held = { from: cursor.delivered, end: cursor.delivered };
    const from = { topic: context.topics.outbox(this.sink), partition: 0, offset: cursor.offset };
    return context.follower.follow(from, (message) => this.take(message), this.shift.fail);
  }

  /** Delivery reads ahead of the cursor to get past refused records, which may be more than fit in memory. */
  private makeRoom(from: number): void {
    const { chunks } = this;
    while (this.buffered >= READ_AHEAD_BYTES / 2 && chunks[0].first + chunks[0].records.length <= from) {
      this.held.from = chunks[0].first + chunks[0].records.length;
      this.buffered -= chunks[0].bytes;
      chunks.shift();
    }
    if (this.buffered < READ_AHEAD_BYTES / 2) this.following.pause(false);
  }

  private take(message: KafkaMessage): void {
    const { first, records } = readOutboxMessage(message);
    if (first > this.held.end) {
      // Kafka's retention took them while the sink was down.
      const dropped = first - this.held.end;
      this.context.log.warn(
        { dropped },
        "Records were in a sink's outbox for longer than cluster.retention, and are gone",
      );
      this.advance({
        ...this.cursor,
        delivered: first,
        dropped: (this.cursor.dropped ?? 0) + first - this.cursor.delivered,
      });
    }
    const bytes = message.value?.length ?? 0;
    this.chunks.push({ offset: message.offset, first, records, bytes });
    this.held.end = Math.max(this.held.end, first + records.length);
    this.synced = Math.max(this.synced, this.held.end);
    this.buffered += bytes;
    if (this.buffered > READ_AHEAD_BYTES) this.following.pause(true);
    for (const listener of this.listeners) listener();
    this.context.changed.notify();
  }
}
