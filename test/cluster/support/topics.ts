/** A stock client for the connectors' tests, which shares no code with them. */
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { inject, onTestFinished } from 'vitest';
import { until } from '../../support/scratch.js';
import { rdkafka } from './cluster.js';

const call = (client, method: string, ...args: unknown[]) => promisify(client[method].bind(client))(...args);

/** A new name, and the means to make, fill and read a topic of that name. */
export async function testTopic(settings: object = { 'bootstrap.servers': inject('kafka') }) {
  const name = `test-${randomUUID().slice(0, 8)}`;
  const base = { ...settings, log_level: 0, 'allow.auto.create.topics': false, 'retry.backoff.ms': 10 };
  const admin = rdkafka().AdminClient.create(base);
  const fetching = { 'group.id': 'audit', 'enable.auto.commit': false, 'fetch.wait.max.ms': 20 };
  const consumer = new (rdkafka().KafkaConsumer)({ ...base, ...fetching }, {});
  consumer.setDefaultConsumeTimeout(0);
  await call(consumer, 'connect', { topic: name, allTopics: false });
  const clients = [consumer];
  onTestFinished(async () => {
    await Promise.all(clients.map((client) => call(client, 'disconnect')));
    admin.disconnect();
  });
  const partitions = async () =>
    (await call(consumer, 'getMetadata', { topic: name, allTopics: false })).topics[0].partitions;
  const range = (partition = 0) => call(consumer, 'queryWatermarkOffsets', name, partition, 10_000);
  const served = (count: number) =>
    until(async () => (await partitions()).length === count && (!count || range(count - 1).catch(() => false)));

  return {
    name,
    range,
    async create(count = 1, config: Record<string, string> = {}) {
      await call(admin, 'createTopic', { topic: name, num_partitions: count, replication_factor: 1, config }, 30_000);
      await served(count);
    },
    grow: (count: number) => call(admin, 'createPartitions', name, count, 30_000).then(() => served(count)),
    remove: () => call(admin, 'deleteTopic', name, 30_000).then(() => served(0)),
    async producer(more: object = {}) {
      const producer = new (rdkafka().Producer)(
        { ...base, 'message.max.bytes': 30e6, 'max.in.flight': 1, ...more },
        {},
      );
      await call(producer, 'connect', { topic: name, allTopics: false });
      clients.push(producer);
      return {
        send: (
          value: string | null,
          key?: string,
          partition: number | null = null,
          time?: number,
          headers?: object[],
        ) =>
          producer.produce(name, partition, value === null ? null : Buffer.from(value), key, time, undefined, headers),
        call: (method: string, ...args: unknown[]) => call(producer, method, ...args),
        flush: () => call(producer, 'flush', 30_000),
      };
    },
    /** All that it holds, which must have been written outside any transaction. */
    async read() {
      const ids = (await partitions()).map(({ id }) => id);
      let total = 0;
      for (const id of ids) total += (await range(id)).highOffset;
      consumer.assign(ids.map((partition) => ({ topic: name, partition, offset: 0 })));
      const messages = [];
      while (messages.length < total) messages.push(...(await sleep(5).then(() => call(consumer, 'consume', 50_000))));
      consumer.unassign();
      return messages.map(({ key, value, partition, headers }) => ({
        key: key?.toString(),
        value: String(value),
        partition,
        id: headers?.[0]['contraflow-id']?.toString(),
        traceparent: headers?.[1]?.traceparent?.toString(),
      }));
    },
  };
}
