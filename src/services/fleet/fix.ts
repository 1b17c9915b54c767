/** The fix that the fleet services pass on, and the arithmetic of positions, speeds and times that they share. */

import type { Point, VehicleFix } from 'contraflow';

export const KMH_PER_MPS = 3.6;

/** Metres a second under which a vehicle stands. A receiver at rest seldom reports exactly 0. */
export const STANDING_SPEED = 1;

/** How far good positions scatter around the truth. */
export const NOISE_M = 25;

/** Metres a second. A faster leg is a wrong position being put right, for any vehicle on the ground. */
export const TELEPORT_SPEED = 150;

/** A position that freezes for longer than this, and then catches up, is a jump like any other. */
export const LONGEST_FREEZE_MS = 900_000;

export interface CleanFix extends VehicleFix {
  /** The speed comes from positions, because the feed gave none. */
  speedDerived?: true;
  /** The vehicle cannot have come here from the position before. */
  jumped?: true;
}

/** What the fleet services' alerts have in common. The position is absent if it is unknown. */
export interface FleetEvent extends Partial<Point> {
  vehicle: string;
  time: number;
}

export interface Mark extends Point {
  time: number;
}

export type Placed<Fix extends Partial<Point> = CleanFix> = Fix & Point;

export function isPlaced<Fix extends Partial<Point>>(fix: Fix): fix is Placed<Fix> {
  return Number.isFinite(fix.lat) && Number.isFinite(fix.lon);
}

export function markOf({ time, lat, lon }: Mark): Mark {
  return { time, lat, lon };
}

export function unplaced<Fix extends VehicleFix>({ lat, lon, ...rest }: Fix): Fix {
  return rest as Fix;
}

/** The point a share of the way along a short leg, which may cross longitude 180. */
export function between(from: Point, to: Point, share: number): Point {
  const wrapped = (lon: number): number => lon - 360 * Math.round(lon / 360);
  const lon = wrapped(from.lon + share * wrapped(to.lon - from.lon));
  return { lat: round(from.lat + share * (to.lat - from.lat), 7), lon: round(lon, 7) };
}

/** Spread into a result, so that an unknown position stays absent. */
export function placeOf(fix: VehicleFix): { lat?: number; lon?: number } {
  return isPlaced(fix) ? { lat: fix.lat, lon: fix.lon } : {};
}

export function round(value: number, decimals = 1): number {
  return Math.round(value * 10 ** decimals) / 10 ** decimals;
}

export function toKmh(speed: number): number {
  return round(speed * KMH_PER_MPS);
}

export function seconds(from: number, to: number): number {
  return (to - from) / 1000;
}

export function swapWarning(zone: string): string {
  return `the zone "${zone}" looks to have latitude and longitude swapped; GeoJSON has [longitude, latitude]`;
}

/** The key of every fleet service. It is also where a feed that was never mapped is found out. */
export function vehicleOf(fix: VehicleFix): string {
  if (fix?.vehicle != null && Number.isFinite(fix.time)) return fix.vehicle;
  const lacking = fix?.vehicle == null ? '"vehicle"' : '"time" in epoch milliseconds';
  throw new TypeError(`the record is no vehicle fix, as it has no ${lacking}; give its source a profile or fields`);
}
