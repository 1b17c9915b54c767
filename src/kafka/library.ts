/** node-rdkafka compiles for minutes, so it is an optional peer, loaded on first use and only on the main thread. */
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { ContraflowError, messageOf } from '../base/errors.js';

export type Settings = Record<string, string | number | boolean>;
export type Callback<T = void> = (error: KafkaError | null | undefined, result: T) => void;

export interface KafkaError extends Error {
  code: number;
  /** Of a transaction's call: the same call may be made again, and carries on. */
  isRetriable?: boolean;
}

/** `opaque` is whatever was produced with the message. */
export type DeliveryReport = (error: KafkaError | null, report: { offset: number; opaque: never }) => void;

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

export interface Metadata {
  brokers: unknown[];
  topics: { name: string; partitions: { id: number; leader: number }[] }[];
}

/** The parts of the library that are used here. Its own types are absent wherever it is not installed. */
export interface Client {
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

export interface Library {
  KafkaConsumer: new (settings: object, topicSettings: object) => Consumer;
  Producer: new (settings: object, topicSettings: object) => Producer;
  AdminClient: { create(settings: object): Admin };
}

const PACKAGE = 'node-rdkafka';

/** Looks beside Contraflow, then in the current folder, then along NODE_PATH. */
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
