import { describe, expect, test } from 'vitest';
import { SCHEDULER_NAMES } from '../../src/scaler/schedulers/built-in.js';
import { DEFAULT_SCHEDULING } from '../../src/workflow/scheduling.js';
import { QueueModel, type Task } from './queue-model.js';

const DATABASE = { name: 'task', callMs: 12, connections: 2 };
/** Two calls of 12 ms at a time. */
const SERVED = 2000 / 12;

const sizeOf = (model: QueueModel) => model.layout.pools.task.length;
const largest = (decisions: QueueModel['decisions']) =>
  Math.max(0, ...decisions.map((it) => it.layout.pools.task.length));
const limitOf = (model: QueueModel) => model.scaler.status(model.shape).services.task.outsideLimit;
const told = (model: QueueModel) => model.notices.map(({ summary }) => summary);

async function expectSettled(model: QueueModel, rate: number) {
  await model.run(60, rate);
  const before = model.finished;
  expect(largest(await model.run(300, rate))).toBeLessThanOrEqual(6);
  expect(sizeOf(model)).toBeLessThanOrEqual(3);
  expect((model.finished - before) / 300).toBeGreaterThan(0.97 * SERVED);
  expect(limitOf(model)?.perSecond).toBeGreaterThan(0.85 * SERVED);
  expect(limitOf(model)?.perSecond).toBeLessThan(1.15 * SERVED);
  expect(told(model)).toEqual(['task is limited from outside']);
}

describe('behind a pool of two connections', () => {
  test.each(SCHEDULER_NAMES)(
    'the scheduler %s settles at 6 replicas or fewer, and loses no throughput',
    async (name) => {
      await expectSettled(await QueueModel.of([{ ...DATABASE }], 4, { ...DEFAULT_SCHEDULING, scheduler: name }), 300);
    },
  );

  test.each<[string, Partial<Task>, number]>([
    ['a load just over the limit', {}, 175],
    ['a load far over it', {}, 3000],
    ['calls of random length', { random: true }, 175],
    ['a keyed service', { keyed: true, keys: 1000 }, 300],
    ['ten calls in each replica', { concurrency: 10 }, 300],
  ])('it settles with %s', async (_case, task, rate) => {
    await expectSettled(await QueueModel.of([{ ...DATABASE, ...task }]), rate);
  });

  test('a pool that was rightly large is given back when the limit comes', async () => {
    const model = await QueueModel.of([{ name: 'task', callMs: 12 }]);
    await model.run(30, 3000);
    expect(sizeOf(model)).toBeGreaterThanOrEqual(36);
    model.tasks[0].connections = 2;
    await expectSettled(model, 3000);
    expect(model.decisions.map(({ reason }) => reason)).toContainEqual(expect.stringContaining('limit outside'));
  });

  test('the limit outlasts a swap', async () => {
    const model = await QueueModel.of([{ ...DATABASE }]);
    await model.run(60, 3000);
    model.tasks[0].codeRevision = 2;
    expect(largest(await model.run(60, 3000))).toBeLessThanOrEqual(6);
    expect(told(model)).toEqual(['task is limited from outside']);
  });

  test('the service below gives back what it took for records that cannot pass, and hides no lifting', async () => {
    const model = await QueueModel.of([{ ...DATABASE }, { name: 'next', callMs: 50 }]);
    await expectSettled(model, 1500);
    // It keeps 8 busy.
    expect(model.layout.pools.next.length).toBeLessThan(30);
    model.tasks[0].connections = 1000;
    await model.run(20, 1500);
    expect(model.layout.pools.next).toHaveLength(128);
  });

  test('slow calls never queue for long enough to time out', async () => {
    const model = await QueueModel.of([{ ...DATABASE, callMs: 1000 }]);
    await model.run(20, 0.5);
    model.burst(3000);
    // Each of N replicas waits N / 2 seconds, and mapAsync gives up at 30.
    expect(largest(await model.run(400)) / 2).toBeLessThan(15);
    expect(limitOf(model)?.replicas).toBe(3);
  });

  test.each([
    [12, 10],
    // The pool then gives what it gave before, so only a retry can tell.
    [18, 120],
  ])('when the limit lifts and calls take %i ms, it grows within %i s', async (callMs, seconds) => {
    const model = await QueueModel.of([{ ...DATABASE }]);
    await model.run(60, 600);
    Object.assign(model.tasks[0], { connections: 1000, callMs });
    expect(largest(await model.run(seconds, 600))).toBeGreaterThan((600 * callMs) / 1000);
    await model.run(30, 600);
    expect(model.backlog).toBeLessThan(100);
    expect(limitOf(model)).toBeUndefined();
    expect(told(model)).toEqual(['task is limited from outside', 'task may grow again']);
  });

  test('a limit that moves is followed, up and down', async () => {
    const model = await QueueModel.of([{ ...DATABASE }]);
    for (const connections of [2, 20, 4]) {
      model.tasks[0].connections = connections;
      await model.run(90, 3000);
      expect(limitOf(model)?.replicas).toBeGreaterThan(connections);
      expect(limitOf(model)?.replicas).toBeLessThanOrEqual(1.5 * connections);
    }
  });

  test('a limit that no load meets any more is forgotten', async () => {
    const model = await QueueModel.of([{ ...DATABASE }]);
    await model.run(30, 200);
    expect(limitOf(model)).toBeDefined();
    await model.run(660, 10);
    expect(limitOf(model)).toBeUndefined();
  });
});

describe.each([false, true])('with no limit outside, and calls of random length: %s', (random) => {
  /** Runs at 200 a second, each second with that call time, and gives the longest backlog in seconds. */
  async function worstLag(callMs: (second: number) => number) {
    const model = await QueueModel.of([{ name: 'task', callMs: callMs(0), random }]);
    await model.run(30, 200);
    let worst = 0;
    for (let second = 1; second <= 120; second++) {
      model.tasks[0].callMs = callMs(second);
      await model.run(1, 200);
      worst = Math.max(worst, model.backlog / 200);
    }
    expect(model.notices).toEqual([]);
    expect(model.backlog).toBeLessThan(100);
    return worst;
  }

  test.each<[string, (second: number) => number]>([
    ['at once', (second) => (second > 0 ? 229 : 12)],
    ['little by little', (second) => Math.min(229, 12 + 4 * second)],
    ['for a moment', (second) => (second > 0 && second < 5 ? 229 : 12)],
  ])('calls that become slower %s get the replicas that they need', async (_how, callMs) => {
    expect(await worstLag(callMs)).toBeLessThan(5);
  });

  test('a backlog gets all 128 replicas within seconds, and keeps them', async () => {
    const model = await QueueModel.of([{ name: 'task', callMs: 200, random }]);
    model.burst(200_000);
    await model.run(4);
    expect(sizeOf(model)).toBe(128);
    expect(await model.run(240)).toEqual([]);
  });
});
