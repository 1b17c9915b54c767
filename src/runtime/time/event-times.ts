/** What the clock is told of an epoch's records. It is a sample, chosen so that where epochs are cut changes nothing. */

import { hash32 } from '../../base/key-groups.js';
import type { SourceSpec } from '../../workflow/spec.js';
import type { Batch } from '../engine/batch.js';

/** A record's sender, as a hash of its `vehicle`, and its event time. */
export type Stamp = readonly [sender: number, time: number];

/** The sender of a record with no `vehicle`. Each such record speaks for itself. */
export const UNNAMED = -1;

/** A record that is more than `maxAhead` ahead of its arrival. The clock says whether the fault is its own. */
export interface EarlyRecord {
  row: number;
  seq: number;
}

export interface EventTimes {
  records: number;
  /** Senders and times in turn: of the last records, or of all if any is early. */
  stamps: Float64Array;
  early?: EarlyRecord[];
}

/** By source id, for those that gave a record. */
export type EpochTimes = Record<number, EventTimes>;

/** Names an early record, with any other of its message that has the same time. */
export const earlyId = (seq: number, time: number): string => `${seq}@${time}`;

/** How many of the records before a tick the clock goes by. A file's block is judged whole. */
export function sampleSize({ type }: SourceSpec): number {
  return type === 'file' ? 1024 : 128;
}

export function sampleTimes(batch: Batch, spec: SourceSpec, early: EarlyRecord[]): EventTimes {
  const records = batch.length;
  const first = early.length > 0 ? 0 : Math.max(0, records - sampleSize(spec));
  const stamps = new Float64Array(2 * (records - first));
  for (let row = first, at = 0; row < records; row++) {
    stamps[at++] = senderOf(batch.values[row]);
    stamps[at++] = batch.time(row);
  }
  return early.length > 0 ? { records, stamps, early } : { records, stamps };
}

export function hasEarly(times: EpochTimes): boolean {
  for (const id in times) if (times[id].early) return true;
  return false;
}

function senderOf(record: unknown): number {
  const vehicle = (record as { vehicle?: unknown } | null | undefined)?.vehicle;
  return typeof vehicle === 'string' || typeof vehicle === 'number' ? hash32(String(vehicle)) : UNNAMED;
}

/** The last entry of each sender, in the order in which they were heard, and at most so many. */
export function lastOfEach<Entry extends readonly [number, ...number[]]>(
  entries: readonly Entry[],
  most: number,
): Entry[] {
  const seen = new Set<number>();
  const last: Entry[] = [];
  for (let at = entries.length - 1; at >= 0 && last.length < most; at--) {
    const sender = entries[at][0];
    if (seen.has(sender)) continue;
    if (sender !== UNNAMED) seen.add(sender);
    last.push(entries[at]);
  }
  return last.reverse();
}
