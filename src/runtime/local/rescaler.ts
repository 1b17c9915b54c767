import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../base/errors.js';
import type { Plan } from '../../workflow/plan.js';
import { measure, shapeOf } from '../observe/measurements.js';
import type { TrialReport } from '../public/changes.js';
import type { WorkflowStatus } from '../public/handles.js';
import type { Layout, MeasuredModel, Notice, Scaler, ScalingDecision, WorkflowShape } from '../public/scaling.js';
import type { WorkflowRun } from './workflow-run.js';

/** Shows the scaler what a workflow measures, and carries out and records what it decides. */
export class Rescaler {
  private readonly scaler: Scaler;
  private readonly shapes = new WeakMap<Plan, WorkflowShape>();
  private planned: { plan: Plan; layout: Layout } | undefined;
  /** The layout that a recovery goes back to. */
  private last: Layout | undefined;
  private reviewing = false;
  private began: number | undefined;

  constructor(private readonly run: WorkflowRun) {
    this.scaler = run.environment.createScaler((notice) => this.report(notice));
  }

  /** Asks the scheduler about a plan that is about to run. Pass the answer to `record` once it does. */
  async prepare(plan: Plan, trials: TrialReport[] = []): Promise<ScalingDecision> {
    const current = this.last && (this.run.coordinator.layout ?? this.last);
    const decision = await this.scaler.prepare(this.shapeOf(plan), current, trials);
    this.planned = { plan, layout: decision.layout };
    this.last ??= decision.layout;
    return decision;
  }

  layoutFor(plan: Plan, current: Layout | undefined): Layout {
    return this.planned?.plan === plan
      ? this.planned.layout
      : this.scaler.layout(this.shapeOf(plan), current ?? this.last);
  }

  model(): MeasuredModel {
    return this.scaler.model(this.shapeOf(this.run.plans.latest));
  }

  addTo(status: Omit<WorkflowStatus, 'scheduling'>): WorkflowStatus {
    const { scheduling, services } = this.scaler.status(this.shapeOf(this.run.plans.latest));
    return { ...status, scheduling, services: status.services.map((it) => ({ ...it, ...services[it.name] })) };
  }

  /** `free`: no change is waiting or under way. */
  observe(free: boolean): void {
    const { run } = this;
    const { coordinator, plans } = run;
    const { speedUp = 1 } = run.environment.tuning;
    this.began ??= performance.now();
    const clock = { at: (performance.now() - this.began) * speedUp, speedUp };
    const measurements = measure(plans.latest, coordinator.progress, (id) => run.arrived(id), clock);
    this.scaler.record(this.shapeOf(plans.latest), measurements);
    if (!free || this.reviewing || run.recovering || coordinator.busy || !coordinator.layout) return;
    this.planned = undefined;
    this.last = coordinator.layout;
    this.reviewing = true;
    this.review(plans.latest, coordinator.layout)
      .catch((error) => run.log.warn({ problem: messageOf(error) }, 'A rescale was cut short'))
      .finally(() => {
        this.reviewing = false;
      });
  }

  record({ summary, reason, record }: ScalingDecision): void {
    if (summary.length === 0) return;
    this.run.log.info({ reason: record.reasonRepeats ? undefined : reason }, `${summary.join('; ')}.`);
    this.run.history.note({ action: 'rescale', outcome: 'applied', summary, reason, decision: record });
  }

  close(): Promise<void> {
    return this.scaler.close();
  }

  private async review(plan: Plan, current: Layout): Promise<void> {
    const { run } = this;
    const decision = await this.scaler.review(this.shapeOf(plan), current);
    if (run.ending) return;
    this.record(decision);
    if (isDeepStrictEqual(decision.layout, current)) return;
    await run.exclusively(async () => {
      const { coordinator } = run;
      // Whatever came between has had its own layout from the scaler, or the next review brings this one again.
      if (run.ending || run.recovering || coordinator.busy || coordinator.layout !== current) return;
      await coordinator.relayout(decision.layout);
    });
  }

  private report({ action, summary, reason }: Notice): void {
    this.run.log.warn({ reason }, `Scaler: ${summary}`);
    this.run.history.note({
      action,
      outcome: action === 'scheduler' ? 'refused' : 'applied',
      summary: [summary],
      reason,
    });
  }

  private shapeOf(plan: Plan): WorkflowShape {
    const shape = this.shapes.get(plan) ?? shapeOf(plan, this.run.environment.maxWorkers);
    this.shapes.set(plan, shape);
    return shape;
  }
}
