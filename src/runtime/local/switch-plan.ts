/** The rule: no epoch runs under a plan until its sources have started, so a plan that is put back has done no harm. */
import { ContraflowError, messageOf, type Problem } from '../../base/errors.js';
import { isDiskFull } from '../../storage/disk.js';
import { planBefore } from '../../workflow/plan-next.js';
import type { NextPlan } from '../changes/change-host.js';
import { unlessStopped } from '../changes/change-host.js';
import type { Coordinator } from '../executor/coordinator.js';
import type { StoredPlan } from '../executor/plan-log.js';
import type { WorkflowRun } from './workflow-run.js';

/** Prepares a plan, stores it at the next position not yet handed out, and gives that once the workers run it. */
export async function switchPlan(run: WorkflowRun, next: NextPlan): Promise<number> {
  try {
    await prepare(run, next);
    const { seq, refusal } = await store(run, next);
    run.changed.notify();
    await run.until(() => !run.coordinator.busy, 'The change is stored, and applies from the next start.');
    if (refusal) throw refusal;
    return seq;
  } finally {
    run.coordinator.hurryFor(undefined);
  }
}

async function prepare(run: WorkflowRun, next: NextPlan): Promise<void> {
  const settled = (): boolean => !run.coordinator.busy && run.coordinator.position >= run.earliestChange;
  const inCharge = (coordinator: Coordinator | undefined): boolean =>
    coordinator === run.coordinator && !run.recovering;
  for (let prepared: Coordinator | undefined; !inCharge(prepared); ) {
    prepared = run.coordinator;
    // From here on, since a rescale may be waiting for the same records.
    prepared.hurryFor(next.plan);
    await run.until(() => !inCharge(prepared) || settled());
    if (!inCharge(prepared)) continue;
    // A worker that dies meanwhile starts a recovery, after which this is tried again.
    await unlessStopped(run, prepared.prepare(next.plan)).catch((error) => {
      if (inCharge(prepared)) throw error;
    });
  }
}

async function store(run: WorkflowRun, next: NextPlan): Promise<{ seq: number; refusal?: Error }> {
  const { plans, intake } = run;
  const before = plans.last as StoredPlan;
  let seq = run.coordinator.position;
  let refusal: Error | undefined;
  plans.hold(seq);
  try {
    if (next.flush?.length) {
      // Output belongs to an entry, so the old plan takes one more, and its flush goes with that.
      if (run.storage.journal.appended < seq) intake.tickNow();
      await run.storage.journal.sync(true);
      seq++;
    }
    await plans.write({ ...next, seq });
    // Ticks forget the positions of the sources that the plan removes.
    const positions = intake.lastTick?.sources;
    const failure = await run.startSources(next.plan).then(
      () => undefined,
      (cause: unknown) => ({ cause }),
    );
    if (!failure) plans.adopt({ ...next, seq });
    else {
      const putBack = { plan: planBefore(next.plan, before.plan, Date.now()), file: before.file, seq };
      refusal = refusalOf(failure.cause, putBack);
      await plans.write(putBack);
      // One that cannot start again has its problem in the status.
      await run.startSources(putBack.plan, positions).catch(() => {});
      plans.adopt(putBack);
    }
  } catch (error) {
    plans.release();
    if (isDiskFull(error) && plans.heldFrom === Infinity) {
      if (refusal) await run.startSources(before.plan).catch(() => {});
      run.coordinator.abandon();
      run.changed.notify();
      throw error;
    }
    run.fail(error as Error);
  }
  return { seq, refusal };
}

function refusalOf(cause: unknown, { plan }: StoredPlan): Error {
  const problems: Problem[] = [
    ...(cause instanceof ContraflowError ? cause.problems : [{ message: messageOf(cause) }]),
    { message: `the previous plan is running again, as revision ${plan.revision}` },
  ];
  return new ContraflowError('CHANGE_REFUSED', problems, { cause });
}
