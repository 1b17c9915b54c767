/**
 * The log that leads into a branch is an outbox. It holds each epoch's records for the branch, with their paths, and
 * then a trailer with that epoch's times. So the branch computes what it would have, however much later it does.
 */

import { ByteWriter } from '../../storage/byte-writer.js';
import type { Outbox } from '../../storage/outbox.js';
import {
  type EncodedRecords,
  type OutputRecord,
  readOutputRecords,
  writeOutputRecord,
} from '../../storage/output-records.js';
import type { Traced } from '../../telemetry/tracing.js';
import { TRUNK } from '../../workflow/branches.js';
import type { Branch } from '../../workflow/plan.js';
import { addressOf } from '../../workflow/topology.js';
import { Batch } from '../engine/batch.js';
import { emptyTally, type Tally } from '../engine/outcome.js';
import { pack, unpack } from '../engine/plain-data.js';
import type { NodeTimes } from '../time/node-time.js';
import type { Cut, Cutter } from './epochs.js';

/** What a branch must know of an epoch. Only the trunk's logs need more than `last` and `flush`. */
export interface LoggedEpoch {
  last: number;
  flush?: unknown;
  retries?: unknown;
  times?: NodeTimes;
  nextTimes?: NodeTimes;
  traced?: Traced;
  /** In a cluster, where a plan has no place in the journal until the trunk takes it. */
  marker?: { epoch: number; revision: number; keep?: number };
}

interface Trailer extends Omit<LoggedEpoch, 'last' | 'flush' | 'retries'> {
  retrying?: true;
  /** A flush comes after all that the last entry caused, so it ends half an entry later. */
  end: number;
  /** When it was written, in epoch milliseconds. */
  at: number;
}

/** A record's id is its journal entry, and its route says which node is to take it by which input. */
export function encodeForLog(input: Batch): EncodedRecords {
  const out = new ByteWriter(input.length * 192);
  for (let row = 0; row < input.length; row++) {
    const path = input.path(row);
    writeOutputRecord(out, String(path[0]), input.inputOf(row), pack([input.values[row], input.time(row), path]));
  }
  return { count: input.length, bytes: out.bytes() };
}

/** The trailer is the one record with no route. `nodes` are those whose times the branch needs. */
export function withTrailer(
  records: EncodedRecords | undefined,
  epoch: LoggedEpoch,
  nodes: number[],
  at = Date.now(),
): EncodedRecords {
  const needed = (times: NodeTimes | undefined): NodeTimes | undefined =>
    times && Object.fromEntries(nodes.flatMap((id) => (id in times ? [[id, times[id]]] : [])));
  const trailer: Trailer = { end: epoch.last + (epoch.flush ? 0.5 : 0), at, marker: epoch.marker };
  if (nodes.length > 0)
    Object.assign(trailer, { times: needed(epoch.times), nextTimes: needed(epoch.nextTimes), traced: epoch.traced });
  if (epoch.retries) trailer.retrying = true;
  const out = new ByteWriter();
  writeOutputRecord(out, '', '', pack([trailer]));
  return { count: (records?.count ?? 0) + 1, bytes: Buffer.concat([...(records ? [records.bytes] : []), out.bytes()]) };
}

/** The records of a branch's cut, as a worker reads them. */
export class LoggedRecords {
  /** By log id. Its writer counts a record as out, and its reader as in, so the difference is what waits. */
  readonly tallies: Record<number, Tally> = {};
  /** By node id. Each is in path order. */
  readonly batches = new Map<number, Batch[]>();

  constructor(entries: Uint8Array) {
    const open = new Map<string, Batch>();
    for (const { id: log, route, payload } of readOutputRecords(entries)) {
      const [value, time, path] = unpack(payload) as [unknown, number, number[]];
      let batch = open.get(`${log} ${route}`);
      if (!batch) {
        const [node, input] = addressOf(route);
        batch = new Batch().named(input);
        open.set(`${log} ${route}`, batch);
        this.batches.set(node, [...(this.batches.get(node) ?? []), batch]);
      }
      for (const element of path) batch.step(element);
      batch.push(value, time);
      this.tallies[Number(log)] ??= emptyTally();
      this.tallies[Number(log)].in++;
    }
  }
}

export type BranchLog = Pick<Outbox, 'readable' | 'cursor' | 'read'>;

interface ReadEpoch extends Trailer {
  /** Where it begins in its log. */
  position: number;
  records: OutputRecord[];
  /** How many of those were cut. */
  taken: number;
}

/** One log, read an epoch at a time. */
class LogCursor {
  readonly epochs: ReadEpoch[] = [];
  /** Those whose trailer is still to come. */
  private open: OutputRecord[] = [];

  constructor(
    readonly id: number,
    private readonly log: BranchLog,
    private next: number,
  ) {}

  get needsLoad(): boolean {
    return this.epochs.length === 0 && Math.max(this.next, this.log.cursor.delivered) < this.log.readable;
  }

  /** Where reading resumes after a restart. */
  get position(): number {
    return this.epochs[0]?.position ?? this.next - this.open.length;
  }

