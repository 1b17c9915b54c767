/** What a source's `fields` and `time` say, once they are checked. */
import type { SourceSpec } from './source-spec.js';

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

export function typeOf(name: string, { type, scale, offset }: FieldSpec): ValueType | 'time' | undefined {
  if (Object.hasOwn(FIX_FIELDS, name)) return FIX_FIELDS[name as FixField];
  return type ?? (scale === undefined && offset === undefined ? undefined : 'number');
}

/** What it reads of a record: nothing if it is a constant. */
export function pathsOf({ from = [] }: FieldSpec): string[] {
  return typeof from === 'string' ? [from] : from;
}

/** The event time, whether it is set on the source or under `fields`. */
export function timeFieldOf({ fields, time }: Pick<SourceSpec, 'fields' | 'time'>): FieldSpec | undefined {
  return fields?.time ?? (typeof time === 'string' ? { from: time } : time);
}
