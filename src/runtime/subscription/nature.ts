/** What a pipeline asks of the runtime, as far as its operators show that before it has seen a record. */

import type { Graph, GraphNode } from './graph.js';

/** What a service's code may do inside its callbacks, which cannot be known by looking at its pipeline. */
export interface CodeHints {
  /** An inner subscription may stay open from one record to the next. */
  waits: boolean;
  awaits: boolean;
  /** Nothing but its input can sway it. */
  isolated?: boolean;
}

export interface Nature {
  /** Each key needs a subscription of its own, as it can end, wait or subscribe to more. */
  isPrivate: boolean;
  /** The names of RxJS's operators that keep something from one record to the next. */
  operators: string[];
  /** Even with no key, its records must all go through one subscription. */
  remembers: boolean;
  isHandMade: boolean;
  /** How many turns of one key may await side by side, at the most. */
  overlap: number;
  /** How many promises a replica may be expected to await at once. */
  concurrency: number;
  concludes: boolean;
  catches: boolean;
  /** It has a timer of its own, and it subscribes to the service's records from the start. */
  ticks: boolean;
  listens: boolean;
}

/** RxJS's `mergeMap` has no limit, but a backlog must not become a million calls. */
export const MOST_OVERLAP = 64;

export function natureOf({ nodes, isHandMade }: Graph, { waits, awaits }: CodeHints): Nature {
  const recipes = nodes.map(({ recipe: { kind, traits } }) => ({ kind, ...traits }));
  const holds = ({ recipe, inputs }: GraphNode): boolean => {
    if (recipe.traits.flattens && waits) return true;
    // An input with no durable operator ends at once, and that is something to remember.
    return !recipe.traits.stateless || (!recipe.traits.pointwise && inputs.some(({ length }) => length === 0));
  };
  const holding = nodes.filter(holds);
  const limits = awaits ? recipes.flatMap(({ flattens }) => flattens ?? []) : [];
  const writesLate = recipes.some(({ stateless, pointwise }) => !stateless && !pointwise);
  const overlap = writesLate ? 1 : Infinity;
  return {
    isPrivate: isHandMade || recipes.some(({ pointwise }) => !pointwise),
    operators: holding.filter(({ recipe }) => !recipe.replica).map(({ name }) => name),
    remembers: holding.length > 0 || limits.some((limit) => limit < Infinity),
    isHandMade,
    overlap,
    concurrency: limits.length > 0 ? Math.min(...limits, MOST_OVERLAP) : 0,
    concludes: recipes.some(({ concludes }) => concludes),
    catches: recipes.some(({ kind }) => kind === 'catchError'),
    ticks: recipes.some(({ ticks }) => ticks),
    listens: recipes.some(({ kind }) => kind === 'records'),
  };
}
