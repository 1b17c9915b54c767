import fc from 'fast-check';
import { expect, test } from 'vitest';
import type { ServiceShape } from '../../src/runtime/scaling.js';
import { createScaler } from '../../src/scaler/live/index.js';
import type { Scheduler } from '../../src/scaler/live/old-scheduler.js';
import { QueueModel } from './queue-model.js';

function shape(maxWorkers: number, ...services: (Partial<ServiceShape> & { name: string })[]) {
  const defaults = { from: ['feed'], keyed: false, concurrency: 0, codeRevision: 1 };
  return { sources: ['feed'], maxWorkers, services: services.map((service) => ({ ...defaults, ...service })) };
}

test('a fixed pool is spread over the workers, and stays so when idle', () => {
  const model = new QueueModel([{ name: 'count', keyed: true, replicas: { min: 4, max: 4 } }, { name: 'other' }], 2);
  expect(model.layout).toEqual({ decoders: [0], pools: { count: [0, 1, 0, 1], other: [0] } });
  expect(model.run(120, 1)).toEqual([]);
});

test('adding and removing services moves no other', () => {
  const current = { decoders: [0], pools: { kept: [2, 1, 2], gone: [3] } };
  expect(createScaler().layout(shape(4, { name: 'kept' }, { name: 'constructor' }), current)).toEqual({
    decoders: [0],
    pools: { kept: [2, 1, 2], constructor: [0] },
  });
});

test('any pool is brought within its range and the worker limit', () => {
  const size = fc.integer({ min: 1, max: 9 });
  fc.assert(
    fc.property(fc.array(fc.nat(5), { minLength: 1 }), size, fc.nat(4), size, (before, min, more, workers) => {
      const graph = shape(workers, { name: 'a', replicas: { min, max: min + more } });
      const layout = createScaler().layout(graph, { decoders: [0, 5], pools: { a: before } });
      const pool = layout.pools.a;
      expect(pool).toHaveLength([min, before.length, min + more].sort((a, b) => a - b)[1]);
      expect(Math.max(...pool, ...layout.decoders)).toBeLessThan(workers);
      expect(new Set(pool).size).toBeGreaterThanOrEqual(Math.min(min, workers));
      expect(createScaler().layout(graph, layout)).toEqual(layout);
    }),
    { seed: 7, numRuns: 500 },
  );
});

test('a scheduler is asked at its four points, and held to the ranges', () => {
  const calls: string[] = [];
  const greedy = { decoders: [0], pools: { a: [0, 0, 0, 9] } };
  const note = (call: string) => {
    calls.push(call);
    return greedy;
  };
  const scheduler: Scheduler = {
    plan: () => note('plan'),
    servicesAdded: (_model, _current, added) => note(`added ${added}`),
    rateChanged: () => ({ layout: note('rate'), reason: '' }),
    costChanged: (_model, _current, affected) => ({ layout: note(`cost ${affected}`), reason: '' }),
  };
  const scaler = createScaler(scheduler);
  const a = { name: 'a', replicas: { min: 1, max: 2 } };
  const graph = shape(2, a, { name: 'b', from: ['a'] }, { name: 'c' });
  const layout = scaler.layout(graph, scaler.layout(shape(2, a), undefined));
  expect(layout.pools).toEqual({ a: [0, 0], b: [0], c: [0] });
  [0, 10, 20, 90].forEach((cpuMs, step) => {
    const totals = { in: step, out: step, cpuMs, waitMs: 0, keys: 0 };
    expect(scaler.observe(graph, layout, { at: step * 500, sources: {}, services: { a: totals } })).toBeUndefined();
  });
  expect(calls).toEqual(['plan', 'added b,c', 'rate', 'cost a,b', 'rate', 'cost a,b']);
});
