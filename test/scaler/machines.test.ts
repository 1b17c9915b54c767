import '../../src/app/connectors.js';
import { expect, test } from 'vitest';
import {
  availableAt,
  type Machine,
  type Need,
  replicasWorth,
  selectMachines,
} from '../../src/cluster/scaling/machines.js';
import { ANYWHERE } from '../../src/cluster/stages.js';
import type { Model } from '../../src/workflow/scheduler-contract.js';

const machine = (site: string, price = 0, slots = 4): Machine => ({ name: '', site, slots, maxWorkers: 2, price });
const some = (count: number, site: string, price = 0) => Array.from({ length: count }, () => machine(site, price));
const site = (name: string, centsPerSecond: number, bootSeconds: number) => ({
  name,
  offers: [{ name: 'replica', mips: 1000, centsPerSecond, bootSeconds }],
  egressCentsPerMB: 1,
});
const need = (replicas: number, zone = ANYWHERE): Need => ({ zone, work: 'waits', replicas, pool: [] });

function sitesFor(needs: Need[], { budget = Infinity, policy = 'cost', requested = [] as Machine[], rate = 0 } = {}) {
  const model = {
    sites: [site('home', 0, 0), site('slow', 1, 60), site('dear', 2, 5)],
    policy,
    sources: [{ name: 'in', site: 'home', rate, unitMB: 1 }],
    services: [{ name: 'work', from: [{ node: 'in', share: 1 }], rate, gamma: 1, unitMB: 1 }],
  };
  const available = [...some(6, 'dear', 8), ...some(2, 'slow', 4)];
  const inventory = { partitions: 6, fixed: [machine('home')], requested, available, failures: {} };
  return selectMachines(model as unknown as Model, needs, inventory, budget).map((it) => it.site);
}

test('nodes are worth what the weakest with the most tasks can do', () => {
  const worth = (machines: Machine[]) => replicasWorth(machines, ANYWHERE, 'waits', 6);
  expect([0, 1, 2, 3, 4, 5, 6, 7].map((count) => worth(some(count, 'home')))).toEqual([0, 4, 8, 12, 12, 12, 24, 24]);
  expect(worth([machine('home', 0, 16), machine('home', 0, 1)])).toBe(2);
  expect(worth([machine('home'), { ...machine('edge'), pinnedOnly: true }])).toBe(4);
  // Three tasks on two threads: the thread with two has a third of the work.
  expect(replicasWorth(some(2, 'home'), ANYWHERE, 'computes', 6)).toBe(3);
});

test('only nodes that gain something are started, in the order of the policy', () => {
  expect(sitesFor([need(4)])).toEqual([]);
  expect(sitesFor([need(9)])).toEqual(['slow', 'slow']);
  expect(sitesFor([need(9)], { policy: 'burst' })).toEqual(['dear', 'dear']);
  expect(sitesFor([need(1000)])).toEqual(['slow', 'slow', 'dear', 'dear', 'dear']);
  expect(sitesFor([need(5)], { requested: [machine('dear', 8)] })).toEqual(['dear']);
});

test('the budget buys whole nodes that help, and never refuses a pinned service its first', () => {
  expect(sitesFor([need(1000)], { budget: 7 })).toEqual(['slow']);
  expect(sitesFor([need(1000)], { budget: 31 })).toEqual(['slow', 'slow']);
  // Two nodes cost 8, and two thirds of the 6 MB a second then leave home.
  expect(sitesFor([need(1000)], { budget: 12, rate: 6 })).toEqual(['slow', 'slow']);
  expect(sitesFor([need(1000)], { budget: 11.9, rate: 6 })).toEqual(['slow']);
  expect(sitesFor([need(9, 'dear'), need(9)], { budget: 1 })).toEqual(['dear']);
});

test("a site's slots count the nodes that were started by hand", () => {
  const declared = { slots: 15, price: 0, boot: 0, egress: 0 };
  expect(availableAt(machine('home'), declared, [machine('home'), machine('other')], 6)).toHaveLength(2);
});
