/** What the clocks of a file and of a live source share: their state, and the judging of early records. */
import type { SourceActivity, Tick } from '../../storage/entries.js';
import type { SourceSpec } from '../../workflow/spec.js';
import { DEFAULT_LATENESS_MS } from '../../workflow/spec.js';
import { END_OF_TIME, NO_WATERMARK, type Span } from './node-time.js';
import {
  type EventTimes,
  earlyId,
  lastOfEach,
  SAMPLED_SENDERS,
  type Stamp,
  sampleSize,
  TOLERANCE_MS,
} from './senders.js';

/** It is stored with each checkpoint, so it is plain JSON. */
export interface SourceState {
  /** The newest event time that is believed. */
  newest: number;
  watermark: number;
  horizon: number;
  present: number;
  outages: Span[];
  activity: SourceActivity;
  /** The last records before the next tick, and how many there are in all. */
  stamps: Stamp[];
  records: number;
  /** The time of the last early record since the tick that was let through. */
  admitted?: number;
}

export const FIRST_SOURCE_STATE: SourceState = {
  newest: NO_WATERMARK,
  watermark: NO_WATERMARK,
  horizon: NO_WATERMARK,
  present: END_OF_TIME,
  outages: [],
  activity: 'active',
  stamps: [],
  records: 0,
};

export abstract class SourceClock<State extends SourceState = SourceState, Spec extends SourceSpec = SourceSpec> {
  constructor(
    protected readonly spec: Spec,
    readonly state: State,
  ) {}

  /** The newest time that it has had, leaving out one that is surely wrong. */
  get lastRecord(): number {
    return this.state.newest;
  }

  /** Its horizon holds back that of the services which read it. */
  abstract get leads(): boolean;

  /** It is silent, but a backlog may yet come from it. */
  abstract get awaited(): boolean;

  /** Moves the clock. True if its watermark had been wrong, and has gone back. */
  abstract tick(wall: number, source: Tick['sources'][number], unbroken?: boolean): boolean;

  /** Those whose word counts against an early record, oldest first. */
  protected abstract witnesses(): readonly Stamp[];

  /** Takes an epoch's records, and gives the ids of the early ones that are refused. */
  observe({ records, stamps, early = [] }: EventTimes): string[] {
    const refused: string[] = [];
    let noted = 0;
    for (const { row, seq } of early) {
      this.note(stamps.subarray(2 * noted, 2 * row));
      noted = row;
      const time = stamps[2 * row + 1];
      if (!this.admits(time)) refused.push(earlyId(seq, time));
    }
    this.note(stamps.subarray(2 * noted));
    this.state.records += records;
    return refused;
  }

  /** The records since the last tick. */
  protected takeStamps(): Stamp[] {
    const stamps = this.stamps;
    Object.assign(this.state, { stamps: [], records: 0, admitted: undefined });
    return stamps;
  }

  protected get stamps(): Stamp[] {
    return this.state.stamps.slice(-sampleSize(this.spec));
  }

  private note(stamps: Float64Array): void {
    const { state } = this;
    for (let at = 0; at < stamps.length; at += 2) state.stamps.push([stamps[at], stamps[at + 1]]);
    if (state.stamps.length > 2 * sampleSize(this.spec)) state.stamps = this.stamps;
  }

  /** Arrival time alone convicts no record, since it may be the gateway's clock that is wrong. */
  private admits(time: number): boolean {
    const { state, spec } = this;
    if (time > (state.admitted ?? NO_WATERMARK) + spec.maxAhead) {
      const senders = lastOfEach(this.witnesses(), SAMPLED_SENDERS);
      const against = senders.filter(([, other]) => time > other + spec.maxAhead);
      if (2 * against.length > senders.length) return false;
    }
    state.admitted = time;
    return true;
  }
}

/** Vehicles report at their own moments, so their last times lie further apart than rows do. */
const SENDER_GAP_MS = 60_000;
/** So that the few rows which a growing file gains have something to be compared with. */
const CARRIED_ROWS = 16;
/** The last row is believed unless its step is this many times the one before. */
const LEAP = 10;
/** Up to this far, such a row still says when the file ends. */
const LONGEST_LAST_STEP_MS = 3_600_000;

export interface FileState extends SourceState {
  lastRows?: Stamp[];
}

/** A file's watermark follows the bulk of its rows and of its vehicles, never an outlier. */
export class FileClock extends SourceClock<FileState, SourceSpec> {
  get leads(): boolean {
    return this.state.activity !== 'ended';
  }

  get awaited(): boolean {
    return false;
  }

  override get lastRecord(): number {
    const { newest, lastRows = [] } = this.state;
    const believed = Math.max(newest, lastTime(lastRows));
    return Math.max(
      believed,
      ...lastRows.map(([, time]) => time).filter((time) => time - believed <= LONGEST_LAST_STEP_MS),
    );
  }

  tick(_wall: number, { activity, waitsAt }: Tick['sources'][number]): boolean {
    const { state } = this;
    const behind = (this.spec.lateness ?? DEFAULT_LATENESS_MS) + 1;
    state.activity = activity;
    const block = this.takeStamps();
    if (block.length > 0) {
      const rows = [...(state.lastRows ?? []), ...block];
      state.newest = Math.max(state.newest, newestBelieved(rows));
      state.lastRows = rows.slice(-CARRIED_ROWS);
      state.watermark = state.newest - behind;
    }
    if (waitsAt !== undefined && waitsAt > state.newest)
      Object.assign(state, { newest: waitsAt, watermark: waitsAt - behind });
    // A leap waits for the next block to bear it out. At the end there is none, so the last rows must speak for it.
    const reached = activity === 'ended' ? lastTime(state.lastRows ?? []) : -Infinity;
    state.horizon = Math.max(state.watermark, reached - behind);
    return false;
  }

  protected witnesses(): readonly Stamp[] {
    return [...(this.state.lastRows ?? []), ...this.stamps];
  }
}

/** A vehicle is judged by its last row. That need not be its newest, since rows may be out of order. */
function newestBelieved(rows: readonly Stamp[]): number {
  const senders = lastOfEach(rows, SAMPLED_SENDERS);
  const [topRow, topSender] = [topOfBulk(rows, TOLERANCE_MS), topOfBulk(senders, SENDER_GAP_MS)];
  if (topRow <= topSender) return topRow;
  const believed = new Set(senders.filter(([, time]) => time <= topSender).map(([sender]) => sender));
  const limit = Math.min(topRow, topSender + SENDER_GAP_MS);
  let newest = topSender;
  for (const [sender, time] of rows) if (time > newest && time <= limit && believed.has(sender)) newest = time;
  return newest;
}

/** The latest time that can be reached from the median in steps of at most `gap`. */
function topOfBulk(stamps: readonly Stamp[], gap: number): number {
  const times = new Float64Array(stamps.length);
  for (let at = 0; at < times.length; at++) times[at] = stamps[at][1];
  times.sort();
  let top = (times.length - 1) >> 1;
  while (top + 1 < times.length && times[top + 1] - times[top] <= gap) top++;
  return times[top];
}

function lastTime(rows: readonly Stamp[]): number {
  const times = rows.slice(-3).map(([, time]) => time);
  const [last = -Infinity, before = last, earlier = -Infinity] = times.sort((a, b) => b - a);
  return last - before <= Math.max(TOLERANCE_MS, LEAP * (before - earlier)) ? last : before;
}
