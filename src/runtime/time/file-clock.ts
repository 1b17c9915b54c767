/** The rule: a file's watermark follows the bulk of its rows and of its vehicles, never an outlier. */
import type { Tick } from '../../storage/entries.js';
import { DEFAULT_LATENESS_MS, type FileSourceSpec } from '../../workflow/source-spec.js';
import { lastOfEach, type Stamp } from './event-times.js';
import { SAMPLED_SENDERS, SourceClock, type SourceState, TOLERANCE_MS } from './source-clock.js';

/** Vehicles report at their own moments, so their last times lie further apart than rows do. */
const SENDER_GAP_MS = 60_000;
/** So that the few rows which a growing file gains have something to be compared with. */
const CARRIED_ROWS = 16;
/** The last row is believed unless its step is this many times the one before. */
const LEAP = 10;

export interface FileState extends SourceState {
  lastRows?: Stamp[];
}

export class FileClock extends SourceClock<FileState, FileSourceSpec> {
  get leads(): boolean {
    return this.state.activity !== 'ended';
  }

  get awaited(): boolean {
    return false;
  }

  tick(_wall: number, { activity }: Tick['sources'][number]): boolean {
    const { state } = this;
    const behind = (this.spec.lateness ?? DEFAULT_LATENESS_MS) + 1;
    state.activity = activity;
    const block = this.takeStamps();
    if (block.length > 0) {
      const rows = [...(state.lastRows ?? []), ...block];
      const bulk = Math.min(topOfBulk(rows, TOLERANCE_MS), topOfBulk(lastOfEach(rows, SAMPLED_SENDERS), SENDER_GAP_MS));
      state.newest = Math.max(state.newest, bulk);
      state.lastRows = rows.slice(-CARRIED_ROWS);
      state.watermark = state.newest - behind;
    }
    // A leap waits for the next block to bear it out. At the end there is none, so the last rows must speak for it.
    const reached = activity === 'ended' ? lastTime(state.lastRows ?? []) : -Infinity;
    state.horizon = Math.max(state.watermark, reached - behind);
    return false;
  }

  protected witnesses(): readonly Stamp[] {
    return [...(this.state.lastRows ?? []), ...this.stamps];
  }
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
