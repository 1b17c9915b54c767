import { type Point, type Zone, type ZoneIndex, zoneIndex } from 'contraflow';
import { round } from './fix.js';

export interface Limit {
  limitKmh: number;
  zone?: string;
}

const KMH_PER_MPH = 1.609344;
const LIMIT_NAME = /^(limit_?kmh|max_?speed|speed_?limit|limit)$/i;
const LIMIT_TEXT = /^\s*(\d+(?:[.,]\d+)?)\s*(mph|km\/?h|kph)?\s*$/i;

function limitOf({ id, properties }: Zone): Limit {
  const written = Object.entries(properties).find(([name, value]) => LIMIT_NAME.test(name) && value !== null)?.[1];
  const [, amount = '', unit = ''] = LIMIT_TEXT.exec(String(written)) ?? [];
  const limitKmh = round(Number(amount.replace(',', '.')) * (unit.toLowerCase() === 'mph' ? KMH_PER_MPH : 1));
  if (limitKmh > 0) return { limitKmh, zone: id };
  const found = written === undefined ? 'has no limit' : `has the limit ${JSON.stringify(written)}`;
  throw new TypeError(`zone "${id}" ${found}; give it a property such as "limitKmh": 50 or "maxspeed": "30 mph"`);
}

export interface SpeedZones extends Pick<ZoneIndex, 'swappedAt'> {
  /** Where zones overlap, the lowest holds. */
  limitAt(point: Point): Limit | undefined;
}

export function readSpeedZones(geojson: unknown): SpeedZones {
  const { zones, at, swappedAt } = zoneIndex(geojson);
  const limits = new Map(zones.map((zone) => [zone, limitOf(zone)]));
  const limitAt = (point: Point): Limit | undefined =>
    at(point)
      .map((zone) => limits.get(zone) as Limit)
      .sort((a, b) => a.limitKmh - b.limitKmh)[0];
  return { limitAt, swappedAt };
}
