import { describe, expect, it } from 'vitest';
import { faultOf } from '../../../src/scaler/constraints.js';
import { Framework } from '../../../src/scaler/framework.js';
import type { Allocation } from '../../../src/workflow/scheduler-contract.js';
import { at, cloud, federated, live, offersOf, open, PAPERS, pool, problem, replicas, service } from './models.js';

const needing = (rate: number, fields = {}) => problem([service('x', { rate, ...fields })]);

describe('on a problem', () => {
  it.each([
    ['baseline', {}, ['xl', 'xl']],
    ['fair-share', {}, ['l', 'l', 'l']],
    ['fair-share', { rank: '0.5' }, ['m', 'm', 'm', 'm', 'm']],
  ])('%s %j buys one type, and releases only what is wholly spare', async (name, params, offers) => {
    const scheduler = open(name, params);
    const plan = await scheduler.plan(needing(20));
    expect(offersOf(plan)).toEqual(offers);
    expect(offersOf(await scheduler.rateChanged(needing(17), plan.allocation, ['x']))).toEqual(offers);
    expect(offersOf(await scheduler.rateChanged(needing(16), plan.allocation, ['x']))).toEqual(offers.slice(1));
  });

  it('genetic adds the lowest price for each needed unit, and releases the dearest spare', async () => {
    const respond = async (rate: number, ...held: string[]) =>
      offersOf(await open('genetic').rateChanged(needing(rate), { x: at('a', ...held) }, ['x']));
    expect(await respond(7, 's')).toEqual(['s', 'm', 'xs']);
    expect(await respond(5, 'xs', 'l', 'm')).toEqual(['xs', 'm']);
  });

  it('genetic follows Algorithm 8 for a changed cost', async () => {
    const respond = async (mi: number, rate: number, ...held: string[]) =>
      offersOf(await open('genetic').costChanged(needing(rate, { mi }), { x: at('a', ...held) }, ['x']));
    // At 2000 MI the offers give 0, 1, 2, 4 and 8 units, which leaves 11 missing.
    expect(await respond(2000, 13, 'xs', 'm')).toEqual(['m', 'xl', 'l']);
    expect(await respond(500, 16, 'l', 'm', 'xs')).toEqual(['l']);
    await expect(respond(16_001, 1, 'xl')).rejects.toThrow('No offer gives "x" a unit');
  });

  it('genetic puts a new service beside its parent', async () => {
    const model = problem([service('x', { site: 'b' }), service('y', { from: [{ node: 'x', share: 1 }] })]);
    const { allocation } = await open('genetic').servicesAdded(model, { x: at('b', 'xs') }, ['y']);
    expect(allocation).toEqual({ x: at('b', 'xs'), y: at('b', 'xs') });
  });

  it.each(PAPERS)('%s leaves scarce slots to the service that is pinned there', async (name) => {
    const sites = [cloud('a', { slots: 4 }), cloud('b')];
    const model = problem([service('x', { rate: 9 }), service('y', { rate: 60, site: 'a' })], { sites });
    const { allocation } = await open(name).plan(model);
    expect([faultOf(model, allocation), allocation.x[0].site]).toEqual([undefined, 'b']);
  });

  it.each(PAPERS)('%s keeps to slots and to a largest pool', async (name) => {
    const sites = [cloud('a', { slots: 2 }), cloud('b')];
    const model = problem([service('x', { rate: 40, max: 3 }), service('y', { rate: 30, site: 'a' })], { sites });
    expect(faultOf(model, (await open(name).plan(model)).allocation)).toBeUndefined();
  });
});

describe.each(PAPERS)('%s on measurements', (name) => {
  it.each([
    ['one machine', live],
    ['a federation', federated],
  ])('starts unmeasured, clears a backlog and shrinks again, on %s', async (_where, modelOf) => {
    const framework = new Framework(open(name));
    let allocation: Allocation | undefined;
    let backlog = 500;
    const sizes = [];
    for (let second = 0; second < 120; second++) {
      const rate = second < 80 ? 130 : 10;
      const throughput = Math.min(backlog + rate, 20 * (allocation?.x.length ?? 0));
      backlog += rate - throughput;
      const x = service('x', { mi: second < 2 ? undefined : 50, rate, throughput, backlog, max: 16 });
      const model = modelOf([x], { at: second * 1000 });
      ({ allocation } = await framework.revise(model, allocation));
      expect(faultOf(model, allocation)).toBeUndefined();
      sizes.push(allocation.x.length);
    }
    expect([sizes[0], backlog, sizes[119]]).toEqual([1, 0, 1]);
    expect(sizes[79]).toBeGreaterThanOrEqual(7);
    expect(sizes[79]).toBeLessThanOrEqual(9);
    expect(new Set(sizes.slice(60, 80)).size).toBe(1);
    expect(allocation?.x).toEqual(pool(1));
  });

  it('gives up slots to a new service, and replicas to a lower budget', async () => {
    const x = service('x', { rate: 50, backlog: 99 });
    const full = live([x, service('y', { mi: undefined })], { sites: [replicas('local', { slots: 4 })] });
    expect((await open(name).servicesAdded(full, { x: pool(4) }, ['y'])).allocation).toEqual({
      x: pool(3),
      y: pool(1),
    });
    const current = { x: [...pool(3), ...pool(5, 'far')] };
    const cut = await open(name).rateChanged(federated([x], { budget: 2 }), current, ['x']);
    expect(cut?.allocation.x).toEqual([...pool(3), ...pool(2, 'far')]);
  });

  it('keeps the pool of a version that is not measured yet', async () => {
    const model = live([service('x', { mi: undefined })]);
    expect((await open(name).costChanged(model, { x: pool(5) }, ['x']))?.allocation.x).toEqual(pool(5));
  });
});

describe('threshold', () => {
  it('starts with the stated workers, and moves by one a second outside its thresholds', async () => {
    const scheduler = open('threshold', { workers: 4, upper: 10, lower: 3 });
    expect((await scheduler.plan(live([service('x')]))).allocation.x).toEqual(pool(4));
    const size = async (at: number, pending: number, rate: number) => {
      const model = live([service('x', { rate, backlog: pending + 4 })], { at });
      return (await scheduler.rateChanged(model, { x: pool(4) }, ['x']))?.allocation.x.length;
    };
    expect(await size(1000, 999, 1)).toBe(5);
    expect(await size(1500, 999, 1)).toBe(4);
    expect([await size(2000, 10, 9), await size(3000, 3, 1)]).toEqual([4, 4]);
    expect([await size(4000, 2, 3.5), await size(5000, 2, 1)]).toEqual([4, 3]);
  });

  it('shrinks an idle pool whose cost is not measured', async () => {
    const idle = live([service('x', { mi: undefined, rate: 0, throughput: 0, backlog: 0 })]);
    expect((await open('threshold').rateChanged(idle, { x: pool(4) }, ['x']))?.allocation.x).toEqual(pool(3));
  });
});

it.each([
  ['baseline', { rank: 1 }, /params.rank is not a known key\n.*takes no params/],
  ['fair-share', { rank: 2 }, /params.rank cannot be "2"\n.*0 to 1/],
  ['genetic', { popluation: 9 }, /Did you mean "population"/],
  ['genetic', { population: 6 }, /must exceed elitism/],
  ['threshold', { workers: 1.5 }, /whole number/],
  ['threshold', { lower: 5, upper: 4 }, /lower \(5\) is above/],
])('%s refuses the params %j', (name, params, message) => {
  expect(() => open(name, params)).toThrow(message);
});
