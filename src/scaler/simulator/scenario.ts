/** What a simulation is given, and the results that it gives. */

import type { Allocation, Model } from '../../workflow/scheduler-contract.js';
import type { ObjectiveSpec } from '../../workflow/spec.js';
import type { PlugInPoint } from '../framework.js';

/** A flow of units, single tasks at even intervals, or single tasks at random (Poisson). */
export type Arrivals = 'fluid' | 'even' | 'random';

/** Every source's rate is multiplied by `times`. Straight lines join the points; two at one second make a step. */
export type Load = [second: number, times: number][];

export interface Change {
  second: number;
  description: string;
  /** The workflow from then on. */
  model: Model;
}

export interface SimulatedWorkflow {
  name: string;
  /** A site's name means the same site in every workflow, and its slots are for all of them together. */
  model: Model;
  priority: number;
  objective: ObjectiveSpec;
  load?: Load;
  changes?: Change[];
  /** What it starts with, in place of the scheduler's plan. */
  start?: Allocation;
}

export interface Scenario {
  seconds: number;
  arrivals: Arrivals;
  workflows: SimulatedWorkflow[];
}

/** A scenario for each seed. */
export interface Experiment {
  name: string;
  /** The problem or workflow that it runs on, if it was given one. */
  subject?: string;
  description: string;
  scenario(seed: number): Scenario;
}

export function loadAt(load: Load | undefined, second: number): number {
  if (!load?.length) return 1;
  const next = load.findIndex(([at]) => at > second);
  if (next <= 0) return load[next === 0 ? 0 : load.length - 1][1];
  const [[from, low], [to, high]] = [load[next - 1], load[next]];
  return low + ((high - low) * (second - from)) / (to - from);
}

/** The second that ends at `second`. */
export interface Sample {
  second: number;
  /** Units that the sources gave. */
  rate: number;
  /** Units that came through the slowest branch, counted as source units. */
  throughput: number;
  backlog: number;
  /** The age of the oldest unfinished unit, at the end of the second. Objectives are judged on it. */
  lagSeconds: number;
  /** The longest time from source to finish of a unit that was finished. */
  latencySeconds: number;
  /** Resources paid for, those that boot included. */
  replicas: number;
  centsPerSecond: number;
  met: boolean;
}

export interface SimulatedDecision {
  second: number;
  /** `shared`: another workflow's claim forced a release. `refused`: the scheduler threw or was infeasible. */
  point: PlugInPoint | 'shared' | 'refused';
  reason: string;
  bought: number;
  released: number;
  /** The time to decide plus the longest boot. Left out if nothing was bought. */
  responseSeconds?: number;
}

export interface Totals {
  /** The cost of the first allocation, and of the last. */
  centsPerSecondBefore: number;
  centsPerSecondAfter: number;
  cents: number;
  replicaSeconds: number;
  peakReplicas: number;
  /** Bought or released after deployment. */
  resourcesChanged: number;
  /** The mean over the decisions that bought something. */
  responseSeconds?: number;
  secondsOutside: number;
  worstLagSeconds: number;
  refusals: number;
}

export interface WorkflowRun {
  workflow: string;
  objective: ObjectiveSpec;
  totals: Totals;
  changes: { second: number; description: string }[];
  decisions: SimulatedDecision[];
  samples: Sample[];
  /** At the end. */
  allocation: Allocation;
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

/** Of the values that are there. */
export function meanOf(values: (number | undefined)[]): number | undefined {
  const known = values.filter((value) => value !== undefined);
  return known.length > 0 ? known.reduce((sum, value) => sum + value, 0) / known.length : undefined;
}

export function meanTotals(all: Totals[]): Totals {
  const fields = Object.keys(all[0]) as (keyof Totals)[];
  return {
    ...all[0],
    ...Object.fromEntries(fields.map((field) => [field, meanOf(all.map((totals) => totals[field]))])),
  };
}
