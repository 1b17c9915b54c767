import { describe, expect, it } from 'vitest';
import { costOf, differenceOf, withRates } from '../../../src/scaler/capacity.js';
import { faultOf } from '../../../src/scaler/constraints.js';
import { adaptive } from '../../../src/scaler/schedulers/built-in.js';
import type { Decision, Model, Offer, ServiceModel, Site } from '../../../src/workflow/scheduler-contract.js';
import { noRealData } from '../../support/real-data.js';
import { model, publishedProblems, randomProblem, service } from './models.js';

const open = (params = {}) => adaptive({ params, seed: 1 });
const seeds = (count: number) => Array.from({ length: count }, (_, seed) => seed);

async function plannedCost(problem: Model, params = {}) {
  const { allocation } = await open(params).plan(problem);
  expect(faultOf(problem, allocation)).toBeUndefined();
  return costOf(problem, allocation).centsPerSecond;
}

/** Tries every site and every size of pool for every service, with arithmetic of its own. */
function bruteForce(problem: Model): number {
  const cheapest = (it: ServiceModel, offers: Offer[], size: number, units = 0): number => {
    if (size === 0) return units >= (problem.wholeUnits ? Math.max(1, Math.ceil(it.rate)) : it.rate) ? 0 : Infinity;
    const gives = ({ mips }: Offer) => (problem.wholeUnits ? Math.floor(mips / Number(it.mi)) : mips / Number(it.mi));
    return Math.min(
      ...offers.map((offer, i) => offer.centsPerSecond + cheapest(it, offers.slice(i), size - 1, units + gives(offer))),
    );
  };
  const pools = problem.services.map((it) =>
    problem.sites
      .filter(({ name }) => name === (it.site ?? name))
      .flatMap((site) => seeds(13).map((size) => ({ site, size, price: cheapest(it, site.offers, size) })))
      .filter(({ size, price }) => price < Infinity && size >= it.min && size <= it.max),
  );
  let best = Infinity;
  const visit = (placed: { name: string; site: Site; size: number; out: number }[], cost: number) => {
    const it = problem.services[placed.length - 1];
    if (cost >= best) return;
    if (!it) best = cost;
    for (const { site, size, price } of pools[placed.length - 1] ?? []) {
      if (placed.reduce((sum, at) => sum + (at.site === site ? at.size : 0), size) > (site.slots ?? Infinity)) continue;
      const egress = placed
        .filter((at) => at.site !== site && it.from.some(({ node }) => node === at.name))
        .reduce((sum, at) => sum + at.out * at.site.egressCentsPerMB, 0);
      visit([...placed, { name: it.name, site, size, out: it.rate * it.gamma }], cost + price + egress);
    }
  };
  visit([{ name: 'in', site: problem.sites[0], size: 0, out: problem.sources[0].rate }], 0);
  return best;
}

const withSlots = (problem: Model, slots: number) => ({
  ...problem,
  sites: problem.sites.map((site) => ({ ...site, slots })),
});

describe('the plan', { timeout: 60_000 }, () => {
  it.each<[string, (problem: Model) => Model]>([
    ['no limits', (problem) => problem],
    ['few slots', (problem) => withSlots(problem, 3)],
    ['fractions of units', (problem) => ({ ...problem, wholeUnits: false })],
    ['bounded pools', (problem) => ({ ...problem, services: problem.services.map((s) => ({ ...s, min: 2, max: 3 })) })],
  ])('equals brute force with %s', async (_, vary) => {
    for (const seed of seeds(15)) {
      const problem = vary(randomProblem(seed, 5, 3));
      const least = bruteForce(problem);
      if (least === Infinity) await expect(open().plan(problem)).rejects.toThrow(/^No /);
      else expect(await plannedCost(problem), `seed ${seed}`).toBeCloseTo(least, 8);
    }
  });

  it('is near the optimum without the solver, keeps to the slots, and says what it is', async () => {
    for (const seed of seeds(15)) {
      const problem = randomProblem(seed, 5, 3);
      expect(await plannedCost(problem, { timeLimitSeconds: 0 })).toBeLessThan(1.02 * bruteForce(problem));
      const tight = withSlots(problem, 4);
      expect(await plannedCost(tight, { timeLimitSeconds: 0 })).toBeLessThan(1.25 * bruteForce(tight));
    }
    expect((await open({ timeLimitSeconds: 0 }).plan(randomProblem(1, 5, 3))).reason).toContain('the best found');
  });

  it('falls back when the solver runs out of time', async () => {
    const problem = randomProblem(1, 100, 6);
    expect(await plannedCost(problem, { timeLimitSeconds: 0.000001 })).toBeLessThan(
      1.01 * (await plannedCost(problem)),
    );
  });

  it('covers a very large need', async () => {
    const problem = model(randomProblem(1, 1, 3).sites, 100_000, [service('big', ['in'], { mi: 1000, site: 'a' })]);
    const perUnit = Math.min(...problem.sites[0].offers.map((it) => it.centsPerSecond / Math.floor(it.mips / 1000)));
    expect((await plannedCost(problem)) / (100_000 * perUnit)).toBeCloseTo(1, 3);
  });

  it('refuses what cannot be had, and says why', async () => {
    const problem = randomProblem(1, 5, 3);
    await expect(open().plan({ ...problem, budget: 0.999 * bruteForce(problem) })).rejects.toThrow('over the budget');
    await expect(open().plan(withSlots(randomProblem(1, 20, 6), 4))).rejects.toThrow("No plan fits the sites' slots");
    const heavy = model(problem.sites, 1, [service('heavy', ['in'], { mi: 1e6 })]);
    await expect(open().plan(heavy)).rejects.toThrow('No offers at any site give heavy');
    expect(() => open({ horizonSeconds: 0 })).toThrow('params.horizonSeconds');
  });

  it.skipIf(noRealData)('finds the known optimum of the 12 problems, and comes near without the solver', async () => {
    for (const { name, problem, optimum } of publishedProblems()) {
      expect((await plannedCost(problem, { timeLimitSeconds: 60 })) / optimum, name).toBeCloseTo(1, 4);
      expect((await plannedCost(problem, { timeLimitSeconds: 0 })) / optimum, name).toBeLessThan(1.01);
    }
  });
});

