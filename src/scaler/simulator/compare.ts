/** Runs experiments under several schedulers and seeds. For one seed, every scheduler meets the same changes and tasks. */
import { ContraflowError } from '../../base/errors.js';
import type { Decision, Model, Scheduler } from '../../workflow/scheduler-contract.js';
import { isExact } from '../capacity.js';
import { meanOf, type Scenario, simulate, type Totals, type WorkflowRun } from './simulate.js';

/** A scenario for each seed. */
export interface Experiment {
  name: string;
  /** The problem or workflow that it runs on, if it was given one. */
  subject?: string;
  description: string;
  scenario(seed: number): Scenario;
}

export interface Contender {
  name: string;
  open(seed: number): Promise<Scheduler & { close?(): Promise<void> }>;
  /** For a scheduler that learns nothing by planning a problem: runs with the same key share one plan. */
  planKey?(seed: number): number;
}

/** One workflow under one scheduler. */
export interface Outcome {
  scheduler: string;
  workflow: string;
  /** Over the seeds. */
  mean: Totals;
  seeds: Totals[];
  /** The first seed's run in full. */
  run?: WorkflowRun;
}

export interface ExperimentResult {
  scenario: string;
  subject?: string;
  description: string;
  outcomes: Outcome[];
}

interface ComparisonOptions {
  seeds: number[];
  /** Keeps the first seed's samples and decisions. */
  keepRuns: boolean;
  clock?: () => number;
  onProgress?(done: number, label: string): void | Promise<void>;
}

export async function compare(
  experiments: Experiment[],
  contenders: Contender[],
  { seeds, keepRuns, clock, onProgress }: ComparisonOptions,
): Promise<ExperimentResult[]> {
  const plans = new Map<string, Decision>();
  const results: ExperimentResult[] = [];
  let done = 0;

  const run = async (scenario: Scenario, contender: Contender, seed: number): Promise<WorkflowRun[]> => {
    const opened: Awaited<ReturnType<Contender['open']>>[] = [];
    try {
      for (const _workflow of scenario.workflows) opened.push(await contender.open(seed));
      const key = contender.planKey && `${contender.name} ${contender.planKey(seed)}`;
      const schedulers = key ? opened.map((scheduler) => planningOnce(scheduler, plans, key)) : opened;
      return await simulate(scenario, schedulers, { seed, clock });
    } finally {
      for (const scheduler of opened) await scheduler.close?.();
    }
  };

  for (const { name, subject, description, scenario } of experiments) {
    const title = subject ? `${name} on ${subject}` : name;
    const scenarios = await naming(title, async () => seeds.map((seed) => scenario(seed)));
    const outcomes: Outcome[] = [];
    for (const contender of contenders) {
      const label = `${title}, ${contender.name}`;
      const runs: WorkflowRun[][] = [];
      for (const [index, seed] of seeds.entries()) {
        await onProgress?.(done++ / (experiments.length * contenders.length * seeds.length), label);
        runs.push(await naming(label, () => run(scenarios[index], contender, seed)));
      }
      for (const [index, first] of runs[0].entries()) {
        const totals = runs.map((workflows) => workflows[index].totals);
        const outcome = { scheduler: contender.name, workflow: first.workflow, mean: meanTotals(totals) };
        outcomes.push({ ...outcome, seeds: totals, ...(keepRuns && { run: first }) });
      }
    }
    results.push({ scenario: name, subject, description, outcomes });
  }
  return results;
}

async function naming<T>(label: string, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (error) {
    if (!(error instanceof ContraflowError)) throw error;
    const problems = error.problems.map((it) => (it.place ? it : { ...it, message: `${label}: ${it.message}` }));
    throw new ContraflowError(error.code, problems);
  }
}

/** Planning takes most of a run's time, and eleven scenarios start from the same problem. */
function planningOnce(scheduler: Scheduler, plans: Map<string, Decision>, planKey: string): Scheduler {
  const plan = async (model: Model): Promise<Decision> => {
    if (!isExact(model)) return scheduler.plan(model);
    const key = `${planKey} ${JSON.stringify(model)}`;
    const decision = plans.get(key) ?? (await scheduler.plan(model));
    plans.set(key, decision);
    return structuredClone(decision);
  };
  return { ...scheduler, plan };
}

export function meanTotals(all: Totals[]): Totals {
  const fields = Object.keys(all[0]) as (keyof Totals)[];
  return {
    ...all[0],
    ...Object.fromEntries(fields.map((field) => [field, meanOf(all.map((totals) => totals[field]))])),
  };
}
