/** A plan and its totals, in the form that the scaler takes. */

import { usableCores } from '../../base/machine.js';
import { isFiniteSource } from '../../workflow/connectors.js';
import { topologicalOrder } from '../../workflow/graph.js';
import type { Plan } from '../../workflow/plan.js';
import { schedulingOf } from '../../workflow/scheduling.js';
import { stepIdsOf } from '../../workflow/topology.js';
import { addTally, emptyTally, type Tally } from '../engine/outcome.js';
import type { Progress } from '../executor/progress.js';
import type { Measurements, ServiceMeasurements, WorkflowShape } from '../public/scaling.js';

export function shapeOf({ spec, deployments }: Plan, maxWorkers: number): WorkflowShape {
  const services = topologicalOrder(spec).map((name) => {
    const { from, replicas, site } = spec.services[name];
    const { keyed, concurrency, codeRevision } = deployments[name];
    const shares = new Map<string, number>();
    for (const { node, share = 1 } of from) shares.set(node, Math.min(1, (shares.get(node) ?? 0) + share));
    return { name, from: [...shares.keys()], shares, site, keyed, concurrency, replicas, codeRevision };
  });
  const scheduling = schedulingOf(spec);
  return { sources: Object.keys(spec.sources), services, scheduling, maxWorkers, cores: usableCores() };
}

/** A node's totals. A source's take in those of its keyed steps. */
export function tallyOf({ spec, ids }: Plan, { totals }: Pick<Progress, 'totals'>, name: string): Tally {
  const own = totals[ids[name]] ?? emptyTally();
  if (!(name in spec.sources)) return own;
  const total = addTally(emptyTally(), own);
  for (const step of stepIdsOf(ids[name]).map((id) => totals[id])) {
    if (step) addTally(total, { ...step, in: 0, out: step.out - step.in });
  }
  return total;
}

/** `speedUp` makes time, and so every cost, that many times what it is. */
export function measure(
  plan: Plan,
  progress: Pick<Progress, 'totals' | 'keys'> & Partial<Pick<Progress, 'samples'>>,
  arrived: (id: number) => number,
  { at, speedUp }: { at: number; speedUp: number },
): Measurements {
  const totalsOf = (name: string): Pick<ServiceMeasurements, 'in' | 'out' | 'cpuMs' | 'waitMs' | 'recordBytes'> => {
    const { in: taken, out, cpuMs, waitMs } = tallyOf(plan, progress, name);
    const recordBytes = progress.samples?.recordBytes.get(plan.ids[name]);
    return { in: taken, out, cpuMs: cpuMs * speedUp, waitMs: waitMs * speedUp, recordBytes };
  };
  const measurements: Measurements = { at, sources: {}, services: {} };
  for (const [name, source] of Object.entries(plan.spec.sources)) {
    measurements.sources[name] = {
      ...totalsOf(name),
      arrived: arrived(plan.ids[name]),
      finite: isFiniteSource(source),
    };
  }
  for (const name of Object.keys(plan.spec.services)) {
    const id = plan.ids[name];
    measurements.services[name] = {
      ...totalsOf(name),
      keys: progress.keys[id] ?? 0,
      topKey: progress.samples?.topKey(id),
    };
  }
  return measurements;
}