  /** What the branch has done before, up to the entry `through`, is left out. */
  async load(through: number): Promise<void> {
    // Kafka's retention moves the cursor.
    this.next = Math.max(this.next, this.log.cursor.delivered);
    for (const record of await this.log.read(this.next)) {
      this.next++;
      if (record.route !== '') {
        this.open.push(record);
        continue;
      }
      const trailer = unpack(record.payload)[0] as Trailer;
      const epoch = { ...trailer, position: this.next - 1 - this.open.length, records: this.open, taken: 0 };
      this.open = [];
      while (epoch.taken < epoch.records.length && seqOf(epoch.records[epoch.taken]) <= through) epoch.taken++;
      if (epoch.end > through) this.epochs.push(epoch);
    }
  }
}

const seqOf = ({ id }: OutputRecord): number => Number(id);

/** Cuts a branch's logs into epochs of its own. They may be smaller than the trunk's, and they end at the same ticks. */
export class BranchCutter implements Cutter {
  /** The trunk's comes first. */
  private cursors: LogCursor[] = [];
  private readonly unfinished: { last: number; at: number }[] = [];

  constructor(
    private readonly logOf: (id: number) => BranchLog,
    /** The last entry that is cut. It has a half after a flush. */
    public through: number,
    /** By log id. */
    private readonly stored: Record<number, number> = {},
  ) {}

  get next(): number {
    return Math.floor(this.through) + 1;
  }

  get hasEntries(): boolean {
    return this.loaded || this.cursors.some((cursor) => cursor.needsLoad);
  }

  get loaded(): boolean {
    return this.cursors.length > 0 && this.cursors.every(({ epochs }) => epochs.length > 0);
  }

  /** The trunk's epoch that the next cut is taken from. */
  get head(): Trailer | undefined {
    return this.cursors[0]?.epochs[0];
  }

  /** By log id, where reading resumes after the last cut. */
  get positions(): Record<number, number> {
    return Object.fromEntries(this.cursors.map(({ id, position }) => [id, position]));
  }

  /** A change may give the branch other logs. */
  follow({ logs }: Branch): void {
    this.cursors = [...new Set([logs[TRUNK], ...Object.values(logs)])].map(
      (id) =>
        this.cursors.find((cursor) => cursor.id === id) ?? new LogCursor(id, this.logOf(id), this.stored[id] ?? 0),
    );
  }

  /** For how long the oldest epoch has waited, of those past the entry that the branch has `finished`. */
  lagMs(finished: number): number {
    while (this.unfinished[0]?.last <= finished) this.unfinished.shift();
    const at = this.unfinished[0]?.at ?? this.head?.at;
    return at === undefined ? 0 : Math.max(0, Date.now() - at);
  }

  async load(): Promise<boolean> {
    for (const cursor of this.cursors) if (cursor.needsLoad) await cursor.load(this.next - 1);
    return false;
  }

  cut(maxRecords: number, maxSeq: number): Cut {
    const { next: first, through: before } = this;
    const [out, nodes] = [new ByteWriter(), new Set<number>()];
    const trunk = maxRecords > 0 && this.loaded ? this.cursors[0].epochs[0] : undefined;
    if (trunk) this.through = Math.max(before, this.endOfCut(maxRecords, maxSeq));
    let messages = 0;
    for (const { id, epochs } of trunk ? this.cursors : []) {
      const [epoch] = epochs;
      for (; epoch.taken < epoch.records.length && seqOf(epoch.records[epoch.taken]) <= this.through; epoch.taken++) {
        const { route, payload } = epoch.records[epoch.taken];
        writeOutputRecord(out, String(id), route, payload);
        nodes.add(Number.parseInt(route, 10));
        messages++;
      }
      if (epoch.end <= this.through) epochs.shift();
    }
    const last = this.next - 1;
    if (trunk) this.unfinished.push({ last, at: trunk.at });
    const traced = trunk?.traced?.filter(([seq]) => seq >= first && seq <= last);
    const isWhole = trunk?.end === this.through;
    const nextTimes = isWhole ? trunk.nextTimes : undefined;
    return {
      first,
      last,
      messages,
      entries: new Uint8Array(out.bytes()),
      logged: {
        times: trunk?.times,
        nextTimes,
        retrying: trunk?.retrying,
        at: trunk?.at,
        nodes: [...nodes],
        positions: this.positions,
      },
      ...(isWhole && this.through > last && { flush: [] }),
      ...(traced?.length && { traced }),
    };
  }

  /** All records of one entry stay together. */
  private endOfCut(maxRecords: number, maxSeq: number): number {
    const epochs = this.cursors.map(({ epochs }) => epochs[0]);
    const end = Math.min(...epochs.map((epoch) => epoch.end));
    const lastSeqs = epochs.flatMap(({ records, taken }) =>
      taken + maxRecords < records.length ? seqOf(records[taken + maxRecords - 1]) : [],
    );
    const last = Math.min(maxSeq, ...lastSeqs);
    return last < Math.floor(end) ? last : end;
  }
}
