import type { WorkflowRun } from './workflow-run.js';

const LAST_CHECKPOINT_MS = 5000;

/** Processes the journal and checkpoints. What is left at the time limit, or once `cutShort`, waits for the next start. */
export async function drain(run: WorkflowRun, limitMs: number, cutShort: () => boolean = () => false): Promise<void> {
  const deadline = performance.now() + limitMs;
  const wait = (holds: () => boolean): Promise<void> =>
    run.changed.until(
      () => run.broken || (!run.recovering && holds()),
      Math.max(deadline - performance.now(), LAST_CHECKPOINT_MS),
    );
  await wait(() => run.coordinator.progress.seq >= run.storage.journal.synced || cutShort());
  const { coordinator } = run;
  const { seq } = coordinator.progress;
  if (coordinator.checkpointSeq < seq) coordinator.requestCheckpoint();
  await wait(() => coordinator !== run.coordinator || coordinator.checkpointSeq >= seq);
}
