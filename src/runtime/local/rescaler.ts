/** Shows the scaler what a workflow measures, and carries out and records what it decides. */

import { isDeepStrictEqual } from 'node:util';
import { messageOf } from '../../base/errors.js';
import type { Logger } from '../../telemetry/logger.js';
import type { Plan } from '../../workflow/plan.js';
import { measure, shapeOf } from '../observe/status.js';
import type { TrialReport } from '../public/changes.js';
import type { Tuning, WorkflowStatus } from '../public/handles.js';
import type { Layout, MeasuredModel, Notice, Scaler, ScalingDecision, WorkflowShape } from '../public/scaling.js';
import type { Parts } from './parts.js';
import type { Supervisor } from './supervisor.js';

/** A tenth of the time between two observations. */
const LIGHT_MS = 50;

export interface ScalingSettings {
  createScaler(notify: (notice: Notice) => void): Scaler;
  maxWorkers: number;
  tuning: Tuning;
  log: Logger;
}

export class Rescaler {
  private readonly scaler: Scaler;
  /** The trunk's, whose layout the branches follow. */
  private readonly supervisor: Supervisor;
  private readonly shapes = new WeakMap<Plan, WorkflowShape>();
  private planned: { plan: Plan; layout: Layout } | undefined;
  /** The layout that a recovery goes back to. */
  private last: Layout | undefined;
  private reviewing = false;
  /** As of the last look at whether the load is light. */
  private busyMs = 0;
  private arrivedThrough = 0;
  private began: number | undefined;

  /** `arrived` says how many of a source's messages were journalled and not dropped. */
  constructor(
    private readonly parts: Parts,
    private readonly settings: ScalingSettings,
    private readonly arrived: (id: number) => number,
  ) {
    this.supervisor = parts.trunk;
    this.scaler = settings.createScaler((notice) => this.report(notice));
  }

  /** Asks the scheduler about a plan that is about to run. Pass the answer to `record` once it does. */
  async prepare(plan: Plan, trials: TrialReport[] = []): Promise<ScalingDecision> {
    const current = this.last && (this.supervisor.coordinator.layout ?? this.last);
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
    return this.scaler.model(this.shapeOf(this.supervisor.stored.plans.latest));
  }

  addTo(status: Omit<WorkflowStatus, 'scheduling'>): WorkflowStatus {
    const { scheduling, services } = this.scaler.status(this.shapeOf(this.supervisor.stored.plans.latest));
    return { ...status, scheduling, services: status.services.map((it) => ({ ...it, ...services[it.name] })) };
  }

  /** The default scheduler has had nothing to decide since the last call: no pool can shrink, and the one worker is all but idle. */
  loadIsLight(): boolean {
    const { coordinator, stored } = this.supervisor;
    const { setup, progress } = coordinator;
    const busyMs = Object.values(this.parts.counts.totals).reduce((sum, { cpuMs, waitMs }) => sum + cpuMs + waitMs, 0);
    const [lately, isWaiting] = [busyMs - this.busyMs, progress.seq < this.arrivedThrough];
    this.busyMs = busyMs;
    this.arrivedThrough = stored.storage.journal.readable;
    if (!setup || setup.plan.spec.scheduling || lately > LIGHT_MS || isWaiting) return false;
    const pools = Object.values(coordinator.layout?.pools ?? {});
    return (
      setup.assignment.workers.length === 1 && pools.every(({ length }) => length <= 1) && this.parts.lagMs < LIGHT_MS
    );
  }

  /** Takes measurements, and has them reviewed if it is asked to. */
  observe(reviews: boolean): void {
    const { supervisor, arrived } = this;
    const { coordinator } = supervisor;
    const plan = supervisor.stored.plans.latest;
    const { speedUp = 1 } = this.settings.tuning;
    this.began ??= performance.now();
    const clock = { at: (performance.now() - this.began) * speedUp, speedUp, branchLagMs: this.parts.lagMs };
    const measurements = measure(plan, this.parts.counts, arrived, clock);
    this.scaler.record(this.shapeOf(plan), measurements);
    if (
      !reviews ||
      !supervisor.free ||
      this.reviewing ||
      supervisor.recovering ||
      coordinator.busy ||
      !coordinator.layout
    )
      return;
    this.planned = undefined;
    this.last = coordinator.layout;
    this.reviewing = true;
    this.review(plan, coordinator.layout)
      .catch((error) => this.settings.log.warn({ problem: messageOf(error) }, 'A rescale was cut short'))
      .finally(() => {
        this.reviewing = false;
      });
  }

  record({ summary, reason, record }: ScalingDecision): void {
    if (summary.length === 0) return;
    this.settings.log.info({ reason: record.reasonRepeats ? undefined : reason }, `${summary.join('; ')}.`);
    this.supervisor.stored.history.note({ action: 'rescale', outcome: 'applied', summary, reason, decision: record });
  }

  close(): Promise<void> {
    return this.scaler.close();
  }

  private async review(plan: Plan, current: Layout): Promise<void> {
    const { supervisor } = this;
    const { lifecycle } = supervisor;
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
    this.settings.log.warn({ reason }, `Scaler: ${summary}`);
    this.supervisor.stored.history.note({
      action,
      outcome: action === 'scheduler' ? 'refused' : 'applied',
      summary: [summary],
      reason,
    });
  }

  private shapeOf(plan: Plan): WorkflowShape {
    const shape = this.shapes.get(plan) ?? shapeOf(plan, this.settings.maxWorkers);
    this.shapes.set(plan, shape);
    return shape;
  }
}
