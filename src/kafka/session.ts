/**
 * A client of Kafka. The library runs each call that waits on one of libuv's four threads, which the journal needs
 * too, and it frees a client under a call that is still running. A session guards against both.
 */

import { createRequire } from 'node:module';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { ContraflowError, messageOf } from '../base/errors.js';
import { Mutex } from '../base/waiting.js';
import type { KafkaConnectionSpec } from '../workflow/spec.js';

/** How long one call holds a thread. For a question, it doubles while a broker is connected but answers later. */
export const WAIT_MS = 1000;
const LONGEST_WAIT_MS = 4000;
/** A first answer takes two connections, each up to eight round trips with TLS and SASL. */
const FIRST_ANSWER_MS = 30_000;
export const TIMED_OUT = -185;
const AGAIN_MS = 50;
/** A failed login or TLS handshake, by its words, because the library drops the code of an event. */
const TELLING = /authentication|ssl/i;

/** Calls that wait for a broker take turns, so that any number of dead brokers holds one thread. */
const brokerCalls = new Mutex();

export class Session<T extends Omit<Client, 'disconnect'>> {
  private readonly running = new Set<Promise<unknown>>();
  private connecting: Promise<void> | undefined;
  private closing: Promise<void> | undefined;
  private cause: KafkaError | undefined;
  /** It has had neither an answer nor a failed connection. */
  private starting = true;
  private waitMs = WAIT_MS;

  constructor(
    readonly client: T,
    private readonly brokers: string[],
    private readonly disconnect: (done: Callback) => void,
    /** For how long a question that fails is asked again, once the session is past its start. */
    private readonly patienceMs = 0,
  ) {
    client.on('event.error', (error) => {
      this.starting = false;
      if (TELLING.test(error.message)) this.cause = error;
    });
  }

  /** Waits for no broker: the client reaches one in the background, and again whenever it is cut off. */
  connect(): Promise<void> {
    this.connecting ??= this.call<void>((done) => {
      // The library would ask for metadata here, and give the client up if the answer were late.
      this.client.getMetadata = (_options, answer) => answer(null, { brokers: [], topics: [] });
      this.client.connect({ timeout: 0 }, (error) => {
        Reflect.deleteProperty(this.client, 'getMetadata');
        done(error);
      });
    });
    return this.connecting;
  }

  /** Resolves once a broker has answered, with how many there are. */
  async reach(): Promise<number> {
    await this.connect();
    try {
      return (await this.metadata()).brokers.length;
    } catch (cause) {
      const hint = 'Check the address, and that the TLS and SASL settings are those that the broker expects.';
      throw new ContraflowError('UNREACHABLE', { message: messageOf(cause), hint }, { cause });
    }
  }

  /** For a call that does not wait for a broker, or that cannot wait its turn. */
  call<R>(make: (done: Callback<R>) => void): Promise<R> {
    if (this.closing) return Promise.reject(new Error('The client is closed'));
    const call = called(make).finally(() => this.running.delete(call));
    this.running.add(call);
    return call;
  }

  /** None if the topic is missing, or hidden from this user. */
  async partitions(topic: string): Promise<number[]> {
    const { topics } = await this.metadata(topic);
    return topics.find(({ name }) => name === topic)?.partitions.map(({ id }) => id) ?? [];
  }

  range(topic: string, partition: number): Promise<{ lowOffset: number; highOffset: number }> {
    return this.ask((done) => this.client.queryWatermarkOffsets(topic, partition, this.waitMs, done));
  }

  close(): Promise<void> {
    this.closing ??= Promise.allSettled(this.running).then(async () => {
      await this.connecting?.then(
        () => called(this.disconnect),
        () => {},
      );
    });
    return this.closing;
  }

  private metadata(topic?: string): Promise<Metadata> {
    return this.ask((done) =>
      this.client.getMetadata({ ...(topic && { topic }), allTopics: false, timeout: this.waitMs }, done),
    );
  }

