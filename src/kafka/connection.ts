import { ContraflowError } from '../base/errors.js';
import type { KafkaConnectionSpec } from '../workflow/spec.js';
import { type Client, type Consumer, type DeliveryReport, loadKafka, type Producer, type Settings } from './library.js';
import { Session } from './session.js';

/** How long a node waits for Kafka before it starts a piece of work again. */
export const CALL_MS = 5000;

/** `needed` are settings that the guarantees rest on, so the user's cannot replace them. */
export interface Tuned {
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
