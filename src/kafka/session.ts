/**
 * A connector's client. The library runs each call that waits on one of libuv's four threads, which the journal needs
 * too, and it frees a client under a call that is still running. A session guards against both.
 */
import { ContraflowError, messageOf } from '../errors.js';
import type { KafkaConnectionSpec } from '../workflow/spec.js';
import { type Callback, type Client, called, type KafkaError, type Metadata } from './library.js';

const WAIT_MS = 1000;
/** A failed login or TLS handshake, by its words, because the library drops the code of an event. */
const TELLING = /authentication|ssl/i;

/** Calls that wait for a broker take turns, so that any number of dead brokers holds one thread. */
let lane: Promise<unknown> = Promise.resolve();

export function connectionOf(own: Partial<KafkaConnectionSpec>, cluster?: KafkaConnectionSpec): KafkaConnectionSpec {
  if (own.brokers) return { brokers: own.brokers, settings: own.settings ?? {} };
  if (cluster) return { brokers: cluster.brokers, settings: { ...cluster.settings, ...own.settings } };
  throw new ContraflowError('KAFKA_FAILED', 'It has no brokers, and the workflow was started with no cluster block');
}

export class Session<T extends Omit<Client, 'disconnect'>> {
  private readonly running = new Set<Promise<unknown>>();
  private connecting: Promise<void> | undefined;
  private closing: Promise<void> | undefined;
  private cause: KafkaError | undefined;

  constructor(
    readonly client: T,
    private readonly brokers: string[],
    private readonly disconnect: (done: Callback) => void,
  ) {
    client.on('event.error', (error) => {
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

  /** For a call that does not wait for a broker. */
  call<R>(make: (done: Callback<R>) => void): Promise<R> {
    if (this.closing) return Promise.reject(new Error('The client is closed'));
    const call = called(make).finally(() => this.running.delete(call));
    this.running.add(call);
    return call;
  }

  /** None if the topic is missing, or hidden from this user. */
  async partitions(topic: string): Promise<number[]> {
    const { topics } = await this.ask<Metadata>((done) =>
      this.client.getMetadata({ topic, allTopics: false, timeout: WAIT_MS }, done),
    );
    return topics.find(({ name }) => name === topic)?.partitions.map(({ id }) => id) ?? [];
  }

  range(topic: string, partition: number): Promise<{ lowOffset: number; highOffset: number }> {
    return this.ask((done) => this.client.queryWatermarkOffsets(topic, partition, WAIT_MS, done));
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

  private async ask<R>(make: (done: Callback<R>) => void): Promise<R> {
    const answer = lane.then(() => this.call(make));
    lane = answer.catch(() => {});
    try {
      const result = await answer;
      this.cause = undefined;
      return result;
    } catch (error) {
      throw new Error(`Kafka at ${this.brokers.join(', ')} does not answer: ${messageOf(this.cause ?? error)}`);
    }
  }
}

export function missingTopic(topic: string): string {
  return `The Kafka topic "${topic}" does not exist, or this user may not see it`;
}
