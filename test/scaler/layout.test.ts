import fc from 'fast-check';
import { expect, test } from 'vitest';
import type { Notice, ServiceShape } from '../../src/runtime/public/scaling.js';
import type { Model, Scheduler } from '../../src/workflow/scheduler-contract.js';
import { DEFAULT_SCHEDULING } from '../../src/workflow/scheduling.js';
import { createScaler, QueueModel } from './queue-model.js';

function shape(maxWorkers: number, ...services: (Partial<ServiceShape> & { name: string })[]) {
  const defaults = { from: ['feed'], keyed: false, concurrency: 0, codeRevision: 1 };
  return {
    sources: ['feed'],
    maxWorkers,
    cores: 64,
    scheduling: DEFAULT_SCHEDULING,
    services: services.map((service) => ({ ...defaults, ...service })),
  };
}

test('a fixed pool is spread over the workers, and stays so when idle', async () => {
  const model = await QueueModel.of(
    [{ name: 'count', keyed: true, replicas: { min: 4, max: 4 } }, { name: 'other' }],
    2,
  );
  expect(model.layout).toEqual({ decoders: [0], pools: { count: [0, 1, 0, 1], other: [0] } });
  expect(await model.run(120, 1)).toEqual([]);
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

test('a scheduler is asked at its four points, and held to the ranges', async () => {
  const calls: string[] = [];
  const notices: Notice[] = [];
  const pool = (size: number) => Array.from({ length: size }, () => ({ site: 'local', offer: 'replica' }));
  const answer = (call: string, { services }: Model, size: number) => {
    calls.push(call);
    return {
      allocation: Object.fromEntries(services.map(({ name }) => [name, pool(name === 'a' ? size : 1)])),
      reason: '',
    };
  };
  const scheduler: Scheduler = {
    plan: (model) => answer('plan', model, 2),
    servicesAdded: (model, _current, affected) => answer(`added ${affected}`, model, 4),
    rateChanged: (model) => answer('rate', model, 4),
    costChanged: (model, _current, affected) => answer(`cost ${affected}`, model, 4),
  };
  const scaler = createScaler(notices, async () => ({ ...scheduler, close: async () => {} }));
  const a = { name: 'a', concurrency: 1, replicas: { min: 1, max: 2 } };
  const graph = shape(2, a, { name: 'b', from: ['a'] }, { name: 'c' });
  const first = await scaler.prepare(shape(2, a), undefined, []);
  const { layout } = await scaler.prepare(graph, first.layout, []);
  expect(layout.pools).toEqual({ a: [0, 0], b: [0], c: [0] });
  for (const [step, waitMs] of [0, 10, 20, 90].entries()) {
    const totals = { in: step, out: step, cpuMs: 0, waitMs, keys: 0 };
    scaler.record(graph, { at: step * 500, sources: {}, services: { a: totals } });
    expect(await scaler.review(graph, layout)).toMatchObject({ layout, summary: [] });
  }
  expect(calls).toEqual(['plan', 'added b,c', 'rate', 'cost a,b,c', 'rate', 'cost a,b,c']);
  expect(notices).toMatchObject([
    { reason: expect.stringMatching(/servicesAdded is infeasible: "a" may have at most 2/) },
  ]);
});
