import { describe, expect, it } from 'vitest';
import { capacityOf, costOf, differenceOf, needOf, withRates } from '../../../src/scaler/capacity.js';
import { faultOf, inOrderOfPreference, nextResource } from '../../../src/scaler/constraints.js';
import { Framework } from '../../../src/scaler/framework.js';
import { after, at, cloud, federated, live, open, pool, problem, replicas, service } from './models.js';

describe('the framework', () => {
  const graph = (y = {}) => [
    service('x'),
    service('y', { from: after('x'), ...y }),
    service('z', { from: after('y') }),
  ];

  it.each([
    ['rateChanged', ['y', 'z'], graph({ rate: 40 })],
    ['costChanged', ['y', 'z'], graph({ mi: 1001 })],
    ['costChanged', ['y', 'z'], graph({ gamma: 2 })],
    ['servicesAdded', ['w'], [...graph(), service('w', { from: after('x') })]],
    ['rateChanged', [], graph().slice(0, 2)],
  ])('asks %s for %j', async (point, affected, services) => {
    const framework = new Framework(open('baseline'));
    const first = await framework.revise(problem(graph()), undefined);
    expect(first.point).toBe('plan');
    const next = await framework.revise(problem(services), first.allocation);
    expect(next).toMatchObject({ point, affected });
    expect(Object.keys(next.allocation)).toEqual(services.map(({ name }) => name));
    expect(next.allocation.x).toEqual(first.allocation.x);
  });

  it('keeps a service that the scheduler made up, so that the answer is refused', async () => {
    const model = live([service('x')]);
    const plan = () => ({ allocation: { x: pool(1), ghost: pool(1) }, reason: 'A slip.' });
    const { allocation } = await new Framework({ ...open('baseline'), plan }).revise(model, undefined);
    expect(faultOf(model, allocation)).toBe('there is no service "ghost"');
  });

  it('reports a measured cost once its drift adds up, and reviews every pool meanwhile', async () => {
    const framework = new Framework(open('baseline'));
    const { allocation } = await framework.revise(live(graph()), undefined);
    const points = [];
    for (const mi of [1100, 1200, 1300, 1310]) {
      const { point, affected } = await framework.revise(live(graph({ mi })), allocation);
      expect(affected).toEqual(['x', 'y', 'z']);
      points.push(point);
    }
    expect(points).toEqual(['rateChanged', 'rateChanged', 'costChanged', 'rateChanged']);
  });
});

describe('capacity', () => {
  it('rounds units down and need up, only in a problem', () => {
    const x = service('x', { mi: 1500, rate: 2.1 });
    expect([capacityOf(problem([x]), x, at('a', 'xs', 's', 'm')), needOf(problem([x]), x)]).toEqual([3, 3]);
    expect([capacityOf(live([x]), x, pool(3)), needOf(live([x]), x)]).toEqual([2, 2.1]);
    expect([0, 3 + 1e-12].map((rate) => needOf(problem([x]), { ...x, rate }))).toEqual([1, 3]);
  });

  it('passes rates through gamma and shares, and charges egress to the sender', () => {
    const from = [{ node: 'x', share: 0.25 }, ...after('in')];
    const sites = [cloud('a'), cloud('b', { egressCentsPerMB: 7 })];
    const model = withRates(problem([service('x', { rate: 8, gamma: 0.5 }), service('y', { from })], { sites }));
    expect(model.services[1].rate).toBe(9);
    const costs = costOf(model, { x: at('b', 'l'), y: at('a', 'l', 'xs') });
    expect(costs).toEqual({ resources: 20, egress: 8 * 0.5 + 1 * 7, centsPerSecond: 31 });
    expect(costOf(model, { x: [...at('a', 's'), ...at('b', 's')] }).egress).toBe(2);
  });

  it('counts what is bought and released, whatever the order', () => {
    expect(differenceOf({ x: at('a', 's', 's', 'm') }, { x: at('a', 'm', 's'), y: at('a', 's') })).toEqual({
      bought: [{ site: 'a', offer: 's', service: 'y' }],
      released: [{ site: 'a', offer: 's', service: 'x' }],
    });
  });
});

describe('site policies', () => {
  const sites = [
    replicas('quick', { slots: 1, failures: 1 }, 3, 1),
    replicas('cheap', { slots: 2, failures: 2 }, 1, 9),
    replicas('roomy', { failures: 3 }, 4, 5),
    replicas('steady', { slots: 5 }, 2, 7),
  ];
  const x = service('x');

  it.each([
    ['burst', 'quick', 'steady'],
    ['cost', 'cheap', 'roomy'],
    ['conserve', 'roomy', 'quick'],
    ['resilience', 'steady', 'roomy'],
  ] as const)('%s buys at %s', (policy, first, disliked) => {
    const model = federated([x], { sites, policy });
    expect(nextResource(model, {}, x)?.site).toBe(first);
    expect(inOrderOfPreference(model, [...pool(1, disliked), ...pool(1, first)])[1].site).toBe(disliked);
  });

  it('keeps to slots, pins and the budget', () => {
    const model = federated([x], { sites, policy: 'burst' });
    const held = { x: pool(1, 'quick') };
    expect(nextResource(model, held, x)?.site).toBe('roomy');
    expect(nextResource({ ...model, budget: 5 }, held, x)?.site).toBe('steady');
    expect(nextResource({ ...model, budget: 3.5 }, held, x)).toBeUndefined();
    expect(nextResource(model, held, { ...x, site: 'quick' })).toBeUndefined();
  });
});

describe('feasibility', () => {
  const sites = [cloud('a', { slots: 2 }), cloud('b')];
  const model = problem([service('x', { rate: 3, max: 3 })], { sites, budget: 15 });

  it.each([
    [null, /not an object/],
    [{ x: 'm' }, /not given a list/],
    [{ x: [null] }, /not \{ site, offer \}/],
    [{ x: at('a', 'm'), y: [] }, /no service "y"/],
    [{ x: at('c', 'm') }, /"c", which is not a site/],
    [{ x: at('a', 'xxl') }, /"xxl", which "a" does not offer/],
    [{ x: [...at('a', 's'), ...at('b', 's')] }, /split/],
    [{}, /at least 1/],
    [{ x: at('b', 'xs', 'xs', 'xs', 'xs') }, /at most 3/],
    [{ x: at('a', 'xs', 'xs', 'xs') }, /room for 2/],
    [{ x: at('a', 's') }, /needs 3 units a second, but its resources give 2/],
    [{ x: at('a', 'xl') }, /costs 20 .* budget of 15/],
  ])('refuses %j', (allocation, fault) => {
    expect(faultOf(model, allocation as never)).toMatch(fault);
  });

  it('holds a pin, and lets only a measured or federated pool fall short', () => {
    expect(faultOf(model, { x: at('a', 's', 'xs') })).toBeUndefined();
    expect(faultOf(problem([service('x', { site: 'b' })]), { x: at('a', 's') })).toMatch(/pinned to "b"/);
    const x = service('x', { rate: 99 });
    expect(faultOf(live([x]), { x: pool(1) })).toBeUndefined();
    expect(faultOf(federated([x]), { x: [...pool(1), ...pool(1, 'far')] })).toBeUndefined();
  });
});
