import Flatbush from 'flatbush';
import { type Polygon, type Ring, readPolygons, type Zone } from './geojson.js';
import type { Point } from './sphere.js';

export type { Zone };

export interface ZoneIndex {
  /** Every zone, in the order written. */
  readonly zones: readonly Zone[];
  /** The zones that hold a point, in the order written. A border between two zones belongs to one of them. */
  at(point: Point): Zone[];
}

const indexes = new WeakMap<object, ZoneIndex>();

/** Indexes GeoJSON polygons. The index of an object is kept, so asking again for each record costs nothing. */
export function zoneIndex(geojson: unknown): ZoneIndex {
  const index = indexes.get(geojson as object) ?? build(readPolygons(geojson));
  indexes.set(geojson as object, index);
  return index;
}

function build(polygons: Polygon[]): ZoneIndex {
  if (polygons.length === 0) return { zones: [], at: () => [] };
  const boxes = new Flatbush(polygons.length);
  for (const { outline } of polygons) boxes.add(...boxOf(outline));
  boxes.finish();
  return {
    zones: [...new Set(polygons.map(({ zone }) => zone))],
    at({ lat, lon }) {
      const found: Zone[] = [];
      for (const candidate of boxes.search(lon, lat, lon, lat).sort((a, b) => a - b)) {
        const { zone, outline, holes } = polygons[candidate];
        if (zone === found.at(-1) || !encloses(outline, lon, lat)) continue;
        if (!holes.some((hole) => encloses(hole, lon, lat))) found.push(zone);
      }
      return found;
    },
  };
}

function boxOf(ring: Ring): [number, number, number, number] {
  let [west, south, east, north] = [Infinity, Infinity, -Infinity, -Infinity];
  for (let at = 0; at < ring.length; at += 2) {
    west = Math.min(west, ring[at]);
    east = Math.max(east, ring[at]);
    south = Math.min(south, ring[at + 1]);
    north = Math.max(north, ring[at + 1]);
  }
  return [west, south, east, north];
}

/** Counts the edges crossed by a ray going east. */
function encloses(ring: Ring, x: number, y: number): boolean {
  let inside = false;
  for (let at = 0, before = ring.length - 2; at < ring.length; before = at, at += 2) {
    if (ring[at + 1] > y === ring[before + 1] > y) continue;
    // From the southern end, so that two zones round a shared edge in the same way.
    const low = ring[at + 1] > y ? before : at;
    const high = low === at ? before : at;
    const crossing = ring[low] + ((y - ring[low + 1]) / (ring[high + 1] - ring[low + 1])) * (ring[high] - ring[low]);
    if (x < crossing) inside = !inside;
  }
  return inside;
}
