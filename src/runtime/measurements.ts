import { topologicalOrder } from '../workflow/graph.js';
import type { Plan } from '../workflow/plan.js';
import type { Progress } from './coordinator/progress.js';
import { addTally, emptyTally, type Tally } from './engine/outcome.js';
import type { Measurements, WorkflowShape } from './scaling.js';

export function shapeOf({ spec, deployments }: Plan, maxWorkers: number): WorkflowShape {
  const services = topologicalOrder(spec).map((name) => {
    const { from, replicas } = spec.services[name];
    const { keyed, concurrency, codeRevision } = deployments[name];
    const shares = new Map<string, number>();
    for (const { node, share = 1 } of from) shares.set(node, Math.min(1, (shares.get(node) ?? 0) + share));
    return { name, from: [...shares.keys()], shares, keyed, concurrency, replicas, codeRevision };
  });
  return { sources: Object.keys(spec.sources), services, maxWorkers };
}

/** A node's totals. A source's take in those of its keyed steps. */
export function tallyOf({ spec, ids }: Plan, { totals }: Pick<Progress, 'totals'>, name: string): Tally {
  const own = totals[ids[name]] ?? emptyTally();
  if (!(name in spec.sources)) return own;
  const total = addTally(emptyTally(), own);
  for (const step of [totals[ids[name] + 1], totals[ids[name] + 2]]) {
    if (step) addTally(total, { ...step, in: 0, out: step.out - step.in });
  }
  return total;
}

export function measure(plan: Plan, progress: Progress, arrived: (id: number) => number): Measurements {
  const measurements: Measurements = { at: performance.now(), sources: {}, services: {} };
  for (const [name, { type }] of Object.entries(plan.spec.sources)) {
    const { in: taken, out, cpuMs } = tallyOf(plan, progress, name);
    measurements.sources[name] = { arrived: arrived(plan.ids[name]), in: taken, out, cpuMs, finite: type === 'file' };
  }
  for (const name of Object.keys(plan.spec.services)) {
    const { in: taken, out, cpuMs, waitMs } = tallyOf(plan, progress, name);
    measurements.services[name] = { in: taken, out, cpuMs, waitMs, keys: progress.keys[plan.ids[name]] ?? 0 };
  }
  return measurements;
}
