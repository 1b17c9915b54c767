import { promisify } from 'node:util';
import { rdkafka } from './cluster.js';

/** All that the topics under a prefix hold, by the rest of their names. It includes what was overwritten or aborted. */
export async function textOfTopics(brokers: string, prefix: string): Promise<Record<string, string>> {
  const reading = { 'isolation.level': 'read_uncommitted', 'enable.partition.eof': true, 'enable.auto.commit': false };
  const settings = { ...reading, 'bootstrap.servers': brokers, 'group.id': 'audit', log_level: 0 };
  const consumer = new (rdkafka().KafkaConsumer)(settings, {});
  consumer.setDefaultConsumeTimeout(20);
  const call = (method: string, ...args: unknown[]) => promisify(consumer[method].bind(consumer))(...args);
  const topics = (await call('connect', { allTopics: true })).topics.filter(({ name }) =>
    name.startsWith(`${prefix}.`),
  );
  const places = topics.flatMap(({ name, partitions }) =>
    partitions.map(({ id }) => ({ topic: name, partition: id, offset: -2 })),
  );
  const ended = new Set();
  consumer.on('partition.eof', ({ topic, partition }) => ended.add(`${topic}/${partition}`));
  consumer.assign(places);
  const text = Object.fromEntries(topics.map(({ name }) => [name.slice(prefix.length + 1), '']));
  while (ended.size < places.length) {
    for (const { topic, key, value } of await call('consume', 1000))
      text[topic.slice(prefix.length + 1)] += `${key} ${value?.toString('latin1')}\n`;
  }
  await call('disconnect');
  return text;
}
