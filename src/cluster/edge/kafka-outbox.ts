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

/** A sink's outbox topic, read a little ahead of its delivery. */
export class KafkaOutbox implements DeliveredOutbox {
  synced: number;
  cursor: SinkCursor;
  private saved: SinkCursor;
  private readonly chunks: { offset: number; first: number; records: OutputRecord[]; bytes: number }[] = [];
  private buffered = 0;
  private readonly listeners = new Set<() => void>();
  private readonly following: Following;
  private readonly checkLease: () => void;

  constructor(
    private readonly context: NodeContext,
    private readonly sink: number,
    shift: Shift,
  ) {
    // Kafka counts from the last heartbeat, which came a little before the node stopped.
    this.checkLease = holdLease(shift, sessionMs(context.spec) * 0.75);
    this.cursor = this.saved = context.progress.cursor(sink);
    this.synced = this.cursor.delivered;
    const from = { topic: context.topics.outbox(sink), partition: 0, offset: this.cursor.offset };
    this.following = context.follower.follow(from, (message) => this.take(message), shift.fail);
    shift.defer(this.following.stop);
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
    let bytes = 0;
    return this.chunks.flatMap((chunk) => {
      if (bytes >= WRITE_BYTES) return [];
      bytes += chunk.bytes;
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

  private take(message: KafkaMessage): void {
    const { first, records } = readOutboxMessage(message);
    if (first > this.synced) {
      // Kafka's retention took them while the sink was down.
      const dropped = first - this.synced;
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
    this.synced = first + records.length;
    this.buffered += bytes;
    if (this.buffered > READ_AHEAD_BYTES) this.following.pause(true);
    for (const listener of this.listeners) listener();
  }
}
