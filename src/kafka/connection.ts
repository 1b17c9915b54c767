import { ContraflowError, messageOf } from '../errors.js';
import type { KafkaConnectionSpec } from '../workflow/spec.js';
import { type Client, type Consumer, called, loadKafka, type Producer, type Settings } from './library.js';

export const CALL_MS = 5000;

/** `needed` are settings that the guarantees rest on, so the user's cannot replace them. */
export interface Tuned {
  defaults?: Settings;
  needed?: Settings;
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

export function openConsumer(connection: KafkaConnectionSpec, tuned: Tuned): Promise<Consumer> {
  return open(connection, () => {
    const consumer = new (loadKafka().KafkaConsumer)(settingsOf(connection, tuned), {});
    // A wait would hold one of libuv's four threads.
    consumer.setDefaultConsumeTimeout(0);
    return consumer;
  });
}

export function openProducer(connection: KafkaConnectionSpec, tuned: Tuned, callbacks = {}): Promise<Producer> {
  return open(connection, () => new (loadKafka().Producer)({ ...settingsOf(connection, tuned), ...callbacks }, {}));
}

/** A refused setting is KAFKA_FAILED. A broker that does not answer is UNREACHABLE, and worth another try. */
async function open<T extends Omit<Client, 'disconnect'>>(connection: KafkaConnectionSpec, make: () => T): Promise<T> {
  let client: T;
  try {
    client = make();
  } catch (cause) {
    if (cause instanceof ContraflowError) throw cause;
    throw new ContraflowError('KAFKA_FAILED', `Kafka's settings are refused: ${messageOf(cause)}`, { cause });
  }
  try {
    await called((done) => client.connect({ timeout: CALL_MS }, (error) => done(error)));
    return client;
  } catch (cause) {
    const message = `Kafka at ${connection.brokers.join(', ')} does not answer: ${messageOf(cause)}`;
    const hint = 'Check the address, and that the TLS and SASL settings are those that the broker expects.';
    throw new ContraflowError('UNREACHABLE', { message, hint }, { cause });
  }
}
