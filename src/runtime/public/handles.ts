/** A running runtime, as the API, the command line and an embedding program see it. */

import type { Readable } from 'node:stream';
import type { Place, Problem } from '../../base/errors.js';
import type { BackupInfo } from '../../storage/backup-archive.js';
import type { RawMessage, SourceActivity } from '../../storage/entries.js';
import type { Logger } from '../../telemetry/logger.js';
import type { TimingStatus } from '../../telemetry/timing.js';
import type { ConnectorList } from '../../workflow/connector-list.js';
import type { Diagram } from '../../workflow/diagram.js';
import type { ReplicaRange, ServiceSpec, SourceSpec, WorkflowSpec } from '../../workflow/spec.js';
import type { DeadLetter } from '../engine/dead-letter.js';
import type { Bundle } from '../modules/bundle.js';
import type { ServiceCode, WorkflowChanges } from './changes.js';
import type { KeyState } from './key-state.js';
import type { BackfillStatus, HistoryStatus, Replay, ReplayOptions } from './replay.js';
import type { MeasuredModel, PoolStatus, SchedulingStatus } from './scaling.js';
import type { WorkflowViews } from './views.js';

export type * from './changes.js';
export type * from './replay.js';
export type * from './views.js';
export type { MeasuredModel, PoolStatus, SchedulingStatus };

export interface RuntimeOptions {
  /** Paths of workflow files, or workflows already loaded. */
  workflows: (string | WorkflowSpec)[];
  dataDir: string;
  /** The most worker threads that the workflows may use together. Left out: the number of cores. */
  workers?: number;
  /** The heap limit of each worker. Left out: half the machine's memory, and at most 4,096. */
  workerMemoryMb?: number;
  /** How long a service may block its worker on one record. Left out: 10 s. */
  stallMs?: number;
  log?: Logger;
  /** @internal */
  tuning?: Tuning;
}

/** Tests use these to vary what must not affect results. */
export interface Tuning {
  /** 0 holds the input of the trunk, or of that branch, back for a moment. */
  epochSize?: (branch?: number) => number;
  checkpointMs?: number;
  /** How many keys a checkpoint writes, or a rescale moves, between two epochs. */
  keysAtOnce?: number;
  /** The scaler's clock runs this many times faster, so that a slow experiment can run in less time. */
  speedUp?: number;
}

export interface Runtime {
  /** The name may be left out when one workflow runs. */
  workflow(name?: string): WorkflowHandle;
  status(): RuntimeStatus;
  /** Resolves once every source is finite, processed and delivered. Rejects if a workflow cannot go on. */
  readonly finished: Promise<void>;
  /** Stops the sources, processes the journal, checkpoints, and gives the sinks a while to deliver. */
  stop(): Promise<void>;
}

export interface WorkflowHandle extends WorkflowChanges, WorkflowInspection {
  readonly name: string;
  readonly views: WorkflowViews;
  status(): WorkflowStatus;
  /** What the workflow measures now, and the replicas that it holds. */
  model(): MeasuredModel;
  /** The running graph, with each pool's present size. */
  graph(): Diagram;
  connectors(): ConnectorList;
  source(name: string): SourceSpec;
  service(name: string): ServiceSpec;
  /** The service that emitted the record with this id. Undefined if that was a source, or has been removed. */
  emitterOf(id: string): string | undefined;
  /** What `loadtest` runs in place of the workflow, to load that source. */
  scratchCopy(source: string): Promise<ScratchCopy>;
  /** Feeds an HTTP source. Resolves once the messages are on disk, which a repeat's already are. */
  ingest(source: string, messages: RawMessage[], key?: RequestKey): Promise<void>;
  /** Saves all that was acknowledged before the call, while the workflow runs on. */
  backup(file: string): Promise<BackupInfo>;
  /** The bytes of such a file. Read the stream to its end, or destroy it. */
  backupStream(): Promise<Readable>;
}

/** Digests of a request's `Idempotency-Key` and of its body, in hex. */
export interface RequestKey {
  key: string;
  body: string;
}

/** The running graph and code, with no address and no secret. The paths of its sinks and tables are relative. */
export interface ScratchCopy {
  spec: WorkflowSpec;
  bundles: Record<string, Bundle>;
  /** By table, what its file is to hold. */
  tables: Record<string, unknown>;
}

export interface RuntimeStatus {
  /** Every source of every workflow is subscribed. */
  ready: boolean;
  workflows: WorkflowStatus[];
}

