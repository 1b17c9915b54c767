/** Traccar and GTFS Realtime send a vehicle's last position again. Only what the source remembers tells that from a new one. */
import type { OperatorFunction } from 'rxjs';
import { keyedProcess, type ProcessContext } from '../../operators/keyed-process.js';
import type { VehicleFix } from '../../operators/vehicle-fix.js';
import { isPlainRecord } from '../../workflow/field-reader.js';
import { withoutGps } from './profile.js';

/** A fix with what its profile knows about a possible repeat. No service sees `sent`. */
export interface SentFix extends VehicleFix {
  sent?: {
    /** When the device sent it, which for a heartbeat is later than the position's time. */
    at?: number;
    /** The position has no time of its own, so a new time does not make it new. */
    undated?: true;
  };
}

type Seen = Pick<VehicleFix, 'time' | 'lat' | 'lon' | 'speed' | 'heading' | 'odometer' | 'ignition'>;

/** The two differ while a backlog comes in, and a heartbeat then repeats the newest. */
interface Memory {
  newest?: Seen;
  last?: Seen;
}

export function isFix(record: unknown): record is SentFix {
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
export function dropRepeats(reason: string): OperatorFunction<unknown, unknown> {
  return keyedProcess<unknown, Memory, unknown>('repeats', {
    // A parked tracker repeats its position for weeks.
    ttl: '90d',
    onRecord: (record, context) => (isFix(record) ? onFix(record, context, reason) : context.emit(record)),
  });
}
