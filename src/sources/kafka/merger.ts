/**
 * Kafka hands a backlog over in long runs of one partition. Taken as they come, the first run would move the watermark
 * and make the others late, so partitions are merged by their messages' timestamps.
 */
import TinyQueue from 'tinyqueue';
import type { Consumer, KafkaMessage, Position } from '../../kafka/library.js';
import { nameOf } from './offsets.js';

/** A partition that is this far ahead is fetched no further for now. */
const MAX_HELD_BYTES = 2 * 2 ** 20;
/** One that is behind and gives nothing for this long, such as one with no leader, stops holding the others back. */
const PATIENCE_MS = 5000;

export const sizeOf = ({ key, value }: KafkaMessage): number => (key?.length ?? 0) + (value?.length ?? 0) + 32;

interface Lane {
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
  private readonly lanes = new Map<string, Lane>();

  constructor(private readonly consumer: Fetcher) {}

  /** The partitions of which it holds nothing. */
  get drained(): Position[] {
    return [...this.lanes.values()].filter(({ bytes }) => bytes === 0).map(({ place }) => place);
  }

  has(place: Position): boolean {
    return this.lanes.has(nameOf(place));
  }

  open({ topic, partition, offset }: Required<Position>): void {
    const place = { topic, partition };
    this.lanes.set(nameOf(place), { place, messages: [], head: 0, bytes: 0, paused: false, fetched: offset, end: -1 });
  }

  add(message: KafkaMessage): void {
    const lane = this.lanes.get(nameOf(message)) as Lane;
    lane.messages.push(message);
    lane.bytes += sizeOf(message);
    lane.fetched = message.offset + 1;
    lane.awaitedSince = undefined;
  }

  ended(place: Required<Position>): void {
    const lane = this.lanes.get(nameOf(place)) as Lane;
    lane.end = place.offset;
    lane.awaitedSince = undefined;
  }

  /** Up to `limit` messages before which no partition has one still to come. Call it between polls only. */
  release(limit: number, now = performance.now()): KafkaMessage[] {
    const lanes = [...this.lanes.values()];
    const holding = lanes.filter(({ bytes }) => bytes > 0);
    if (holding.length === 0) return [];
    // The queue takes its array over, and a lane that it empties must still be resumed below.
    const oldest = new TinyQueue([...holding], (a, b) => a.messages[a.head].timestamp - b.messages[b.head].timestamp);
    const released: KafkaMessage[] = [];
    let waiting = lanes.filter((lane) => lane.bytes === 0 && this.awaited(lane, now)).length > 0;
    while (!waiting && released.length < limit && oldest.length > 0) {
      const lane = oldest.pop() as Lane;
      const message = lane.messages[lane.head++];
      lane.bytes -= sizeOf(message);
      released.push(message);
      if (lane.bytes > 0) oldest.push(lane);
      else waiting = this.awaited(lane, now);
    }
    for (const lane of holding) this.tidy(lane);
    return released;
  }

  private awaited(lane: Lane, now: number): boolean {
    if (lane.end >= lane.fetched) return false;
    // It is negative until the first fetch.
    const { highOffset } = this.consumer.getWatermarkOffsets(lane.place.topic, lane.place.partition);
    if (highOffset >= 0 && lane.fetched >= highOffset) return false;
    lane.awaitedSince ??= now;
    return now - lane.awaitedSince < PATIENCE_MS;
  }

  private tidy(lane: Lane): void {
    lane.messages.splice(0, lane.head);
    lane.head = 0;
    const paused = lane.bytes > (lane.paused ? MAX_HELD_BYTES / 2 : MAX_HELD_BYTES);
    if (paused !== lane.paused) this.consumer[paused ? 'pause' : 'resume']([lane.place]);
    lane.paused = paused;
  }
}
