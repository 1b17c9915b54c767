import { describe, expect, it } from 'vitest';
import type { Arrivals } from '../../../src/scaler/simulator/dataflow.js';
import { taskModel } from '../../../src/scaler/simulator/experiments.js';
import { loadAt, type SimulatedWorkflow, simulate } from '../../../src/scaler/simulator/simulate.js';
import type { Model, Scheduler, Site } from '../../../src/workflow/scheduler-contract.js';

const site = (name: string, more: Partial<Site> = {}, bootSeconds = 0): Site => ({
  name,
  egressCentsPerMB: 0,
  offers: [{ name: 'replica', mips: 1000, centsPerSecond: 2, bootSeconds }],
  ...more,
});
const pool = (count: number, at = 'home') => Array.from({ length: count }, () => ({ site: at, offer: 'replica' }));

function scripted(poolAt: (second: number, model: Model) => ReturnType<typeof pool>): Scheduler {
  const decide = (model: Model) => ({ allocation: { work: poolAt(model.at / 1000, model) }, reason: 'Scripted.' });
  return { plan: decide, rateChanged: decide, costChanged: decide, servicesAdded: decide };
}

const workflow = (model: Model, more: Partial<SimulatedWorkflow> = {}) => ({
  name: 'w',
  model,
  priority: 1,
  objective: { lag: 2000 },
  ...more,
});

async function run(arrivals: Arrivals, seconds: number, it: SimulatedWorkflow, scheduler: Scheduler, seed = 1) {
  const [result] = await simulate({ arrivals, seconds, workflows: [it] }, [scheduler], { seed });
  return { ...result, at: (second: number) => result.samples[second - 1] };
}

const one = scripted(() => pool(1));
const away = scripted(() => pool(1, 'away'));

describe('single tasks', () => {
  it('queue behind one worker: 4 s each, one a second', async () => {
    const { at, totals } = await run('even', 20, workflow(taskModel(4000, 1, [site('home')])), one);
    // Task n comes at n and ends at 4n + 4.
    expect(at(20)).toMatchObject({ backlog: 15, lagSeconds: 15, latencySeconds: 16 });
    expect(totals).toMatchObject({ replicaSeconds: 20, cents: 40, secondsOutside: 18 });
  });

  it('share a worker up to its concurrency', async () => {
    const model = taskModel(1000, 1, [site('home')]);
    model.services[0].concurrency = 4;
    const { at } = await run('even', 20, workflow(model), one);
    expect(at(20)).toMatchObject({ backlog: 3, latencySeconds: 4, throughput: 1 });
  });

  it('that come at random match the mean length of an M/D/1 queue', async () => {
    const { samples } = await run('random', 10_000, workflow(taskModel(100, 7, [site('home')])), one);
    const mean = samples.reduce((sum, { backlog }) => sum + backlog, 0) / samples.length;
    expect(mean).toBeCloseTo(0.7 + 0.7 ** 2 / (2 * 0.3), 1);
  });

  it('pay for transfer and latency on the way to another site', async () => {
    const model = taskModel(1000, 0.25, [site('home'), site('away', { megabytesPerSecond: 4, latencyMs: 100 })]);
    model.sources[0].unitMB = 2;
    const { at } = await run('even', 4, workflow(model), away);
    expect(at(2).latencySeconds).toBeCloseTo(2 / 4 + 0.1 + 1);
  });

  it('are the same for a seed, and differ for another', async () => {
    const samples = async (seed: number) =>
      (await run('random', 30, workflow(taskModel(100, 7, [site('home')])), one, seed)).samples;
    expect(await samples(5)).toEqual(await samples(5));
    expect(await samples(5)).not.toEqual(await samples(6));
  });
});

