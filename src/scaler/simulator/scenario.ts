/** What a simulation is given. */
import type { ObjectiveSpec } from '../../workflow/spec.js';
import type { Allocation, Model } from '../contract.js';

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
