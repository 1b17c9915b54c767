import type { Condition } from '../../base/waiting.js';
import type { Connectors } from '../../connector/connector.js';
import type { Logger } from '../../telemetry/logger.js';
import type { Plan } from '../../workflow/plan.js';
import type { StoredPlan } from '../executor/plan-log.js';
import type { Probes } from '../observe/probes.js';
import type { HistoryEntry, TrialReport } from '../public/changes.js';
import type { WorkflowStatus } from '../public/handles.js';
import type { SchedulerCheck } from '../public/scaling.js';
import type { BundleStore } from './bundle-store.js';

export type NextPlan = Omit<StoredPlan, 'seq'>;

export interface Switched {
  /** The first journal entry that the plan handles. */
  seq: number;
  pausedMs: number;
  /** A line for each pool that was sized for it. */
  sizing: string[];
}

/** What a change needs of the workflow that it changes, on one machine or in a cluster. */
export interface ChangeHost {
  readonly name: string;
  readonly log: Logger;
  readonly bundleStore: BundleStore;
  readonly plans: {
    readonly last: NextPlan | undefined;
    readonly latest: Plan;
    refile(file: NextPlan['file']): Promise<void>;
  };
  readonly history: {
    /** It never rejects. */
    add(entry: Omit<HistoryEntry, 'at'>): Promise<void>;
    list(limit?: number): HistoryEntry[];
  };
  readonly probes: Pick<Probes, 'recent' | 'watch' | 'copyState' | 'recordings' | 'passed' | 'watermark'>;
  readonly workerMemoryMb: number | undefined;
  readonly connectors: Pick<Connectors, 'check'>;
  readonly checkScheduler: SchedulerCheck;
  readonly changed: Condition;
  readonly finished: Promise<void>;
  status(): WorkflowStatus;
  refuseIfDiskFull(outcome: string): void;
  /** Changes take turns. */
  exclusively<T>(work: () => Promise<T>): Promise<T>;
  /** Rejects if the workflow fails or stops first. */
  until(holds: () => boolean, hint?: string): Promise<void>;
  /** Stores the plan, and resolves once it runs. */
  switchTo(next: NextPlan, trials?: TrialReport[]): Promise<Switched>;
}

/** A stop waits for the change in progress, so that must not wait for a worker that may be blocked. */
export async function unlessStopped<T>(run: ChangeHost, work: Promise<T>): Promise<T> {
  let ended = false;
  void Promise.allSettled([work]).then(() => {
    ended = true;
    run.changed.notify();
  });
  await run.until(() => ended);
  return work;
}