export interface WorkflowStatus extends TimingStatus {
  name: string;
  state: 'running' | 'recovering' | 'stopping' | 'finished' | 'failed';
  /** What is wrong now, errors first. Left out if nothing is. */
  faults?: Fault[];
  ready: boolean;
  revision: number;
  workers: number;
  /** Messages in the journal that have not yet been processed, and the records that wait for a branch. */
  backlog: number;
  /** Those that are kept, and were not discarded. */
  deadLetters: number;
  /** How many of those have been retried. */
  retriedLetters?: number;
  storage: StorageStatus;
  scheduling: SchedulingStatus;
  /** Left out if it has none. */
  branches?: BranchStatus[];
  /** The versions whose state is being built from history. In a cluster, those that this node was asked for. */
  backfills?: BackfillStatus[];
  /** In a cluster. */
  nodes?: NodeStatus[];
  /** Tasks that no node has. The workflow waits for them. */
  unheldTasks?: string[];
  /** The latest of what Kafka's retention deleted before it was read. */
  gaps?: string[];
  /** Once a workflow of files has finished. */
  verdict?: RunVerdict;
  sources: SourceStatus[];
  /** Left out if it has none. */
  tables?: TableStatus[];
  services: ServiceStatus[];
  sinks: SinkStatus[];
}

/** Something that keeps records from getting through, for as long as it lasts. */
export interface Fault {
  kind:
    | 'failed'
    | 'source-disconnected'
    | 'source-impaired'
    | 'table-failing'
    | 'service-stuck'
    | 'service-quarantined'
    | 'pool-at-maximum'
    | 'sink-failing'
    | 'behind'
    | 'storage-full'
    | 'scheduler-failing'
    | 'machine-failing'
    | 'tasks-unheld';
  /** After an error records stand still or fail. After a warning they still get through. */
  severity: 'error' | 'warning';
  /** Left out: it concerns the whole workflow. */
  node?: string;
  /** The kind in words that follow the node's name, such as "cannot deliver". */
  summary: string;
  cause: string;
}

/** A slow service with all that follows it, which falls behind without holding up the rest. */
export interface BranchStatus {
  /** That of its first member. */
  name: string;
  /** Its services and sinks. */
  members: string[];
  /** It takes a change when it reaches the change's place in the journal. */
  revision: number;
  /** The records that wait for it on disk, and how long the oldest has waited. */
  backlog: number;
  lagMs: number;
  /** Why it is behind, while it is: as a kind, and in words. */
  cause?: 'failing-calls' | 'slow-calls' | 'load' | 'upstream' | 'budget';
  problem?: string;
}

export interface RunVerdict {
  /** No source gave a record, or failures let none past a source or service. */
  failed: boolean;
  barren: BarrenNode[];
  /** Earlier runs had read all that the files hold. */
  nothingNew: boolean;
}

/** A source that gave no record, or a service at which every record failed. */
export interface BarrenNode {
  node: string;
  why: 'failed' | 'skipped' | 'empty';
}

export interface NodeStatus {
  name: string;
  site: string;
  slots: number;
  /** Cents a second. */
  price: number;
  workers: number;
  tasks: string[];
  /** It runs the sequencer and the scheduler. */
  leads: boolean;
  /** It is handing its work over. */
  leaving: boolean;
  problems: string[];
}

export interface StorageStatus {
  stores: StoreUsage[];
  /** Left out while it holds none. */
  history?: HistoryStatus;
  /** Why sources or processing wait for space. Empty when they do not. */
  problems: string[];
}

export interface StoreUsage {
  kind: 'journal' | 'outbox' | 'branch' | 'dead-letters' | 'bundles' | 'view';
  /** Whose outbox or view it is, or whose logs. */
  sink?: string;
  branch?: string;
  bytes: number;
  budget: number;
  /** Messages or records given up to keep within the budget, since the workflow's first start. */
  dropped: number;
}

/** Dead letters that failed in the same way. The error and the place are the first one's. */
export interface Cause {
  reason: string;
  error: string;
  place?: Place;
  count: number;
}

/** What a node has found since its code or its way of decoding last changed. Each is left out if it is empty. */
export interface NodeFindings {
  warnings?: string[];
  /** The first of them, oldest first. */
  causes?: Cause[];
}

/** Counts run from the workflow's first start. */
export interface NodeCounts extends NodeFindings {
  in: number;
  out: number;
  /** Records in, a second, over the last few seconds. */
  rate: number;
  /** By reason. Skipped records are only counted; dead letters are also kept. */
  skipped: Record<string, number>;
  deadLetters: Record<string, number>;
}

export interface SourceStatus extends NodeCounts {
  name: string;
  type: string;
  /** It has an end, as a file does. */
  finite?: true;
  connected: boolean;
  activity: SourceActivity;
  problem?: string;
  pending: number;
}

export interface TableStatus {
  name: string;
  type: string;
  rows: number;
  /** It rises whenever rows change. It is 0 before the first load, which its readers wait for. */
  version: number;
  /** How long ago its rows were last known to be current. Left out before the first load. */
  ageMs?: number;
  /** Why it cannot be read. Its last rows stay meanwhile. */
  problem?: string;
  warnings?: string[];
}

