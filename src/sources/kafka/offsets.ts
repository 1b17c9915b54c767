/** Where a Kafka source is in each partition, and what each message becomes in the journal. */

import { MAX_PAYLOAD_BYTES, SAMPLE_BYTES, tooLarge } from '../../base/limits.js';
import type { KafkaMessage, Position } from '../../kafka/library.js';
import type { RawMessage } from '../../storage/entries.js';
import { sampling } from '../../telemetry/sampling.js';

export class Offsets {
  /** By topic and partition, the next offset to read. A topic that was found missing has no partitions. */
  private readonly topics: Map<string, Record<number, number>>;

  /** A topic that is no longer read keeps its offsets, for when it is read again. */
  constructor(position: string | undefined) {
    this.topics = new Map(position ? JSON.parse(position) : []);
  }

  get position(): string {
    return JSON.stringify([...this.topics]);
  }

  knows(topic: string): boolean {
    return this.topics.has(topic);
  }

  next({ topic, partition }: Position): number | undefined {
    return this.topics.get(topic)?.[partition];
  }

  add(topic: string, offsets: Record<number, number>): void {
    this.topics.set(topic, { ...this.topics.get(topic), ...offsets });
  }

  move({ topic, partition }: Position, next: number): void {
    (this.topics.get(topic) as Record<number, number>)[partition] = next;
  }
}

export const nameOf = ({ topic, partition }: Position): string => `"${topic}", partition ${partition}`;

/** The key takes the place of an MQTT topic, which is where bridges put that, and where profiles look. */
export function rawMessage(message: KafkaMessage): RawMessage {
  const { key, value, offset } = message;
  if (!value) return { topic: key ?? '', payload: '', tombstone: true };
  const traceparent = sampling.open
    ? message.headers?.find((header) => header.traceparent)?.traceparent.toString()
    : undefined;
  if (value.length <= MAX_PAYLOAD_BYTES) return { topic: key ?? '', payload: value, traceparent };
  const fault = tooLarge(`The message at offset ${offset} of ${nameOf(message)},`);
  return { payload: value.subarray(0, SAMPLE_BYTES), fault };
}
