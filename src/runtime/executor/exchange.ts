/** Everything that crosses between the main thread and a worker, and between two workers. */

import type { EncodedRecords } from '../../storage/output-records.js';
import type { Traced, Visit } from '../../telemetry/tracing.js';
import type { Plan } from '../../workflow/plan.js';
import type { PackedBatch } from '../engine/batch.js';
import type { PackedOutcome, Tally } from '../engine/outcome.js';
import type { Untracked } from '../engine/replica.js';
import type { NodeTimes } from '../time/node-time.js';
import type { EpochTimes } from '../time/senders.js';
import type { Assignment } from './assignment.js';

/** One output of a node. The main one has no name. */
export interface NodeOutput {
  node: number;
  output: string;
}

/** What a watched output gave on one worker in one epoch. The batch may hold fewer than were emitted. */
export interface TappedBatch extends NodeOutput {
  batch: PackedBatch | undefined;
  emitted: number;
}

export interface EpochHeader {
  /** Counts up from one epoch to the next. */
  epoch: number;
  /** Its range of the journal. An epoch that only takes a checkpoint has `last` below `first`. */
  first: number;
  last: number;
  /** Its last entry is a tick, and the nodes' times will follow. No other entry is. */
  tick: boolean;
  checkpoint: boolean;
  /** The next plan removes services, and the times that follow end their input. */
  flush?: boolean;
  /** Only for the worker that decodes it. */
  entries?: Uint8Array;
  watched?: NodeOutput[];
  traced?: Traced;
  /** The nodes for which it holds retried records. Each gets one more batch, from the worker that decodes. */
  retried?: number[];
}

export interface Installation {
  plan: Plan;
  assignment: Assignment;
  times: NodeTimes;
  nextEpoch: number;
  /** State that this worker takes over. */
  state: { table: number; rows: Uint8Array }[];
}

/** One worker's part in an epoch. */
export interface EpochReport {
  epoch: number;
  /** By node id. */
  tallies: Record<number, Tally>;
  keys: Record<number, number>;
  outputs: Record<number, EncodedRecords>;
  deadLetters: [id: string, json: string][];
  tapped?: TappedBatch[];
  visits?: Visit[];
  /** For the scaler: the size of one record of a node's output, and a few keys of its input. */
  samples?: { node: number; bytes?: number; keys?: string[] }[];
  /** In a checkpoint epoch, the rows changed since the last. */
  changes: { table: number; rows: Uint8Array }[];
}

/** The worker that decodes an epoch sends its event times once, with either message. */
export type ToMain =
  | { type: 'decoded'; epoch: number; eventTimes: EpochTimes }
  | { type: 'finished'; report: EpochReport; eventTimes?: EpochTimes };

export type ToPeer =
  | { type: 'batch'; epoch: number; node: number; batch: PackedBatch | undefined }
  | { type: 'chunk'; chunk: number; node: number; replicas: number; batch: PackedBatch }
  | { type: 'flush'; chunk: number; node: number }
  | { type: 'chunk-done'; chunk: number; node: number; outcome: PackedOutcome }
  | { type: 'untracked'; node: number; untracked: Untracked };

export interface Links {
  toMain(message: ToMain): void;
  toPeer(worker: number, message: ToPeer): void;
}