describe('a flow', () => {
  it('backs up until a second resource has booted, which is paid for from its purchase', async () => {
    const model = taskModel(1000 / 6, 10, [site('home', {}, 3)]);
    const grows = scripted((second) => pool(second < 5 ? 1 : 2));
    const { at, totals } = await run('fluid', 30, workflow(model), grows);
    // 4 a second are left over for 8 s, and then 2 a second are cleared.
    expect([8, 16, 24].map((second) => at(second).backlog)).toEqual([32, 16, 0].map((it) => expect.closeTo(it)));
    expect(at(8).lagSeconds).toBe(4);
    expect(totals).toMatchObject({ replicaSeconds: 5 + 2 * 25, resourcesChanged: 1, responseSeconds: 3 });
  });

  it('is held to the bandwidth of a link, and pays egress', async () => {
    const model = taskModel(1, 12, [site('home', { megabytesPerSecond: 4, egressCentsPerMB: 0.5 }), site('away')]);
    model.sources[0].unitMB = 1;
    const { at } = await run('fluid', 10, workflow(model), away);
    expect(at(10)).toMatchObject({ throughput: 4, backlog: 80, centsPerSecond: 2 + 12 * 0.5 });
  });

  it('passes its share of a thinned output down a chain', async () => {
    const model = taskModel(1, 100, [site('home')]);
    const next = { ...model.services[0], name: 'next', from: [{ node: 'work', share: 0.5 }], mi: 125 };
    model.services = [{ ...model.services[0], gamma: 0.2 }, next];
    const { at } = await run('fluid', 10, workflow(model, { start: { work: pool(1), next: pool(1) } }), one);
    // 10 a second reach a service that takes 8.
    expect(at(10)).toMatchObject({ backlog: 20, throughput: 80 });
  });

  it('keeps a released resource until its replacement has booted', async () => {
    const model = taskModel(100, 10, [site('home'), site('away', {}, 4)]);
    const moves = scripted((second) => pool(1, second < 2 ? 'home' : 'away'));
    const { samples } = await run('fluid', 8, workflow(model), moves);
    expect(samples.map(({ replicas }) => replicas)).toEqual([1, 1, 2, 2, 2, 2, 1, 1]);
    expect(samples.every(({ backlog }) => backlog === 0)).toBe(true);
  });

  it('follows a late change of a known rate after a long quiet', async () => {
    const model = { ...taskModel(100, 5, [site('home', {}, 3)]), noisy: false };
    const load: SimulatedWorkflow['load'] = [
      [50, 1],
      [50, 3],
    ];
    const grows = scripted((second) => pool(second < 50 ? 1 : 2));
    const { at } = await run('fluid', 70, workflow(model, { load }), grows);
    expect([50, 53, 55, 56].map((second) => at(second).backlog)).toEqual([0, 15, 5, 0]);
    expect(at(70)).toMatchObject({ second: 70, rate: 15, throughput: 15, replicas: 2 });
  });
});

it('divides a full site by priority, taking back from the workflow that came first', async () => {
  const model = taskModel(1000, 20, [site('home', { slots: 8 })]);
  const greedyFrom = (start: number) =>
    scripted((second, { sites }) => pool(second < start ? 1 : (sites[0].slots ?? 0)));
  const workflows = [workflow(model), workflow(model, { priority: 3 })];
  const runs = await simulate({ arrivals: 'fluid', seconds: 10, workflows }, [greedyFrom(1), greedyFrom(5)], {
    seed: 1,
  });
  const held = (second: number) => runs.map(({ samples }) => samples[second].replicas);
  expect([held(4), held(5), held(9)]).toEqual([
    [7, 1],
    [2, 6],
    [2, 6],
  ]);
});

it('keeps the last good plan when a scheduler throws or answers an infeasible one', async () => {
  const faulty = scripted((second) => {
    if (second === 1) throw new Error('no idea');
    return second === 2 ? pool(1, 'moon') : pool(2);
  });
  const { decisions, totals } = await run('fluid', 4, workflow(taskModel(1, 1, [site('home')])), faulty);
  expect(decisions.slice(1).map(({ reason }) => reason)).toEqual(['no idea', expect.stringContaining('"moon"')]);
  expect(totals).toMatchObject({ refusals: 2, replicaSeconds: 8 });
});

it('joins the points of a load with straight lines and steps', () => {
  const load = JSON.parse('[[10, 1], [20, 3], [30, 3], [30, 0]]');
  expect([0, 15, 29, 30, 99].map((second) => loadAt(load, second))).toEqual([1, 2, 3, 0, 0]);
});
