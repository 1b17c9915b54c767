/** All that the runtime knows of scaling: it reports measurements and is told a layout. */
import type { Allocation, Model } from '../scaler/contract.js';
import type { ReplicaRange } from '../workflow/spec.js';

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
  maxWorkers: number;
}

/** Totals only ever rise, and count an epoch once it has passed the whole graph. */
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
  /** How many keys hold state now. */
  keys: number;
  recordBytes?: number;
}

export interface Measurements {
  /** Milliseconds on a monotonic clock. */
  at: number;
  sources: Record<string, SourceMeasurements>;
  services: Record<string, ServiceMeasurements>;
}

export interface ScalingDecision {
  layout: Layout;
  reason: string;
}

/** Plain JSON. A unit is a record, `mi` is milliseconds a record, and a resource is a replica. */
export interface MeasuredModel {
  model: Model;
  allocation: Allocation;
}

/** One for each workflow. Both methods are synchronous and quick. */
export interface Scaler {
  /** The layout for a new or changed graph, within each service's replica range, moving as little as it can. */
  layout(shape: WorkflowShape, current: Layout | undefined): Layout;
  /** Called about twice a second, except during a change. */
  observe(shape: WorkflowShape, current: Layout, measurements: Measurements): ScalingDecision | undefined;
  model(shape: WorkflowShape, current: Layout | undefined): MeasuredModel;
}
