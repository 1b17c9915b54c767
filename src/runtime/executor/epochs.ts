/** Cuts the journal into epochs: runs of entries that pass through the graph as one batch. */

import type { Run } from '../../base/number-set.js';
import type { LogReader } from '../../storage/contracts.js';
import { EntryCursor, EntryKind, type Tick } from '../../storage/entries.js';
import { type NoteChanges, withNote } from '../../storage/state-rows.js';
import type { Arrivals } from '../../telemetry/timing.js';
import type { Traced } from '../../telemetry/tracing.js';
import { listsRetriedLetters, RETRIES } from '../engine/decode.js';
import type { NodeTimes } from '../time/node-time.js';

/** Past its first few messages, an epoch has one in this many timed. */
const TIMED_ONE_IN = 16;

export interface Cut {
  first: number;
  last: number;
  messages: number;
  /** A copy, which may be transferred. */
  entries: Uint8Array<ArrayBuffer>;
  tick?: Tick;
  /** A sample of when its messages arrived. */
  arrivals?: Arrivals[];
  /** Which of its messages are traced. */
  traced?: Traced;
  /** The nodes that it holds retried records for, and the dead letters that it marks as retried. */
  retries?: { nodes: Set<number>; letters: Run[] };
  notes?: NoteChanges;
  /** The nodes whose input ends with this epoch, because the next plan removes them. */
  flush?: number[];
  /** As in its header. */
  mostKeys?: number;
  /** The entries just before it, which are dropped. */
  gap?: Gap;
  /** Set in a branch, whose `entries` are records from its logs, and whose times the trunk has worked out. */
  logged?: {
    times?: NodeTimes;
    nextTimes?: NodeTimes;
    /** When the trunk logged it. */
    at?: number;
    /** The trunk's epoch held retried dead letters. */
    retrying?: boolean;
    /** Those that it holds records for. */
    nodes: number[];
    /** By log id, where reading resumes after it. */
    positions: Record<number, number>;
  };
}

/** Where epochs come from: the journal, or a branch's logs. */
export interface Cutter {
  /** The first entry not yet cut. */
  readonly next: number;
  readonly hasEntries: boolean;
  /** It can cut without another `load`. */
  readonly loaded: boolean;
  /** Says whether that was all that the journal has. */
  load(): Promise<boolean>;
  cut(maxMessages: number, maxSeq: number): Cut;
}

/** Cuts the journal into contiguous ranges. A range ends at a tick, so a watermark holds for a whole epoch. */
export class EpochCutter implements Cutter {
  private bytes: Uint8Array = new Uint8Array(0);

  constructor(
    private readonly log: LogReader,
    public next: number,
  ) {}

  get hasEntries(): boolean {
    return this.next <= this.log.readable;
  }

  get loaded(): boolean {
    return this.bytes.length > 0;
  }

  async load(): Promise<boolean> {
    const { count, bytes } = await this.log.read(this.next);
    this.bytes = bytes;
    return this.next + count > this.log.readable;
  }

  skipTo(next: number): void {
    this.next = next;
    this.bytes = new Uint8Array(0);
  }

  cut(maxMessages: number, maxSeq: number): Cut {
    const cut = cutEntries(this.bytes, this.next, maxMessages, maxSeq);
    this.next = cut.last + 1;
    this.bytes = this.bytes.subarray(cut.entries.length);
    return cut;
  }
}

/** The start of `bytes`, whose first entry has the number `first`. */
export function cutEntries(bytes: Uint8Array, first: number, maxMessages: number, maxSeq: number): Cut {
  let next = first;
  const cursor = new EntryCursor(bytes);
  let messages = 0;
  let tick: Tick | undefined;
  let retries: Cut['retries'];
  let notes: Cut['notes'];
  const arrivals: Arrivals[] = [];
  let timed: Arrivals | undefined;
  while (!tick && messages < maxMessages && next <= maxSeq && cursor.next()) {
    next++;
    if (cursor.kind === EntryKind.tick) tick = JSON.parse(cursor.text()) as Tick;
    else if (cursor.kind === EntryKind.message) {
      const isTimed = messages < TIMED_ONE_IN || messages % TIMED_ONE_IN === 0;
      if (!timed || (isTimed && cursor.arrival !== timed.at)) {
        timed = { at: cursor.arrival, count: 0 };
        arrivals.push(timed);
      }
      timed.count++;
      messages++;
    } else if (cursor.kind === EntryKind.note) notes = withNote(notes, cursor);
    else {
      retries ??= { nodes: new Set(), letters: [] };
      if (listsRetriedLetters(cursor)) retries.letters = retries.letters.concat(JSON.parse(cursor.text()) as Run[]);
      else {
        retries.nodes.add(cursor.source);
        messages++;
      }
    }
  }
  const entries = new Uint8Array(bytes.subarray(0, cursor.end));
  return { first, last: next - 1, messages, entries, tick, retries, notes, arrivals };
}

/**
 * What must be known of entries that a full journal drops unprocessed. A checkpoint past them drops them, and nothing
 * else runs until it is stored. So a replay either starts after the gap, or finds that nothing was dropped.
 */
export interface Gap {
  /** By source id. */
  messages: Map<number, number>;
  lastTick?: Tick;
  /** The dead letters that it marks as retried. */
  letters: Run[];
  notes?: NoteChanges;
}

export async function surveyEntries(log: LogReader, from: number, through: number): Promise<Gap> {
  const gap: Gap = { messages: new Map(), letters: [] };
  for (let next = from; next <= through; ) {
    const entry = new EntryCursor((await log.read(next)).bytes);
    for (; next <= through && entry.next(); next++) {
      if (entry.kind === EntryKind.tick) gap.lastTick = JSON.parse(entry.text()) as Tick;
      else if (entry.kind === EntryKind.note) gap.notes = withNote(gap.notes, entry);
      else if (listsRetriedLetters(entry)) gap.letters = gap.letters.concat(JSON.parse(entry.text()) as Run[]);
      else {
        const source = entry.kind === EntryKind.retry ? RETRIES : entry.source;
        gap.messages.set(source, (gap.messages.get(source) ?? 0) + 1);
      }
    }
  }
  return gap;
}
