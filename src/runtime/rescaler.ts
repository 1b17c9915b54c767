import { messageOf } from '../errors.js';
import type { Plan } from '../workflow/plan.js';
import type { Coordinator } from './coordinator/coordinator.js';
import { measure, shapeOf } from './measurements.js';
import type { Layout, MeasuredModel, Scaler } from './scaling.js';
import type { WorkflowRun } from './workflow-run.js';

/** Shows the scaler what a workflow measures, and carries out what it decides. */
export class Rescaler {
  private readonly scalers = new WeakMap<Coordinator, Scaler>();

  constructor(private readonly run: WorkflowRun) {}

  layoutFor(plan: Plan, current: Layout | undefined): Layout {
    return this.scaler.layout(shapeOf(plan, this.run.environment.maxWorkers), current);
  }

  model(): MeasuredModel {
    const { plans, environment, coordinator } = this.run;
    return this.scaler.model(shapeOf(plans.latest, environment.maxWorkers), coordinator.layout);
  }

  /** Call it only while no change is waiting or under way. */
  observe(): void {
    const { run } = this;
    const { coordinator, plans, log } = run;
    if (run.recovering || coordinator.busy || !coordinator.layout) return;
    const measurements = measure(plans.latest, coordinator.progress, (id) => run.arrived(id));
    const shape = shapeOf(plans.latest, run.environment.maxWorkers);
    const decision = this.scaler.observe(shape, coordinator.layout, measurements);
    if (!decision) return;
    log.info({}, decision.reason);
    run
      .exclusively(() => coordinator.relayout(decision.layout))
      .catch((error) => log.warn({ problem: messageOf(error) }, 'A rescale was cut short'));
  }

  private get scaler(): Scaler {
    // Totals fall back in a recovery, so each coordinator has its own.
    const { coordinator, environment } = this.run;
    const scaler = this.scalers.get(coordinator) ?? environment.createScaler();
    this.scalers.set(coordinator, scaler);
    return scaler;
  }
}
