import type { KafkaConnectionSpec } from '../workflow/spec.js';
import { CALL_MS, openProducer } from './connection.js';
import { called, type KafkaError, type Producer } from './library.js';

export const MAX_MESSAGE_BYTES = 8_000_000;

/** Carries a record's id. */
export const ID_HEADER = 'contraflow-id';

const POLL_MS = 2;
const DELIVERY_MS = 10_000;
/** Also how long the open transaction of a node that nobody replaces holds its readers up. */
const TRANSACTION_MS = 20_000;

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

function produce(producer: Producer, { topic, partition, key, value, headers }: Outgoing, opaque?: unknown): void {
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

  private constructor(private readonly producer: Producer) {}

  static async open(connection: KafkaConnectionSpec): Promise<Writer> {
    const report = (error: KafkaError | null, { offset, opaque }: { offset: number; opaque: Waiting }): void =>
      error ? opaque.reject(error) : opaque.resolve(offset);
    const tuned = {
      defaults: { ...PRODUCER_DEFAULTS, 'message.timeout.ms': DELIVERY_MS },
      needed: { 'enable.idempotence': true },
    };
    return new Writer(await openProducer(connection, tuned, { dr_cb: report }));
  }

  /** Resolves, with its offset, once every in-sync replica has the message. */
  async send(message: Outgoing): Promise<number> {
    this.unanswered++;
    this.timer ??= setInterval(() => this.poll(), POLL_MS);
    try {
      return await new Promise((resolve, reject) => produce(this.producer, message, { resolve, reject }));
    } finally {
      this.unanswered--;
    }
  }

  async close(): Promise<void> {
    await called((done) => this.producer.disconnect(1000, done));
    this.stopPolling();
  }

  private poll(): void {
    try {
      if (this.unanswered > 0) this.producer.poll();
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

/** Opening one fences every earlier holder of its id, and settles that holder's open transaction. */
export class Transactor {
  private committing: Promise<unknown> = Promise.resolve();

  private constructor(private readonly producer: Producer) {}

  static async open(connection: KafkaConnectionSpec, id: string): Promise<Transactor> {
    const tuned = {
      defaults: { ...PRODUCER_DEFAULTS, 'transaction.timeout.ms': TRANSACTION_MS },
      needed: { 'transactional.id': id },
    };
    const transactor = new Transactor(await openProducer(connection, tuned));
    try {
      await called((done) => transactor.producer.initTransactions(CALL_MS, done));
      return transactor;
    } catch (error) {
      await transactor.close();
      throw error;
    }
  }

  /** All or nothing, in call order. After a rejection the outcome is unknown: open another, and read what is stored. */
  commit(messages: Iterable<Outgoing>): Promise<void> {
    const { producer } = this;
    const committed = this.committing.then(async () => {
      await called((done) => producer.beginTransaction(done));
      for (const message of messages) produce(producer, message);
      await called((done) => producer.commitTransaction(CALL_MS, done));
      producer.poll();
    });
    this.committing = committed;
    return committed;
  }

  async close(): Promise<void> {
    // The library frees its client under a call that is still running.
    await this.committing.catch(() => {});
    this.committing = Promise.reject(new Error('The producer is closed'));
    this.committing.catch(() => {});
    await called((done) => this.producer.disconnect(0, done));
  }
}
