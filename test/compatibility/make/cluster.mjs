/** Makes the fixture of a cluster's topics. See ../README.md. */
import { appendFileSync, readdirSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { PARTS } from '../feed.mjs';
import { beginWork, FAULTS, FOLDER, failingReceiver, launch, save } from './release.mjs';

const brokers = process.env.KAFKA_BROKERS;
const prefix = `test-fixture-${Date.now()}`;
const cluster = 'cluster: { brokers: "${KAFKA_BROKERS}", prefix: "${KAFKA_PREFIX}", partitions: 2 }\n';
appendFileSync(join(FOLDER, 'workflow.yaml'), cluster);

const failing = await failingReceiver();
const node = await launch(['node', 'workflow.yaml', '--name', 'depot'], {
  ...failing.env,
  ...FAULTS,
  KAFKA_PREFIX: prefix,
});
await beginWork(node);
await node.send(PARTS.processed, PARTS.backlog);
await node.processed(PARTS.backlog);
await node.send(PARTS.backlog, PARTS.unsent);
// A sink's cursor is saved a second after its delivery.
await new Promise((resolve) => setTimeout(resolve, 3000));
await node.stop('SIGKILL');
failing.close();

const { KafkaConsumer } = createRequire(import.meta.url)('node-rdkafka');
const settings = { 'isolation.level': 'read_committed', 'enable.partition.eof': true, 'enable.auto.commit': false };
const consumer = new KafkaConsumer({ ...settings, 'bootstrap.servers': brokers, 'group.id': prefix }, {});
const call = (method, ...args) => promisify(consumer[method].bind(consumer))(...args);
const metadata = await call('connect', { allTopics: true });
const found = metadata.topics.filter(({ name }) => name.startsWith(`${prefix}.`) && !name.endsWith('.talk'));
const topics = Object.fromEntries(found.map(({ name, partitions }) => [name, partitions.map(() => [])]));
const places = found.flatMap(({ name, partitions }) => partitions.map(({ id }) => ({ topic: name, partition: id })));
const ended = new Set();
consumer.on('partition.eof', ({ topic, partition }) => ended.add(`${topic}/${partition}`));
consumer.assign(places.map((place) => ({ ...place, offset: 0 })));
// Text of one character a byte, so that the check for this machine's paths can read it.
const text = (bytes) => bytes?.toString('latin1') ?? null;
while (ended.size < places.length) {
  for (const { topic, partition, offset, key, value } of await call('consume', 10_000))
    topics[topic][partition].push({ offset, key: text(key), value: text(value) });
}
await call('disconnect');

const named = Object.entries(topics).map(([name, partitions]) => [name.slice(prefix.length + 1), partitions]);
const dump = { receiver: failing.env.RECEIVER, topics: Object.fromEntries(named) };
writeFileSync(join(FOLDER, 'topics.json'), JSON.stringify(dump));
save('cluster', [...readdirSync(new URL('../project', import.meta.url)), 'counts.ndjson', 'topics.json']);
