/** The two ways in which a cluster writes to Kafka: message by message, and in transactions. */
import { setTimeout as sleep } from 'node:timers/promises';
import type { KafkaConnectionSpec } from '../workflow/spec.js';
import type { Callback, KafkaError, Producer } from './session.js';
import { CALL_MS, producerSession, reached, type Session, WAIT_MS } from './session.js';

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

/** Also how long the open transaction of a node that nobody replaces holds its readers up. */
const TRANSACTION_MS = 20_000;
const AGAIN_MS = 10;

/** Writes under one transactional id. After any rejection the outcome is unknown: make another, and read what is stored. */
export class Transactor {
  private readonly session: Session<Producer>;
  /** Not `Mutex`: a commit must not follow one that failed. */
  private committing: Promise<void> = Promise.resolve();

  /** While `hurried` holds, a slow Kafka is given up on sooner. */
  constructor(
    connection: KafkaConnectionSpec,
    id: string,
    private readonly hurried: () => boolean,
  ) {
    const defaults = { ...PRODUCER_DEFAULTS, 'transaction.timeout.ms': TRANSACTION_MS };
    this.session = producerSession(connection, { defaults, needed: { 'transactional.id': id } }, CALL_MS);
  }

  /** Fences every earlier holder of the id, and settles that holder's open transaction. */
  async fence(): Promise<void> {
    await this.session.reach();
    await this.persist((done) => this.session.client.initTransactions(WAIT_MS, done));
  }

  /** All or nothing, in call order. */
  commit(messages: Iterable<Outgoing>): Promise<void> {
    const { client } = this.session;
    this.committing = this.committing.then(async () => {
      await this.session.call((done) => client.beginTransaction(done));
      for (const message of messages) produce(client, message);
      await this.persist((done) => client.commitTransaction(WAIT_MS, done));
      client.poll();
    });
    return this.committing;
  }

  close(): Promise<void> {
    return this.session.close();
  }

  /** In short calls, so that a slow link holds no thread for long and still gets a large transaction through. */
  private async persist(call: (done: Callback) => void): Promise<void> {
    for (const began = performance.now(); ; await sleep(AGAIN_MS)) {
      try {
        return await this.session.call(call);
      } catch (error) {
        const limitMs = this.hurried() ? CALL_MS : TRANSACTION_MS;
        if (!(error as KafkaError).isRetriable || performance.now() - began > limitMs) throw error;
      }
    }
  }
}
