import { Clock } from '../../runtime/clock.js';
import type { Cut } from '../../runtime/coordinator/epoch-cutter.js';
import { NumberSet } from '../../runtime/number-set.js';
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

  /** `newest` is each source's newest event time in the cut. */
  markerFor({ first, last, tick, flush, retries, traced }: Cut, newest: Record<number, number>): Marker {
    const { summary, clock, heard } = this;
    const { revision, follows } = summary;
    const marker: Marker = {
      epoch: summary.epoch++,
      first,
      last,
      revision,
      follows,
      watermarks: clock.snapshot().nodes,
    };
    if (traced?.length) marker.traced = traced;
    clock.observe(newest);
    for (const id in newest) heard.add(Number(id));
    if (retries?.letters.length) summary.retried = new NumberSet(summary.retried).with(retries.letters).runs;
    if (flush) {
      const ends = Object.fromEntries(flush.map((node) => [node, Infinity]));
      return { ...marker, flush: true, nextWatermarks: { ...clock.standstill(), ...ends } };
    }
    if (!tick) return marker;
    const nextWatermarks = clock.tick(mergedTick(summary, tick, heard, this.plan));
    heard.clear();
    return { ...marker, nextWatermarks };
  }

  save(): void {
    this.summary.clock = this.clock.snapshot();
  }
}
