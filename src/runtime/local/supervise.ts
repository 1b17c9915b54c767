import { unlessDiskFull } from '../../storage/disk.js';
import { AutoRollback } from '../changes/auto-rollback.js';
import type { Budgets } from '../io/budgets.js';
import { Verdicts } from '../workers/watchdog.js';
import { DiskStore } from './disk-store.js';
import { tidy } from './housekeeping.js';
import type { Rescaler } from './rescaler.js';
import { Supervisor } from './supervisor.js';
import type { WorkflowRun } from './workflow-run.js';

/** Makes a workflow's supervisor, and says who hears of its progress, checkpoints and recoveries. */
export async function supervisorOf(run: WorkflowRun, budgets: Budgets, rescaler: Rescaler): Promise<Supervisor> {
  const { storage, plans, changed, environment } = run;
  const failed = (error: Error): void => run.fail(error);
  const verdicts = await Verdicts.open(storage.plans, storage.space);
  const autoRollback = new AutoRollback(run, verdicts);
  budgets.keepLetters({ numbers: () => run.intake.retried, stored: () => storage.journal.sync() });
  return new Supervisor({
    verdicts,
    budgets,
    plans,
    changed,
    failed,
    limits: environment.limits,
    tuning: environment.tuning,
    store: new DiskStore(storage, run.sinks.outboxes),
    telemetry: run.telemetry,
    observer: run.probes.watchers,
    checkpoints: storage.checkpoints,
    bundle: (hash) => run.bundleStore.get(hash),
    layoutFor: (plan, current) => rescaler.layoutFor(plan, current),
    progressed: () => {
      budgets.review(run.coordinator);
      autoRollback.observe();
    },
    recovered: (summary, reason) => {
      run.log.warn({ reason }, `Watchdog: ${summary}`);
      run.history.add({ action: 'watchdog', outcome: 'applied', summary: [summary], reason });
    },
    checkpointed: (seq) => {
      budgets.review();
      run.exclusively(() => tidy(run, verdicts, seq).catch(unlessDiskFull)).catch(failed);
    },
  });
}
