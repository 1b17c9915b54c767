/** A broker that has stored nothing of a producer takes its second batch although the first has failed. */
import { randomBytes } from 'node:crypto';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Transactor, Writer } from '../../src/kafka/writers.js';
import { numbers, records } from '../mqtt/support.js';
import { context } from '../sources/support.js';
import { createKafkaSink } from '../support/connectors.js';
import { farBroker } from './support/far-broker.js';
import { testTopic } from './support/topics.js';

/** Long enough for a second batch to leave before the first is answered. */
const ROUND_TRIP_MS = 30;
const PRODUCE = 0;
const ONE_IN_A_BATCH = { 'batch.num.messages': 1 };

/** A new topic. The first batch for it goes astray, and is answered as by a broker that has not yet heard of it. */
async function topicThatMissesABatch() {
  const topic = await testTopic();
  await topic.create();
  let missed = false;
  const address = await farBroker(ROUND_TRIP_MS, (request) => {
    const at = request.indexOf(topic.name);
    if (missed || at < 0 || request.readInt16BE(4) !== PRODUCE) return;
    request.write('gone', at);
    missed = true;
  });
  onTestFinished(() => expect(missed).toBe(true));
  return { topic, connection: { brokers: [address], settings: ONE_IN_A_BATCH } };
}

async function openSink(topic: string, connection: object) {
  const sink = createKafkaSink({ type: 'kafka', from: [], topic, format: 'json', ...connection }, context);
  onTestFinished(() => sink.close());
  await sink.open();
  const receipt = { reject: vi.fn(), waiting: vi.fn(), settled: async () => {} };
  return { write: (all) => sink.write(all, receipt), rejected: () => receipt.reject.mock.calls.map(([{ id }]) => id) };
}

test("a sink keeps a key's order when its first batch is refused", async () => {
  const topic = await testTopic();
  await topic.create(1, { 'max.message.bytes': '500000' });
  const sink = await openSink(topic.name, { brokers: [await farBroker(ROUND_TRIP_MS)] });
  const all = records(numbers(5));
  // The third does not fit in the batch of the first two.
  all[1].payload = randomBytes(900_000);
  all[2].payload = randomBytes(200_000);
  await sink.write(all);
  expect(sink.rejected()).toEqual(['id-1']);
  expect((await topic.read()).map(({ id }) => id)).toEqual(['id-0', 'id-2', 'id-3', 'id-4']);
});

test.each([
  ['one key', ['a', 'a', 'a']],
  ['several keys', ['a', 'b', 'a', 'b']],
])('a sink loses nothing of %s when its first batch must be sent again', async (_, keys) => {
  const { topic, connection } = await topicThatMissesABatch();
  const sink = await openSink(topic.name, connection);
  await sink.write(keys.flatMap((key, at) => records([at].map(String), key)));
  const read = await topic.read();
  for (const key of new Set(keys)) {
    const values = read.filter((message) => message.key === key).map(({ value }) => Number(value));
    expect(values).toEqual(
      numbers(keys.length)
        .map(Number)
        .filter((at) => keys[at] === key),
    );
  }
});

test('a sink sends a backlog in a few batches, even if each key comes twice and never again', async () => {
  const topic = await testTopic();
  await topic.create(3);
  let batches = 0;
  const address = await farBroker(0, (request) => {
    if (request.includes(topic.name) && request.readInt16BE(4) === PRODUCE) batches++;
  });
  const sink = await openSink(topic.name, { brokers: [address] });
  await sink.write(numbers(500).flatMap((n) => records(['1', '2'], `trip-${n}`)));
  expect(await topic.read()).toHaveLength(1000);
  expect(batches).toBeLessThan(100);
});

test("a node's writer stores all in order when its first batch must be sent again", async () => {
  const { topic, connection } = await topicThatMissesABatch();
  const writer = await Writer.open(connection);
  onTestFinished(() => writer.close());
  const send = (value: string) => writer.send({ topic: topic.name, partition: 0, value: Buffer.from(value) });
  expect(await Promise.all(['a', 'b', 'c'].map(send))).toEqual([0, 1, 2]);
  expect((await topic.read()).map(({ value }) => value)).toEqual(['a', 'b', 'c']);
});

test('a transaction that lacks its first batch is not committed', async () => {
  const { topic, connection } = await topicThatMissesABatch();
  const transactor = new Transactor(connection, crypto.randomUUID(), () => false);
  onTestFinished(() => transactor.close());
  await transactor.fence();
  const messages = ['a', 'b', 'c'].map((value) => ({ topic: topic.name, partition: 0, value: Buffer.from(value) }));
  await expect(transactor.commit(messages)).rejects.toThrow('without confirming');
});
