/**
 * The profiles that must remember each vehicle. TeslaMate and OVMS send one field a topic, on change and with no
 * timestamp. Their messages become parts, and each burst of parts becomes a fix, filled up with the last known values.
 * Traccar and GTFS Realtime send positions again, and those are dropped.
 */

import type { OperatorFunction } from 'rxjs';
import { messageOf } from '../../base/errors.js';
import type { VehicleFix } from '../../operators/geo.js';
import { keyedProcess, type ProcessContext } from '../../operators/keyed-process.js';
import type { ServiceDefinition } from '../../operators/service.js';
import { profileFacts } from '../../workflow/feeds.js';
import { isPlainRecord } from '../../workflow/field-reader.js';
import type { SourceSpec } from '../../workflow/spec.js';
import { numberConverter } from '../fix-mapper.js';
import { isUnknown, show, toBoolean, trimmed, Unreadable } from '../values.js';
import { isNullIsland, NOT_A_POSITION, type ProfileFactory, type SentFix, withoutGps, wrongTopic } from './profile.js';

/** A value of `undefined` says that the field is no longer known. */
type PartValues = Omit<VehicleFix, 'vehicle' | 'time'> & { gpsLock?: boolean; parked?: boolean };

interface Part {
  vehicle: string;
  time: number;
  part: { name: string; retained: boolean; values: PartValues };
}

type PartReader = (text: unknown) => PartValues;

function number(field: 'lat' | 'lon' | 'speed' | 'heading' | 'odometer', unit?: string): PartReader {
  const convert = numberConverter(field, { unit }, {});
  return (text) => ({ [field]: convert(text) });
}

const latitude = number('lat');
const longitude = number('lon');

function location(text: unknown): PartValues {
  if (isUnknown(text)) return { lat: undefined, lon: undefined };
  let point: unknown;
  try {
    point = JSON.parse(String(text));
  } catch {
    // Reported below.
  }
  if (!isPlainRecord(point)) throw new Unreadable('is not {"latitude": …, "longitude": …}');
  return { ...latitude(point.latitude), ...longitude(point.longitude) };
}

/** TeslaMate publishes no speed for a parked car, so the last one of the drive would stand. Its gear is then P or empty. */
function shiftState(text: unknown): PartValues {
  return { parked: !/^[DRN]$/i.test(String(text).trim()) };
}

/** A broker does not retain an empty gear, so a new subscriber learns from this that the retained speed is old. */
function carState(text: unknown): PartValues {
  const state = String(text).trim();
  if (state === 'driving') return { parked: false };
  // A car in a tunnel is offline too.
  return ['online', 'asleep', 'suspended', 'charging', 'updating'].includes(state) ? { parked: true } : {};
}

/** `pattern` captures the vehicle and then the name of the part. */
function partsProfile(
  profile: string,
  form: string,
  pattern: RegExp,
  readers: Record<string, PartReader>,
): ProfileFactory {
  return () => (text, message, topicFields) => {
    const topic = message.topic();
    const levels = pattern.exec(topic);
    if (!levels) throw wrongTopic(profile, form, topic);
    const [, vehicle, name] = levels;
    if (!Object.hasOwn(readers, name)) return NOT_A_POSITION;
    try {
      const part = { name, retained: message.retained, values: readers[name](text) };
      return { vehicle: trimmed(topicFields?.vehicle ?? vehicle), time: message.arrival, part } satisfies Part;
    } catch (error) {
      throw new Error(`The topic ${topic} holds ${show(text)}, which ${messageOf(error)}`);
    }
  };
}

export const teslamate = partsProfile('teslamate', 'teslamate/cars/ID/FIELD', /(?:^|\/)cars\/([^/]+)\/(.+)$/, {
  location,
  latitude,
  longitude,
  speed: number('speed', 'km/h'),
  heading: number('heading'),
  odometer: number('odometer', 'km'),
  shift_state: shiftState,
  state: carState,
});

export const ovms = partsProfile(
  'ovms',
  'ovms/USER/VEHICLE/metric/…',
  /([^/]+\/[^/]+)\/((?:metric|event|notify|client)(?:\/.*)?)$/,
  {
    'metric/v/p/latitude': latitude,
    'metric/v/p/longitude': longitude,
    'metric/v/p/speed': number('speed', 'km/h'),
    'metric/v/p/direction': number('heading'),
    'metric/v/p/odometer': number('odometer', 'km'),
    'metric/v/p/gpslock': (text) => ({ gpsLock: toBoolean(text) }),
    'metric/v/e/on': (text) => ({ ignition: toBoolean(text) }),
  },
);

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
