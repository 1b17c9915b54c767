/** What is measured of a live workflow. It keeps computing apart from waiting, which placement needs and a scheduler does not. */
import type { HotKey, ServiceShape, TopKey } from '../../runtime/public/scaling.js';

export interface Load {
  /** Records a second that would reach it if nothing upstream held them back. */
  rate: number;
  /** Records a second that it does take. */
  throughput: number;
  /** Records on their way to it, those in flight included. */
  backlog: number;
  /** Left out until a record has passed this version of the code. */
  cost?: Cost;
}

/** Milliseconds for each record. */
export interface Cost {
  cpuMs: number;
  /** A call's duration divided by the concurrency. */
  waitMs: number;
}

export interface ServiceLoad extends ServiceShape, Load {
  /** Records out for each record in. */
  selectivity: number;
  keys: number;
  topKey?: TopKey;
  hotKey?: HotKey;
  /** From the search for a limit outside: the most replicas that it may keep, and that it may grow to. */
  ceiling?: number;
  growthStop?: number;
  /** The size of a record of its output. */
  recordBytes: number;
}

export interface WorkflowLoad {
  /** Milliseconds on any clock that only rises. */
  at: number;
  maxWorkers: number;
  /** `rate` is of the records that each gives after decoding. */
  sources: { name: string; rate: number; recordBytes: number }[];
  /** Of all sources together. */
  decoding: Load;
  /** In topological order. */
  services: ServiceLoad[];
}
