import type { Condition } from '../../base/waiting.js';
import type { Connectors } from '../../connector/connector.js';
import type { Logger } from '../../telemetry/logger.js';
import type { Plan } from '../../workflow/plan.js';
import type { StoredPlan } from '../executor/plan-log.js';
import type { WorkflowStatus } from '../handles.js';
import type { Probes } from '../observe/probes.js';
import type { SchedulerCheck } from '../scaling.js';
import type { BundleShelf } from './bundle-shelf.js';
import type { HistoryEntry, TrialReport } from './change-types.js';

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
  readonly shelf: BundleShelf;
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
