/** One engine running one job, with a Mosquitto, a generator and a reader of results all to itself. */
import assert from 'node:assert/strict';
import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import { connectAsync } from 'mqtt';
import { startMosquitto } from '../../test/support/mosquitto.js';
import { cpuMs, writtenBytes } from '../support/process.js';
import { until } from '../support/workbench.js';
import { connectPublisher, encodeFixes } from './generator.js';
import { canonical, fixes, type Job, type JobName, jobs, START, VEHICLES, WINDOW_MS } from './jobs.js';

/** It reads `fleet/+` and publishes each result to `results`, both at QoS 1, in a process of its own. */
export interface Engine {
  name: string;
  install?(): void;
  start(job: JobName, port: number): Promise<ChildProcess>;
  /** Lines for Mosquitto's settings, after the usual ones. */
  brokerConfig?: string[];
  /** Left out: the job's. */
  expected?: Job['expected'];
}

export interface Spell {
  count: number;
  /** From the first fix to the last result. */
  seconds: number;
  /** The engine's, on all threads, in microseconds a fix. */
  cpu: number;
  /** To the disk. */
  writtenBytes: number;
  /** For each result of one fix, the milliseconds from when that was due to be sent. */
  delays: number[];
}

export interface Rig {
  name: string;
  pid: number | undefined;
  /** From the start of the process until the broker has its subscription. */
  readyMs: number;
  /** Sends `atLeast` more fixes and on to the next that gives a result, then checks all of their results. */
  run(atLeast: number, rate: number): Promise<Spell>;
  stop(): Promise<void>;
}

// Each rig's processes and folders are cleared away by listeners for the exit.
process.setMaxListeners(100);

const SUBSCRIPTIONS = '$SYS/broker/log/M/subscribe';
const BROKER_CONFIG = [
  // Node-RED does not pass a Receive Maximum on to the broker, so the broker's own default is raised to match.
  'max_inflight_messages 65000',
  'log_dest topic',
  ...['error', 'information', 'subscribe'].map((type) => `log_type ${type}`),
];

/** How many fixes an engine needs before it owes this result. */
const owedAfter = (result: object): number =>
  'start' in result ? Number(result.start) + WINDOW_MS - START + 2 : (result as { seq: number }).seq + 1;

/** Returns once the engine has given the right output for a small input. */
export async function startRig(engine: Engine, job: JobName, vehicles = VEHICLES): Promise<Rig> {
  const rig = await startIdleRig(engine, job, vehicles);
  await rig.run(1000, 10_000);
  return rig;
}

export async function startIdleRig(engine: Engine, job: JobName, vehicles = VEHICLES): Promise<Rig> {
  engine.install?.();
  const broker = await startMosquitto({ config: [...BROKER_CONFIG, ...(engine.brokerConfig ?? [])] });
  process.on('exit', () => void broker.stop());
  const reader = await connectAsync(broker.url, { keepalive: 0 });
  await reader.subscribeAsync(['results', SUBSCRIPTIONS], { qos: 1 });
  const results: { seq?: number }[] = [];
  const resultTimes: number[] = [];
  let [subscribedAt, sent] = [0, 0];
  reader.on('message', (topic, payload) => {
    if (topic === 'results') {
      results.push(JSON.parse(payload.toString()));
      resultTimes.push(performance.now());
    } else if (payload.includes('fleet/+')) subscribedAt = performance.now();
  });
  const publisher = await connectPublisher(broker.port);
  const spawnedAt = performance.now();
  const child = await engine.start(job, broker.port);
  const waitFor = (check: () => boolean, what: string): Promise<void> =>
    until(() => {
      assert.equal(child.exitCode ?? child.signalCode, null, `${engine.name} has ended`);
      return check();
    }, `${what} of ${engine.name}`);
  await waitFor(() => subscribedAt > 0, 'the subscription');

  async function run(atLeast: number, rate: number): Promise<Spell> {
    const least = sent + Math.ceil(atLeast);
    const all = (engine.expected ?? jobs[job].expected)(fixes(least + WINDOW_MS, vehicles));
    const end = all.map(owedAfter).reduce((best, owed) => (owed >= least && owed < best ? owed : best), Infinity);
    const expected = all.filter((result) => owedAfter(result) > sent && owedAfter(result) <= end);
    const count = end - sent;
    const frames = encodeFixes(sent, count, vehicles);
    sent = end;

    const [started, cpuBefore, writtenBefore] = [performance.now(), cpuMs(child.pid), writtenBytes(child.pid)];
    await publisher.send(frames, rate);
    await waitFor(() => results.length >= expected.length, `the ${job} results`);
    const cpu = (1000 * (cpuMs(child.pid) - cpuBefore)) / count;
    const times = resultTimes.splice(0);
    const dueAt = (seq: number): number => started + (1000 * (seq + 1 - (end - count))) / rate;
    const delays = results.flatMap(({ seq }, at) => (seq === undefined ? [] : times[at] - dueAt(seq)));
    assert.deepEqual(canonical(results.splice(0)), canonical(expected), `${engine.name} has wrong ${job} results`);
    const seconds = ((times.at(-1) ?? started) - started) / 1000;
    return { count, cpu, seconds, delays, writtenBytes: writtenBytes(child.pid) - writtenBefore };
  }

  return {
    name: engine.name,
    pid: child.pid,
    readyMs: subscribedAt - spawnedAt,
    run,
    async stop() {
      if (child.kill()) await once(child, 'exit');
      publisher.close();
      await reader.endAsync();
      await broker.stop();
    },
  };
}

/** The rigs take turns, so that whatever else the machine does falls on all alike. Returns each one's spells. */
export async function alternate(rigs: Rig[], rounds: number, count: number, rate: number): Promise<Spell[][]> {
  const spells = rigs.map((): Spell[] => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, rig] of rigs.entries()) spells[index].push(await rig.run(count, rate));
  }
  return spells;
}

/** A mean and not a median, or work that comes every few seconds, such as a checkpoint, would drop out. */
export const meanCpu = (spells: Spell[]): number => spells.reduce((sum, { cpu }) => sum + cpu, 0) / spells.length;

export async function withRigs(starts: (() => Promise<Rig>)[], use: (rigs: Rig[]) => Promise<void>): Promise<void> {
  const rigs: Rig[] = [];
  try {
    for (const start of starts) rigs.push(await start());
    await use(rigs);
  } finally {
    await Promise.all(rigs.map((rig) => rig.stop()));
  }
}
