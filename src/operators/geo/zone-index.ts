import Flatbush from 'flatbush';
import { boxOf, type Polygon, type Ring, readPolygons, turnsTo, type Zone } from './geojson.js';
import type { Point } from './sphere.js';

export type { Zone };

export interface ZoneIndex {
  /** Every zone, in the order written. */
  readonly zones: readonly Zone[];
  /** The zones that hold a point, in the order written. A border between two zones belongs to one of them. */
  at(point: Point): Zone[];
  /** Where the straight line between two points meets a border, as rising shares of its length. */
  crossings(from: Point, to: Point): number[];
  /** The zones that lie far from a point, but would be near it with their latitude and longitude swapped. */
  swappedAt(point: Point): Zone[];
}

/** About 20 km. */
const NEAR_DEGREES = 0.2;
/** Two zones' crossings of their common border differ by rounding alone. */
const SAME_SHARE = 1e-9;

const indexes = new WeakMap<object, ZoneIndex>();

/** Indexes GeoJSON polygons. The index of an object is kept, so asking again for each record costs nothing. */
export function zoneIndex(geojson: unknown): ZoneIndex {
  const index = indexes.get(geojson as object) ?? build(readPolygons(geojson));
  indexes.set(geojson as object, index);
  return index;
}

function build(polygons: Polygon[]): ZoneIndex {
  if (polygons.length === 0) return { zones: [], at: () => [], crossings: () => [], swappedAt: () => [] };
  const boxes = new Flatbush(polygons.length);
  for (const { outline } of polygons) boxes.add(...boxOf(outline));
  boxes.finish();

  /** The polygons whose boxes meet this one, in the order written, each with the shift that takes a longitude to it. */
  function candidates(west: number, south: number, east: number, north: number): [Polygon, shift: number][] {
    const found: [number, number][] = [];
    for (const shift of [0, 360, -360]) {
      if (east + shift < boxes.minX || west + shift > boxes.maxX) continue;
      for (const at of boxes.search(west + shift, south, east + shift, north)) found.push([at, shift]);
    }
    return found.sort(([a], [b]) => a - b).map(([at, shift]) => [polygons[at], shift]);
  }

  return {
    zones: [...new Set(polygons.map(({ zone }) => zone))],
    at({ lat, lon }) {
      const found: Zone[] = [];
      for (const [{ zone, outline, holes }, shift] of candidates(lon, lat, lon, lat)) {
        if (zone === found.at(-1) || !encloses(outline, lon + shift, lat)) continue;
        if (!holes.some((hole) => encloses(hole, lon + shift, lat))) found.push(zone);
      }
      return found;
    },
    crossings(from, to) {
      const end = { lat: to.lat, lon: to.lon + turnsTo(from.lon, to.lon) };
      return candidates(...boxOf(Float64Array.of(from.lon, from.lat, end.lon, end.lat)))
        .flatMap(([{ outline, holes }, shift]) => [outline, ...holes].flatMap((ring) => cuts(ring, shift, from, end)))
        .sort((a, b) => a - b)
        .filter((share, at, all) => at === 0 || share - all[at - 1] > SAME_SHARE);
    },
    swappedAt({ lat, lon }) {
      // Near the diagonal a swap moves a zone too little to tell.
      if (Math.abs(lon) > 90 || Math.abs(lat - lon) < 5 * NEAR_DEGREES) return [];
      const near = (x: number, y: number): Zone[] =>
        candidates(x - NEAR_DEGREES, y - NEAR_DEGREES, x + NEAR_DEGREES, y + NEAR_DEGREES).map(([{ zone }]) => zone);
      const mirrored = near(lat, lon);
      const rightlyNear = new Set(mirrored.length > 0 ? near(lon, lat) : []);
      return [...new Set(mirrored)].filter((zone) => !rightlyNear.has(zone));
    },
  };
}

/** The shares of the way between two points at which it cuts the ring's edges. */
function cuts(ring: Ring, shift: number, from: Point, to: Point): number[] {
  const [east, north] = [to.lon - from.lon, to.lat - from.lat];
  const shares: number[] = [];
  for (let at = 0, before = ring.length - 2; at < ring.length; before = at, at += 2) {
    const [x, y] = [ring[before] - shift - from.lon, ring[before + 1] - from.lat];
    const [dx, dy] = [ring[at] - ring[before], ring[at + 1] - ring[before + 1]];
    const across = east * dy - north * dx;
    const [share, alongEdge] = [(x * dy - y * dx) / across, (x * north - y * east) / across];
    if (share > 0 && share < 1 && alongEdge >= 0 && alongEdge <= 1) shares.push(share);
  }
  return shares;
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
