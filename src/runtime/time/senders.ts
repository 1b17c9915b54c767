/**
 * What the senders at large say the time is, so that no single one can move the clock for the others. The clock is
 * given a sample of each epoch's records, chosen so that where epochs are cut changes nothing.
 */

import { hash32 } from '../../base/key-groups.js';
import { isFiniteSource } from '../../workflow/connectors.js';
import type { SourceSpec } from '../../workflow/spec.js';
import { NO_WATERMARK } from './node-time.js';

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
export function sampleSize(source: SourceSpec): number {
  return isFiniteSource(source) ? 1024 : 128;
}

export function sampleTimes(
  batch: { length: number; narrowValue(row: number): unknown; time(row: number): number },
  spec: SourceSpec,
  early: EarlyRecord[],
): EventTimes {
  const records = batch.length;
  const first = early.length > 0 ? 0 : Math.max(0, records - sampleSize(spec));
  const stamps = new Float64Array(2 * (records - first));
  for (let row = first, at = 0; row < records; row++) {
    stamps[at++] = senderOf(batch.narrowValue(row));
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

/** Clocks that differ by no more than this agree. */
export const TOLERANCE_MS = 5000;
/** So many senders, those heard last, stand for all. */
export const SAMPLED_SENDERS = 64;

/** A sender's last record, and the wall time at which it came. */
export type Heard = readonly [sender: number, time: number, at: number];

const REMEMBERED_MS = 600_000;
/** A sender that is this far behind the clock is stuck or uploading, and has no say in how far the clock may go. */
const STALE_MS = 60_000;
/** How long the others have to contradict a sender that leaps ahead of them. */
const CONTRADICTION_MS = 2000;
/** So many vehicles do not leap in time, or fall silent, all at once. */
const CROWD = 10;
const TOGETHER_MS = 10_000;

const offsetOf = (heard: Heard): number => heard[1] - heard[2];
const isCrowd = (senders: readonly Heard[]): boolean => senders.filter(([id]) => id !== UNNAMED).length >= CROWD;

export function withStamps(senders: readonly Heard[], stamps: readonly Stamp[], at: number): Heard[] {
  const heard = senders.filter((sender) => at - sender[2] <= REMEMBERED_MS);
  for (const stamp of stamps) heard.push([stamp[0], stamp[1], at]);
  return lastOfEach(heard, SAMPLED_SENDERS);
}

/** More than half of them are ahead of the gateway's clock. */
export function mostAreAhead(senders: readonly Heard[]): boolean {
  let ahead = 0;
  for (const heard of senders) if (offsetOf(heard) > TOLERANCE_MS) ahead++;
  return 2 * ahead > senders.length;
}

/** A crowd was sending up to the moment `at`, and none of it since. That is a lost link, not as many faults. */
export function stoppedTogether(senders: readonly Heard[], at: number): boolean {
  return isCrowd(senders.filter((heard) => at - heard[2] <= TOGETHER_MS));
}

/** It is used again at every tick, of which a replay has hundreds of thousands. */
let offsets = new Float64Array(SAMPLED_SENDERS);

/** Of the senders whose last record is no older than that. */
function medianOffset(senders: readonly Heard[], oldest: number): number {
  if (offsets.length < senders.length) offsets = new Float64Array(senders.length);
  let count = 0;
  for (const heard of senders) if (heard[1] >= oldest) offsets[count++] = offsetOf(heard);
  return count === 0 ? 0 : offsets.subarray(0, count).sort()[count >> 1];
}

export interface Consensus {
  /** How far the senders' clocks are ahead of the gateway's. */
  offset: number;
  /** The newest event time that is believed, and a later one that is only likely. */
  newest: number;
  likely: number;
}

/** `newest` is what was believed before. Unless `gatewayIsBehind`, no time past a record's arrival is. */
export function consensusOf(
  senders: readonly Heard[],
  newest: number,
  wall: number,
  gatewayIsBehind: boolean,
): Consensus {
  const offset = medianOffset(senders, newest - STALE_MS);
  const result: Consensus = { offset, newest, likely: NO_WATERMARK };
  const isAhead = (heard: Heard): boolean => !gatewayIsBehind && offsetOf(heard) > 0;
  const believed = (heard: Heard): boolean =>
    Math.abs(offsetOf(heard)) <= TOLERANCE_MS || (!isAhead(heard) && offsetOf(heard) <= offset + TOLERANCE_MS);
  // A record from the future shows only that time has come as far as its arrival.
  const timeOf = (heard: Heard): number => (isAhead(heard) ? heard[2] + Math.min(0, offset) : heard[1]);

  const agreeing = senders.filter(believed);
  for (const heard of agreeing) result.newest = Math.max(result.newest, timeOf(heard));
  const last = senders.at(-1);
  if (!last || believed(last) || wall - (agreeing.at(-1)?.[2] ?? wall) < CONTRADICTION_MS) return result;
  // One sender has leapt, and the others have said nothing since.
  if (isAhead(last) || isCrowd(senders)) result.likely = timeOf(last);
  else result.newest = Math.max(result.newest, timeOf(last));
  return result;
}
