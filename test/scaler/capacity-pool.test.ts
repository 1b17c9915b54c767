import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { CapacityPool, ceilingOf, divide } from '../../src/scaler/capacity-pool.js';
import { ObjectiveTracker } from '../../src/scaler/meters.js';

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

describe('the division rule', () => {
  test.each([
    [
      [1, 1],
      [2, 3],
      [2, 3],
    ],
    [
      [1, 1],
      [100, 3],
      [5, 3],
    ],
    [
      [1, 1],
      [100, 100],
      [4, 4],
    ],
    [
      [3, 1],
      [100, 100],
      [6, 2],
    ],
    [
      [1000, 1],
      [100, 100],
      [7, 1],
    ],
    [
      [1, 1],
      [Infinity, 0],
      [8, 0],
    ],
  ])('of 8, priorities %j that want %j get %j', (priorities, wants, granted) => {
    expect(
      divide(
        8,
        priorities.map((priority, at) => ({ priority, wanted: wants[at] })),
      ),
    ).toEqual(granted);
  });

  const demand = fc.record({ priority: fc.integer({ min: 1, max: 9 }), wanted: fc.integer({ min: 1, max: 30 }) });
  const cases = [fc.integer({ min: 1, max: 40 }), fc.array(demand, { minLength: 1, maxLength: 5 })];
  const always = (check) => fc.assert(fc.property(...cases, check), { seed: 6, numRuns: 300 });

  test('wastes nothing, overdraws only to give each one, and no unit would be fairer elsewhere', () => {
    always((capacity, demands) => {
      const shares = divide(capacity, demands);
      expect(sum(shares)).toBe(Math.max(demands.length, Math.min(capacity, sum(demands.map((it) => it.wanted)))));
      for (const [a, { wanted, priority }] of demands.entries()) {
        expect(shares[a] >= 1 && shares[a] <= wanted).toBe(true);
        if (shares[a] === wanted) continue;
        for (const [b, other] of demands.entries()) {
          if (shares[b] > 1) expect((shares[b] - 1) * priority).toBeLessThan((shares[a] + 1) * other.priority);
        }
      }
    });
  });

  test('a burst takes no more than its ceiling, and leaves the others what they get when all burst', () => {
    always((capacity, demands) => {
      const burst = divide(capacity, demands.with(0, { ...demands[0], wanted: 1e9 }));
      const floor = divide(
        capacity,
        demands.map((it) => ({ ...it, wanted: 1e9 })),
      );
      expect(burst[0]).toBe(ceilingOf(capacity, demands, 0));
      for (const [at, { wanted }] of demands.entries()) {
        expect(burst[at]).toBeGreaterThanOrEqual(Math.min(wanted, floor[at]));
      }
    });
  });
});

describe('the capacity pool', () => {
  test('lends idle workers, takes them back, and frees those of a workflow that leaves', () => {
    const pool = new CapacityPool(8);
    const [bulk, alerts] = [pool.join(), pool.join()];
    expect(bulk.want({ priority: 1, workers: 50 }).workers).toBe(7);
    expect(alerts.ceiling().workers).toBe(4);
    expect(alerts.want({ priority: 3, workers: 50 }).workers).toBe(6);
    expect(bulk.granted().workers).toBe(2);
    alerts.leave();
    alerts.want({ priority: 3, workers: 50 });
    expect(bulk.granted().workers).toBe(8);
  });

  test('an odd worker stays with the workflow that has it', () => {
    const pool = new CapacityPool(3);
    const [first, second] = [pool.join(), pool.join()];
    second.want({ priority: 1, workers: 9 });
    expect([first.want({ priority: 1, workers: 9 }).workers, second.granted().workers]).toEqual([1, 2]);
  });

  test('shares each site by its least declared size, and honours what a workflow cannot run without', () => {
    const pool = new CapacityPool(2);
    const [a, b] = [pool.join(), pool.join()];
    a.want({ priority: 9, workers: 1, sites: { depot: { slots: 10, wanted: 9 }, cloud: { wanted: 40 } } });
    b.want({ priority: 1, workers: 1, sites: { depot: { slots: 6, wanted: 4, least: 2 } } });
    expect([a.granted().slots, b.granted().slots]).toEqual([{ depot: 4, cloud: 40 }, { depot: 2 }]);
    expect(a.ceiling().slots).toEqual({ depot: 4, cloud: Infinity });
  });
});

describe('the objective tracker', () => {
  test('weighs readings by time, and starts afresh only for another objective', () => {
    const tracker = new ObjectiveTracker();
    expect(tracker.status()).toBeUndefined();
    tracker.aimAt({ lag: 2000 });
    for (const [at, lagMs] of [
      [5000, 0],
      [6000, 2000],
      [9000, 2001],
      [17_000, 10],
    ])
      tracker.record({ at, lagMs, throughput: 1 });
    tracker.aimAt({ lag: 2000 });
    expect(tracker.status()).toEqual({ target: { lag: 2000 }, met: true, shareMet: 0.75, secondsMissed: 3 });
    tracker.aimAt({ lag: 1000 });
    expect(tracker.status()).toMatchObject({ shareMet: 1, secondsMissed: 0 });
  });

  test.each([
    [500, 9000, true],
    [499, 9000, false],
    [3, 0, true],
  ])('a throughput of %d against 500, with a lag of %d ms, is met: %s', (throughput, lagMs, met) => {
    const tracker = new ObjectiveTracker({ throughput: 500 });
    tracker.record({ at: 0, lagMs, throughput });
    expect(tracker.status().met).toBe(met);
  });
});
