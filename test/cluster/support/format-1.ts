/** Puts the topics that the fixture holds into Kafka, with every record at the offset that it had. */
import { randomUUID } from 'node:crypto';
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { inject } from 'vitest';
import { openFixture } from '../../compatibility/support.js';
import { rdkafka } from './cluster.js';

const call = (client, method: string, ...args: unknown[]) => promisify(client[method].bind(client))(...args);
const bytes = (text: string | null) => (text === null ? null : Buffer.from(text, 'latin1'));
const isCompacted = (name: string) => /^(control|progress|state\.)/.test(name);

export async function openClusterFixture() {
  const fixture = await openFixture('cluster');
  const dumpFile = join(fixture.folder, 'topics.json');
  const dump = JSON.parse(readFileSync(dumpFile, 'utf8'));
  rmSync(dumpFile);
  const [brokers, prefix] = [inject('kafka'), `test-${randomUUID().slice(0, 8)}`];
  const settings = { 'bootstrap.servers': brokers, log_level: 0, 'linger.ms': 0, 'retry.backoff.ms': 10 };

  const admin = rdkafka().AdminClient.create(settings);
  for (const [name, { length }] of Object.entries<unknown[]>(dump.topics)) {
    const config = { 'cleanup.policy': isCompacted(name) ? 'compact' : 'delete' };
    const topic = { topic: `${prefix}.${name}`, num_partitions: length, replication_factor: 1, config };
    await call(admin, 'createTopic', topic, 30_000);
  }
  admin.disconnect();

  const open = async (more: object) => {
    const own = { ...settings, 'enable.idempotence': true, 'allow.auto.create.topics': false, ...more };
    const producer = new (rdkafka().HighLevelProducer)(own, {});
    await call(producer, 'connect', { topic: `${prefix}.journal`, allTopics: false });
    producer.setPollInterval(1);
    return producer;
  };
  // Where the marks of transactions stood, it writes records of one that is then aborted, which no node sees.
  const [writer, filler] = await Promise.all([open({}), open({ 'transactional.id': prefix })]);
  await call(filler, 'initTransactions', 60_000);
  await call(filler, 'beginTransaction');
  const load = async (name: string, partition: number, records) => {
    const send = (producer, key: string | null, value: string | null) =>
      call(producer, 'produce', `${prefix}.${name}`, partition, bytes(value), bytes(key), Date.now());
    let next = 0;
    for (const { offset, key, value } of records) {
      for (; next < offset && !isCompacted(name); next++) await send(filler, null, '');
      // The stored plans name the port on which the receiver listened then.
      const moved = name === 'control' && value?.replaceAll(dump.receiver, fixture.receiver.env.RECEIVER);
      await send(writer, key, moved || value);
      next++;
    }
  };
  await Promise.all(
    Object.entries<unknown[]>(dump.topics).flatMap(([name, partitions]) =>
      partitions.map((records, partition) => load(name, partition, records)),
    ),
  );
  await call(filler, 'abortTransaction', 30_000);
  await Promise.all([writer, filler].map((producer) => call(producer, 'disconnect')));
  return {
    ...fixture,
    brokers,
    prefix,
    env: { ...fixture.receiver.env, KAFKA_BROKERS: brokers, KAFKA_PREFIX: prefix },
  };
}
