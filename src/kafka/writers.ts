/** The two ways in which a cluster writes to Kafka: message by message, and in transactions. */
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { KafkaConnectionSpec } from '../workflow/spec.js';
import { KnownPartitions } from './known-partitions.js';
import type { Callback, KafkaError, Producer } from './session.js';
import { CALL_MS, producerSession, reached, type Session, TIMED_OUT, WAIT_MS } from './session.js';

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

/**
 * For a message that the client reports as stored, but with no offset. It only infers that from the success of a later
 * batch, which proves nothing outside the `KnownPartitions`.
 */
export const UNCONFIRMED = 'the broker stored a later message without confirming this one';

interface Answer {
  resolve(offset: number): void;
  reject(error: Error): void;
}

interface Waiting extends Answer {
  message: Outgoing;
}

/** Writes in order and without repeats, outside any transaction. */
export class Writer {
  private unanswered = 0;
  private timer: NodeJS.Timeout | undefined;
  private readonly known = new KnownPartitions<string>();
  /** What waits for the first message to a partition that is not known. */
  private readonly held = new Map<string, Waiting[]>();

  private constructor(private readonly session: Session<Producer>) {}

  static async open(connection: KafkaConnectionSpec): Promise<Writer> {
    const report = (error: KafkaError | null, { offset, opaque }: { offset: number; opaque: Answer }): void =>
      error ? opaque.reject(error) : opaque.resolve(offset);
    const tuned = {
      defaults: { ...PRODUCER_DEFAULTS, 'message.timeout.ms': DELIVERY_MS },
      needed: { 'enable.idempotence': true, 'delivery.report.only.error': false },
    };
    return new Writer(await reached(producerSession(connection, { ...tuned, report }, CALL_MS)));
  }

  /** Resolves, with its offset, once every in-sync replica has the message. */
  send(message: Outgoing): Promise<number> {
    const place = `${message.topic} ${message.partition}`;
    return new Promise((resolve, reject) => {
      const stored = (offset: number): void => {
        this.known.add(place);
        resolve(offset);
      };
      const held = this.held.get(place);
      if (held) held.push({ message, resolve: stored, reject });
      else if (this.known.has(place)) this.hand({ message, resolve: stored, reject });
      else this.handFirst(place, { message, resolve: stored, reject });
    });
  }

  async close(): Promise<void> {
    await this.session.close();
    this.stopPolling();
  }

  /** Those that are held behind it fail with it, or in an outage each would wait out a time limit of its own. */
  private handFirst(place: string, first: Waiting): void {
    const held: Waiting[] = [];
    this.held.set(place, held);
    this.hand({
      message: first.message,
      resolve: (offset) => {
        this.held.delete(place);
        first.resolve(offset);
        for (const next of held) this.hand(next);
      },
      reject: (error) => {
        this.held.delete(place);
        for (const { reject } of [first, ...held]) reject(error);
      },
    });
  }

  private hand({ message, resolve, reject }: Waiting): void {
    this.unanswered++;
    this.timer ??= setInterval(() => this.poll(), POLL_MS);
    new Promise<number>((resolve, reject) => produce(this.session.client, message, { resolve, reject }))
      .finally(() => this.unanswered--)
      .then(resolve, reject);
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
  private unanswered = 0;
  private unconfirmed = false;
  private closed = false;

  /** While `hurried` holds, a slow Kafka is given up on sooner. */
  constructor(
    connection: KafkaConnectionSpec,
    id: string,
    private readonly hurried: () => boolean,
  ) {
    const defaults = { ...PRODUCER_DEFAULTS, 'transaction.timeout.ms': TRANSACTION_MS };
    const needed = { 'transactional.id': id, 'delivery.report.only.error': false };
    const report = (error: KafkaError | null, { offset }: { offset: number }): void => {
      this.unanswered--;
      if (!error && offset < 0) this.unconfirmed = true;
    };
    this.session = producerSession(connection, { defaults, needed, report }, CALL_MS);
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
      for (const message of messages) {
        produce(client, message);
        this.unanswered++;
      }
      await this.persist((done) => client.flush(WAIT_MS, done));
      // The reports are queued by now, and reach this thread a hundred at a time.
      while (this.unanswered > 0 && !this.closed) await nextTurn();
      if (this.unconfirmed) throw new Error(`The transaction was given up: ${UNCONFIRMED}`);
      await this.persist((done) => client.commitTransaction(WAIT_MS, done));
    });
    return this.committing;
  }

  close(): Promise<void> {
    this.closed = true;
    return this.session.close();
  }

  /** In short calls, so that a slow link holds no thread for long and still gets a large transaction through. */
  private async persist(call: (done: Callback) => void): Promise<void> {
    for (const began = performance.now(); ; await sleep(AGAIN_MS)) {
      try {
        return await this.session.call(call);
      } catch (error) {
        const limitMs = this.hurried() ? CALL_MS : TRANSACTION_MS;
        const { isRetriable, code } = error as KafkaError;
        if (!(isRetriable || code === TIMED_OUT) || performance.now() - began > limitMs) throw error;
      }
    }
  }
}
