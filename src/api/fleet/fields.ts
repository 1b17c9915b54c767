/** Finds the vehicle and the position in a record, under the names that feeds commonly give them. */

import { isRecord } from '../../workflow/field-reader.js';

export type Fields = Record<string, unknown>;

export interface Position {
  lat: number;
  lon: number;
}

const IDS = ['vehicle', 'vehicleId', 'vehicle_id', 'device', 'deviceId', 'device_id', 'imei', 'tid', 'id'];
const LATITUDES = ['lat', 'latitude'];
const LONGITUDES = ['lon', 'lng', 'long', 'longitude'];
const HOLDERS = ['position', 'location'];

export const fieldsOf = (value: unknown): Fields => (isRecord(value) ? value : { value });

export function textIn(record: Fields, names: string[]): string | undefined {
  for (const name of names) {
    const value = record[name];
    if (typeof value === 'number' || (typeof value === 'string' && value)) return String(value);
  }
  return undefined;
}

/** CSV files and some trackers give numbers as text. */
export function numberIn(record: Fields, names: string[]): number | undefined {
  for (const name of names) {
    const value = record[name];
    if (typeof value !== 'number' && !(typeof value === 'string' && value.trim())) continue;
    return Number.isFinite(Number(value)) ? Number(value) : undefined;
  }
  return undefined;
}

/** A plain `id` may as well be the record's own. */
export const namesVehicle = (field: string): boolean => field !== 'id' && IDS.includes(field);

export const vehicleIn = (record: Fields): string | undefined => textIn(record, IDS);

/** What a record says of its own time, in epoch seconds or milliseconds, or in ISO 8601 with a zone. */
export function timeIn({ time }: Fields): number | undefined {
  const ms = typeof time === 'string' && /^\d{4}-.*T.*(Z|[+-]\d\d:?\d\d)$/.test(time) ? Date.parse(time) : time;
  if (typeof ms === 'number' && ms > 1e9 && ms < 1e10) return Math.round(ms * 1000);
  return isEpochMs(ms) ? ms : undefined;
}

export const isEpochMs = (value: unknown): value is number => typeof value === 'number' && value > 1e11 && value < 1e13;

function ownPosition(record: unknown): Position | undefined {
  if (!isRecord(record)) return undefined;
  const [lat = Number.NaN, lon = Number.NaN] = [numberIn(record, LATITUDES), numberIn(record, LONGITUDES)];
  // Trackers with no fix report 0, 0.
  if (!(Math.abs(lat) <= 90 && Math.abs(lon) <= 180) || (lat === 0 && lon === 0)) return undefined;
  return { lat: Math.round(lat * 1e6) / 1e6, lon: Math.round(lon * 1e6) / 1e6 };
}

export function positionIn(record: Fields): Position | undefined {
  return ownPosition(record) ?? ownPosition(record.position) ?? ownPosition(record.location);
}

const PLACING = new Set([...IDS, ...LATITUDES, ...LONGITUDES, 'time']);

/** All that a record says besides who, where and when. The fields of an object within it get dotted names. */
export function readingsIn(record: Fields): [name: string, value: unknown][] {
  return Object.entries(record).flatMap(([name, value]): [string, unknown][] => {
    if (PLACING.has(name)) return [];
    if (!isRecord(value)) return [[name, value]];
    return HOLDERS.includes(name)
      ? readingsIn(value)
      : Object.entries(value).map(([inner, reading]) => [`${name}.${inner}`, reading]);
  });
}

const AHEAD_MS = 60_000;

type Sighting = { time: number; lat?: number };

/**
 * A vehicle never moves to an older fix, unless the one that it has is from a clock that runs ahead. Any fix says more
 * than a record with no position.
 */
export function supersedes(next: Sighting, known: Sighting | undefined, now: number): boolean {
  if (!known) return true;
  if ((next.lat === undefined) !== (known.lat === undefined)) return known.lat === undefined;
  return next.time >= known.time || known.time > now + AHEAD_MS;
}
