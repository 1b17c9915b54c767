import '../../../src/app/connectors.js';
import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { contendersOf } from '../../../src/cli/planning/simulate.js';
import { parseProblem } from '../../../src/scaler/problem-file.js';
import { compare, type Experiment } from '../../../src/scaler/simulator/compare.js';
import {
  CHANGE_KINDS,
  type ChangeKind,
  changeExperiment,
  federation,
  TRACE_NAMES,
  trace,
} from '../../../src/scaler/simulator/experiments.js';
import { noRealData, realData } from '../../support/real-data.js';

// A busy machine must not cut the solver short.
const params = { adaptive: { timeLimitSeconds: 60 } };
const run = async (experiments: Experiment[], schedulers: string[]) =>
  compare(experiments, await contendersOf(schedulers, schedulers.includes('adaptive') ? params : {}), {
    seeds: [1],
    keepRuns: true,
  });
const subject = (file: string) => ({ name: file, model: parseProblem(readFileSync(file, 'utf8'), file) });

describe('the changes', () => {
  const city = subject('configs/city-problem.json');
  const firstOf = (kind: ChangeKind, seed: number) =>
    changeExperiment(kind, city).scenario(seed).workflows[0].changes?.[0].model.services ?? [];

  it.each([
    ['cost-up', 'mi', 1, 1.9],
    ['cost-down', 'mi', 0.45, 0.65],
    ['output-up', 'gamma', 1.5, 1.7],
    ['output-down', 'gamma', 0.65, 0.75],
  ] as const)('%s moves one service within its range', (kind, field, low, high) => {
    for (const seed of [1, 2, 3, 4, 5]) {
      const ratios = firstOf(kind, seed).map((it, at) => (it[field] ?? 0) / (city.model.services[at][field] ?? 0));
      expect(ratios.filter((it) => it !== 1).map((it) => it >= low && it <= high)).toEqual([true]);
    }
  });

  it.each([
    ['add-leaf', 1, 0],
    ['add-join', 2, 0],
    ['insert-first', 1, 1],
    ['insert-between', 1, 1],
    ['insert-join', 2, 1],
  ] as const)('%s adds a service with %i inputs and %i children, in topological order', (kind, inputs, children) => {
    for (const seed of [1, 2, 3, 4, 5]) {
      const services = firstOf(kind, seed);
      expect(services.find(({ name }) => name === 'new-1')?.from).toHaveLength(inputs);
      expect(services.filter(({ from }) => from.some(({ node }) => node === 'new-1'))).toHaveLength(children);
      const order = [...city.model.sources, ...services].map(({ name }) => name);
      for (const { name, from } of services) {
        for (const { node } of from) expect(order.slice(0, order.indexOf(name))).toContain(node);
      }
    }
  });
});

describe.skipIf(noRealData)('adaptive costs no more than genetic after each of the eleven scenarios', () => {
  const sizes = { Montage: [25, 50], Inspiral: [30, 50], Epigenomics: [24, 46], CyberShake: [30, 50] };
  const names = Object.entries(sizes).flatMap(([family, own]) => [...own, 100].map((size) => `${family}_${size}`));
  it.each(names)('on %s', async (name) => {
    const problem = subject(realData(`../scheduling/problems/${name}.json`));
    // The cost is settled once the second change is answered.
    const short = CHANGE_KINDS.map((kind) => {
      const whole = changeExperiment(kind, problem);
      return { ...whole, scenario: (seed: number) => ({ ...whole.scenario(seed), seconds: 16 }) };
    });
    for (const { scenario, outcomes } of await run(short, ['adaptive', 'genetic'])) {
      const [adaptive, genetic] = outcomes.map(({ mean }) => mean);
      expect(adaptive.refusals + genetic.refusals, scenario).toBe(0);
      expect(adaptive.centsPerSecondAfter, scenario).toBeLessThanOrEqual(genetic.centsPerSecondAfter + 1e-9);
    }
  });
});

describe.each(['threshold', 'adaptive'])('the federation under %s', (scheduler) => {
  const streams = async (remote: boolean) =>
    (await run([federation(remote)], [scheduler]))[0].outcomes.map(({ run }) => run?.samples ?? []);

  it('holds 3 local workers a stream, and stream 0 falls behind', async () => {
    const [first, second] = await streams(false);
    expect([first[55].replicas, second[55].replicas]).toEqual([3, 3]);
    // 30 s of 1 / 0.7 tasks a second, of which 3 workers take 0.75.
    expect(first[59].backlog - first[29].backlog).toBeGreaterThan(30 * (1 / 0.7 - 0.75) - 2);
    expect(second.every(({ met }) => met)).toBe(true);
  });

  it('keeps both streams up with remote sites, and sheds workers afterwards', async () => {
    const [first, second] = await streams(true);
    expect([...first, ...second].every(({ met }) => met)).toBe(true);
    expect(first[55].replicas).toBeGreaterThanOrEqual(6);
    expect(first[119].replicas).toBeLessThanOrEqual(3);
  });
});

it('has adaptive miss the objective no longer than threshold, and resize less under a lasting load', async () => {
  const traces = TRACE_NAMES.map((name) => trace(name));
  for (const { scenario, outcomes } of await run(traces, ['adaptive', 'threshold'])) {
    const [adaptive, threshold] = outcomes.map(({ mean }) => mean);
    // A spike is one rise and one fall for either.
    if (scenario !== 'spike') expect(adaptive.resourcesChanged, scenario).toBeLessThan(threshold.resourcesChanged);
    expect(adaptive.secondsOutside, scenario).toBeLessThanOrEqual(threshold.secondsOutside);
  }
});
