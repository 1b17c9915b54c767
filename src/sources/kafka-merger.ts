/**
 * Kafka hands a backlog over in long runs of one partition. Taken as they come, the first run would move the watermark
 * and make the others late, so partitions are merged by their messages' timestamps.
 */
import TinyQueue from 'tinyqueue';
import type { Consumer, KafkaMessage, Position } from '../kafka/session.js';

/** A partition that is this far ahead is fetched no further for now. */
const MAX_HELD_BYTES = 2 * 2 ** 20;
/** One that is behind and gives nothing for this long, such as one with no leader, stops holding the others back. */
const PATIENCE_MS = 5000;

export const nameOf = ({ topic, partition }: Position): string => `"${topic}", partition ${partition}`;

export const sizeOf = ({ key, value }: KafkaMessage): number => (key?.length ?? 0) + (value?.length ?? 0) + 32;

interface PartitionQueue {
  place: Position;
  /** Those from `head` on are held. */
  messages: KafkaMessage[];
  head: number;
  bytes: number;
  paused: boolean;
  /** The offset after the last that was fetched. */
  fetched: number;
  /** Where the client last met the end of what is committed. */
  end: number;
  awaitedSince?: number;
}

type Fetcher = Pick<Consumer, 'pause' | 'resume' | 'getWatermarkOffsets'>;

export class Merger {
  private readonly queues = new Map<string, PartitionQueue>();

  constructor(private readonly consumer: Fetcher) {}

  /** The partitions of which it holds nothing. */
  get drained(): Position[] {
    return [...this.queues.values()].filter(({ bytes }) => bytes === 0).map(({ place }) => place);
  }

  has(place: Position): boolean {
    return this.queues.has(nameOf(place));
  }

  open({ topic, partition, offset }: Required<Position>): void {
    const place = { topic, partition };
    this.queues.set(nameOf(place), { place, messages: [], head: 0, bytes: 0, paused: false, fetched: offset, end: -1 });
  }

  add(message: KafkaMessage): void {
    const queue = this.queues.get(nameOf(message)) as PartitionQueue;
    queue.messages.push(message);
    queue.bytes += sizeOf(message);
    queue.fetched = message.offset + 1;
    queue.awaitedSince = undefined;
  }

  ended(place: Required<Position>): void {
    const queue = this.queues.get(nameOf(place)) as PartitionQueue;
    queue.end = place.offset;
    queue.awaitedSince = undefined;
  }

  /** Up to `limit` messages before which no partition has one still to come. Call it between polls only. */
  release(limit: number, now = performance.now()): KafkaMessage[] {
    const queues = [...this.queues.values()];
    const holding = queues.filter(({ bytes }) => bytes > 0);
    if (holding.length === 0) return [];
    // The heap takes its array over, and a queue that it empties must still be resumed below.
    const oldest = new TinyQueue([...holding], (a, b) => a.messages[a.head].timestamp - b.messages[b.head].timestamp);
    const released: KafkaMessage[] = [];
    let waiting = queues.filter((queue) => queue.bytes === 0 && this.awaited(queue, now)).length > 0;
    while (!waiting && released.length < limit && oldest.length > 0) {
      const queue = oldest.pop() as PartitionQueue;
      const message = queue.messages[queue.head++];
      queue.bytes -= sizeOf(message);
      released.push(message);
      if (queue.bytes > 0) oldest.push(queue);
      else waiting = this.awaited(queue, now);
    }
    for (const queue of holding) this.tidy(queue);
    return released;
  }

  private awaited(queue: PartitionQueue, now: number): boolean {
    if (queue.end >= queue.fetched) return false;
    // It is negative until the first fetch.
    const { highOffset } = this.consumer.getWatermarkOffsets(queue.place.topic, queue.place.partition);
    if (highOffset >= 0 && queue.fetched >= highOffset) return false;
    queue.awaitedSince ??= now;
    return now - queue.awaitedSince < PATIENCE_MS;
  }

  private tidy(queue: PartitionQueue): void {
    queue.messages.splice(0, queue.head);
    queue.head = 0;
    const paused = queue.bytes > (queue.paused ? MAX_HELD_BYTES / 2 : MAX_HELD_BYTES);
    if (paused !== queue.paused) this.consumer[paused ? 'pause' : 'resume']([queue.place]);
    queue.paused = paused;
  }
}
