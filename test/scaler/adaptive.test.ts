import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { QueueModel } from './queue-model.js';

describe('a service that waits', () => {
  test('follows a step from 10 to 130 a second, holds still, and shrinks afterwards', () => {
    const model = new QueueModel([{ name: 'task', callMs: 50 }]);
    model.run(30, 10);
    expect(model.layout.pools.task.length).toBeLessThanOrEqual(2);
    const [first] = model.run(5, 130);
    expect(first.reason).toMatch(/^task grows from \d to \d+ on worker 0 for [\d.]+ records\/s at 50 ms each.*\.$/);
    expect(model.layout.pools.task.length).toBeGreaterThanOrEqual(7);
    model.run(25, 130);
    expect(model.run(600, 130)).toEqual([]);
    expect(model.layout.pools.task.length).toBeLessThanOrEqual(14);
    expect(model.backlog).toBeLessThan(30);
    expect(model.workers).toBe(1);
    expect(model.run(5, 10)).toEqual([]);
    model.run(30, 10);
    expect(model.layout.pools.task.length).toBeLessThanOrEqual(2);
  });

  test('is resized in the same step as those downstream, by what it emits', () => {
    const model = new QueueModel([
      { name: 'split', callMs: 20, emits: 3 },
      { name: 'lookup', callMs: 20 },
    ]);
    model.run(10, 5);
    const [{ layout }] = model.run(10, 400);
    expect(layout.pools.split.length).toBeGreaterThan(1);
    expect(layout.pools.lookup.length).toBeGreaterThan(2 * layout.pools.split.length);
    expect(model.backlog).toBeLessThan(100);
  });

  test('gets no more replicas than it has records', () => {
    const model = new QueueModel([{ name: 'task', callMs: 20_000 }]);
    model.run(2);
    for (const _round of ['cost unknown', 'cost known']) {
      model.burst(4);
      model.run(120);
    }
    expect(Math.max(...model.decisions.map(({ layout }) => layout.pools.task.length))).toBe(4);
    expect(model.layout.pools.task).toEqual([0]);
  });

  test('needs one replica when its concurrency covers the load', () => {
    expect(new QueueModel([{ name: 'task', callMs: 200, concurrency: 500 }]).run(30, 1500)).toEqual([]);
  });

  test.each([
    [5, 5],
    [5000, 128],
  ])('with %i keys stops at %i replicas', (keys, most) => {
    const model = new QueueModel([{ name: 'task', callMs: 500, keyed: true, keys }]);
    model.run(20, 1000);
    expect(model.layout.pools.task).toHaveLength(most);
  });

  test('is not sized for records that a capped neighbour cannot pass', () => {
    const model = new QueueModel([
      { name: 'capped', callMs: 100, replicas: { min: 1, max: 1 } },
      { name: 'next', callMs: 50 },
    ]);
    expect(model.run(60, 200)).toEqual([]);
  });

  test('keeps its pool across a swap, and is then sized by the new cost', () => {
    const model = new QueueModel([{ name: 'task', callMs: 50 }]);
    model.run(30, 130);
    Object.assign(model.tasks[0], { callMs: 5, codeRevision: 2 });
    expect(model.scaler.layout(model.shape, model.layout)).toEqual(model.layout);
    model.run(15, 130);
    expect(model.layout.pools.task.length).toBeLessThanOrEqual(2);
  });
});

describe('a service that computes', () => {
  test('gets workers of its own, and gives them back', () => {
    const model = new QueueModel([{ name: 'light' }, { name: 'heavy', cpuMs: 5 }], 8);
    model.run(30, 300);
    const { light, heavy } = model.layout.pools;
    expect([light, model.layout.decoders]).toEqual([[0], [0]]);
    expect(heavy).not.toContain(0);
    expect(new Set(heavy).size).toBe(heavy.length);
    expect(heavy.length).toBeLessThanOrEqual(3);
    expect(model.backlog).toBeLessThan(30);
    model.run(60, 5);
    expect(model.layout.pools.heavy).toEqual([0]);
  });

  test.each([1, 2, 3])('uses all of %i workers under overload, and no more replicas than that', (workers) => {
    const model = new QueueModel([{ name: 'heavy', cpuMs: 10 }], workers);
    model.run(10, 1000);
    expect([...model.layout.pools.heavy].sort()).toEqual([0, 1, 2].slice(0, workers));
    expect(model.run(60, 1000)).toEqual([]);
  });

  test('leaves a worker on which neighbours no longer fit', () => {
    const model = new QueueModel(['a', 'b', 'c', 'd', 'e'].map((name) => ({ name, cpuMs: 0.3 })));
    expect(model.run(20, 400)).toEqual([]);
    model.run(60, 1000);
    expect(model.backlog).toBeLessThan(100);
    expect(model.run(120, 1000)).toEqual([]);
  });
});

describe('a file', () => {
  test('of light records stays on one worker', () => {
    const model = new QueueModel([{ name: 'count', cpuMs: 0.002, keyed: true, keys: 1000 }]);
    model.file = 1e8;
    expect(model.run(60)).toEqual([]);
  });

  test('of costly records takes every worker, and keeps them', () => {
    const model = new QueueModel([{ name: 'match', cpuMs: 0.1 }]);
    model.file = 1e8;
    model.run(5);
    expect(model.workers).toBe(4);
    expect(model.run(60)).toEqual([]);
  });

  test('that is costly to decode is decoded on several workers', () => {
    const model = new QueueModel([{ name: 'count' }], 2);
    Object.assign(model, { file: 1e8, decodeMs: 0.1 });
    model.run(5);
    expect(model.layout).toEqual({ decoders: [0, 1], pools: { count: [0] } });
  });
});

test('any steady load is kept up with where it can be, and the layout comes to rest', () => {
  const task = fc.record({
    cpuMs: fc.constantFrom(0.002, 0.05, 0.4, 1, 3),
    callMs: fc.constantFrom(0, 0, 10, 80),
    keyed: fc.boolean(),
  });
  const scenario = fc.tuple(
    fc.array(task, { minLength: 1, maxLength: 4 }),
    fc.integer({ min: 20, max: 800 }),
    fc.integer({ min: 1, max: 6 }),
  );
  fc.assert(
    fc.property(scenario, ([tasks, rate, workers]) => {
      const model = new QueueModel(
        tasks.map((rest, index) => ({ name: `s${index}`, ...rest })),
        workers,
      );
      model.run(120, rate);
      expect(model.run(180, rate).length).toBeLessThanOrEqual(2);
      const threads = tasks.reduce((sum, { cpuMs }) => sum + (cpuMs * rate) / 1000, 0);
      if (threads < 0.6 * workers) expect(model.backlog).toBeLessThan(rate);
    }),
    { seed: 7, numRuns: 25 },
  );
});
