/** The Kafka sink. It delivers at least once and in order, and finds the record at fault when Kafka refuses a batch. */

import { ContraflowError, messageOf } from '../base/errors.js';
import type { ConnectorContext, Receipt } from '../connector/define.js';
import { type BytesWriter, defineSink } from '../connector/define.js';
import { KnownPartitions } from '../kafka/known-partitions.js';
import type { KafkaError, Producer } from '../kafka/session.js';
import { connectionOf, missingTopic, producerSession, type Session } from '../kafka/session.js';
import { checkKafkaConnector, KAFKA_DOCS, KAFKA_TRAITS, kafkaConnection } from '../kafka/settings.js';
import { ID_HEADER, PRODUCER_DEFAULTS, UNCONFIRMED } from '../kafka/writers.js';
import type { OutputRecord } from '../storage/output-records.js';
import { payloadFormat, sinkKeys } from '../workflow/schema/nodes.js';
import { mapping, text } from '../workflow/schema/values.js';
import { topicName } from '../workflow/schema/workflow.js';
import type { CommonSinkSpec, KafkaConnectionSpec, PayloadFormat } from '../workflow/spec.js';

/** With no `brokers`, it is on the cluster's Kafka. */
export interface KafkaSinkSpec extends CommonSinkSpec, Partial<KafkaConnectionSpec> {
  topic: string;
  /** The field whose value is the message's key. Left out: it has none. */
  key?: string;
  format: PayloadFormat;
}

export const kafkaSink = defineSink({
  description: 'Writes each record to a Kafka topic.',
  settings: mapping(
    {
      ...sinkKeys('kafka'),
      topic: topicName,
      key: text('the name of a field').optional(),
      format: payloadFormat,
      ...kafkaConnection,
    },
    (given, refuse) => {
      if (given.settings && !given.brokers) {
        refuse('needs brokers beside it', "A sink on the cluster's Kafka takes the cluster's settings.", ['settings']);
      }
    },
  ),
  docs: {
    ...KAFKA_DOCS,
    topic: 'The topic to write, which must exist.',
    key: "The field whose value is the message's key.",
  },
  ...KAFKA_TRAITS,
  route: { setting: 'key', holds: 'field' },
  payloadFormat: 'format',
  check: checkKafkaConnector,
  open: (spec, context) => new KafkaSink(spec, context),
});

/** By its words, because the library drops the code of a delivery's error. */
const TOO_LARGE = /message size too large|larger than configured server segment/i;
const INVALID = /failed to validate record/i;
const QUIET_MS = 3000;
/** librdkafka's own `batch.size`. */
const BATCH_BYTES = 1_000_000;
/** After a refusal another is likely, so this many records must pass singly before batches are used again. */
const SINGLY_AFTER_REFUSAL = 100;
/** So many are handed to the client at a time when they go singly. */
const SLICE = 32;

class KafkaSink implements BytesWriter {
  private readonly connection: KafkaConnectionSpec;
  private sender: Sender | undefined;
  /** It shrinks until the topic takes a full batch. */
  private batchBytes: number;
  private singlyFor = 0;
  private partitions = 0;
  private closed = false;
  private interrupt: (error: Error) => void = () => {};

  constructor(
    private readonly spec: KafkaSinkSpec,
    context: ConnectorContext,
  ) {
    this.connection = connectionOf(spec, context.kafka);
    this.batchBytes = Number(this.connection.settings?.['batch.size'] ?? BATCH_BYTES);
  }

  start(): Promise<undefined> {
    return this.untilClosed(async () => {
      const { session } = await this.senderFor(this.batchBytes);
      this.partitions = (await session.partitions(this.spec.topic)).length;
      if (this.partitions === 0) throw new Error(missingTopic(this.spec.topic));
    });
  }