  private async ask<R>(make: (done: Callback<R>) => void): Promise<R> {
    for (const began = performance.now(); ; await sleep(AGAIN_MS)) {
      try {
        const result = await brokerCalls.run(() => this.call(make));
        this.cause = undefined;
        this.starting = false;
        return result;
      } catch (error) {
        if (!this.closing && this.asksAgain(error as KafkaError, performance.now() - began)) continue;
        throw new Error(`Kafka at ${this.brokers.join(', ')} does not answer: ${messageOf(this.cause ?? error)}`);
      }
    }
  }

  private asksAgain({ code }: KafkaError, afterMs: number): boolean {
    // This is when a producer tells of a failed connection or login.
    (this.client as Partial<Producer>).poll?.();
    if (code !== TIMED_OUT) this.waitMs = WAIT_MS;
    else if (this.waitMs < LONGEST_WAIT_MS) {
      this.waitMs *= 2;
      return true;
    }
    return afterMs < (this.starting ? FIRST_ANSWER_MS : this.patienceMs);
  }
}

export function missingTopic(topic: string): string {
  return `The Kafka topic "${topic}" does not exist, or this user may not see it`;
}

/** How long a node waits for Kafka before it starts a piece of work again. */
export const CALL_MS = 5000;

/** `needed` are settings that the guarantees rest on, so the user's cannot replace them. */
interface Tuned {
  defaults?: Settings;
  needed?: Settings;
}

export function connectionOf(own: Partial<KafkaConnectionSpec>, cluster?: KafkaConnectionSpec): KafkaConnectionSpec {
  if (own.brokers) return { brokers: own.brokers, settings: own.settings ?? {} };
  if (cluster) return { brokers: cluster.brokers, settings: { ...cluster.settings, ...own.settings } };
  throw new ContraflowError('KAFKA_FAILED', 'It has no brokers, and the workflow was started with no cluster block');
}

export function settingsOf({ brokers, settings }: KafkaConnectionSpec, { defaults, needed }: Tuned = {}): Settings {
  return {
    'bootstrap.servers': brokers.join(','),
    'client.id': 'contraflow',
    'socket.nagle.disable': true,
    'socket.keepalive.enable': true,
    'retry.backoff.ms': 10,
    'reconnect.backoff.max.ms': 1000,
    'allow.auto.create.topics': false,
    log_level: 0,
    ...defaults,
    ...settings,
    ...needed,
  };
}

/** librdkafka keeps these by topic, and node-rdkafka drops them in silence unless they are passed apart. */
const OF_TOPICS = [
  'acks',
  'auto.offset.reset',
  'compression.level',
  'delivery.timeout.ms',
  'message.timeout.ms',
  'partitioner',
  'request.required.acks',
  'request.timeout.ms',
];

function forTopics(settings: Settings): Settings {
  return Object.fromEntries(Object.entries(settings).filter(([key]) => OF_TOPICS.includes(key)));
}

export function consumerSession(connection: KafkaConnectionSpec, tuned: Tuned, patienceMs = 0): Session<Consumer> {
  const settings = settingsOf(connection, tuned);
  const consumer = new (loadKafka().KafkaConsumer)(settings, forTopics(settings));
  // A wait would hold one of libuv's four threads.
  consumer.setDefaultConsumeTimeout(0);
  return new Session(consumer, connection.brokers, (done) => consumer.disconnect(done), patienceMs);
}

export function producerSession(
  connection: KafkaConnectionSpec,
  { report, ...tuned }: Tuned & { report?: DeliveryReport },
  patienceMs = 0,
): Session<Producer> {
  const settings = settingsOf(connection, tuned);
  const producer = new (loadKafka().Producer)({ ...settings, ...(report && { dr_cb: report }) }, forTopics(settings));
  return new Session(producer, connection.brokers, (done) => producer.disconnect(0, done), patienceMs);
}

/** The session once a broker has answered. If none does, it is closed. */
export async function reached<T extends Omit<Client, 'disconnect'>>(session: Session<T>): Promise<Session<T>> {
  await session.reach().catch(async (error) => {
    await session.close();
    throw error;
  });
  return session;
}

type Settings = Record<string, string | number | boolean>;
export type Callback<T = void> = (error: KafkaError | null | undefined, result: T) => void;

export interface KafkaError extends Error {
  code: number;
  /** Of a transaction's call: the same call may be made again, and carries on. */
  isRetriable?: boolean;
}

