import type { WorkflowRun } from './workflow-run.js';

const LAST_CHECKPOINT_MS = 5000;
/** A stop leaves records whose calls bring no progress for this long. They run again at the next start. */
export const HUNG_MS = 5000;

/** Processes the journal and checkpoints. What is left at the time limit, or once `cutShort`, waits for the next start. */
export async function drain(run: WorkflowRun, limitMs: number, cutShort: () => boolean = () => false): Promise<void> {
  const deadline = performance.now() + limitMs;
  const wait = (holds: () => boolean): Promise<void> =>
    run.changed.until(
      () => run.broken || (!run.recovering && holds()),
      Math.max(deadline - performance.now(), LAST_CHECKPOINT_MS),
    );
  const drained = (): boolean => run.coordinator.progress.seq >= run.storage.journal.synced || cutShort();
  if (limitMs < Infinity && (await hangs(run, drained, deadline))) return;
  await wait(drained);
  const { coordinator } = run;
  const { seq } = coordinator.progress;
  if (coordinator.checkpointSeq < seq) coordinator.requestCheckpoint();
  await wait(() => coordinator !== run.coordinator || coordinator.checkpointSeq >= seq);
}

/** Waits for as long as a workflow that awaits calls gets further, and says whether it has stopped doing so. */
async function hangs(run: WorkflowRun, drained: () => boolean, deadline: number): Promise<boolean> {
  const over = (): boolean => run.broken || run.recovering || drained() || performance.now() >= deadline;
  const plan = run.coordinator.setup?.plan;
  const awaits = Object.values(plan?.deployments ?? {}).some(({ concurrency }) => concurrency > 0);
  while (awaits && !over()) {
    const { seq } = run.coordinator.progress;
    const moved = (): boolean => over() || run.coordinator.progress.seq !== seq;
    await run.changed.until(moved, HUNG_MS);
    if (!moved()) return true;
  }
  return false;
}