export interface ServiceStatus extends NodeCounts, PoolStatus {
  name: string;
  version: string;
  from: string[];
  replicas: number;
  /** What its pool is held to. With equal ends, the pool is fixed. Left out: the scheduler alone decides. */
  replicaRange?: ReplicaRange;
  /** The worker that hosts each replica; in a cluster, the node's index in `nodes`. */
  placement: number[];
  /** Records that wait for it. A backlog counts only for the services that are busy with it, and is an estimate. */
  pending: number;
  keys: number;
  /** The share of its replicas' time that is in use, from 0 to 1. */
  load: number;
  /** What it has long been waiting for or computing, or why it is in quarantine. */
  problem?: string;
  /** The watchdog has ruled this version out, so its records become dead letters. */
  quarantined?: true;
}

/** `out` counts records delivered, and `pending` those waiting in the outbox. */
export interface SinkStatus extends NodeCounts {
  name: string;
  type: string;
  from: string[];
  pending: number;
  /** How long the oldest of those has waited since this process started. */
  lagMs: number;
  problem?: string;
}

export interface TappedRecord {
  id: string;
  time: number;
  value: unknown;
}

/** A query's text, a .sql file on the runtime's machine, or a query that was compiled elsewhere. */
export type QueryCode = Exclude<ServiceCode, { use: string }>;

/** Counts run from the query's start. */
export interface QueryFindings extends Required<NodeFindings> {
  /** Records that it had no time for, so that its results leave them out. */
  unread: number;
  /** Rows that its reader had no time for. */
  missed: number;
  /** By reason, the records that failed. None is kept. */
  deadLetters: Record<string, number>;
}

export interface QueryUpdate {
  records: TappedRecord[];
  /** Given when they have changed, and at most once a second. */
  findings?: QueryFindings;
}

/** It ends when it is stopped, when a loop over it is left, and when the workflow stops. It throws if the query breaks. */
export interface LiveQuery extends AsyncIterable<QueryUpdate> {
  /** What was found in its text. */
  readonly warnings: Problem[];
  stop(): void;
}

export type { KeyState };

/** Every secret in it is `***`. */
export interface RunningCode {
  version: string;
  /** The version that a rollback returns to, if there is one. */
  previous?: string;
  /** The name of a built-in service. */
  use?: string;
  /** The file that it was compiled from. */
  file?: string;
  sql?: string;
  /** A module's text, or that of a query's functions. It is `compiled` if the file is no longer what runs. */
  source?: { text: string; compiled: boolean };
  params: Record<string, unknown>;
}

export interface StoredDeadLetter extends DeadLetter {
  /** Counts from 1, in the order in which they were stored. */
  number: number;
  retried: boolean;
}

export interface DeadLetterFilter {
  node?: string;
  reason?: string;
  numbers?: number[];
  /** Also those that were retried. */
  includeRetried?: boolean;
}

export interface WorkflowInspection {
  /**
   * Calls the listener with what a source or service emits (`speeds`, `speeds.late`), or what a sink is given.
   * It never slows the workflow: `missed` counts the records left out since the last call. Returns the way to stop.
   */
  tap(node: string, listener: (records: TappedRecord[], missed: number) => void): () => void;
  /** Runs a query over history, as over a file, and changes nothing. */
  sql(query: QueryCode, options: Pick<ReplayOptions, 'since' | 'until' | 'params' | 'allowOutside'>): Promise<Replay>;
  /** Runs a query on live records, on a thread of its own, and changes nothing. It gets all that come once this resolves. */
  sql(query: QueryCode, options?: { params?: Record<string, unknown> }): Promise<LiveQuery>;
  /** What a service runs, with its secrets hidden. With `previous`, what a rollback would restore. */
  code(service: string, options?: { previous?: boolean }): Promise<RunningCode>;
  /** Leave the key out for a service that remembers and has none. */
  state(service: string, key?: string): Promise<KeyState>;
  /** The newest `limit` that match, oldest first, and how many match in all. */
  deadLetters(filter?: DeadLetterFilter & { limit?: number }): Promise<{ total: number; letters: StoredDeadLetter[] }>;
  /** Journals them again for the node at which they failed. Resolves once that is on disk. */
  retryDeadLetters(filter?: DeadLetterFilter): Promise<{ retried: number; left: { number: number; why: string }[] }>;
  /**
   * Takes those with these numbers, or all up to and including one, off the list for good. Their bytes leave the disk
   * at a purge, or when the room is needed.
   */
  discardDeadLetters(which: number[] | { through: number }): Promise<{ discarded: number }>;
  /** Deletes them all, retried or not. Their numbers are not used again. */
  purgeDeadLetters(): Promise<{ purged: number }>;
}

/** The part that needs no running workflow. */
export type LetterInspection = Pick<WorkflowInspection, 'deadLetters' | 'retryDeadLetters' | 'purgeDeadLetters'>;
