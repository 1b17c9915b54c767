import { setTimeout as sleep } from 'node:timers/promises';
import { connectAsync } from 'mqtt';
import { expect, onTestFinished, test } from 'vitest';
import { startProxy } from '../chaos/support/proxy.js';
import type { Run } from '../support/cli.js';
import { startMosquitto } from '../support/mosquitto.js';
import { startKafka } from './support/broker.js';
import { balanced, clusterProject, readTopic, statusOf, succeeds } from './support/cluster.js';

const VEHICLES = 50;

const tally = (version: number) => `import { defineService, keyedScan } from 'contraflow';
export default defineService({
  version: ${version},
  key: (fix) => fix.vehicle,
  pipeline: (fixes$) => fixes$.pipe(keyedScan(
    'total',
    ({ n, sum }, fix) => ({ ...fix, n: n + 1, sum: sum + fix.serial, version: ${version} }),
    () => ({ n: 0, sum: 0 }),
  )),
});`;
const byDepot = `import { defineService, keyedScan } from 'contraflow';
export default defineService({
  key: (total) => total.serial % 7,
  pipeline: (totals$) => totals$.pipe(keyedScan('seen', ({ seen }, total) => ({ ...total, seen: seen + 1 }), () => ({ seen: 0 }))),
});`;
const stamp = `import { defineService, mapAsync } from 'contraflow';
export default defineService({
  pipeline: (fixes$) => fixes$.pipe(mapAsync(async (fix) => ({ ...fix, stamped: true }), { concurrency: 50 })),
});`;

test('nothing is lost or repeated while nodes die, freeze and join, Kafka restarts and the graph changes', async () => {
  const [kafka, broker] = await Promise.all([startKafka(), startMosquitto()]);
  onTestFinished(async () => void (await Promise.all([kafka.stop(), broker.stop()])));
  const proxy = await startProxy(broker.port);
  const project = clusterProject(
    {
      cluster: { brokers: [kafka.address], partitions: 4, settings: { 'session.timeout.ms': 3000 } },
      sources: { in: { type: 'mqtt', url: proxy.url, topic: 'fleet' } },
      services: { tally: { from: ['in'], module: './v1.ts' }, depots: { from: ['tally'], module: './depots.ts' } },
      sinks: { out: { from: ['depots'], type: 'kafka', topic: '$PREFIX.out', key: 'vehicle' } },
    },
    { 'v1.ts': tally(1), 'v2.ts': tally(2), 'depots.ts': byDepot, 'stamp.ts': stamp },
  );
  const nodes = new Map<string, Run>();
  const add = async (name: string) => void nodes.set(name, await project.start(name));
  const some = () => [...nodes.values()][0];
  await Promise.all(['a', 'b', 'c'].map(add));
  await balanced(some(), 3);
  const out = await readTopic(project.brokers, `${project.prefix}.out`);

  const client = await connectAsync(broker.url);
  onTestFinished(() => client.endAsync());
  let sent = 0;
  const load = setInterval(() => {
    for (const end = sent + 10; sent < end; sent++) {
      client.publish('fleet', JSON.stringify({ vehicle: `bus-${sent % VEHICLES}`, serial: sent }), { qos: 1 });
    }
  }, 50);
  onTestFinished(() => clearInterval(load));
  const flowing = async () => {
    await sleep(300);
    const target = sent;
    await some().waitFor(() => out.length >= target);
  };
  /** The leader also reads MQTT. */
  const takeLeader = async () => {
    const { name } = await some().waitFor(async () => (await statusOf(some())).nodes?.find(({ leads }) => leads));
    const leader = nodes.get(name) as Run;
    nodes.delete(name);
    return [name, leader] as const;
  };
  const change = (...args: string[]) => succeeds(some(), ...args);

  await flowing();
  // So that the next reader is sent what this one has journalled.
  proxy.loseAcknowledgements();
  await flowing();
  await (await takeLeader())[1].kill();
  await change('deploy', 'tally', 'v2.ts');
  await flowing();

  await Promise.all([add('d'), change('insert', 'stamp', 'stamp.ts', '--from', 'in', '--before', 'tally')]);
  await balanced(some(), 3);
  const [name, frozen] = await takeLeader();
  frozen.child.kill('SIGSTOP');
  await flowing();
  frozen.child.kill('SIGCONT');
  await change('remove', 'stamp', '--bypass');
  nodes.set(name, frozen);
  await balanced(some(), 3);
  await flowing();

  await kafka.restart();
  await flowing();
  clearInterval(load);
  await flowing();
  await some().waitFor(async () => (await statusOf(some())).backlog === 0);

  expect(new Set(out.map(({ id }) => id)).size).toBe(sent);
  expect(out).toHaveLength(sent);
  for (let vehicle = 0; vehicle < VEHICLES; vehicle++) {
    const totals = out.filter(({ key }) => key === `bus-${vehicle}`).map(({ value }) => value);
    const serials = totals.map((_, at) => vehicle + at * VEHICLES);
    const expected = serials.map((serial, at) => [serial, at + 1, ((vehicle + serial) * (at + 1)) / 2]);
    expect(totals.map(({ serial, n, sum }) => [serial, n, sum])).toEqual(expected);
  }
  const bySerial = out.map(({ value }) => value).sort((a, b) => a.serial - b.serial);
  expect(bySerial.map(({ seen }) => seen)).toEqual(bySerial.map((_, serial) => Math.floor(serial / 7) + 1));
  // Each change took effect at one position, for all keys.
  const graphs = bySerial.map(({ version, stamped }) => `v${version}${stamped ? ' stamped' : ''}`);
  expect(graphs.filter((graph, at) => graph !== graphs[at - 1])).toEqual(['v1', 'v2', 'v2 stamped', 'v2']);

  await kafka.stop();
  const stopped = await Promise.all([...nodes.values()].map((node) => node.stop()));
  expect(stopped.map(({ code }) => code)).toEqual([0, 0, 0]);
});