  writeBytes(records: OutputRecord[], receipt: Receipt): Promise<undefined> {
    const watch = setInterval(() => {
      if (performance.now() - (this.sender?.answeredAt ?? 0) < QUIET_MS) return;
      receipt.waiting(`Kafka at ${this.connection.brokers.join(', ')} takes no records for "${this.spec.topic}"`);
    }, QUIET_MS / 3);
    return this.untilClosed(async () => {
      for (let left = records; left.length > 0 && !receipt.halted; ) {
        if (this.singlyFor <= 0) left = await this.sendInBatches(left);
        else {
          await this.sendSingly(left.slice(0, SLICE), receipt);
          left = left.slice(SLICE);
          await receipt.settled(left.length > 0 ? records.indexOf(left[0]) : records.length);
        }
      }
    }).finally(() => clearInterval(watch));
  }

  async close(): Promise<void> {
    this.closed = true;
    this.interrupt(new Error('The sink was closed'));
    await this.sender?.close();
  }

  /** Gives those that failed or were not sent, and chooses how they are sent next. */
  private async sendInBatches(records: OutputRecord[]): Promise<OutputRecord[]> {
    const errors = await (await this.senderFor(this.batchBytes)).sendSome(records, this.partitions);
    const failed = records.filter((_, at) => errors[at]);
    const left = failed.concat(records.slice(errors.length));
    if (failed.length === 0) return left;
    const smaller = Math.floor(this.batchBytes / 4);
    const tooLarge = errors.some((error) => error && TOO_LARGE.test(error.message));
    if (tooLarge && failed.length > 1 && failed.every(({ id, payload }) => id.length + payload.length < smaller)) {
      this.batchBytes = smaller;
    } else this.singlyFor = failed.length;
    return left;
  }

  private async sendSingly(records: OutputRecord[], receipt: Receipt): Promise<void> {
    const sender = await this.senderFor('singly');
    const errors: Outcome[] = [];
    while (errors.length < records.length) {
      errors.push(...(await sender.sendSome(records.slice(errors.length), this.partitions)));
      const failure = errors.find((error) => error && !TOO_LARGE.test(error.message) && !INVALID.test(error.message));
      if (failure) throw new Error(`Kafka takes no records for "${this.spec.topic}": ${failure.message}`);
    }
    for (const [at, error] of errors.entries()) {
      if (error) receipt.reject(records[at], `Kafka refuses it for "${this.spec.topic}": ${error.message}`);
    }
    this.singlyFor = errors.some(Boolean) ? SINGLY_AFTER_REFUSAL : this.singlyFor - records.length;
  }

  private async senderFor(batch: Sender['batch']): Promise<Sender> {
    if (this.sender?.batch !== batch) {
      if (this.sender) await this.sender.close();
      if (!this.closed) this.sender = new Sender(this.connection, this.spec.topic, batch);
    }
    await this.sender?.session.connect();
    if (this.closed || !this.sender) throw new Error('The sink was closed');
    return this.sender;
  }

  private async untilClosed(work: () => Promise<void>): Promise<undefined> {
    try {
      await new Promise<void>((resolve, reject) => {
        this.interrupt = reject;
        work().then(resolve, reject);
      });
    } catch (cause) {
      throw new ContraflowError('SINK_FAILED', messageOf(cause), { cause });
    }
  }
}

const POLL_MS = 2;
/** How long a producer that a refusal has stopped may take to answer for its other records. */
const LAST_ANSWER_MS = 3000;

/** With no time limit a message outlasts an outage in its place, and is not repeated. */
const NEEDED = { 'enable.idempotence': true, 'message.timeout.ms': 0, 'delivery.report.only.error': false };
/** A refused batch stops the producer, so that later records do not overtake it. */
const IN_BATCHES = { 'enable.gapless.guarantee': true };
/** Kafka refuses a batch whole, so only a batch of one tells which record is at fault. */
const SINGLY = { 'enable.gapless.guarantee': false, 'batch.num.messages': 1, 'max.in.flight': 1 };

/** More are not remembered: so many keys soon reach every partition. */
const MOST_KEYS = 10_000;

