import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { QueueModel } from './queue-model.js';

describe('a service that waits', () => {
  test('follows a step from 10 to 130 a second, holds still, and shrinks afterwards', async () => {
    const model = await QueueModel.of([{ name: 'task', callMs: 50 }]);
    await model.run(30, 10);
    expect(model.layout.pools.task.length).toBeLessThanOrEqual(2);
    const [first] = await model.run(5, 130);
    expect(first.summary[0]).toMatch(
      /^task grows from \d to \d+ on worker 0 for [\d.]+ records\/s at 50 ms each with \d+ waiting$/,
    );
    expect(first.reason).toMatch(/task.*\.$/);
    expect(model.layout.pools.task.length).toBeGreaterThanOrEqual(7);
    await model.run(25, 130);
    expect(await model.run(600, 130)).toEqual([]);
    expect(model.layout.pools.task.length).toBeLessThanOrEqual(14);
    expect(model.backlog).toBeLessThan(30);
    expect(model.workers).toBe(1);
    expect(await model.run(5, 10)).toEqual([]);
    await model.run(30, 10);
    expect(model.layout.pools.task.length).toBeLessThanOrEqual(2);
  });

  test.each([
    [50, 38],
    [50, 95],
    [50, 138],
    [500, 19],
  ])('of %i ms holds still at a random %i a second, near the edge of a pool size', async (callMs, rate) => {
    const model = await QueueModel.of([{ name: 'task', callMs }]);
    await model.run(60, rate);
    expect((await model.run(300, rate)).length).toBeLessThanOrEqual(2);
    expect(model.layout.pools.task.length).toBeLessThanOrEqual(Math.ceil((1.4 * rate * callMs) / 1000));
    expect(model.backlog).toBeLessThan(2 * rate);
  });

  test('is resized in the same step as those downstream, by what it emits', async () => {
    const model = await QueueModel.of([
      { name: 'split', callMs: 20, emits: 3 },
      { name: 'lookup', callMs: 20 },
    ]);
    await model.run(10, 5);
    const [{ layout }] = await model.run(10, 400);
    expect(layout.pools.split.length).toBeGreaterThan(1);
    expect(layout.pools.lookup.length).toBeGreaterThan(2 * layout.pools.split.length);
    expect(model.backlog).toBeLessThan(100);
  });

  test('gets no more replicas than it has records', async () => {
    const model = await QueueModel.of([{ name: 'task', callMs: 20_000 }]);
    await model.run(2);
    for (const _round of ['cost unknown', 'cost known']) {
      model.burst(4);
      await model.run(120);
    }
    expect(Math.max(...model.decisions.map(({ layout }) => layout.pools.task.length))).toBe(4);
    expect(model.layout.pools.task).toEqual([0]);
  });

  test('needs one replica when its concurrency covers the load', async () => {
    expect(await (await QueueModel.of([{ name: 'task', callMs: 200, concurrency: 500 }])).run(30, 1500)).toEqual([]);
  });

  test.each([
    [5, 5],
    [5000, 128],
  ])('with %i keys stops at %i replicas', async (keys, most) => {
    const model = await QueueModel.of([{ name: 'task', callMs: 500, keyed: true, keys }]);
    await model.run(20, 1000);
    expect(model.layout.pools.task).toHaveLength(most);
  });

  test('is not sized for records that a capped neighbour cannot pass', async () => {
    const model = await QueueModel.of([
      { name: 'capped', callMs: 100, replicas: { min: 1, max: 1 } },
      { name: 'next', callMs: 50 },
    ]);
    expect(await model.run(60, 200)).toEqual([]);
  });

  test('keeps its pool across a swap, and is then sized by the new cost', async () => {
    const model = await QueueModel.of([{ name: 'task', callMs: 50 }]);
    await model.run(30, 130);
    Object.assign(model.tasks[0], { callMs: 5, codeRevision: 2 });
    expect((await model.scaler.prepare(model.shape, model.layout, [])).layout).toEqual(model.layout);
    await model.run(15, 130);
    expect(model.layout.pools.task.length).toBeLessThanOrEqual(2);
  });
});

describe('a service that computes', () => {
  test('gets workers of its own, and gives them back', async () => {
    const model = await QueueModel.of([{ name: 'light' }, { name: 'heavy', cpuMs: 5 }], 8);
    await model.run(30, 300);
    const { light, heavy } = model.layout.pools;
    expect([light, model.layout.decoders]).toEqual([[0], [0]]);
    expect(heavy).not.toContain(0);
    expect(new Set(heavy).size).toBe(heavy.length);
    expect(heavy.length).toBeLessThanOrEqual(3);
    expect(model.backlog).toBeLessThan(30);
    await model.run(60, 5);
    expect(model.layout.pools.heavy).toEqual([0]);
  });

  test.each([1, 2, 3])('uses all of %i workers under overload, and no more replicas than that', async (workers) => {
    const model = await QueueModel.of([{ name: 'heavy', cpuMs: 10 }], workers);
    await model.run(10, 1000);
    expect([...model.layout.pools.heavy].sort()).toEqual([0, 1, 2].slice(0, workers));
    expect(await model.run(60, 1000)).toEqual([]);
  });

  test('stops at the cores, however many workers are allowed', async () => {
    const model = await QueueModel.of([{ name: 'heavy', cpuMs: 10 }], 8);
    model.cores = 3;
    await model.run(20, 1000);
    expect(model.layout.pools.heavy).toHaveLength(3);
  });

  test('leaves a worker on which neighbours no longer fit', async () => {
    const model = await QueueModel.of(['a', 'b', 'c', 'd', 'e'].map((name) => ({ name, cpuMs: 0.3 })));
    expect(await model.run(20, 400)).toEqual([]);
    await model.run(60, 1000);
    expect(model.backlog).toBeLessThan(100);
    expect(await model.run(120, 1000)).toEqual([]);
  });
});

describe('a file', () => {
  test('of light records stays on one worker', async () => {
    const model = await QueueModel.of([{ name: 'count', cpuMs: 0.002, keyed: true, keys: 1000 }]);
    model.file = 1e8;
    expect(await model.run(60)).toEqual([]);
  });

  test('of costly records takes every worker, and keeps them', async () => {
    const model = await QueueModel.of([{ name: 'match', cpuMs: 0.1 }]);
    model.file = 1e8;
    await model.run(5);
    expect(model.workers).toBe(4);
    expect(await model.run(60)).toEqual([]);
  });

  test('that is costly to decode is decoded on several workers', async () => {
    const model = await QueueModel.of([{ name: 'count' }], 2);
    Object.assign(model, { file: 1e8, decodeMs: 0.1 });
    await model.run(5);
    expect(model.layout).toEqual({ decoders: [0, 1], pools: { count: [0] } });
  });
});

test('any steady load is kept up with where it can be, and the layout comes to rest', async () => {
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
  await fc.assert(
    fc.asyncProperty(scenario, async ([tasks, rate, workers]) => {
      const model = await QueueModel.of(
        tasks.map((rest, index) => ({ name: `s${index}`, ...rest })),
        workers,
      );
      await model.run(120, rate);
      expect((await model.run(180, rate)).length).toBeLessThanOrEqual(2);
      const threads = tasks.reduce((sum, { cpuMs }) => sum + (cpuMs * rate) / 1000, 0);
      if (threads < 0.6 * workers) expect(model.backlog).toBeLessThan(rate);
    }),
    { seed: 7, numRuns: 25 },
  );
});
