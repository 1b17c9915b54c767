/** Positions: the fix that reports one, distances and bearings between them, and the cells of the H3 grid. */

import { createRequire } from 'node:module';
import type * as H3 from 'h3-js';

/**
 * One position report, whatever feed it came from. An unknown value is absent, never 0. `Sensors` are the other names
 * under the source's `fields`, as in `VehicleFix<{ cargoC: number }>`; any of them may be absent too.
 */
export type VehicleFix<Sensors = unknown> = FixFields & Partial<Sensors>;

export interface FixFields {
  vehicle: string;
  /** Epoch milliseconds. */
  time: number;
  lat?: number;
  lon?: number;
  /** Metres: how far off the position may be, as the tracker says. */
  accuracy?: number;
  /** Metres a second. */
  speed?: number;
  /** Degrees clockwise from north. */
  heading?: number;
  /** Metres a second squared. */
  acceleration?: number;
  /** Metres. */
  odometer?: number;
  kind?: string;
  route?: string;
  ignition?: boolean;
}

/** WGS 84 degrees. */
export interface Point {
  lat: number;
  lon: number;
}

const RADIANS = Math.PI / 180;
const MEAN_EARTH_RADIUS_M = 6_371_008.8;

/** Metres along the great circle. The sphere is within 0.6% of the WGS 84 ellipsoid. */
export function distance(a: Point, b: Point): number {
  const north = Math.sin(((b.lat - a.lat) * RADIANS) / 2);
  const east = Math.sin(((b.lon - a.lon) * RADIANS) / 2);
  const haversine = north * north + Math.cos(a.lat * RADIANS) * Math.cos(b.lat * RADIANS) * east * east;
  return 2 * MEAN_EARTH_RADIUS_M * Math.asin(Math.sqrt(Math.min(1, haversine)));
}

/** The direction in which to leave `a` for `b`: degrees clockwise from north, from 0 to under 360. */
export function bearing(a: Point, b: Point): number {
  const from = a.lat * RADIANS;
  const to = b.lat * RADIANS;
  const across = (b.lon - a.lon) * RADIANS;
  const east = Math.sin(across) * Math.cos(to);
  const north = Math.cos(from) * Math.sin(to) - Math.sin(from) * Math.cos(to) * Math.cos(across);
  return (Math.atan2(east, north) / RADIANS + 360) % 360;
}

/** The corners of a polygon that keeps within a quarter of a metre of a circle. */
export function circle(centre: Point, radiusM: number): Point[] {
  const count = Math.max(16, Math.ceil(Math.PI * Math.sqrt(2 * radiusM)));
  const [lat, arc] = [centre.lat * RADIANS, radiusM / MEAN_EARTH_RADIUS_M];
  return Array.from({ length: count }, (_, corner) => {
    const heading = (2 * Math.PI * corner) / count;
    const sinLat = Math.sin(lat) * Math.cos(arc) + Math.cos(lat) * Math.sin(arc) * Math.cos(heading);
    const east = Math.atan2(Math.sin(heading) * Math.sin(arc) * Math.cos(lat), Math.cos(arc) - Math.sin(lat) * sinLat);
    return { lat: Math.asin(sinLat) / RADIANS, lon: centre.lon + east / RADIANS };
  });
}

let library: typeof H3 | undefined;

// Loaded on first use, so that a workflow with no cells does not pay for its memory on every worker.
function h3(): typeof H3 {
  library ??= createRequire(import.meta.url)('h3-js') as typeof H3;
  return library;
}

/** The H3 cell that holds a point. Resolutions run from 0 to 15; at 9 a cell is about 400 m across. */
export function h3Cell({ lat, lon }: Point, resolution: number): string {
  if (!(Number.isFinite(lat) && Number.isFinite(lon) && Math.abs(lat) <= 90)) {
    throw new RangeError(`h3Cell needs a position in degrees, not lat ${lat}, lon ${lon}`);
  }
  return h3().latLngToCell(lat, lon, checkedResolution(resolution));
}

export function h3Centre(cell: string): Point {
  const [lat, lon] = h3().cellToLatLng(checkedCell(cell));
  return { lat, lon };
}

export function h3AreaM2(cell: string): number {
  return h3().cellArea(checkedCell(cell), 'm2');
}

/** The mean length of a cell's edge at a resolution, over the globe. */
export function h3EdgeM(resolution: number): number {
  return h3().getHexagonEdgeLengthAvg(checkedResolution(resolution), 'm');
}

export function h3Parent(cell: string, resolution: number): string {
  return h3().cellToParent(checkedCell(cell), checkedResolution(resolution));
}

function checkedResolution(resolution: number): number {
  if (Number.isInteger(resolution) && resolution >= 0 && resolution <= 15) return resolution;
  throw new RangeError(`an H3 resolution is a whole number from 0 to 15, not ${resolution}`);
}

function checkedCell(cell: string): string {
  if (h3().isValidCell(cell)) return cell;
  throw new RangeError(`${JSON.stringify(cell)} is not an H3 cell`);
}
