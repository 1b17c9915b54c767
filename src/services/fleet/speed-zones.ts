import { type Zone, zoneIndex } from 'contraflow';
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

/** Gives the way to look up a point's limit. Where zones overlap, the lowest holds. */
export function readSpeedZones(geojson: unknown): (point: { lat: number; lon: number }) => Limit | undefined {
  const index = zoneIndex(geojson);
  const limits = new Map(index.zones.map((zone) => [zone, limitOf(zone)]));
  return (point) =>
    index
      .at(point)
      .map((zone) => limits.get(zone) as Limit)
      .sort((a, b) => a.limitKmh - b.limitKmh)[0];
}
