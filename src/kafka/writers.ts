import type { KafkaConnectionSpec } from '../workflow/spec.js';
import { CALL_MS, producerSession, reached } from './connection.js';
import type { KafkaError, Producer } from './library.js';
import type { Session } from './session.js';

export const MAX_MESSAGE_BYTES = 8_000_000;

/** Carries a record's id. */
export const ID_HEADER = 'contraflow-id';

const POLL_MS = 2;
const DELIVERY_MS = 10_000;

export interface Outgoing {
  topic: string;
  /** Left out: by the key, as Kafka's Java client would choose. */
  partition?: number;
  key?: Buffer | string;
  /** Null deletes the key from a compacted topic. */
  value: Buffer | null;
  headers?: Record<string, string>[];
}

export const PRODUCER_DEFAULTS = {
  'linger.ms': 2,
  'compression.codec': 'lz4',
  'message.max.bytes': MAX_MESSAGE_BYTES,
  'queue.buffering.max.messages': 0,
  partitioner: 'murmur2_random',
};

export function produce(
  producer: Producer,
  { topic, partition, key, value, headers }: Outgoing,
  opaque?: unknown,
): void {
  producer.produce(topic, partition ?? null, value, key, undefined, opaque, headers);
}

interface Waiting {
  resolve(offset: number): void;
  reject(error: Error): void;
}

/** Writes in order and without repeats, outside any transaction. */
export class Writer {
  private unanswered = 0;
  private timer: NodeJS.Timeout | undefined;

  private constructor(private readonly session: Session<Producer>) {}

  static async open(connection: KafkaConnectionSpec): Promise<Writer> {
    const report = (error: KafkaError | null, { offset, opaque }: { offset: number; opaque: Waiting }): void =>
      error ? opaque.reject(error) : opaque.resolve(offset);
    const tuned = {
      defaults: { ...PRODUCER_DEFAULTS, 'message.timeout.ms': DELIVERY_MS },
      needed: { 'enable.idempotence': true },
    };
    return new Writer(await reached(producerSession(connection, { ...tuned, report }, CALL_MS)));
  }

  /** Resolves, with its offset, once every in-sync replica has the message. */
  async send(message: Outgoing): Promise<number> {
    this.unanswered++;
    this.timer ??= setInterval(() => this.poll(), POLL_MS);
    try {
      return await new Promise((resolve, reject) => produce(this.session.client, message, { resolve, reject }));
    } finally {
      this.unanswered--;
    }
  }

  async close(): Promise<void> {
    await this.session.close();
    this.stopPolling();
  }

  private poll(): void {
    try {
      if (this.unanswered > 0) this.session.client.poll();
      else this.stopPolling();
    } catch {
      // It is closed.
      this.stopPolling();
    }
  }

  private stopPolling(): void {
    clearInterval(this.timer);
    this.timer = undefined;
  }
}
