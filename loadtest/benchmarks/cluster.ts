/** What more nodes gain for a pool that waits, how long a failover takes, and what Kafka adds to a message's cost. */
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { kafkaOrSkip } from '../support/kafka.js';
import { cpuMs, type Served, serve } from '../support/process.js';
import { report } from '../support/report.js';
import { workbench } from '../support/workbench.js';

const kafka = await kafkaOrSkip();

const kafkaMs = (): number => (kafka.pid ? cpuMs(kafka.pid) : Number.NaN);

const waits = `import { defineService, mapAsync } from 'contraflow';
  const lookUp = (fix) => new Promise((resolve) => setTimeout(resolve, 100, fix));
  export default defineService({ pipeline: (fixes$) => fixes$.pipe(mapAsync(lookUp, { concurrency: 1 })) });`;
const counts = `import { defineService, keyedScan } from 'contraflow';
  export default defineService({
    key: (fix) => fix.vehicle,
    pipeline: (fixes$) => fixes$.pipe(keyedScan('count', ({ n }, { vehicle }) => ({ vehicle, n: n + 1 }), () => ({ n: 0 }))),
  });`;

function project(name: string, service: string): string {
  const workflow = {
    name,
    cluster: kafka.cluster(),
    sources: { in: { type: 'http' } },
    services: { step: { from: ['in'], module: './step.ts' } },
    sinks: { out: { from: ['step'], type: 'kafka', topic: name, key: 'vehicle' } },
  };
  return workbench({ 'workflow.json': JSON.stringify(workflow), 'step.ts': service });
}

const fixes = (count: number, from = 0): object[] =>
  Array.from({ length: count }, (_, at) => ({
    vehicle: `bus-${(from + at) % 1000}`,
    time: Date.now(),
    lat: 60.171691,
    lon: 24.941684,
    speed: 12.5,
    heading: 270,
  }));
const delivered = async (node: Served): Promise<number> => (await node.status()).sinks[0].out;

async function eventually(check: () => Promise<boolean>, everyMs = 100): Promise<void> {
  for (const deadline = performance.now() + 90_000; !(await check()); await sleep(everyMs)) {
    assert.ok(performance.now() < deadline, `Gave up waiting for ${check}`);
  }
}

const sharing = (node: Served, count: number): Promise<void> =>
  eventually(async () => {
    const { nodes = [], ready } = await node.status();
    return ready && nodes.filter(({ tasks }) => tasks.length === 6 / count).length === count;
  });

async function rateOf(node: Served): Promise<number> {
  await sleep(5000);
  const [before, began] = [await delivered(node), performance.now()];
  await sleep(15_000);
  return (1000 * ((await delivered(node)) - before)) / (performance.now() - began);
}

async function scaleOutAndFailOver(): Promise<void> {
  const folder = project('waits', waits);
  const start = (name: string): Promise<Served> =>
    serve('node', folder, name, ['--name', name, '--slots', '8', '--workers', '1']);
  const nodes = [await start('0')];
  await sharing(nodes[0], 1);
  const total = 11_000;
  await nodes[0].ingest('in', fixes(total));
  const one = await rateOf(nodes[0]);
  nodes.push(...(await Promise.all([start('1'), start('2')])));
  await sharing(nodes[0], 3);
  const three = await rateOf(nodes[0]);

  const leader = Number((await nodes[0].status()).nodes?.find(({ leads }) => leads)?.name);
  const [victim] = nodes.splice(leader, 1);
  await victim.end('SIGKILL');
  const killed = performance.now();
  await sleep(2000);
  const stuckAt = await delivered(nodes[0]);
  assert.ok(stuckAt < total);
  await eventually(async () => (await delivered(nodes[0])) > stuckAt);
  const failoverMs = performance.now() - killed;
  await eventually(async () => (await nodes[0].status()).backlog === 0);
  assert.equal(await delivered(nodes[0]), total);
  await Promise.all(nodes.map((node) => node.end('SIGTERM')));
  report('a 100 ms call on one node of 8 slots', one, 'records/s');
  report('on three nodes', three, 'records/s');
  report('gain', (100 * three) / one, '%', { atLeast: 250 });
  report('from killing the leader until output resumes', failoverMs, 'ms', { under: 15_000 });
}

async function costOf(command: 'run' | 'node'): Promise<[own: number, kafka: number]> {
  const node = await serve(command, project('counts', counts), 'data', ['--workers', '1']);
  await eventually(async () => (await node.status()).ready);
  let sent = 0;
  const send = async (seconds: number): Promise<void> => {
    for (let round = 0, began = performance.now(); round < 10 * seconds; round++, sent += 1000) {
      await sleep(began + 100 * round - performance.now());
      await node.ingest('in', fixes(1000, sent));
    }
    await eventually(async () => (await delivered(node)) === sent, 250);
  };
  await send(5);
  const before = [cpuMs(node.child.pid), kafkaMs()];
  await send(15);
  const [own, broker] = [cpuMs(node.child.pid) - before[0], kafkaMs() - before[1]];
  await node.end('SIGTERM');
  return [own / 150, broker / 150];
}

await scaleOutAndFailOver();
// The node comes first, as it makes the output topic.
for (const command of ['node', 'run'] as const) {
  const [own, broker] = await costOf(command);
  report(`a keyed count at 10,000 msg/s under \`${command}\``, own, 'µs of CPU a message');
  report('  and in Kafka', broker, 'µs');
}
await kafka.stop();
