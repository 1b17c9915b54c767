import { randomBytes } from 'node:crypto';
import { stat } from 'node:fs/promises';
import { sinkSuite } from 'contraflow/testing';
import { describe, expect, inject, it, onTestFinished, vi } from 'vitest';
import { kafkaSink } from '../../src/sinks/kafka.js';
import { passes } from '../conformance/support.js';
import { numbers, records } from '../mqtt/support.js';
import { context } from '../sources/support.js';
import { traceparent } from '../support/collector.js';
import { createKafkaSink } from '../support/connectors.js';
import { start } from '../support/runtime.js';
import { freePort, scratch, until } from '../support/scratch.js';
import { testTopic } from './support/topics.js';

function sinkFor(topic: string, address = inject('kafka')) {
  const sink = createKafkaSink({ type: 'kafka', from: [], topic, format: 'json', brokers: [address] }, context);
  onTestFinished(() => sink.close());
  return sink;
}
const newReceipt = () => ({ reject: vi.fn(), waiting: vi.fn(), settled: vi.fn(async () => {}) });
const noise = (bytes: number) => randomBytes(bytes / 2).toString('hex');

describe('the Kafka sink', () => {
  passes(
    sinkSuite(kafkaSink, async () => {
      const topic = await testTopic();
      await topic.create();
      return {
        settings: { type: 'kafka', from: 'in', topic: topic.name, brokers: inject('kafka') },
        received: async () => (await topic.read()).map(({ value }) => Buffer.from(value)),
        hang: () => topic.remove().then(() => () => true),
        spoil: topic.remove,
      };
    }),
  );

  it("passes on a traced record's traceparent", async () => {
    const topic = await testTopic();
    await topic.create();
    const sink = sinkFor(topic.name);
    await sink.open();
    const [plain, traced] = records(['1', '2']);
    await sink.write([plain, { ...traced, traceparent: traceparent(1) }], newReceipt());
    expect((await topic.read()).map((message) => message.traceparent)).toEqual([undefined, traceparent(1)]);
  });

  it('rejects only the records that are too large, and keeps the order of each key', async () => {
    const topic = await testTopic();
    await topic.create(3, { 'max.message.bytes': '50000' });
    const sink = sinkFor(topic.name);
    await sink.open();
    const all = numbers(900).map((payload, at) => records([payload], `bus-${at % 7}`)[0]);
    // The broker refuses two, and the client the third.
    const large = { 1: 200_000, 150: 2_000_000, 151: 9_000_000 };
    for (const [at, bytes] of Object.entries(large)) all[at].payload = Buffer.from(noise(bytes));
    const receipt = newReceipt();
    for (const from of [0, 300, 600]) await sink.write(all.slice(from, from + 300), receipt);

    expect(receipt.reject.mock.calls.map(([{ id }, cause]) => [id, cause])).toEqual(
      Object.keys(large).map((at) => [`id-${at}`, expect.stringMatching(/too large/i)]),
    );
    const byKey = (a, b) => a.key.localeCompare(b.key);
    const kept = all.filter((_, at) => !(at in large)).map(({ id, route }) => ({ id, key: route }));
    const read = await topic.read();
    expect(read.map(({ id, key }) => ({ id, key })).sort(byKey)).toEqual(kept.sort(byKey));
    expect(new Set(read.map(({ key, partition }) => `${key} ${partition}`)).size).toBe(7);
  });

  it('shrinks its batches to the limit of the topic, and rejects nothing', async () => {
    const topic = await testTopic();
    await topic.create(1, { 'max.message.bytes': '100000' });
    const [sink, receipt] = [sinkFor(topic.name), newReceipt()];
    await sink.open();
    const all = records(numbers(900)).map((record) => ({ ...record, payload: Buffer.from(noise(1000)) }));
    await sink.write(all, receipt);
    expect((await topic.read()).map(({ id }) => id)).toEqual(all.map(({ id }) => id));
    // It settles on the way only when records go singly.
    expect([receipt.reject.mock.calls, receipt.settled.mock.calls]).toEqual([[], []]);
  });

  it('keeps its records while a topic refuses them all, and delivers them once it is mended', async () => {
    const topic = await testTopic();
    await topic.create(1, { 'cleanup.policy': 'compact' });
    const text = `
      sources: { in: { type: http } }
      sinks: { out: { from: in, type: kafka, brokers: "${inject('kafka')}", topic: ${topic.name} } }`;
    const folder = scratch({ 'workflow.yaml': text });
    const { workflow, send, settled } = await start(folder, { workers: 1 });
    await send(numbers(200).map((n) => ({ n })));
    await until(() => /refuses every record.*validate record/.test(workflow.status().sinks[0].problem));
    await topic.remove();
    await topic.create();
    await settled();
    expect((await topic.read()).map(({ value }) => JSON.parse(value).n)).toEqual(numbers(200));
    expect(workflow.status().deadLetters).toBe(0);
  });

  it("gives a key the partition that Kafka's Java client would", async () => {
    const murmur2 = { 21: -973932308, abc: 479470107, foobar: -790332482, 'a-little-bit-long-string': -985981536 };
    const topic = await testTopic();
    await topic.create(7);
    const sink = sinkFor(topic.name);
    await sink.open();
    await sink.write(
      Object.keys(murmur2).flatMap((key) => records(['1'], key)),
      newReceipt(),
    );
    const expected = Object.entries(murmur2).map(([key, hash]) => [key, (hash & 0x7fffffff) % 7]);
    expect((await topic.read()).map(({ key, partition }) => [key, partition]).sort()).toEqual(expected.sort());
  });

  it('rejects a record with no key for a compacted topic', async () => {
    const topic = await testTopic();
    await topic.create(1, { 'cleanup.policy': 'compact' });
    const [sink, receipt] = [sinkFor(topic.name), newReceipt()];
    await sink.open();
    await sink.write([...records(['1']), ...records(['2'], ''), ...records(['3'])], receipt);
    expect(receipt.reject.mock.calls.map(([{ id }]) => id)).toEqual(['id-2']);
    expect((await topic.read()).map(({ value }) => value)).toEqual(['1', '3']);
  });

  it('names a missing topic, and says so when a write gets no further', async () => {
    const topic = await testTopic();
    await expect(sinkFor(topic.name).open()).rejects.toThrow(`"${topic.name}" does not exist`);
    await topic.create();
    const [sink, receipt] = [sinkFor(topic.name), newReceipt()];
    await sink.open();
    await topic.remove();
    const failed = vi.fn();
    sink.write(records(['1']), receipt).catch(failed);
    const said = await until(() => receipt.waiting.mock.calls[0] ?? failed.mock.calls[0]);
    expect(String(said)).toContain(`takes no records for "${topic.name}"`);
    expect(receipt.reject).not.toHaveBeenCalled();
  });

  it('leaves threads for the disk while brokers are away, and closes under a running call', async () => {
    const address = `127.0.0.1:${await freePort()}`;
    const sinks = numbers(8).map(() => sinkFor('out', address));
    const failed = vi.fn();
    const opening = sinks.map((sink) => sink.open().catch(failed));
    // With every thread held, each of these would wait for a call to time out, and the sinks would fail first.
    for (let calls = 0; calls < 300; calls++) await stat('.');
    expect(failed).not.toHaveBeenCalled();
    await Promise.all([...sinks.map((sink) => sink.close()), ...opening]);
    expect(failed.mock.calls.map(([{ code }]) => code)).toEqual(sinks.map(() => 'SINK_FAILED'));
  });
});
