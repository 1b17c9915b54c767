import { isDiskFull } from '../../storage/disk-space.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import type { WorkflowRun } from '../workflow-run.js';
import type { NextPlan } from './change-host.js';
import { unlessStopped } from './unless-stopped.js';

/** Prepares a plan, stores it at the next position not yet handed out, and gives that once the workers run it. */
export async function switchPlan(run: WorkflowRun, next: NextPlan): Promise<number> {
  try {
    await prepare(run, next);
    return await store(run, next);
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

async function store(run: WorkflowRun, next: NextPlan): Promise<number> {
  let seq = run.coordinator.position;
  run.plans.hold(seq);
  try {
    if (next.flush?.length) {
      // Output belongs to an entry, so the old plan takes one more, and its flush goes with that.
      if (run.storage.journal.appended < seq) run.intake.tickNow();
      await run.storage.journal.sync(true);
      seq++;
    }
    await run.plans.append({ ...next, seq });
  } catch (error) {
    run.plans.release();
    if (isDiskFull(error) && run.plans.heldFrom === Infinity) {
      run.coordinator.abandon();
      run.changed.notify();
      throw error;
    }
    run.fail(error as Error);
  }
  run.changed.notify();
  await run.until(() => !run.coordinator.busy, 'The change is stored, and applies from the next start.');
  return seq;
}