/** `opaque` is whatever was produced with the message. */
type DeliveryReport = (error: KafkaError | null, report: Required<Position> & { opaque: never }) => void;

export interface Position {
  topic: string;
  partition: number;
  offset?: number;
}

export interface KafkaMessage extends Required<Position> {
  key: Buffer | null;
  value: Buffer | null;
  timestamp: number;
  headers?: Record<string, Buffer>[];
}

interface Metadata {
  brokers: unknown[];
  topics: { name: string; partitions: { id: number; leader: number }[] }[];
}

/** The parts of the library that are used here. Its own types are absent wherever it is not installed. */
interface Client {
  connect(options: { topic?: string; timeout: number }, done: Callback<Metadata>): void;
  disconnect(done: Callback): void;
  getMetadata(options: { topic?: string; allTopics?: boolean; timeout: number }, done: Callback<Metadata>): void;
  queryWatermarkOffsets(
    topic: string,
    partition: number,
    timeout: number,
    done: Callback<{ lowOffset: number; highOffset: number }>,
  ): void;
  on(event: 'event.error', listener: (error: KafkaError) => void): void;
}

export interface Consumer extends Client {
  setDefaultConsumeTimeout(ms: number): void;
  consume(count: number, done: Callback<KafkaMessage[]>): void;
  subscribe(topics: string[]): void;
  unsubscribe(): void;
  assignments(): Position[];
  addListener(event: 'partition.eof', listener: (end: Required<Position>) => void): void;
  /** As of the last fetch. */
  getWatermarkOffsets(topic: string, partition: number): { lowOffset: number; highOffset: number };
  incrementalAssign(positions: Position[]): void;
  incrementalUnassign(positions: Position[]): void;
  pause(positions: Position[]): void;
  resume(positions: Position[]): void;
}

export interface Producer extends Omit<Client, 'disconnect'> {
  disconnect(flushMs: number, done: Callback): void;
  produce(
    topic: string,
    partition: number | null,
    value: Buffer | null,
    key?: Buffer | string | null,
    timestamp?: number,
    opaque?: unknown,
    headers?: Record<string, string>[],
  ): void;
  poll(): void;
  flush(timeout: number, done: Callback): void;
  initTransactions(timeout: number, done: Callback): void;
  beginTransaction(done: Callback): void;
  commitTransaction(timeout: number, done: Callback): void;
}

export interface NewTopic {
  topic: string;
  num_partitions: number;
  replication_factor: number;
  config: Record<string, string>;
}

export interface Admin {
  createTopic(topic: NewTopic, timeout: number, done: Callback): void;
  deleteTopic(topic: string, timeout: number, done: Callback): void;
  disconnect(): void;
}

interface Library {
  KafkaConsumer: new (settings: object, topicSettings: object) => Consumer;
  Producer: new (settings: object, topicSettings: object) => Producer;
  AdminClient: { create(settings: object): Admin };
}

const PACKAGE = 'node-rdkafka';

/**
 * The library compiles for minutes, so it is an optional peer, loaded on first use and only on the main thread. This
 * looks beside Contraflow, then in the current folder, then along NODE_PATH.
 */
export function loadKafka(): Library {
  for (const from of [import.meta.url, join(process.cwd(), 'index.js')]) {
    const require = createRequire(from);
    try {
      require.resolve(PACKAGE);
    } catch {
      continue;
    }
    try {
      return require(PACKAGE) as Library;
    } catch (cause) {
      const message = `${PACKAGE} is installed but does not load: ${messageOf(cause).split('\n')[0]}`;
      throw new ContraflowError('KAFKA_FAILED', { message, hint: `Build it: npm rebuild ${PACKAGE}` }, { cause });
    }
  }
  throw new ContraflowError('KAFKA_FAILED', {
    message: `Kafka needs the package ${PACKAGE}, which is not installed`,
    hint: `Run: npm install ${PACKAGE}@3   (it needs a C++ compiler, make and Python, and takes a few minutes)`,
  });
}

export function called<T = void>(call: (done: Callback<T>) => void): Promise<T> {
  return new Promise((resolve, reject) => call((error, result) => (error ? reject(error) : resolve(result))));
}
