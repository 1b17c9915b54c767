/**
 * The Kafka source. It takes each message exactly once, because offsets are journalled with the messages. Kafka is
 * told nothing.
 */

import { messageOf } from '../base/errors.js';
import { MAX_PAYLOAD_BYTES, SAMPLE_BYTES, tooLarge } from '../base/limits.js';
import { Condition } from '../base/waiting.js';
import { type ConnectorContext, defineSource, type Inlet, type Listener } from '../connector/define.js';
import {
  type Consumer,
  connectionOf,
  consumerSession,
  type KafkaMessage,
  missingTopic,
  type Position,
  type Session,
} from '../kafka/session.js';
import { checkKafkaConnector, KAFKA_DOCS, KAFKA_TRAITS, kafkaConnection } from '../kafka/settings.js';
import type { RawMessage } from '../storage/entries.js';
import { sampling } from '../telemetry/tracing.js';
import { messageSourceRules, payloadKeys, sourceKeys, withFormat } from '../workflow/schema/nodes.js';
import { list, mapping, oneOf, text } from '../workflow/schema/values.js';
import { topicName } from '../workflow/schema/workflow.js';
import type { CommonSourceSpec, KafkaConnectionSpec } from '../workflow/spec.js';
import { Merger, nameOf, sizeOf } from './kafka-merger.js';

export const kafkaSource = defineSource({
  description: 'Reads Kafka topics.',
  settings: mapping(
    {
      type: oneOf(['kafka']),
      topic: list(topicName),
      start: oneOf(['earliest', 'latest']).default('earliest'),
      key: text('the name of a field').optional(),
      ...kafkaConnection,
      ...payloadKeys,
      ...sourceKeys,
    },
    messageSourceRules,
  ).transform((source) => ({ ...withFormat(source), topic: [...new Set(source.topic)] })),
  docs: {
    ...KAFKA_DOCS,
    topic: 'The topics to read.',
    key: "The field that is given the message's key.",
    start: 'Where it begins in a topic that it has never read.',
  },
  ...KAFKA_TRAITS,
  ownPosition: true,
  keyField: 'key',
  check: checkKafkaConnector,
  open: (spec, context) => new KafkaReader(spec, context),
});

const BATCH = 2000;
/** Each poll that brings something ends an epoch. */
const POLL_MS = 20;
const REVIEW_MS = 3000;
const RETRY_MS = 500;
/** Reading stops while this much waits to be stored. */
const MAX_UNSTORED_BYTES = 256 * 1024;

const DEFAULTS = { 'fetch.wait.max.ms': 100, 'fetch.queue.backoff.ms': 10, 'queued.max.messages.kbytes': 8192 };
const NEEDED = {
  'isolation.level': 'read_committed',
  'enable.auto.commit': false,
  'auto.offset.reset': 'earliest',
  'enable.partition.eof': true,
};

/** With no `brokers`, it is on the cluster's Kafka. */
export interface KafkaSourceSpec extends CommonSourceSpec, Partial<KafkaConnectionSpec> {
  topic: string[];
  /** Where it begins in a topic that it has never read. */
  start: 'earliest' | 'latest';
  /** The field that is given the message's key. */
  key?: string;
}

class KafkaReader implements Listener {
  private readonly session: Session<Consumer>;
  private readonly changed = new Condition();
  private readonly merger: Merger;
  private inlet!: Inlet;
  private offsets!: Offsets;
  private reading: Promise<void> | undefined;
  private storing: Promise<void> | undefined;
  private unstored = 0;
  private refusal: string | undefined;
  private stopped = false;

  constructor(
    private readonly spec: KafkaSourceSpec,
    private readonly context: ConnectorContext,
  ) {
    const connection = connectionOf(spec, context.kafka);
    // The library wants a group's name, though none is joined.
    const defaults = { ...DEFAULTS, 'group.id': `contraflow.${context.workflow}.${context.name}` };
    this.session = consumerSession(connection, { defaults, needed: NEEDED });
    const consumer = this.session.client;
    this.merger = new Merger(consumer);
    consumer.addListener('partition.eof', (end) => this.merger.ended(end));
  }

  async start(inlet: Inlet, position?: string): Promise<void> {
    this.inlet = inlet;
    this.offsets = new Offsets(position);
    await this.session.connect();
    this.reading = this.read().catch((error) => this.fail(error));
    void this.review();
  }

  async close(): Promise<void> {
    this.stopped = true;
    this.changed.notify();
    await this.reading;
    await Promise.all([this.storing, this.session.close()]);
  }

  /** Notices new partitions, and a broker that has gone. */
  private async review(): Promise<void> {
    const { session, spec, offsets, merger } = this;
    for (let told: string | undefined; !this.stopped; ) {
      let problem = this.refusal;
      this.refusal = undefined;
      for (const topic of spec.topic) {
        try {
          const all = await findPartitions(session, topic, spec.start, offsets, () => this.journal(0));
          const added = all.filter((place) => !merger.has(place));
          if (added.length > 0 && !this.stopped) session.client.incrementalAssign(added);
          for (const place of added) merger.open(place);
        } catch (error) {
          problem = messageOf(error);
        }
      }
      if (this.stopped) return;
      if (problem && problem !== told) this.context.log.warn({ problem }, 'The source cannot read; it keeps trying');
      told = problem;
      this.inlet.connected(problem === undefined, problem);
      await this.changed.until(() => this.stopped, problem ? RETRY_MS : REVIEW_MS);
    }
  }

