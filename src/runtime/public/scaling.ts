/** All that the runtime knows of scaling: it reports measurements and is told a layout. */
import type { Problem } from '../../base/errors.js';
import type { Allocation, Model } from '../../workflow/scheduler-contract.js';
import type { ObjectiveSpec, ReplicaRange, SchedulingSpec } from '../../workflow/spec.js';
import type { DecisionRecord, TrialReport } from './changes.js';

/** Where everything runs. Workers are numbered from 0; worker 0 always exists, and also encodes for the sinks. */
export interface Layout {
  /** The workers that take turns to decode epochs. */
  decoders: number[];
  /** For each service, the worker of each replica. A pool grows and shrinks at its end. */
  pools: Record<string, number[]>;
}

export interface ServiceShape {
  name: string;
  /** Names of sources and services. */
  from: string[];
  /** The part of each one's output that comes this way. Left out: all of it. */
  shares?: Map<string, number>;
  /** The site that it is pinned to. */
  site?: string;
  keyed: boolean;
  /** How many records one replica awaits at once; 0 if the service never awaits. */
  concurrency: number;
  replicas?: ReplicaRange;
  /** Changes when the code or the params do, and earlier costs no longer hold. */
  codeRevision: number;
}

export interface WorkflowShape {
  sources: string[];
  /** In topological order. */
  services: ServiceShape[];
  scheduling: SchedulingSpec;
  maxWorkers: number;
  cores: number;
}

/** A service's most frequent key, and its share of the recent records. */
export interface TopKey {
  key: string;
  share: number;
}

/** A top key that is too much for one replica. */
export type HotKey = TopKey;

/** What a service calls serves no more than this, so its pool is held at that size. */
export interface OutsideLimit {
  replicas: number;
  perSecond: number;
}

/** Totals only ever rise, and count an epoch once it has passed the node's part of the graph. */
export interface SourceMeasurements {
  /** Messages journalled, and how many of those were processed. The difference is the backlog. */
  arrived: number;
  in: number;
  out: number;
  cpuMs: number;
  /** A file: it arrives as fast as it is taken. */
  finite: boolean;
  /** The packed size of a record of its output, from a sample. */
  recordBytes?: number;
}

export interface ServiceMeasurements {
  in: number;
  out: number;
  /** Time spent running its code. */
  cpuMs: number;
  /** Replica time spent awaiting: each call's duration divided by the concurrency. */
  waitMs: number;
  /** The records that wait for it in its branch's logs. Left out: none. */
  logged?: number;
  /** How many keys hold state now. */
  keys: number;
  topKey?: TopKey;
  recordBytes?: number;
}

export interface Measurements {
  /** Milliseconds on a monotonic clock. */
  at: number;
  /** That of the branch which is furthest behind. */
  branchLagMs?: number;
  sources: Record<string, SourceMeasurements>;
  services: Record<string, ServiceMeasurements>;
}

export interface ScalingDecision {
  layout: Layout;
  /** A line for each pool that changes. Empty if none does. */
  summary: string[];
  reason: string;
  record: DecisionRecord;
}

/** Something that an operator should hear of, once. */
export interface Notice {
  action: 'scheduler' | 'hot-key' | 'outside-limit';
  summary: string;
  reason: string;
}

export interface ObjectiveStatus {
  target: ObjectiveSpec;
  /** At the last reading. */
  met: boolean;
  /** From 0 to 1, since this objective was set. */
  shareMet: number;
  secondsMissed: number;
}

export interface SchedulingStatus {
  scheduler: string;
  priority: number;
  /** How the scheduler fails, while it does. */
  problem?: string;
  objective?: ObjectiveStatus;
  /** Of replicas and egress, if the workflow names sites. */
  centsPerSecond?: number;
}

export interface PoolStatus {
  /** The most replicas that its workers, keys and limits leave it a use for. A cluster does not say. */
  usableReplicas?: number;
  hotKey?: HotKey;
  outsideLimit?: OutsideLimit;
  /** If the workflow names sites: its replicas at each, and how many of those do not count yet. */
  sites?: Record<string, number>;
  booting?: number;
}

export interface ScalerStatus {
  scheduling: SchedulingStatus;
  services: Record<string, PoolStatus>;
}

/** Plain JSON. A unit is a record, `mi` is milliseconds a record, and a resource is a replica. */
export interface MeasuredModel {
  model: Model;
  allocation: Allocation;
}

/** Throws if the scheduler does not load, or refuses its params. A preview seals it, and may give a warning. */
export type SchedulerCheck = (
  choice: Pick<SchedulingSpec, 'scheduler' | 'bundle' | 'params'>,
  preview: boolean,
) => Promise<Problem[]>;

/** One for each workflow. */
export interface Scaler {
  /** Called about twice a second. */
  record(shape: WorkflowShape, measurements: Measurements): void;
  /** Asks the scheduler about what was last recorded. Never during a change. */
  review(shape: WorkflowShape, current: Layout): Promise<ScalingDecision>;
  /** Asks it about a new or changed graph. Whatever the scheduler does, there is a layout. */
  prepare(shape: WorkflowShape, current: Layout | undefined, trials: TrialReport[]): Promise<ScalingDecision>;
  /** Asks nobody: the nearest layout within each service's replica range. */
  layout(shape: WorkflowShape, current: Layout | undefined): Layout;
  model(shape: WorkflowShape): MeasuredModel;
  status(shape: WorkflowShape): ScalerStatus;
  close(): Promise<void>;
}
