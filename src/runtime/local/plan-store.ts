/**
 * Stores a change's plan on one machine, and starts its sources. No epoch runs under a plan until both are
 * done, so a plan that is put back has done no harm.
 */

import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import { isDiskFull } from '../../storage/disk.js';
import type { Tick } from '../../storage/entries.js';
import { type Plan, tableToBackfill } from '../../workflow/plan.js';
import { planBefore } from '../../workflow/plan-next.js';
import type { Backfill, PlanStore, Switched } from '../changes/change.js';
import type { Coordinator } from '../executor/coordinator.js';
import type { NextPlan, StoredPlan } from '../executor/plan-log.js';
import type { Intake } from '../io/intake.js';
import { lateRemark } from '../observe/branches.js';
import type { Lifecycle } from '../observe/lifecycle.js';
import type { TrialReport } from '../public/changes.js';
import type { DiskHistory } from './disk-history.js';
import type { Parts } from './parts.js';
import type { Rescaler } from './rescaler.js';
import type { StoredWorkflow } from './stored-workflow.js';
import type { Supervisor } from './supervisor.js';

/** Workers hold on to the timers and sockets of every version that they ever ran, so they are replaced this often. */
const SWITCHES_PER_WORKER = 50;

interface PlanStoreParts {
  stored: StoredWorkflow;
  /** The trunk's. */
  supervisor: Supervisor;
  branches: Pick<Parts, 'review' | 'switched'>;
  lifecycle: Lifecycle;
  history: Pick<DiskHistory, 'addBackfill'>;
  rescaler: Pick<Rescaler, 'prepare' | 'record'>;
  intake: Pick<Intake, 'lastTick' | 'tickNow'>;
  /** `positions` are for the sources that the last tick does not list. */
  startSources(plan: Plan, positions?: Tick['sources']): Promise<void>;
  /** The workers run the plan. */
  switched(plan: Plan): void;
}

export class DiskPlanStore implements PlanStore {
  private switches = 0;

  constructor(private readonly parts: PlanStoreParts) {}

  get last(): StoredPlan {
    return this.parts.stored.plans.last as StoredPlan;
  }

  get latest(): Plan {
    return this.last.plan;
  }

  async store(next: NextPlan, trials?: TrialReport[], backfill?: Backfill): Promise<Switched> {
    const { stored, supervisor, lifecycle, rescaler, branches, switched } = this.parts;
    const sizing = await rescaler.prepare(next.plan, trials);
    await stored.makeRoomFor(next.plan);
    const table = tableToBackfill(this.latest, next.plan);
    try {
      // The second time brings few rows, and leaves little for the pause.
      for (let round = 0; backfill && round < 2; round++) await this.addRows(table, await backfill.rows());
      await this.prepareWorkers(next.plan);
      const { seq, refusal } = await this.write(next, backfill ? await this.finish(backfill, table) : undefined);
      branches.review();
      lifecycle.changed.notify();
      await supervisor.until(
        () => !supervisor.coordinator.busy,
        'The change is stored, and applies from the next start.',
      );
      if (refusal) throw refusal;
      switched(next.plan);
      const late = (await branches.switched()).map((late) => lateRemark(late, next.plan));
      if (++this.switches % SWITCHES_PER_WORKER === 0) supervisor.recycleWorkers().catch(() => {});
      rescaler.record(sizing);
      const pausedMs = Math.round(supervisor.coordinator.pausedMs * 10) / 10;
      return { seq, pausedMs, remarks: [...sizing.summary, ...late] };
    } finally {
      stored.checkpoints.backfilling.clear();
      supervisor.coordinator.hurryFor(undefined);
    }
  }

  refile(file: NextPlan['file']): Promise<void> {
    return this.parts.stored.plans.refile(file);
  }

  exclusively<T>(work: () => Promise<T>): Promise<T> {
    return this.parts.supervisor.exclusively(work);
  }

  paused<T>(work: () => Promise<T>): Promise<T> {
    return this.parts.supervisor.paused(work);
  }

