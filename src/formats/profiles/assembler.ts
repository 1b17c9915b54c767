/**
 * The steps of a profile that must remember each vehicle. One makes a fix of each burst of parts, filled up with the last
 * known values. The other drops the positions that Traccar and GTFS Realtime send again.
 */

import type { OperatorFunction } from 'rxjs';
import { keyedProcess, type ProcessContext } from '../../operators/keyed-process.js';
import type { ServiceDefinition } from '../../operators/service.js';
import type { VehicleFix } from '../../operators/vehicle-fix.js';
import { isPlainRecord } from '../../workflow/field-reader.js';
import { profileFacts } from '../../workflow/profiles.js';
import type { SourceSpec } from '../../workflow/spec.js';
import type { Part, PartValues } from './parts.js';
import { isNullIsland, type SentFix, withoutGps } from './profile.js';

const QUIET_MS = 250;
/** Latitude is sent first. Its longitude may be held up, or unchanged and so never sent. */
const LONGITUDE_WAIT_MS = 2000;

interface Assembly {
  /** With the vehicle and the source's topic fields. */
  known: PartValues & { vehicle: string };
  burst?: { names: string[]; hasLat: boolean; hasLon: boolean; due: number };
}

type Context = ProcessContext<Assembly, unknown>;

/** After a change of profile, the source's backlog holds whole records too. They pass as they are. */
function isPart(record: unknown): record is Part {
  return isPlainRecord(record) && isPlainRecord(record.part) && 'retained' in record.part && 'values' in record.part;
}

function onRecord(record: unknown, context: Context): void {
  if (isPart(record)) onPart(record, context);
  else context.emit(record);
}

function onPart({ part, time, ...identity }: Part, context: Context): void {
  const open = context.state?.burst;
  // A field that comes again belongs to the next update.
  if (open && (time > open.due || open.names.includes(part.name))) close(context, Math.min(time, open.due));
  const known = { ...context.state?.known, ...identity, ...part.values };
  const burst = context.state?.burst;
  if (part.retained) {
    context.state = { known, burst };
    context.skip('retained');
    return;
  }
  const hasLat = burst?.hasLat || 'lat' in part.values;
  const hasLon = burst?.hasLon || 'lon' in part.values;
  const due = time + (hasLat && !hasLon ? LONGITUDE_WAIT_MS : QUIET_MS);
  context.state = { known, burst: { names: [...(burst?.names ?? []), part.name], hasLat, hasLon, due } };
  context.clearTimer();
  context.setTimer(due);
}

/** The fix takes the time at which its burst closed: with an earlier one it would be late for every window. */
function close(context: Context, time: number): void {
  const { known: sent } = context.state as Assembly;
  const known = sent.parked ? { ...sent, speed: 0 } : sent;
  context.state = { known };
  context.clearTimer();
  const { vehicle, gpsLock, parked: _parked, lat, lon, ...rest } = known;
  const isPlaced = lat !== undefined && lon !== undefined && gpsLock !== false && !isNullIsland(known);
  if (!isPlaced && rest.speed === undefined && rest.ignition === undefined) {
    context.skip('no position yet');
    return;
  }
  const values = Object.fromEntries(Object.entries(rest).filter(([, value]) => value !== undefined));
  context.emit({ vehicle, time, ...(isPlaced && { lat, lon }), ...values } satisfies VehicleFix, time);
}

/** The keyed step between a source's decoder and its readers, for a profile that needs to remember each vehicle. */
export function assembler({ profile }: SourceSpec): ServiceDefinition<unknown, unknown> {
  const reason = profileFacts(profile)?.repeats;
  const assemble = keyedProcess<unknown, Assembly, unknown>('assembly', {
    // A parked car sends nothing for weeks, and then only what changed.
    ttl: '30d',
    onRecord,
    onTimer: (context) => close(context, context.time),
  });
  return {
    key: (record) => (isPart(record) || isFix(record) ? record.vehicle : ''),
    pipeline: (records$) => (reason ? records$.pipe(assemble, dropRepeats(reason)) : records$.pipe(assemble)),
  };
}

type Seen = Pick<VehicleFix, 'time' | 'lat' | 'lon' | 'speed' | 'heading' | 'odometer' | 'ignition'>;

/** The two differ while a backlog comes in, and a heartbeat then repeats the newest. */
interface Memory {
  newest?: Seen;
  last?: Seen;
}

function isFix(record: unknown): record is SentFix {
  return isPlainRecord(record) && typeof record.vehicle === 'string' && typeof record.time === 'number';
}

function repeats(fix: VehicleFix, seen: Seen | undefined, undated = false): boolean {
  if (!seen || fix.lat !== seen.lat || fix.lon !== seen.lon) return false;
  if (!undated) return fix.time === seen.time;
  return fix.speed === seen.speed && fix.heading === seen.heading && fix.odometer === seen.odometer;
}

function onFix({ sent, ...fix }: SentFix, context: ProcessContext<Memory, unknown>, reason: string): void {
  const { newest, last } = context.state ?? {};
  const { time, lat, lon, speed, heading, odometer, ignition } = fix;
  const isRepeat = repeats(fix, last, sent?.undated) || repeats(fix, newest);
  if (lat !== undefined && !isRepeat) {
    const seen = { time, lat, lon, speed, heading, odometer, ignition };
    context.state = { newest: newest && newest.time > time ? newest : seen, last: seen };
    context.emit(fix);
  } else if (ignition === undefined || (ignition === last?.ignition && ignition === newest?.ignition)) {
    context.skip(reason);
  } else {
    context.state = { newest: { time, ...newest, ignition }, last: { time, ...last, ignition } };
    const changed = Math.max(time, sent?.at ?? time);
    context.emit(withoutGps({ ...fix, time: changed }), changed);
  }
}

/** Passes each position once. Of a repeat it keeps only a changed ignition. */
function dropRepeats(reason: string): OperatorFunction<unknown, unknown> {
  return keyedProcess<unknown, Memory, unknown>('repeats', {
    // A parked tracker repeats its position for weeks.
    ttl: '90d',
    onRecord: (record, context) => (isFix(record) ? onFix(record, context, reason) : context.emit(record)),
  });
}