/** A record's error, if it has one. */
type Outcome = Error | undefined;
type Answer = (error: Outcome, partition?: number) => void;

interface Report {
  offset: number;
  partition: number;
  opaque: Answer;
}

/** One producer for one topic. */
class Sender {
  readonly session: Session<Producer>;
  /** When Kafka last answered for a record, on the monotonic clock. */
  answeredAt = 0;
  private stoppedBy: Outcome;
  private readonly known = new KnownPartitions<number>();
  /** The client chooses a key's partition, and tells it only in its report. */
  private readonly partitionOf = new Map<string, number>();
  private highestPartition = 0;
  private polling: NodeJS.Timeout | undefined;

  constructor(
    connection: KafkaConnectionSpec,
    private readonly topic: string,
    /** The most bytes in a batch, or one record in each. */
    readonly batch: number | 'singly',
  ) {
    const singly = batch === 'singly';
    const needed = { ...NEEDED, ...(singly ? SINGLY : { ...IN_BATCHES, 'batch.size': batch }) };
    const report = (refusal: KafkaError | null, { offset, partition, opaque }: Report): void => {
      const error = refusal ?? (offset < 0 ? new Error(UNCONFIRMED) : undefined);
      this.answeredAt = performance.now();
      if (error && !singly) this.stoppedBy = error;
      opaque(error, partition);
    };
    this.session = producerSession(connection, { defaults: PRODUCER_DEFAULTS, needed, report });
  }

  /**
   * Sends the first records, as many as cannot overtake a failed one of their key, and gives the outcome of each.
   * After a `close` it never settles.
   */
  async sendSome(records: OutputRecord[], partitions: number): Promise<Outcome[]> {
    const { client } = this.session;
    this.answeredAt = performance.now();
    const allKnown = this.known.size >= Math.max(partitions, this.highestPartition + 1);
    const answers: Answer[] = [];
    const outcomes: Promise<Outcome>[] = [];
    for (const { id, route, payload, traceparent } of allKnown ? records : this.untilRepeat(records)) {
      let answer: Answer = () => {};
      const outcome = new Promise<Outcome>((resolve) => {
        answer = (error, partition) => {
          if (!error && partition !== undefined) this.learn(route, partition);
          resolve(error);
        };
      });
      try {
        const headers: Record<string, string>[] = [{ [ID_HEADER]: id }, ...(traceparent ? [{ traceparent }] : [])];
        client.produce(this.topic, null, payload, route || undefined, undefined, answer, headers);
      } catch (error) {
        // Its queue may only be full, so the record has failed only if it was the first.
        if (outcomes.length === 0) return [error as Error];
        break;
      }
      answers.push(answer);
      outcomes.push(outcome);
    }
    this.polling = setInterval(() => {
      client.poll();
      if (!this.stoppedBy || performance.now() - this.answeredAt < LAST_ANSWER_MS) return;
      for (const answer of answers) answer(this.stoppedBy);
    }, POLL_MS);
    return Promise.all(outcomes).finally(() => clearInterval(this.polling));
  }

  close(): Promise<void> {
    clearInterval(this.polling);
    return this.session.close();
  }

  /** Up to the second record of a key whose partition is not known. */
  private *untilRepeat(records: OutputRecord[]): Iterable<OutputRecord> {
    const unsafe = new Set<string>();
    for (const record of records) {
      if (unsafe.has(record.route)) return;
      if (!this.known.has(this.partitionOf.get(record.route) ?? -1)) unsafe.add(record.route);
      yield record;
    }
  }

  private learn(route: string, partition: number): void {
    // Singly, a failure does not stop the producer, so no partition holds later records back.
    if (this.batch === 'singly') return;
    this.known.add(partition);
    this.highestPartition = Math.max(this.highestPartition, partition);
    if (this.partitionOf.size >= MOST_KEYS) this.partitionOf.clear();
    this.partitionOf.set(route, partition);
  }
}
