import { createRequire } from 'node:module';
import type * as H3 from 'h3-js';
import type { Point } from './sphere.js';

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
