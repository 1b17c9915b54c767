import { describe, expect, it } from 'vitest';
import { faultOf } from '../../../src/scaler/constraints.js';
import { Framework } from '../../../src/scaler/framework.js';
import { adaptive } from '../../../src/scaler/schedulers/built-in.js';
import type { Allocation, Model, ServiceModel, Site } from '../../../src/workflow/scheduler-contract.js';
import { model, seeded, service } from './models.js';

const site = (name: string, { slots = undefined as number | undefined, price = 0, boot = 0 } = {}): Site => ({
  name,
  slots,
  egressCentsPerMB: 0,
  offers: [{ name: 'replica', mips: 1000, centsPerSecond: price, bootSeconds: boot }],
});
const live = (rate: number, services: ServiceModel[], rest: Partial<Model> = {}) =>
  model(rest.sites ?? [site('local')], rate, services, { wholeUnits: false, noisy: true, ...rest });
const replicas = (count: number, at = 'local') => Array(count).fill({ site: at, offer: 'replica' });
const open = () => new Framework(adaptive({ params: {}, seed: 1 }));

async function revise(now: Model, current: Allocation) {
  const revision = await open().revise(now, current);
  expect(faultOf(now, revision.allocation)).toBeUndefined();
  return revision;
}

/** A 50 ms task behind a queue, measured twice a second. Gives the pool's size at each measurement. */
async function follow(seconds: number, rateAt: (second: number) => number, { jitter = 0.1, boot = 0, task = {} } = {}) {
  const { between } = seeded(7);
  const framework = open();
  let allocation: Allocation = { task: replicas(1) };
  let queued = 0;
  const sizes: number[] = [];
  for (let second = 0; second < seconds; second += 0.5) {
    const rate = rateAt(second) * between(1 - jitter, 1 + jitter);
    const size = allocation.task.length;
    queued = Math.max(0, queued + (rate - 20 * size) / 2);
    const measured = service('task', ['in'], { mi: 50, backlog: queued + Math.min(size, rate / 20), ...task });
    const now = live(rate, [measured], { at: 1000 * second, sites: [site('local', { boot })] });
    ({ allocation } = await framework.revise(now, allocation));
    sizes.push(allocation.task.length);
  }
  return (from: number, to = from + 0.5) => sizes.slice(2 * from, 2 * to);
}

const changesIn = (sizes: number[]) => sizes.filter((size, i) => i > 0 && size !== sizes[i - 1]).length;

