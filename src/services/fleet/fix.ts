import type { VehicleFix } from 'contraflow';

export const KMH_PER_MPS = 3.6;

/** Metres a second under which a vehicle stands. A receiver at rest seldom reports exactly 0. */
export const STANDING_SPEED = 1;

export interface CleanFix extends VehicleFix {
  /** The speed is the mean since the previous position, because the feed gave none. */
  speedDerived?: true;
}

export type Placed<Fix extends VehicleFix = CleanFix> = Fix & { lat: number; lon: number };

export function isPlaced<Fix extends VehicleFix>(fix: Fix): fix is Placed<Fix> {
  return Number.isFinite(fix.lat) && Number.isFinite(fix.lon);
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

/** The key of every fleet service. It is also where a feed that was never mapped is found out. */
export function vehicleOf(fix: VehicleFix): string {
  if (fix?.vehicle != null && Number.isFinite(fix.time)) return fix.vehicle;
  const lacking = fix?.vehicle == null ? '"vehicle"' : '"time" in epoch milliseconds';
  throw new TypeError(`the record is no vehicle fix, as it has no ${lacking}; give its source a profile or fields`);
}
