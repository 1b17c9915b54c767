/** What a scheduler knows of a workflow. It is plain data, measured from a live run or made up by a simulator. */
import type { ServiceShape } from '../../runtime/scaling.js';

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

/** The named services and all downstream of them, in topological order. */
export function affectedBy(model: WorkflowLoad, changed: string[]): string[] {
  const affected = new Set<string>();
  for (const { name, from } of model.services) {
    if (changed.includes(name) || from.some((parent) => affected.has(parent))) affected.add(name);
  }
  return [...affected];
}
