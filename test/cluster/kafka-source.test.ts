import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { sourceSuite } from 'contraflow/testing';
import { describe, expect, inject, it, onTestFinished } from 'vitest';
import { kafkaSource } from '../../src/sources/kafka.js';
import { passes } from '../conformance/support.js';
import { FakeInlet, numbers } from '../mqtt/support.js';
import { context } from '../sources/support.js';
import { readRecords, startRun } from '../support/cli.js';
import { createKafkaSource } from '../support/connectors.js';
import { scratch, until } from '../support/scratch.js';
import { clusterProject, readTopic, statusOf, succeeds } from './support/cluster.js';
import { testTopic } from './support/topics.js';

async function started(topic: string, { start = 'earliest', position = undefined, inlet = new FakeInlet() } = {}) {
  const source = createKafkaSource({ type: 'kafka', topic: [topic], start, brokers: [inject('kafka')] }, context);
  onTestFinished(() => source.stop());
  await source.start(inlet, position);
  return { source, inlet };
}

async function filled(partitions = 1, config = {}) {
  const topic = await testTopic();
  await topic.create(partitions, config);
  return { topic, ...(await topic.producer()) };
}

describe('the Kafka source', () => {
  passes(
    sourceSuite(kafkaSource, async () => {
      const { topic, send } = await filled(1, { 'max.message.bytes': '30000000' });
      return {
        settings: { type: 'kafka', topic: topic.name, brokers: inject('kafka') },
        send: (payloads) => payloads.forEach((payload) => void send(payload)),
        // Its stored offset stands for an acknowledgement: what lies before it is never read again.
        acknowledged: (position) => JSON.parse(position)[0][1][0],
        anyBytes: true,
      };
    }),
  );

  it('skips with `latest` only what came before its first start, and reads a new partition whole', async () => {
    const { topic, send, flush } = await filled();
    send('old');
    await flush();
    const first = await started(topic.name, { start: 'latest' });
    await until(() => first.inlet.up);
    await first.source.stop();
    send('while away');
    const { inlet } = await started(topic.name, { start: 'latest', position: first.inlet.storedPosition });
    await inlet.received(1);
    await topic.grow(2);
    (await topic.producer()).send('added', undefined, 1);
    await inlet.received(2);
    expect([first.inlet.payloads, inlet.payloads]).toEqual([[], ['while away', 'added']]);
  });

  it('waits for a missing topic, and reads only what was committed', async () => {
    const topic = await testTopic();
    const { inlet } = await started(topic.name, { start: 'latest' });
    expect(await until(() => inlet.problems.find((problem) => /not exist/.test(problem)))).toContain(topic.name);
    await topic.create();
    const { send, call, flush } = await topic.producer({ 'transactional.id': topic.name });
    await call('initTransactions', 30_000);
    for (const [at, end] of ['commit', 'abort', 'commit'].entries()) {
      await call('beginTransaction');
      send(`${at}`);
      await flush();
      await call(`${end}Transaction`, 30_000);
    }
    await inlet.received(2);
    expect(inlet.payloads).toEqual(['0', '2']);
  });

  it('stops reading while the journal is full', async () => {
    const { topic, send, flush } = await filled();
    const payloads = numbers(20_000).map((number) => number.padEnd(200));
    for (const payload of payloads) send(payload);
    await flush();
    const inlet = new FakeInlet();
    const release = inlet.block();
    await started(topic.name, { inlet });
    await inlet.received(1200);
    await sleep(300);
    expect(inlet.messages.length).toBeLessThan(3200);
    release();
    await inlet.received(payloads.length);
    expect(inlet.payloads).toEqual(payloads);
  });

  it('merges a backlog by timestamp, however unevenly it is spread', async () => {
    const { topic, send, flush } = await filled(4);
    const payloads = numbers(30_000).map((number) => number.padEnd(600));
    const began = Date.now() - payloads.length;
    // One partition is empty, and one begins late, so that it is paused until its turn.
    const partitionOf = (at: number) => (at >= 20_000 ? 2 : at % 10 ? 0 : 1);
    for (const [at, payload] of payloads.entries()) send(payload, undefined, partitionOf(at), began + at);
    await flush();
    const { inlet } = await started(topic.name);
    await inlet.received(payloads.length);
    expect(inlet.payloads.map(Number)).toEqual(payloads.map(Number));
  });

  it('neither loses nor repeats across kill -9, gives the key as a field and counts tombstones', async () => {
    const { topic, send, flush } = await filled(3);
    const source = { type: 'kafka', brokers: inject('kafka'), topic: topic.name, key: 'vehicle' };
    const workflow = { sources: { in: source }, sinks: { out: { from: 'in', type: 'file', path: 'out.ndjson' } } };
    const folder = scratch({ 'w.json': JSON.stringify(workflow) });
    const written = () => readRecords(join(folder, 'out.ndjson'));
    const start = () => startRun([join(folder, 'w.json')], { args: ['--workers', '1'] });
    const sent = [];
    const sending = setInterval(() => {
      for (let count = 0; count < 10; count++) {
        sent.push({ n: sent.length, vehicle: `bus-${sent.length % 7}` });
        send(JSON.stringify({ n: sent.length - 1 }), sent.at(-1).vehicle);
      }
    }, 10);
    onTestFinished(() => clearInterval(sending));
    for (let kills = 0; kills < 2; kills++) {
      const before = sent.length;
      const run = await start();
      await run.waitFor(() => written().length > before);
      await run.kill();
    }
    clearInterval(sending);
    send(null, 'bus-1');
    await flush();
    const run = await start();
    await run.waitFor(async () => (await statusOf(run)).sources[0].skipped.tombstone === 1);
    await run.waitFor(() => written().length >= sent.length);
    expect((await run.stop()).code).toBe(0);
    const byVehicle = (a, b) => a.vehicle.localeCompare(b.vehicle);
    expect(written().sort(byVehicle)).toEqual(sent.sort(byVehicle));
  });

  it("resumes from a cluster's journal after its reader is killed, and at another site", async () => {
    const { topic, send } = await filled(2);
    const out = await testTopic();
    await out.create();
    const readAt = (site: string) => ({
      cluster: { partitions: 1 },
      scheduling: { sites: { cloud: {}, gateway: {} } },
      sources: { in: { type: 'kafka', topic: topic.name, site } },
      sinks: { out: { from: 'in', type: 'kafka', topic: out.name } },
    });
    const { start, brokers, write } = clusterProject(readAt('cloud'));
    const read = await readTopic(brokers, out.name);
    let sent = 0;
    const flowing = () => {
      const from = sent;
      for (const number of numbers(500, from)) send(number, number);
      sent += 500;
      return until(() => read.filter(({ value }) => value >= from).length >= 500);
    };
    const first = await start('a');
    await flowing();
    await first.kill();
    const [node] = await Promise.all([start('a'), start('g', ['--site', 'gateway', '--pinned-only']), flowing()]);
    for (const site of ['gateway', 'cloud']) {
      write('moved.json', readAt(site));
      await Promise.all([succeeds(node, 'apply', 'moved.json'), flowing()]);
      await flowing();
    }
    expect(read.map(({ value }) => value).sort((a, b) => a - b)).toEqual(numbers(sent).map(Number));
  });
});