describe('a measured pool', () => {
  const step = (second: number) => (second >= 10 && second < 130 ? 130 : 10);

  it('follows a step up at once, holds still, and shrinks afterwards', async () => {
    const sizes = await follow(150, step);
    expect(sizes(9)).toEqual([1]);
    expect(Math.min(...sizes(10, 130))).toBeGreaterThanOrEqual(7);
    expect(Math.max(...sizes(10, 130))).toBeLessThanOrEqual(14);
    expect(changesIn(sizes(20, 130))).toBeLessThanOrEqual(1);
    expect(sizes(140)).toEqual([1]);
  });

  it('holds still under heavy noise', async () => {
    const sizes = await follow(300, () => 130, { jitter: 0.4 });
    expect(changesIn(sizes(60, 300))).toBeLessThanOrEqual(4);
  });

  it('learns to sit out lulls that keep ending', async () => {
    const sizes = await follow(120, (second) => (second % 10 < 5 ? 130 : 10));
    expect(sizes(0, 10)).toContain(1);
    expect(Math.min(...sizes(80, 120))).toBeGreaterThanOrEqual(7);
  });

  it.each([
    ['is slow to boot', { boot: 30 }],
    ['has state to move', { task: { stateMB: 10 } }],
  ])('waits longer to shrink when it %s', async (_, options) => {
    const sizes = await follow(180, step, options);
    expect(sizes(150)[0]).toBeGreaterThanOrEqual(7);
    expect(sizes(175)).toEqual([1]);
  });

  it('gets no more than four replicas for four slow records', async () => {
    const framework = open();
    let allocation: Allocation = { slow: replicas(1) };
    for (let tick = 0; tick < 20; tick++) {
      const now = live(4 * 0.5 ** tick, [service('slow', ['in'], { mi: 20_000, backlog: 4 })], { at: 500 * tick });
      ({ allocation } = await framework.revise(now, allocation));
      expect(allocation.slow).toHaveLength(4);
    }
  });

  it("is sized by a trial's figures at once, with no queue, under noise, and with state", async () => {
    const framework = open();
    const chain = (mi: number, gamma: number) => [
      service('a', ['in'], { mi, gamma }),
      service('b', ['a'], { mi: 5, stateMB: 1 }),
    ];
    let allocation: Allocation = { a: replicas(1), b: replicas(1) };
    for (let tick = 0; tick < 31; tick++) {
      ({ allocation } = await framework.revise(live(tick % 2 ? 80 : 120, chain(5, 1), { at: 500 * tick }), allocation));
    }
    expect([allocation.a.length, allocation.b.length]).toEqual([1, 1]);
    ({ allocation } = await framework.revise(live(100, chain(25, 7), { at: 15_500, ahead: true }), allocation));
    // 100 a second at 25 ms keep 2.5 replicas busy, and 700 at 5 ms keep 3.5.
    expect([allocation.a.length, allocation.b.length]).toEqual([3, 4]);
  });

  it('is left alone until its cost is known', async () => {
    const { allocation } = await revise(live(100, [service('s', ['in'], { backlog: 500 })]), { s: replicas(3) });
    expect(allocation.s).toHaveLength(3);
  });

  it('grows in the same step as the pool that holds it back, but only for what that can pass', async () => {
    const chain = (max: number) =>
      live(100, [service('a', ['in'], { mi: 50, backlog: 25, max }), service('b', ['a'], { mi: 100 })]);
    const { allocation, reason } = await revise(chain(64), { a: replicas(1), b: replicas(1) });
    // 100 a second and 20 queued records over 2 s are 110 a second, at 20 and at 10 a replica.
    expect([allocation.a.length, allocation.b.length]).toEqual([6, 11]);
    expect(reason).toContain('a grows from 1 to 6 for 100 records/s at 50 ms each with 25 waiting');
    expect((await revise(chain(2), { a: replicas(1), b: replicas(1) })).allocation.b).toHaveLength(5);
  });
});

describe('a federated pool', () => {
  const sites = [
    site('local', { slots: 2 }),
    site('quick', { price: 2, boot: 1 }),
    site('cheap', { price: 1, boot: 9 }),
  ];
  const busy = (name: string) => service(name, ['in'], { mi: 1000, backlog: 6 });
  const sitesOf = async (rest: Partial<Model>, current = replicas(1)) =>
    (await revise(live(3, [busy('s')], { sites, federated: true, ...rest }), { s: current })).allocation.s
      .map((it) => it.site)
      .join(' ');

  it('spills by its policy, within the budget', async () => {
    expect(await sitesOf({ policy: 'burst' })).toBe('local local quick quick quick');
    expect(await sitesOf({ policy: 'cost' })).toBe('local local cheap cheap cheap');
    expect(await sitesOf({ policy: 'cost', budget: 1 })).toBe('local local cheap');
  });

  it('gives up what a lowered budget or fewer slots no longer allow', async () => {
    expect(await sitesOf({ budget: 2 }, [...replicas(2), ...replicas(3, 'quick')])).toBe('local local quick');
    expect(await sitesOf({ sites: [site('local', { slots: 2 })] }, replicas(5))).toBe('local local');
  });

  it('shares scarce slots, and takes those that another pool does not need', async () => {
    const scarce = { sites: [site('local', { slots: 6 })], federated: true };
    const even = await revise(live(5, [busy('a'), busy('b')], scarce), { a: replicas(1), b: replicas(1) });
    expect([even.allocation.a.length, even.allocation.b.length]).toEqual([3, 3]);
    const light = service('b', ['in'], { mi: 10 });
    const taken = await revise(live(5, [busy('a'), light], scarce), { a: replicas(1), b: replicas(5) });
    expect([taken.allocation.a.length, taken.allocation.b.length]).toEqual([5, 1]);
  });
});