  private async read(): Promise<void> {
    const { session, changed, merger } = this;
    for (let checkAt = 0; !this.stopped; ) {
      const fetched = await session
        .call<KafkaMessage[]>((done) => session.client.consume(BATCH, done))
        .catch((error): KafkaMessage[] => {
          this.refusal = `Kafka refuses to be read: ${messageOf(error)}`;
          return [];
        });
      if (this.stopped) return;
      for (const message of fetched) merger.add(message);
      const messages = merger.release(BATCH);
      if (messages.length > 0) this.journal(messages.reduce((bytes, message) => bytes + this.take(message), 0));
      else if (fetched.length === 0 && performance.now() > checkAt) {
        // No later message shows the gap in a partition that has lost them all.
        if (merger.drained.filter((place) => this.reportDeleted(place)).length > 0) this.journal(0);
        checkAt = performance.now() + RETRY_MS;
      }
      if (Math.max(fetched.length, messages.length) < BATCH) await changed.until(() => this.stopped, POLL_MS);
      await changed.until(() => this.stopped || this.unstored < MAX_UNSTORED_BYTES);
    }
  }

  private take(message: KafkaMessage): number {
    const next = this.offsets.next(message) as number;
    if (message.offset > next) this.reportDeleted(message, message.offset);
    else if (message.offset < next) {
      const problem = `${nameOf(message)} went back from offset ${next} to ${message.offset}`;
      this.context.log.warn({ problem }, 'A topic was made anew or cut short, and is read from its start');
    }
    this.inlet.append(rawMessage(message));
    this.offsets.move(message, message.offset + 1);
    return sizeOf(message);
  }

  /** Transactions and compaction leave gaps too, but not below the partition's oldest offset. */
  private reportDeleted(place: Position, before = Infinity): boolean {
    const next = this.offsets.next(place) as number;
    const end = Math.min(before, this.session.client.getWatermarkOffsets(place.topic, place.partition).lowOffset);
    if (!(end > next)) return false;
    const fault = `Kafka deleted offsets ${next} to ${end - 1} of ${nameOf(place)}, before they were read`;
    this.context.log.error({ problem: fault }, 'Messages are lost; raise the retention of the topic');
    this.inlet.append({ payload: '', fault });
    this.offsets.move(place, end);
    return true;
  }

  private journal(bytes: number): void {
    if (this.stopped) return;
    this.inlet.reached(this.offsets.position);
    this.unstored += bytes;
    this.storing = this.inlet.stored(this.unstored >= MAX_UNSTORED_BYTES ? 0 : Infinity).then(
      () => {
        this.unstored -= bytes;
        this.changed.notify();
      },
      (error) => this.fail(error),
    );
  }

  private fail(error: unknown): void {
    this.stopped = true;
    this.changed.notify();
    this.inlet.connected(false, messageOf(error));
  }
}

/** Where the source is in each partition. */
class Offsets {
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

/** The key takes the place of an MQTT topic, which is where bridges put that, and where profiles look. */
function rawMessage(message: KafkaMessage): RawMessage {
  const { key, value, offset } = message;
  if (!value) return { topic: key ?? '', payload: '', tombstone: true };
  const traceparent = sampling.open
    ? message.headers?.find((header) => header.traceparent)?.traceparent.toString()
    : undefined;
  if (value.length <= MAX_PAYLOAD_BYTES) return { topic: key ?? '', payload: value, traceparent };
  const fault = tooLarge(`The message at offset ${offset} of ${nameOf(message)},`);
  return { payload: value.subarray(0, SAMPLE_BYTES), fault };
}

/** Gives each partition of the topic an offset, and lists them. `fixed` is called in the same run as any change. */
async function findPartitions(
  session: Session<Consumer>,
  topic: string,
  start: KafkaSourceSpec['start'],
  offsets: Offsets,
  fixed: () => void,
): Promise<Required<Position>[]> {
  const partitions = await session.partitions(topic);
  // All that is in a partition or topic made since the first look is new, so `latest` must not skip it.
  const first = !offsets.knows(topic);
  const found: Record<number, number> = {};
  for (const partition of partitions.filter((id) => offsets.next({ topic, partition: id }) === undefined)) {
    const { lowOffset, highOffset } = await session.range(topic, partition);
    found[partition] = first && start === 'latest' ? highOffset : lowOffset;
  }
  if (first || Object.keys(found).length > 0) {
    offsets.add(topic, found);
    fixed();
  }
  if (partitions.length === 0) throw new Error(missingTopic(topic));
  return partitions.map((partition) => ({ topic, partition, offset: offsets.next({ topic, partition }) as number }));
}
