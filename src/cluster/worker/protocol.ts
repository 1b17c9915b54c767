/** What a node's main thread asks of its workers. */

import type { PackedBatch } from '../../runtime/engine/batch.js';
import type { Tally } from '../../runtime/engine/outcome.js';
import type { NodeOutput, TappedBatch } from '../../runtime/executor/exchange.js';
import type { Recording, StateCopy } from '../../runtime/executor/recorder.js';
import type { Bundle } from '../../runtime/modules/bundle.js';
import type { KeyState } from '../../runtime/public/handles.js';
import type { EpochTimes } from '../../runtime/time/senders.js';
import type { EncodedRecords } from '../../storage/output-records.js';
import type { Traced, Visit } from '../../telemetry/tracing.js';
import type { Plan } from '../../workflow/plan.js';
import type { Addressed, Marker } from '../formats.js';

/** What some epochs gave. */
export interface Yield {
  batches: (Addressed & { partition: number })[];
  tallies: Record<number, Tally>;
  letters: [id: string, json: string][];
  tapped: TappedBatch[];
  visits: Visit[];
  /** By node id: the packed size of a record of its output, now and then. */
  recordBytes: Record<number, number>;
  /** From a sink's stage, by epoch. */
  records: EncodedRecords[];
}

export interface StageWork {
  /** Names one attempt of a task, so that a new one finds nothing of the last. */
  holder: string;
  revision: number;
  stage: number;
  replicas: number;
  watched: NodeOutput[];
  epochs: { marker: Marker; batches: Addressed[] }[];
}

export interface StageResult extends Yield {
  /** From a keyed stage: the rows that changed, and how many keys hold state. */
  changes?: Uint8Array;
  keys?: number;
}

export interface DecodeWork {
  watched: NodeOutput[];
  /** `refused` has the ids of the early records that the clock has refused. */
  epochs: { epoch: number; first: number; entries: Uint8Array; traced?: Traced; refused?: string[] }[];
}

/** It has nothing but the times if there are early records that the clock has yet to judge. */
export interface DecodeResult extends Yield {
  /** By epoch. */
  eventTimes: EpochTimes[];
}

export interface StageCalls {
  /** It does nothing if the thread has this plan or a later one. */
  takePlan(plan: Plan, partitions: number, bundles: Record<string, Bundle>): void;
  /** Moves a task to the thread's plan. Tables that it holds and that the plan keeps in its zone stay. */
  takeTask(holder: string, zone: string, partition: number, state: { table: number; rows: Uint8Array }[]): void;
  dropTask(holder: string): void;
  decode(work: DecodeWork): DecodeResult;
  runStage(work: StageWork): Promise<StageResult>;
  recentOutput(node: number, output: string): PackedBatch | undefined;
  copyRows(table: number, keys: string[], others: number): StateCopy[];
  taskRecordings(table: number): Recording[];
  /** Undefined if no task here owns the key. */
  readState(node: number, key: string): KeyState['states'] | undefined;
}
