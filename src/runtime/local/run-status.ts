import { NumberSet } from '../../base/number-set.js';
import { DEAD_LETTERS } from '../executor/epoch-store.js';
import type { Budgets } from '../io/budgets.js';
import type { StatusBoard } from '../observe/status.js';
import { verdictOf } from '../observe/status.js';
import type { WorkflowStatus } from '../public/handles.js';
import type { WorkflowRun } from './workflow-run.js';

/** Gathers what each part of a running workflow has to say. */
export function statusOf(
  run: WorkflowRun,
  state: WorkflowStatus['state'],
  board: StatusBoard,
  budgets: Budgets,
): WorkflowStatus {
  const { coordinator, intake, sinks } = run;
  const { progress, setup } = coordinator;
  const plan = run.plans.latest;
  const dropped = Object.values(progress.dropped).reduce((sum, count) => sum + count, 0);
  const status = run.rescaler.addTo(
    board.status(state, {
      plan,
      intake,
      sinks,
      progress,
      storage: budgets.status(dropped, run.bundleStore.bytesOf(plan)),
      arrived: (id) => run.arrived(id),
      workers: setup?.assignment.workers.length ?? 0,
      placement: (id) => setup?.assignment.pools[id]?.replicas ?? [],
      outbox: (id) => sinks.outboxes.get(id),
    }),
  );
  const waiting = status.backlog > 0 && coordinator.position <= run.storage.journal.synced;
  const verdict = state === 'finished' && { verdict: verdictOf(plan, progress.totals, run.totalsAtStart) };
  const letters = sinks.outboxes.get(DEAD_LETTERS);
  const kept = new NumberSet(letters && [[letters.cursor.delivered + 1, letters.appended]]);
  const retriedLetters = kept.size - kept.without(intake.retried).size;
  return { ...status, retriedLetters, ...run.telemetry.timing.status(waiting), ...verdict };
}
