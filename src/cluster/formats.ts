/** What the nodes store in Kafka. docs/stored-formats.md lists the topics. */

import { ContraflowError } from '../base/errors.js';
import type { Run } from '../base/number-set.js';
import type { KafkaMessage } from '../kafka/session.js';
import type { Outgoing } from '../kafka/writers.js';
import {
  type ClockState,
  type NodeTime,
  type NodeTimes,
  type PackedBatch,
  pack,
  type Tally,
  timeAt,
  unpack,
} from '../runtime/index.js';
import type { Tick } from '../storage/entries.js';
import { FORMAT } from '../storage/failures.js';
import type { Traced } from '../telemetry/tracing.js';

/** Well within any broker's limit on a message. */
export const PIECE_BYTES = 900_000;
/** The most that one journal entry, outbox record or dead letter takes. With a piece before it, it fits a message. */
export const MAX_ITEM_BYTES = 7_000_000;

/** A header of a journal message: JSON, with an entry's byte offset, `traceparent` and source for each that is traced. */
export const TRACED_HEADER = 'contraflow-traced';

/** A header of a journal message that came with an `Idempotency-Key`: a `RequestMark` as JSON. */
export const REQUEST_HEADER = 'contraflow-request';

export interface RequestMark {
  /** Offsets in the requests topic: of the key's first claim, and of a later one that its writer made. */
  number: number;
  lost?: number;
  source: number;
  messages: number;
}

const FIRST_PIECE = 1;
const LAST_PIECE = 2;

/** Every value starts with its format. */
export function stamped(...parts: Uint8Array[]): Buffer {
  return Buffer.concat([Buffer.of(FORMAT), ...parts]);
}

export function unstamped({ topic, partition, offset, value }: KafkaMessage): Buffer {
  if (value && value[0] >= 1 && value[0] <= FORMAT) return value.subarray(1);
  throw new ContraflowError('STORAGE_CORRUPT', {
    message: `the message at offset ${offset} of ${topic}, partition ${partition}, has format ${value?.[0]}, and this release reads only up to format ${FORMAT}`,
    hint: 'If a newer release wrote it, upgrade this node. Nothing but Contraflow may write to its topics.',
  });
}

export const jsonValue = (value: unknown): Buffer => stamped(Buffer.from(JSON.stringify(value)));
export const readJson = <T>(message: KafkaMessage): T => JSON.parse(unstamped(message).toString()) as T;

/** By node id. Format 1 has only the watermark. */
type MarkedTimes = Record<number, NodeTime | number>;

export function markedTimes(times: MarkedTimes): NodeTimes {
  return Object.fromEntries(
    Object.entries(times).map(([id, time]) => [id, typeof time === 'number' ? timeAt(time) : time]),
  );
}

/** The marker that every task gets for every epoch. A change takes effect at the first with a new revision. */
export interface Marker {
  epoch: number;
  first: number;
  last: number;
  revision: number;
  /** The revision that ran before this one. */
  follows: number;
  watermarks: MarkedTimes;
  /** Where the epoch's tick takes them. */
  nextWatermarks?: MarkedTimes;
  flush?: boolean;
  /** All state goes into the history as this epoch leaves it, under the number of this entry. */
  keep?: number;
  traced?: Traced;
}

export interface Addressed {
  epoch: number;
  node: number;
  batch: PackedBatch;
}

/** All that one transaction sends to one task. */
export interface Parcel {
  markers: Marker[];
  batches: Addressed[];
  /** The sender has sent all of a stage's output up to and including an epoch. */
  done: [stage: number, epoch: number][];
}

export function* piecesOf(parcel: Parcel, sender: string, topic: string, partition: number): Generator<Outgoing> {
  const bytes = Buffer.from(pack([parcel]));
  for (let at = 0; at < bytes.length; at += PIECE_BYTES) {
    const flags = (at === 0 ? FIRST_PIECE : 0) | (at + PIECE_BYTES >= bytes.length ? LAST_PIECE : 0);
    yield { topic, partition, key: sender, value: stamped(Buffer.of(flags), bytes.subarray(at, at + PIECE_BYTES)) };
  }
}

