import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { costOf } from '../../../src/scaler/capacity.js';
import { parseProblem } from '../../../src/scaler/problem-file.js';
import type { Allocation } from '../../../src/workflow/scheduler-contract.js';
import { noRealData, realData } from '../../support/real-data.js';
import { open, PAPERS } from './models.js';

interface Written {
  clouds: {
    name: string;
    egressCentsPerMB: number;
    offers: { name: string; mips: number; centsPerSecond: number }[];
  }[];
  sources: { id: string; rate: number; cloud: string }[];
  services: { id: string; mi: number; gamma: number; cloud?: string }[];
  edges: [string, string][];
}

const read = (name: string) => readFileSync(realData(`../scheduling/${name}.json`), 'utf8');
const NAMES = Object.entries({
  CyberShake: [30, 50, 100],
  Epigenomics: [24, 46, 100],
  Inspiral: [30, 50, 100],
  Montage: [25, 50, 100],
}).flatMap(([family, sizes]) => sizes.map((size) => `${family}_${size}`));

/** Checks a plan against the file alone, and prices it. */
function audit({ clouds, sources, services, edges }: Written, allocation: Allocation): number {
  const cloudNamed = Object.fromEntries(clouds.map((cloud) => [cloud.name, cloud]));
  const gammas = Object.fromEntries(services.map(({ id, gamma }) => [id, gamma]));
  const where = Object.fromEntries(sources.map(({ id, cloud }) => [id, cloud]));
  const outputs = Object.fromEntries(sources.map(({ id, rate }) => [id, rate]));
  const input = (id: string): number => edges.reduce((sum, [from, to]) => sum + (to === id ? output(from) : 0), 0);
  const output = (id: string): number => (outputs[id] ??= gammas[id] * input(id));
  let cents = 0;
  for (const { id, mi, cloud } of services) {
    where[id] = cloud ?? allocation[id][0].site;
    let units = 0;
    for (const { site, offer } of allocation[id]) {
      expect(site).toBe(where[id]);
      const [{ mips, centsPerSecond }] = cloudNamed[site].offers.filter(({ name }) => name === offer);
      units += Math.floor(mips / mi);
      cents += centsPerSecond;
    }
    expect(units).toBeGreaterThanOrEqual(Math.max(1, input(id) - 1e-9));
  }
  const crossing = edges.filter(([from, to]) => where[from] !== where[to]);
  return crossing.reduce((sum, [from]) => sum + output(from) * cloudNamed[where[from]].egressCentsPerMB, cents);
}

describe.skipIf(noRealData)('the twelve problems', () => {
  it.each(NAMES)('%s: every plan is feasible, and genetic beats fair-share, which beats baseline', async (name) => {
    const text = read(`problems/${name}`);
    const model = parseProblem(text, name);
    const optimum = JSON.parse(read('optimum'))[name];
    const cents: Record<string, number> = {};
    for (const scheduler of PAPERS) {
      const { allocation } = await open(scheduler).plan(model);
      cents[scheduler] = audit(JSON.parse(text), allocation);
      expect(costOf(model, allocation).centsPerSecond).toBeCloseTo(cents[scheduler], 9);
      expect(cents[scheduler]).toBeGreaterThan(optimum - 1e-6);
    }
    expect(cents.genetic).toBeLessThan(Math.min(optimum * 1.06, cents['fair-share'], cents.threshold));
    expect(cents['fair-share']).toBeLessThan(cents.baseline);
  });

  it('genetic repeats itself for a seed, and improves on its first generation', async () => {
    const model = parseProblem(read('problems/Inspiral_50'), 'p');
    const plan = async (seed: number, params = {}) => (await open('genetic', params, seed).plan(model)).allocation;
    const evolved = await plan(7);
    expect(await plan(7)).toEqual(evolved);
    expect(await plan(8)).not.toEqual(evolved);
    const drawn = await plan(7, { generations: 0 });
    expect(costOf(model, evolved).centsPerSecond).toBeLessThan(costOf(model, drawn).centsPerSecond * 0.9);
  });
});
