/** Joins a scheduler to the running workflow: measures, asks the right plug-in point, and checks the answer. */
import { isDeepStrictEqual } from 'node:util';
import type {
  Layout,
  MeasuredModel,
  Measurements,
  Scaler,
  ScalingDecision,
  WorkflowShape,
} from '../../runtime/scaling.js';
import { AdaptiveScheduler } from './adaptive.js';
import { Estimator } from './estimator.js';
import { fit, poolOf } from './layouts.js';
import { affectedBy, type WorkflowLoad } from './load.js';
import { LOCAL, modelOf, REPLICA } from './model.js';
import type { Scheduler } from './old-scheduler.js';

/** A cost or selectivity has changed once it is this many times, or this fraction of, what was last reported. */
const CHANGE_FACTOR = 1.25;

export function createScaler(scheduler: Scheduler = new AdaptiveScheduler()): Scaler {
  return new LiveScaler(scheduler);
}

class LiveScaler implements Scaler {
  private readonly estimator = new Estimator();
  private reported = new Map<string, { ms: number; selectivity: number }>();

  constructor(private readonly scheduler: Scheduler) {}

  layout(shape: WorkflowShape, current: Layout | undefined): Layout {
    const model = this.estimator.model(shape);
    const added = shape.services.map(({ name }) => name).filter((name) => poolOf(current, name).length === 0);
    let layout = current ?? this.scheduler.plan(model);
    if (current && added.length > 0) layout = this.scheduler.servicesAdded(model, current, added);
    return fit(shape.services, shape.maxWorkers, layout);
  }

  observe(shape: WorkflowShape, current: Layout, measurements: Measurements): ScalingDecision | undefined {
    this.estimator.record(shape, measurements);
    const model = this.estimator.model(shape);
    const changed = this.changedCosts(model);
    const decision =
      changed.length > 0
        ? this.scheduler.costChanged(model, current, affectedBy(model, changed))
        : this.scheduler.rateChanged(model, current);
    if (!decision) return undefined;
    const layout = fit(shape.services, shape.maxWorkers, decision.layout);
    return isDeepStrictEqual(layout, current) ? undefined : { layout, reason: decision.reason };
  }

  model(shape: WorkflowShape, current: Layout | undefined): MeasuredModel {
    const pools = shape.services.map(({ name }) => [
      name,
      poolOf(current, name).map(() => ({ site: LOCAL.name, offer: REPLICA })),
    ]);
    return { model: modelOf(this.estimator.model(shape)), allocation: Object.fromEntries(pools) };
  }

  private changedCosts(model: WorkflowLoad): string[] {
    const before = this.reported;
    const changed: string[] = [];
    this.reported = new Map();
    for (const { name, cost, selectivity } of model.services) {
      if (!cost) continue;
      const now = { ms: cost.cpuMs + cost.waitMs, selectivity };
      const old = before.get(name);
      const same = old && near(old.ms, now.ms) && near(old.selectivity, now.selectivity);
      this.reported.set(name, same ? old : now);
      if (!same) changed.push(name);
    }
    return changed;
  }
}

function near(a: number, b: number): boolean {
  return Math.max(a, b) <= Math.min(a, b) * CHANGE_FACTOR;
}