export class ParcelReader {
  private readonly open = new Map<string, { offset: number; pieces: Buffer[] }>();

  /** Where the oldest parcel that is not yet whole begins. */
  get oldestOffset(): number {
    return Math.min(...[...this.open.values()].map(({ offset }) => offset));
  }

  add(message: KafkaMessage): { sender: string; offset: number; parcel: Parcel } | undefined {
    const sender = String(message.key);
    const bytes = unstamped(message);
    if (bytes[0] & FIRST_PIECE) this.open.set(sender, { offset: message.offset, pieces: [] });
    const parts = this.open.get(sender);
    // A parcel that began before the committed offset is no longer needed.
    if (!parts) return undefined;
    parts.pieces.push(bytes.subarray(1));
    if (!(bytes[0] & LAST_PIECE)) return undefined;
    this.open.delete(sender);
    return { sender, offset: parts.offset, parcel: unpack(Buffer.concat(parts.pieces))[0] as Parcel };
  }
}

/** Each summary is written in the transaction that it describes. */
export interface TaskSummary {
  /** Where reading its inbox resumes. */
  offset: number;
  revision: number;
  /** The last epoch that each of its stages has finished, and the least of those. */
  stages: Record<number, number>;
  through: number;
  totals: Record<number, Tally>;
  keys: Record<number, number>;
  /** Set for a task of a branch. */
  part?: number;
  /** By log id, how many records it has written there, trailers included. */
  logged?: Record<number, number>;
}

/** A revision that the trunk has taken, with its first entry and epoch. */
export interface Switch extends Pick<SequencerSummary, 'revision' | 'since' | 'sinceEpoch'> {
  branches: number[];
}

export interface BranchPosition {
  /** The last entry that it has cut, and the first of the trunk's epochs that it has not cut whole. */
  through: number;
  epoch: number;
  /** By log id, the number of the record at which reading resumes. */
  logs: Record<number, number>;
  /** A plan has dropped it, and it has finished all that came before that. */
  ended?: true;
}

export interface SequencerSummary {
  /** Where reading the journal resumes: a message, and how many of its bytes are done. */
  offset: number;
  skip: number;
  /** The next entry, and the next epoch. */
  seq: number;
  epoch: number;
  revision: number;
  follows: number;
  /** The first entry and epoch of this revision, and how long the graph drained for it. */
  since: number;
  sinceEpoch: number;
  pausedMs: number;
  clock?: ClockState;
  /** By source: what its reader last said, and when that was and when a message last came. */
  sources: Record<number, Tick['sources'][number] & { toldAt: number; heardAt: number }>;
  wall: number;
  totals: Record<number, Tally>;
  retried: Run[];
  /** The numbers of the requests that have passed, and by source id how many messages their repeats held. */
  requests?: Run[];
  repeats?: Record<number, number>;
  /** The tasks of this revision, and the part of `totals` that they may not have finished. */
  tasks: string[];
  /** In a branch, `at` is when the trunk logged the first epoch of the round. */
  rounds: { through: number; at?: number; tallies: Record<number, Pick<Tally, 'in' | 'out'>> }[];
  /** The trunk's: it cuts no further epoch under this revision, since a backfill is to take over here. */
  held?: number;
  /** The trunk's: its revisions, from the oldest that a branch still runs. */
  switches?: Switch[];
  /** A branch's, in place of a position in the journal. */
  branch?: BranchPosition;
}

export interface ReaderSummary {
  lastTick?: Tick;
  /** By source id, also for those that have moved on: the last position, and under which plan it was read. */
  positions?: Record<number, Tick['sources'][number] & { revision: number }>;
  /** By source id. */
  arrived: Record<number, number>;
}
