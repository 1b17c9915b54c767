/** Chores of a running workflow. Call each within `run.exclusively`. */

import type { Verdicts } from '../workers/watchdog.js';
import type { Supervisor } from './supervisor.js';
import type { WorkflowRun } from './workflow-run.js';

/** Deletes what no replay from this checkpoint can need. */
export async function tidy(run: WorkflowRun, verdicts: Verdicts, checkpointSeq: number): Promise<void> {
  await run.plans.prune(checkpointSeq);
  const plans = run.plans.stored.map(({ plan }) => plan);
  await run.bundleStore.keepOnly(plans);
  await verdicts.prune(checkpointSeq, plans);
  await run.sinks.dropRetired(plans[0]);
}

/** Replaces the workers at a checkpoint, so that nothing is replayed. */
export function recycleWorkers(run: WorkflowRun, supervisor: Supervisor): Promise<void> {
  return run.paused(async () => {
    const { coordinator } = run;
    coordinator.requestCheckpoint();
    await run.until(() => coordinator !== run.coordinator || coordinator.checkpointSeq >= coordinator.position - 1);
    await supervisor.recycle();
    await run.until(() => !run.coordinator.busy);
  });
}
