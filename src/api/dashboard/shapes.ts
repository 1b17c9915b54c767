/** Tells from its fields whether a record belongs on the map. */
import type { Alert, Cell, Position, Vehicle } from './types.js';

type Fields = Record<string, unknown>;

const LONGEST_TEXT = 120;
const IDS = ['vehicle', 'vehicleId', 'vehicle_id', 'device', 'deviceId', 'device_id', 'imei', 'tid', 'id'];
const LATITUDES = ['lat', 'latitude'];
const LONGITUDES = ['lon', 'lng', 'long', 'longitude'];
const LEVELS = ['free', 'slow', 'congested', 'jammed'];
const ALARMING = /alert|alarm|warning|incident|harsh|speeding|idling|geofence|silent/i;

function textIn(record: Fields, names: string[]): string | undefined {
  for (const name of names) {
    const value = record[name];
    if (typeof value === 'number' || (typeof value === 'string' && value)) return String(value).slice(0, LONGEST_TEXT);
  }
  return undefined;
}

/** CSV files and some trackers give numbers as text. */
function numberIn(record: Fields, names: string[]): number {
  for (const name of names) {
    const value = record[name];
    if (typeof value === 'number' || (typeof value === 'string' && value.trim())) return Number(value);
  }
  return Number.NaN;
}

function ownPosition(record: unknown): Position | undefined {
  if (typeof record !== 'object' || record === null) return undefined;
  const lat = numberIn(record as Fields, LATITUDES);
  const lon = numberIn(record as Fields, LONGITUDES);
  // Trackers with no fix report 0, 0.
  if (!(Math.abs(lat) <= 90 && Math.abs(lon) <= 180) || (lat === 0 && lon === 0)) return undefined;
  return { lat: Math.round(lat * 1e6) / 1e6, lon: Math.round(lon * 1e6) / 1e6 };
}

function positionOf(record: Fields): Position | undefined {
  return ownPosition(record) ?? ownPosition(record.position) ?? ownPosition(record.location);
}

export function vehicleIn(record: Fields): Vehicle | undefined {
  const id = textIn(record, IDS);
  const position = id === undefined ? undefined : positionOf(record);
  if (id === undefined || !position) return undefined;
  const speed = Math.round(numberIn(record, ['speed']) * 10) / 10;
  return { id, lat: position.lat, lon: position.lon, speed: Number.isFinite(speed) ? speed : undefined };
}

export function cellIn(record: Fields): Cell | undefined {
  const { cell, level } = record;
  if (typeof level !== 'string' || !LEVELS.includes(level)) return undefined;
  if (typeof cell !== 'string' || !/^8[0-9a-f]{14}$/.test(cell)) return undefined;
  return { cell, level, direction: textIn(record, ['direction']) ?? '' };
}

export function alertIn(record: Fields): Omit<Alert, 'node' | 'time'> | undefined {
  const type = textIn(record, ['type']) ?? '';
  const named = textIn(record, ['alert', 'alarm']);
  if (named === undefined && !ALARMING.test(type)) return undefined;
  if (record.phase === 'end' || type.endsWith('-end')) return undefined;
  return { what: named ?? textIn(record, ['event']) ?? type, vehicle: textIn(record, IDS), ...positionOf(record) };
}
