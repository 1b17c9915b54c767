/** Reads the outbox topic of a sink, or the log of a branch. */

import { counted } from '../../base/quantities.js';
import type { Following } from '../../kafka/follower.js';
import type { KafkaMessage } from '../../kafka/session.js';
import type { Outgoing } from '../../kafka/writers.js';
import type { DeliveredOutbox, PlannedSink } from '../../runtime/index.js';
import type { OutboxCursor } from '../../storage/outbox.js';
import type { OutputRecord } from '../../storage/output-records.js';
import { type Attempt, holdLease } from '../attempt.js';
import { type NodeContext, sessionMs } from '../context.js';
import { reportGap } from '../gaps.js';
import { readOutboxMessage } from '../outputs.js';
import { cursorKey, type SinkCursor } from '../progress.js';

const READ_AHEAD_BYTES = 8_000_000;
const WRITE_BYTES = 1_000_000;
const CHECK_MS = 10_000;

/** It holds a few megabytes from where delivery last read, and goes back for what it let go. */
export class KafkaOutbox implements DeliveredOutbox {
  readable: number;
  cursor: SinkCursor;
  private saved: SinkCursor;
  private readonly chunks: { offset: number; first: number; records: OutputRecord[]; bytes: number }[] = [];
  private buffered = 0;
  /** The positions of the first record that it holds, and of the one after the last. */
  private held = { from: 0, end: 0 };
  private readonly listeners = new Set<() => void>();
  private following: Following;
  /** Of gaps, until they are stored. */
  private readonly reports: Outgoing[] = [];
  private checkedAt = -Infinity;
  private readonly checkLease: () => void;

  constructor(
    private readonly context: NodeContext,
    private readonly sink: Pick<PlannedSink, 'id' | 'name'>,
    private readonly attempt: Attempt,
  ) {
    // Kafka counts from the last heartbeat, which came a little before the node stopped.
    this.checkLease = holdLease(attempt, sessionMs(context.spec) * 0.75);
    this.cursor = this.saved = context.progress.cursor(sink.id);
    this.readable = this.cursor.delivered;
    this.following = this.followFromCursor();
    attempt.defer(() => this.following.stop());
  }

  get appended(): number {
    return this.readable;
  }

  onProgress(listener: () => void): () => void {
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
      await this.attempt.until(() => this.held.end > end);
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
    // They come first, so a crash may repeat a report but cannot lose it.
    for (const report of this.reports.splice(0)) {
      await this.context.writer.send(report).catch((error) => {
        this.attempt.fail(error);
        throw error;
      });
    }
    await this.context.progress.table.put(cursorKey(this.sink.id), cursor);
    this.saved = cursor;
  }

  /** With no output after a gap, no message would show it. Call it now and then. */
  async checkEmptied(): Promise<void> {
    const { follower, progress, topics } = this.context;
    const written = progress.totals[this.sink.id]?.out ?? 0;
    if (this.held.end >= written || performance.now() - this.checkedAt < CHECK_MS) return;
    this.checkedAt = performance.now();
    const { low, high } = await follower.range(topics.outbox(this.sink.id), 0);
    if (low >= high && this.held.end < written) this.passGap(written, low);
  }

  private followFromCursor(): Following {
    const { context, cursor } = this;
    this.chunks.length = this.buffered = 0;
    this.held = { from: cursor.delivered, end: cursor.delivered };
    const from = { topic: context.topics.outbox(this.sink.id), partition: 0, offset: cursor.offset };
    return context.follower.follow(from, (message) => this.take(message), this.attempt.fail);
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

  /** Kafka's retention took the records before `next`, whose message is at `offset` or later. */
  private passGap(next: number, offset: number): void {
    const { context, cursor, sink } = this;
    const dropped = next - cursor.delivered;
    const deleted = { topic: context.topics.outbox(sink.id), partition: 0, first: cursor.offset, last: offset - 1 };
    const held = `${counted(dropped, 'record')} that "${sink.name}" had not delivered`;
    this.reports.push(...reportGap(context, { ...deleted, node: sink.name, held }));
    this.advance({ ...cursor, delivered: next, dropped: (cursor.dropped ?? 0) + dropped });
    this.cursor.offset = offset;
    this.held.end = next;
    this.readable = Math.max(this.readable, next);
  }

  private take(message: KafkaMessage): void {
    const { first, records } = readOutboxMessage(message);
    if (first > this.held.end) this.passGap(first, message.offset);
    const bytes = message.value?.length ?? 0;
    this.chunks.push({ offset: message.offset, first, records, bytes });
    this.held.end = Math.max(this.held.end, first + records.length);
    this.readable = Math.max(this.readable, this.held.end);
    this.buffered += bytes;
    if (this.buffered > READ_AHEAD_BYTES) this.following.pause(true);
    for (const listener of this.listeners) listener();
    this.context.changed.notify();
  }
}
