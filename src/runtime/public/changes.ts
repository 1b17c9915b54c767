/** Live changes, as the API, the command line and an embedding program see them. */
import type { Place, Problem } from '../../base/errors.js';
import type { EdgeSpec, ReplicaRange, WorkflowSpec } from '../../workflow/spec.js';
import type { Bundle } from '../modules/bundle.js';
import type { BackfillOptions, Replay, ReplayOptions, ReplaySummary } from './replay.js';

/**
 * A file on the runtime's machine, a built-in service, a query, or code that was compiled elsewhere. A query keeps the
 * `functions` of the running one, unless it is given its own.
 */
export type ServiceCode =
  (({ file: string } | { use: string } | { sql: string }) & { functions?: string }) | { bundle: Bundle };

/** A file on the runtime's machine, or a workflow loaded elsewhere, with the bundles of its `module` services. */
export type WorkflowCode = { file: string } | { spec: WorkflowSpec; bundles?: Record<string, Bundle> };

export interface ChangeOptions {
  /** Checks and tries everything, and changes nothing. */
  dryRun?: boolean;
  /** Refuses the change unless this is still the running revision. */
  ifRevision?: number;
  /** Refuses the change unless it is the one for which a dry run gave this `digest`. */
  ifDigest?: string;
}

export interface CodeOptions {
  /** They are merged by name into the running version's, and `null` unsets one. */
  params?: Record<string, unknown>;
  /** False skips the trial, as `trial: false` in a service does. */
  trial?: boolean;
}

export interface DeployOptions extends ChangeOptions, CodeOptions, BackfillOptions {
  resetState?: boolean;
}

export interface ShadowOptions extends Pick<CodeOptions, 'params'> {
  durationMs: number;
}

export interface InsertOptions extends ChangeOptions, CodeOptions, Omit<BackfillOptions, 'keepState'> {
  /** As in a workflow file: `speeds`, `speeds.late`, or an edge. A query needs none. */
  from?: (string | EdgeSpec)[];
  /** Services or sinks that read the new service in place of those of its inputs that they read now. */
  before?: string[];
  /** Services or sinks that read the new service besides all that they read now. */
  to?: string[];
  /** The workflow's tables that it reads. */
  tables?: string[];
  replicas?: number | ReplicaRange;
}

/** What becomes of a removed service's open windows and timers. Left out: they are flushed. */
export type OpenWindows = 'flush' | 'discard';

export interface RemoveOptions extends ChangeOptions {
  /** Also removes every service downstream, and the sinks left with no input. */
  subtree?: boolean;
  /** Its readers read its inputs instead. */
  bypass?: boolean;
  windows?: OpenWindows;
}

export interface RollbackOptions extends ChangeOptions {
  resetState?: boolean;
}

export interface PromoteOptions extends RollbackOptions {
  /** The `id` of a shadow's report. It may be left out if only one version has been shadowed. */
  shadow?: string;
}

export interface ApplyOptions extends ChangeOptions, Pick<CodeOptions, 'trial'> {
  /** Applies only what was edited since the file was last read, as a restart does, so that live changes stay. */
  editsOnly?: boolean;
  /** The services that may lose their state. */
  resetState?: string[];
  windows?: OpenWindows;
}

/** Changes take turns. Each resolves once it is live, and rejects with a ContraflowError if it is refused. */
export interface WorkflowChanges {
  /** With no code, the running code takes the params. */
  deploy(service: string, code: ServiceCode | undefined, options?: DeployOptions): Promise<ChangeResult>;
  /** Runs a version beside the live one for a while, with its output discarded. */
  shadow(service: string, code: ServiceCode, options: ShadowOptions): Promise<ShadowReport>;
  /** Runs a version over history, and changes nothing. With no code, it is the running code. */
  replay(service: string, code: ServiceCode | undefined, options: ReplayOptions): Promise<Replay>;
  /** Deploys the version that was shadowed. */
  promote(service: string, options?: PromoteOptions): Promise<ChangeResult>;
  insert(service: string, code: ServiceCode, options: InsertOptions): Promise<ChangeResult>;
  remove(service: string, options?: RemoveOptions): Promise<ChangeResult>;
  scale(service: string, replicas: number | 'auto', options?: ChangeOptions): Promise<ChangeResult>;
  rollback(service: string, options?: RollbackOptions): Promise<ChangeResult>;
  apply(workflow: WorkflowCode, options?: ApplyOptions): Promise<ChangeResult>;
  /** Oldest first. */
  history(options?: { limit?: number }): Promise<HistoryEntry[]>;
}

export interface ChangeResult {
  /** False after a dry run, or if nothing differed. `revision` is then the running one, and `seq` is 0. */
  applied: boolean;
  revision: number;
  /** The first journal entry that the new plan handles. */
  seq: number;
  /** Stands for the code and settings that the change leads to. */
  digest: string;
  /** What changed, a line each. */
  summary: string[];
  /** What that does to pools and state, a line each. */
  effects: string[];
  trials: TrialReport[];
  pausedMs: number;
  warnings: Problem[];
  /** What the new version made of history, if it was given `since`. */
  backfill?: ReplaySummary;
}

export interface VersionFigures {
  version: string;
  outputs: number;
  errors: number;
  microsecondsPerRecord: number;
  /** If it awaits: a call's duration divided by the concurrency. */
  waitMsPerRecord?: number;
  /** A few of the distinct errors. */
  problems: { message: string; place?: Place; count: number }[];
}

/** A version that a trial or a shadow left out. With the new one left out, nothing was run. */
export interface NotTried {
  side: 'old' | 'new';
  /** Such as "it calls fetch". */
  reason: string;
  place?: Place;
  hint?: string;
}

export interface TrialReport {
  service: string;
  notTried?: NotTried;
  /** Input records that both versions were given, and those that a shadow had no time for. */
  records: number;
  missed: number;
  /** Left out for a new service, and if the running version was not tried. */
  old?: VersionFigures;
  new: VersionFigures;
  /** How many records or timers gave different output, and a few of them. */
  differing: number;
  differences: { input?: unknown; old: unknown[]; new: unknown[] }[];
}

export interface ShadowReport extends TrialReport {
  /** Names this version to `promote`. */
  id: string;
  /** It ended early, since that version hung, ended its thread or would not load. */
  broke?: Problem & { side: 'old' | 'new' };
}

/** What was measured of a pool that a decision changed. */
export interface DecisionInput {
  service: string;
  rate: number;
  /** Left out until a record has passed. */
  msPerRecord?: number;
  selectivity: number;
  backlog: number;
  replicasBefore: number;
  replicasAfter: number;
}

export interface DecisionRecord {
  /** Who was asked, and at which plug-in point. Left out if placement or a limit decided. */
  scheduler?: string;
  point?: string;
  inputs: DecisionInput[];
  /** The reason says only what the summary does, so it need not be shown beside it. */
  reasonRepeats?: true;
}

export interface HistoryEntry {
  /** Epoch milliseconds. */
  at: number;
  /** The command, or `start`, `auto-rollback`, `backfill`, `watchdog`, `branch`, `rescale`, `scheduler`, `hot-key` or `outside-limit`. */
  action: string;
  outcome: 'applied' | 'refused';
  summary: string[];
  /** Why it was refused, or why the runtime did it. */
  reason?: string;
  revision?: number;
  seq?: number;
  pausedMs?: number;
  /** Of a `rescale`. */
  decision?: DecisionRecord;
}