describe('a revision', () => {
  const site = (name: string, price: number, bootSeconds = 40): Site => ({
    name,
    egressCentsPerMB: 0,
    megabytesPerSecond: 1,
    offers: [{ name: 'vm', mips: 1000, centsPerSecond: price, bootSeconds }],
  });
  const revise = async (sites: Site[], rate: number, { stateMB = 0, params = {}, budget = Infinity } = {}) => {
    const changed = model(sites, rate, [service('s', ['in'], { mi: 1000, stateMB })], { budget });
    return (await open(params).rateChanged(changed, { s: Array(2).fill({ site: 'a', offer: 'vm' }) }, [
      's',
    ])) as Decision;
  };
  const sitesOf = async (...args: Parameters<typeof revise>) =>
    (await revise(...args)).allocation.s.map((it) => it.site).join('');

  it('keeps, trims or tops up, with its inputs in the reason', async () => {
    expect(await sitesOf([site('a', 1)], 2)).toBe('aa');
    expect(await sitesOf([site('a', 1)], 1)).toBe('a');
    expect((await revise([site('a', 1)], 3)).reason).toMatch(
      /^s now takes 3 units\/s at 1000 each; .* top up 1 pool, which buys 1 and releases 0, is ready in 40 s .* from 2 to 3 cents\/s\.$/,
    );
  });

  it('moves only when the saving outweighs booting and moving the state, or the budget demands it', async () => {
    expect(await sitesOf([site('a', 1), site('b', 0.9)], 2)).toBe('bb');
    expect(await sitesOf([site('a', 1), site('b', 0.9, 600)], 2)).toBe('aa');
    expect(await sitesOf([site('a', 1), site('b', 0.9)], 2, { stateMB: 1000 })).toBe('aa');
    expect(await sitesOf([site('a', 1), site('b', 0.9)], 2, { params: { horizonSeconds: 60 } })).toBe('aa');
    expect(await sitesOf([site('a', 1), site('b', 0.9, 600)], 2, { budget: 1.9 })).toBe('bb');
  });

  it('is feasible and near a fresh optimum, with fewer changes', async () => {
    const changes = { revised: 0, fresh: 0 };
    for (const seed of seeds(10)) {
      const before = seed % 2 ? randomProblem(seed, 12, 4) : withSlots(randomProblem(seed, 12, 4), 9);
      const { allocation: current } = await open().plan(before);
      const after = withRates({ ...before, sources: [{ ...before.sources[0], rate: before.sources[0].rate * 1.3 }] });
      const revised = (await open().rateChanged(after, current, ['s0']))?.allocation ?? {};
      const fresh = (await open().plan(after)).allocation;
      expect(faultOf(after, revised)).toBeUndefined();
      expect(costOf(after, revised).centsPerSecond).toBeLessThan(1.05 * costOf(after, fresh).centsPerSecond);
      changes.revised += differenceOf(current, revised).bought.length;
      changes.fresh += differenceOf(current, fresh).bought.length;
    }
    expect(changes.revised).toBeLessThan(changes.fresh);
  });
});
