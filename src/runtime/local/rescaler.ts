/** Shows the scaler what a workflow measures, and carries out and records what it decides. */

import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../base/errors.js';
import type { Logger } from '../../telemetry/logger.js';
import type { Plan } from '../../workflow/plan.js';
import type { History } from '../changes/history.js';
import type { PlanLog } from '../executor/plan-log.js';
import type { Lifecycle } from '../observe/lifecycle.js';
import { measure, shapeOf } from '../observe/status.js';
import type { TrialReport } from '../public/changes.js';
import type { WorkflowStatus } from '../public/handles.js';
import type { Layout, MeasuredModel, Notice, Scaler, ScalingDecision, WorkflowShape } from '../public/scaling.js';
import type { Supervisor } from './supervisor.js';

interface RescalerParts {
  supervisor: Supervisor;
  lifecycle: Lifecycle;
  plans: PlanLog;
  history: History;
  log: Logger;
  maxWorkers: number;
  speedUp: number;
  createScaler(notify: (notice: Notice) => void): Scaler;
  /** How many of a source's messages were journalled and not dropped. */
  arrived(id: number): number;
}

export class Rescaler {
  private readonly scaler: Scaler;
  private readonly shapes = new WeakMap<Plan, WorkflowShape>();
  private planned: { plan: Plan; layout: Layout } | undefined;
  /** The layout that a recovery goes back to. */
  private last: Layout | undefined;
  private reviewing = false;
  private began: number | undefined;

  constructor(private readonly parts: RescalerParts) {
    this.scaler = parts.createScaler((notice) => this.report(notice));
  }

  /** Asks the scheduler about a plan that is about to run. Pass the answer to `record` once it does. */
  async prepare(plan: Plan, trials: TrialReport[] = []): Promise<ScalingDecision> {
    const current = this.last && (this.parts.supervisor.coordinator.layout ?? this.last);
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
    return this.scaler.model(this.shapeOf(this.parts.plans.latest));
  }

  addTo(status: Omit<WorkflowStatus, 'scheduling'>): WorkflowStatus {
    const { scheduling, services } = this.scaler.status(this.shapeOf(this.parts.plans.latest));
    return { ...status, scheduling, services: status.services.map((it) => ({ ...it, ...services[it.name] })) };
  }

  observe(): void {
    const { supervisor, plans, log, speedUp, arrived } = this.parts;
    const { coordinator } = supervisor;
    this.began ??= performance.now();
    const clock = { at: (performance.now() - this.began) * speedUp, speedUp };
    const measurements = measure(plans.latest, coordinator.progress, arrived, clock);
    this.scaler.record(this.shapeOf(plans.latest), measurements);
    if (!supervisor.free || this.reviewing || supervisor.recovering || coordinator.busy || !coordinator.layout) return;
    this.planned = undefined;
    this.last = coordinator.layout;
    this.reviewing = true;
    this.review(plans.latest, coordinator.layout)
      .catch((error) => log.warn({ problem: messageOf(error) }, 'A rescale was cut short'))
      .finally(() => {
        this.reviewing = false;
      });
  }

  record({ summary, reason, record }: ScalingDecision): void {
    if (summary.length === 0) return;
    this.parts.log.info({ reason: record.reasonRepeats ? undefined : reason }, `${summary.join('; ')}.`);
    this.parts.history.note({ action: 'rescale', outcome: 'applied', summary, reason, decision: record });
  }

  close(): Promise<void> {
    return this.scaler.close();
  }

  private async review(plan: Plan, current: Layout): Promise<void> {
    const { supervisor, lifecycle } = this.parts;
    const decision = await this.scaler.review(this.shapeOf(plan), current);
    if (lifecycle.ending) return;
    this.record(decision);
    if (isDeepStrictEqual(decision.layout, current)) return;
    await supervisor.exclusively(async () => {
      const { coordinator } = supervisor;
      // Whatever came between has had its own layout from the scaler, or the next review brings this one again.
      if (lifecycle.ending || supervisor.recovering || coordinator.busy || coordinator.layout !== current) return;
      await coordinator.relayout(decision.layout);
    });
  }

  private report({ action, summary, reason }: Notice): void {
    this.parts.log.warn({ reason }, `Scaler: ${summary}`);
    this.parts.history.note({
      action,
      outcome: action === 'scheduler' ? 'refused' : 'applied',
      summary: [summary],
      reason,
    });
  }

  private shapeOf(plan: Plan): WorkflowShape {
    const shape = this.shapes.get(plan) ?? shapeOf(plan, this.parts.maxWorkers);
    this.shapes.set(plan, shape);
    return shape;
  }
}
