/**
 * What travels between the sequencer and the executors, and from one executor to another. Each executor has one
 * partition of the work: a worker thread on one machine, and a Kafka partition in a cluster.
 */

import type { CheckpointChanges } from '../../storage/contracts.js';
import type { EncodedRecords } from '../../storage/output-records.js';
import type { Traced, Visit } from '../../telemetry/tracing.js';
import type { PackedBatch } from '../engine/batch.js';
import type { PackedOutcome, Tally } from '../engine/outcome.js';
import type { Untracked } from '../engine/replica.js';
import type { NodeTimes, TableVersions } from '../time/node-time.js';
import type { EpochTimes } from '../time/senders.js';

/** An executor's way to the other partitions and to the sequencer. It keeps the order of each sender's messages. */
export interface Exchange {
  /** Hands a batch to the partition that owns its keys, or a chunk of stateless work to one that has replicas. */
  send(partition: number, message: PeerMessage): void;
  /** Says that an epoch is decoded, or that it is complete: all of its batches from this executor have been sent. */
  report(event: EpochEvent): void;
}

/** What the sequencer tells an executor, in this order for each epoch. */
export interface ExecutorCalls {
  begin(header: EpochHeader): void;
  /** Answers an epoch that has records from the future with the ids of those that are refused. */
  admit(epoch: number, refused: string[]): void;
  tick(epoch: number, times: NodeTimes): void;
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
  /** Of a checkpoint, each state reports so many keys at most. The sequencer asks for the rest. Left out: all. */
  mostKeys?: number;
  /** The next plan removes services, and the times that follow end their input. */
  flush?: boolean;
  /** The times that its records meet. Left out: where the last tick left them. */
  times?: NodeTimes;
  /** Only for the executor that decodes it. */
  entries?: Uint8Array;
  /** Those are records from a branch's logs. */
  logged?: true;
  watched?: NodeOutput[];
  traced?: Traced;
  /** A node for each batch that comes from none of the executor's own nodes, such as one of retried records. */
  extraBatches?: number[];
}

/** One output of a node. The main one has no name. */
export interface NodeOutput {
  node: number;
  output: string;
}

/** What a watched output gave on one executor in one epoch. The batch may hold fewer records than were emitted. */
export interface TappedBatch extends NodeOutput {
  batch: PackedBatch | undefined;
  emitted: number;
}

/** One executor's part in an epoch. */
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
  /** How far the first timer lies ahead of the clock, if there is one. */
  firstTimerMs?: number;
  /** In a checkpoint epoch, the rows changed since the last. */
  changes: CheckpointChanges['changes'];
  /** Those are not all. */
  owesChanges?: true;
}

/** The executor that decodes an epoch sends its event times once, with either event. */
export type EpochEvent =
  | { type: 'decoded'; epoch: number; eventTimes: EpochTimes }
  | { type: 'finished'; report: EpochReport; eventTimes?: EpochTimes }
  /** A value that belongs to no record waits for the next epoch. */
  | { type: 'untracked' };

/** Every edge sends each of its reader's partitions one batch an epoch, so the reader knows when it has them all. */
export type BatchMessage = { type: 'batch'; epoch: number; node: number; batch: PackedBatch | undefined };

/** Between the replicas of a stateless service, which share one queue. */
export type PoolMessage =
  | { type: 'chunk'; chunk: number; node: number; replicas: number; batch: PackedBatch; tables?: TableVersions }
  | { type: 'flush'; chunk: number; node: number }
  | { type: 'chunk-done'; chunk: number; node: number; outcome: PackedOutcome }
  | { type: 'untracked'; node: number; untracked: Untracked };

export type PeerMessage = BatchMessage | PoolMessage;
