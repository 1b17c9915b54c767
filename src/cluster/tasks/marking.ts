import { NumberSet } from '../../base/number-set.js';
import type { Cut } from '../../runtime/executor/epochs.js';
import { Clock } from '../../runtime/time/clock.js';
import type { EpochTimes } from '../../runtime/time/senders.js';
import { EntryCursor, EntryKind } from '../../storage/entries.js';
import { isFiniteSource } from '../../workflow/connectors.js';
import type { Plan } from '../../workflow/plan.js';
import { topologyOf } from '../../workflow/topology.js';
import type { Marker, SequencerSummary } from '../formats.js';
import { mergedTick } from './merged-tick.js';

export function firstSummary(): SequencerSummary {
  const journal = { offset: 0, skip: 0, seq: 1, epoch: 0 };
  const plan = { revision: 1, follows: 0, since: 1, sinceEpoch: 0, pausedMs: 0, tasks: [] };
  return { ...journal, ...plan, sources: {}, wall: 0, totals: {}, retried: [], rounds: [] };
}

/** Gives each epoch its number and its watermarks, and moves the summary on. It does no I/O. */
export class Marking {
  private readonly clock: Clock;
  /** The sources that gave records since the last tick. */
  private readonly heard = new Set<number>();
  private plan!: Plan;

  constructor(private readonly summary: SequencerSummary) {
    this.clock = new Clock(structuredClone(summary.clock));
  }

  follow(plan: Plan): void {
    this.plan = plan;
    this.clock.follow(plan, topologyOf(plan));
  }

  /** Any node may write a message just behind a tick that it has not seen, and on arrival time that would be late. */
  raiseArrivals(cuts: Cut[]): void {
    const { spec, ids } = this.plan;
    const live = new Set(
      Object.keys(spec.sources).flatMap((name) => (isFiniteSource(spec.sources[name]) ? [] : ids[name])),
    );
    let { wall } = this.summary;
    for (const { entries, tick } of cuts) {
      for (const entry = new EntryCursor(entries); entry.next(); ) {
        if (entry.arrival < wall && entry.kind === EntryKind.message && live.has(entry.source)) entry.arrival = wall;
      }
      wall = Math.max(wall, tick?.wall ?? 0);
    }
  }

  /** `refused` has the ids of the cut's early records that are to be dead letters. */
  mark({ first, last, tick, flush, retries, traced }: Cut, times: EpochTimes): { marker: Marker; refused: string[] } {
    const { summary, clock, heard } = this;
    const { revision, follows } = summary;
    const marker: Marker = {
      epoch: summary.epoch++,
      first,
      last,
      revision,
      follows,
      watermarks: clock.now(),
    };
    if (traced?.length) marker.traced = traced;
    const refused = clock.observe(times);
    for (const id in times) heard.add(Number(id));
    if (retries?.letters.length) summary.retried = new NumberSet(summary.retried).with(retries.letters).runs;
    if (flush) Object.assign(marker, { flush: true, nextWatermarks: clock.advance(undefined, flush) });
    else if (tick) {
      marker.nextWatermarks = clock.advance(mergedTick(summary, tick, heard, this.plan));
      heard.clear();
    }
    return { marker, refused };
  }

  save(): void {
    this.summary.clock = this.clock.snapshot();
  }
}