  refuseIfFull(): void {
    const { problem } = this.parts.stored.storage.space;
    if (!problem) return;
    const message = `Nothing was changed: ${problem}`;
    throw new ContraflowError('STORAGE_FAILED', { message, hint: 'Free some space first.' });
  }

  /** Sends the workers the plan's code while the present plan runs on. */
  private async prepareWorkers(plan: Plan): Promise<void> {
    const { stored, supervisor, lifecycle } = this.parts;
    const settled = (): boolean =>
      !supervisor.coordinator.busy && supervisor.coordinator.position >= stored.earliestChange;
    const inCharge = (coordinator?: Coordinator): boolean =>
      coordinator === supervisor.coordinator && !supervisor.recovering;
    for (let prepared: Coordinator | undefined; !inCharge(prepared); ) {
      prepared = supervisor.coordinator;
      // This comes first, since a rescale may be waiting for the same records.
      prepared.hurryFor(plan);
      await supervisor.until(() => !inCharge(prepared) || settled());
      if (!inCharge(prepared)) continue;
      // A worker that dies meanwhile starts a recovery, after which this is tried again.
      await lifecycle.unlessStopped(prepared.prepare(plan)).catch((error) => {
        if (inCharge(prepared)) throw error;
      });
    }
  }

  private async addRows(table: number | undefined, rows: Uint8Array): Promise<void> {
    if (table === undefined) return;
    const { stored, history } = this.parts;
    stored.checkpoints.backfilling.add(table);
    await Promise.all([stored.checkpoints.addRows(table, rows), history.addBackfill(table, rows)]);
  }

  /** Holds the trunk, and stores the state as it is at that entry, which it gives. */
  private async finish(backfill: Backfill, table: number | undefined): Promise<number> {
    const { stored, supervisor, lifecycle } = this.parts;
    const seq = Math.max(supervisor.coordinator.position, backfill.seq + 1);
    // Past output waits for the branches to get there.
    stored.plans.hold(seq, false);
    try {
      await this.addRows(table, await backfill.rows(seq - 1));
      return seq;
    } catch (error) {
      stored.plans.release();
      supervisor.coordinator.abandon();
      lifecycle.changed.notify();
      throw error;
    }
  }

  /** Writes the plan and starts its sources. If one cannot start, the plan before it is written in its place. */
  private async write(
    next: NextPlan,
    seq = this.parts.supervisor.coordinator.position,
  ): Promise<{ seq: number; refusal?: Error }> {
    const { stored, supervisor, lifecycle, intake, startSources } = this.parts;
    const { plans } = stored;
    const before = this.last;
    const write = (plan: NextPlan, at: number): Promise<StoredPlan> =>
      stored.writePlan(plan, at, () => intake.tickNow());
    let entry = { ...next, seq };
    let refusal: Error | undefined;
    plans.hold(entry.seq);
    try {
      entry = await write(next, entry.seq);
      // Ticks forget the positions of the sources that the plan removes.
      const positions = intake.lastTick?.sources;
      await startSources(next.plan).catch(async (cause) => {
        const plan = planBefore(next.plan, before.plan, Date.now());
        refusal = refusalOf(cause, plan);
        entry = await write({ plan, file: before.file }, entry.seq);
        // A source that cannot start again has its problem in the status.
        await startSources(plan, positions).catch(() => {});
      });
      plans.adopt(entry);
    } catch (error) {
      plans.release();
      if (isDiskFull(error) && plans.heldFrom === Infinity) {
        if (refusal) await startSources(before.plan).catch(() => {});
        supervisor.coordinator.abandon();
        lifecycle.changed.notify();
        throw error;
      }
      lifecycle.fail(error);
    }
    return { seq: entry.seq, refusal };
  }
}

function refusalOf(cause: unknown, plan: Plan): Error {
  const problems: Problem[] = [
    ...(cause instanceof ContraflowError ? cause.problems : [{ message: messageOf(cause) }]),
    { message: `the previous plan is running again, as revision ${plan.revision}` },
  ];
  return new ContraflowError('CHANGE_REFUSED', problems, { cause });
}
