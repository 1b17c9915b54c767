/** How a source describes its feed: by `fields` and `time` with their units, or by the name of a `profile`. */

export type ValueType = 'number' | 'text' | 'boolean';

/** The fields of a `VehicleFix`. Any other name under `fields` is a sensor. */
export const FIX_FIELDS = {
  vehicle: 'text',
  time: 'time',
  lat: 'number',
  lon: 'number',
  accuracy: 'number',
  speed: 'number',
  heading: 'number',
  acceleration: 'number',
  odometer: 'number',
  kind: 'text',
  route: 'text',
  ignition: 'boolean',
} as const;

export type FixField = keyof typeof FIX_FIELDS;

/** It has either `from` or `value`. */
export interface FieldSpec {
  /** A name, a dotted path, or a column's index from 0. Two are a date and a clock, or degrees and a hemisphere. */
  from?: string | string[];
  /** The same for every record. */
  value?: string;
  /** One of the field's `unitNames`. Left out: the unit of `VehicleFix`; for a time, any timestamp. */
  unit?: string;
  /** For a sensor. Left out: the value as it was sent. */
  type?: ValueType;
  /** The value is multiplied by `scale`, and then `offset` is added. That gives it in `unit`. */
  scale?: number;
  offset?: number;
  /** What a time with a `unit` counts from: an ISO 8601 time, or `gps`. Left out: 1970. */
  epoch?: string;
  /** For dates that have none. */
  year?: number;
}

/** With no `vehicle`, it is the message's topic, which a file source sets to the file's name. */
export type FieldMap = Record<string, FieldSpec>;

/** The part of a source's spec that describes its feed. */
interface Feed {
  profile?: string;
  fields?: FieldMap;
  time?: string | FieldSpec;
}

export function typeOf(name: string, { type, scale, offset }: FieldSpec): ValueType | 'time' | undefined {
  if (Object.hasOwn(FIX_FIELDS, name)) return FIX_FIELDS[name as FixField];
  return type ?? (scale === undefined && offset === undefined ? undefined : 'number');
}

/** What it reads of a record: nothing if it is a constant. */
export function pathsOf({ from = [] }: FieldSpec): string[] {
  return typeof from === 'string' ? [from] : from;
}

/** The event time, whether it is set on the source or under `fields`. */
export function timeFieldOf({ fields, time }: Feed): FieldSpec | undefined {
  return fields?.time ?? (typeof time === 'string' ? { from: time } : time);
}

const KM_H = 1 / 3.6;
const MILE = 1609.344;
const KNOT = 1852 / 3600;
const ANGLE = { deg: 1, rad: 180 / Math.PI };
const COORDINATE = { ...ANGLE, microdeg: 1e-6, e7: 1e-7, semicircles: 180 / 2 ** 31 };

/** For each field that has units: what one of each is in the unit of `VehicleFix`. */
export const UNITS = {
  time: { s: 1000, ms: 1, us: 1e-3, ns: 1e-6 },
  lat: COORDINATE,
  lon: COORDINATE,
  accuracy: { m: 1, cm: 0.01, mm: 0.001, km: 1000, ft: 0.3048 },
  speed: { 'm/s': 1, 'km/h': KM_H, mph: MILE / 3600, knots: KNOT, 'cm/s': 0.01, 'ft/s': 0.3048 },
  heading: ANGLE,
  acceleration: { 'm/s2': 1, g: 9.80665, mg: 0.00980665, 'km/h/s': KM_H, 'ft/s2': 0.3048 },
  odometer: { m: 1, km: 1000, miles: MILE, ft: 0.3048, nmi: 1852 },
};

const SPELLINGS: [RegExp, string][] = [
  [/^(kmh|kph|kmph|km\/hr)$/, 'km/h'],
  [/^(knot|kn|kts?)$/, 'knots'],
  [/^mps$/, 'm/s'],
  [/^mi\/h$/, 'mph'],
  [/^(mi|mile)$/, 'miles'],
  [/^met(re|er)s?$/, 'm'],
  [/^kilomet(re|er)s?$/, 'km'],
  [/^feet$/, 'ft'],
  [/^(degrees?|°)$/, 'deg'],
  [/^radians?$/, 'rad'],
  [/^sec(ond)?s?$/, 's'],
  [/^milli(second)?s$/, 'ms'],
  [/^(μs|micro(second)?s)$/, 'us'],
  [/^nano(second)?s$/, 'ns'],
  [/^(excel|spreadsheet)$/, 'serial'],
  [/^(nmea|dddmm)$/, 'ddmm'],
];

/** For the second of two fields that make a time. */
export const CLOCK_UNITS = ['hhmmss', 'hhmm', 's', 'ms'];

/** Those that take more than a factor: a spreadsheet's days, a clock's digits, and NMEA's degrees and minutes. */
const NOTATIONS: Record<string, string[]> = { time: ['serial', 'hhmmss', 'hhmm'], lat: ['ddmm'], lon: ['ddmm'] };

export function unitsOf(field: string): Record<string, number> {
  return Object.hasOwn(UNITS, field) ? UNITS[field as keyof typeof UNITS] : {};
}

export function unitNames(field: string): string[] {
  return [...Object.keys(unitsOf(field)), ...(Object.hasOwn(NOTATIONS, field) ? NOTATIONS[field] : [])];
}

/** The name that `UNITS` has for a unit as people write it, such as `KPH`, `m/s²` or `epoch ms`. */
export function unitName(written: string): string {
  const name = written
    .normalize('NFKC')
    .toLowerCase()
    .replace(/^(epoch|unix)[-_]?|[\s^]/g, '');
  return SPELLINGS.find(([spelling]) => spelling.test(name))?.[1] ?? name;
}

export interface ProfileFacts {
  /** Where the feed is usually published. */
  topic: string[];
  /** It sends one field a topic, as text with no timestamp, so its fixes must be assembled. */
  inParts?: boolean;
  /** It sends a position again, and this is the reason that such a message is skipped for. */
  repeats?: string;
  /** Left out: JSON. */
  format?: 'text' | 'protobuf';
}

/** The feeds that a source can name as its `profile`. */
export const PROFILES = {
  hfp: { topic: ['/hfp/#'] },
  owntracks: { topic: ['owntracks/+/+'] },
  traccar: { topic: ['positions'], repeats: 'heartbeat' },
  teltonika: { topic: ['+/data'] },
  flespi: { topic: ['flespi/message/gw/devices/+'] },
  teslamate: { topic: ['teslamate/cars/+/+'], inParts: true, format: 'text' },
  ovms: { topic: ['ovms/+/+/metric/v/p/+', 'ovms/+/+/metric/v/e/on'], inParts: true, format: 'text' },
  'gtfs-rt': { topic: ['/gtfsrt/vp/#'], format: 'protobuf', repeats: 'unchanged' },
} satisfies Record<string, ProfileFacts>;

export function profileFacts(profile: unknown): ProfileFacts | undefined {
  const name = String(profile).toLowerCase();
  return Object.hasOwn(PROFILES, name) ? PROFILES[name as keyof typeof PROFILES] : undefined;
}

/** Whether its fixes depend on what each vehicle sent before. */
export function isAssembled(profile: unknown): boolean {
  const facts = profileFacts(profile);
  return facts?.inParts === true || facts?.repeats !== undefined;
}

/** Whether the source's records have no timestamp of their own, so that their event time is their arrival. */
export function usesArrivalTime({ profile, time, fields }: Feed): boolean {
  if (profile !== undefined) return profileFacts(profile)?.inParts === true;
  return time === undefined && fields?.time === undefined;
}
