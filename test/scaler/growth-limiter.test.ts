import '../../src/app/connectors.js';
import { expect, test } from 'vitest';
import { GrowthLimiter } from '../../src/cluster/scaling/autoscaler.js';
import { Estimator, modelOf } from '../../src/scaler/live/load.js';
import { DEFAULT_SCHEDULING } from '../../src/workflow/scheduling.js';

const SLOTS = 16;
const service = { name: 'task', from: ['feed'], keyed: false, concurrency: 1, codeRevision: 1 };
const shape = { sources: ['feed'], services: [service], scheduling: DEFAULT_SCHEDULING, maxWorkers: 1, cores: 1 };

/** One node that runs a replica in every slot unless it is told a ceiling, in steps of a second. */
function oneNode(outside: { connections: number }) {
  const told: string[] = [];
  const limiter = new GrowthLimiter(({ summary }) => told.push(summary));
  const estimator = new Estimator();
  const totals = { in: 0, out: 0, cpuMs: 0, waitMs: 0, keys: 0 };
  let [at, arrived] = [0, 0];
  const replicas = () => Math.min(SLOTS, limiter.desired.ceilings?.task ?? SLOTS);
  /** Gives the most replicas that the scheduler was offered in each second. More than a node's slots start a node. */
  const run = (seconds: number, rate: number) =>
    Array.from({ length: seconds }, () => {
      const served = Math.min(replicas(), outside.connections) / 0.04;
      const done = Math.min(served, arrived + rate - totals.in);
      [at, arrived] = [at + 1000, arrived + rate];
      totals.in += done;
      totals.waitMs += done < served ? 40 * done : 1000 * replicas();
      const feed = { arrived, in: totals.in, out: totals.in, cpuMs: 0, finite: false };
      const measurements = { at, sources: { feed }, services: { task: { ...totals } } };
      estimator.record(shape, measurements);
      const load = estimator.load(shape);
      limiter.record({
        plan: { ids: { task: 1 } },
        load,
        measurements,
        nodes: [{ workers: 1, replicas: { 1: replicas() } }],
      });
      const [{ max, mi }] = limiter.limit(modelOf(load, DEFAULT_SCHEDULING, []), {}).services;
      // A pool whose cost is not known is left alone.
      return mi === undefined ? 1 : max;
    });
  return { run, replicas, told, limiter };
}

const STARTS: [string, number, number][] = [
  ['its first second', 0, 0],
  ['a long lull', 100, 0],
  ['a light load', 60, 10],
];

test.each(STARTS)(
  'a burst after %s at two connections starts no node, until the limit lifts',
  (_start, seconds, rate) => {
    const outside = { connections: 2 };
    const { run, replicas, told, limiter } = oneNode(outside);
    run(seconds, rate);
    expect(Math.max(...run(1500, 1000))).toBeLessThanOrEqual(SLOTS);
    expect(replicas()).toBeLessThanOrEqual(6);
    expect(limiter.desired.outsideLimits).toEqual({ task: { replicas: 3, perSecond: 50 } });

    outside.connections = 1000;
    expect(run(20, 1000).at(-1)).toBe(128);
    expect(limiter.desired).toEqual({});
    expect(told).toEqual(['task is limited from outside', 'task may grow again']);
  },
);

test.each(STARTS)('a burst after %s with no limit may start nodes within 10 s', (_start, seconds, rate) => {
  const { run, replicas, told } = oneNode({ connections: 1000 });
  run(seconds, rate);
  run(9, 1000);
  expect(new Set(run(600, 1000))).toEqual(new Set([128]));
  expect([replicas(), told]).toEqual([SLOTS, []]);
});
