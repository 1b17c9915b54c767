/** Reads zones from GeoJSON or a table, and finds those that hold a point or that a line crosses. */

import Flatbush from 'flatbush';
import { messageOf } from '../base/errors.js';
import { circle, type Point } from './geo.js';
import { isTable } from './lookup.js';
import { featureOfRow } from './zone-rows.js';

export interface ZoneIndex {
  /** Every zone, in the order written. */
  readonly zones: readonly Zone[];
  /** Why each row of a table that is no zone was left out. Bad GeoJSON throws instead. */
  readonly faults: readonly string[];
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

/**
 * Indexes GeoJSON polygons, or a table's rows. The index of an object, or of one version of the rows, is kept, so
 * asking again for each record costs nothing.
 */
export function zoneIndex(zones: unknown): ZoneIndex {
  const source = isTable(zones) ? zones.rows : (zones as object);
  let index = indexes.get(source);
  if (!index) {
    index = isTable(zones) ? indexRows(zones.rows) : build(readPolygons(zones));
    indexes.set(source, index);
  }
  return index;
}

function indexRows(rows: ReadonlyMap<string, unknown>): ZoneIndex {
  const faults: string[] = [];
  const polygons = [...rows].flatMap(([id, row]) => {
    const where = `the row "${id}"`;
    try {
      const { properties, geometry } = featureOfRow(fieldsOf(row), where);
      return polygonsOf({ id, properties }, geometry, where);
    } catch (error) {
      faults.push(messageOf(error));
      return [];
    }
  });
  return build(polygons, faults);
}

function build(polygons: Polygon[], faults: string[] = []): ZoneIndex {
  if (polygons.length === 0) return { zones: [], faults, at: () => [], crossings: () => [], swappedAt: () => [] };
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
    faults,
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

export interface Zone {
  /** The feature's `id`, or else its `id` or `name` property, or else its position in the file, from 1. In a table, the row's key. */
  id: string;
  properties: Record<string, unknown>;
}

/** Longitude and latitude in turn. Across longitude 180, the longitudes run on past it. */
type Ring = Float64Array;

interface Polygon {
  zone: Zone;
  outline: Ring;
  holes: Ring[];
}

type Fields = Record<string, unknown>;

const RADIUS_NAME = /^_?rad(?:ius)?[_ ]?(m|km|met(?:er|re)s)?$/i;
const LENGTH = /^\s*(\d+(?:\.\d+|,\d\d?)?)\s*([a-z]*)\s*$/i;
const METRES_IN: [RegExp, number][] = [
  [/^(m|met(er|re)s?|)$/, 1],
  [/^(km|kilomet(er|re)s?)$/, 1000],
  [/^(ft|feet)$/, 0.3048],
  [/^(mi|miles?)$/, 1609.344],
];
const LARGEST_RADIUS_M = 1_000_000;

/** Every polygon of a FeatureCollection, Feature or geometry, in the order written. */
function readPolygons(geojson: unknown): Polygon[] {
  const root = fieldsOf(geojson);
  if (typeof root.type !== 'string') {
    const hint = typeof geojson === 'string' ? '; to read a file, write { $file: ./zones.geojson }' : '';
    throw new TypeError(`zones must be GeoJSON: a FeatureCollection, Feature, Polygon or MultiPolygon${hint}`);
  }
  const features =
    root.type === 'FeatureCollection' ? listOf(root.features, 'the FeatureCollection', 'features') : [root];
  return features.flatMap((item, index) => {
    const feature = fieldsOf(item);
    const properties = fieldsOf(feature.properties);
    const name = [feature.id, ...['id', 'name'].map((key) => anyCase(properties, key))].find(isName);
    const id = String(name ?? index + 1);
    const where = `feature ${index + 1}${name === undefined ? '' : ` ("${name}")`}`;
    const geometry = feature.type === 'Feature' || 'geometry' in feature ? feature.geometry : feature;
    return polygonsOf({ id, properties }, geometry, where);
  });
}

function polygonsOf(zone: Zone, geometry: unknown, where: string): Polygon[] {
  return ringLists(fieldsOf(geometry), zone.properties, where).map((rings) => {
    const [outline, ...holes] = listOf(rings, where, 'rings').map((ring) => readRing(ring, where));
    if (!outline) throw new TypeError(`${where} has a polygon with no ring`);
    return { zone, outline, holes: holes.map((hole) => beside(outline, hole)) };
  });
}

function ringLists(geometry: Fields, properties: Fields, where: string): unknown[] {
  const { type, coordinates, geometries } = geometry;
  if (type === 'Polygon') return [coordinates];
  if (type === 'MultiPolygon') return listOf(coordinates, where, 'polygons');
  if (type === 'GeometryCollection') {
    return listOf(geometries, where, 'geometries').flatMap((part) => ringLists(fieldsOf(part), properties, where));
  }
  if (type === 'Point') {
    const [lon, lat] = readPosition(coordinates, where);
    const corners = circle({ lat, lon }, radiusOf({ ...geometry, ...properties }, where));
    return [[corners.map((corner) => [corner.lon, corner.lat])]];
  }
  const found = type === undefined ? 'has no geometry' : `is a ${type}`;
  throw new TypeError(`${where} ${found}; a zone is a Polygon, a MultiPolygon, or a Point with a radius`);
}

function radiusOf(properties: Fields, where: string): number {
  const [name = '', written] =
    Object.entries(properties).find(([key, value]) => RADIUS_NAME.test(key) && value !== null) ?? [];
  const stated =
    RADIUS_NAME.exec(name)?.[1] ?? anyCase(properties, 'radius_units') ?? anyCase(properties, 'units') ?? '';
  const [, amount = '', own] = LENGTH.exec(String(written)) ?? [];
  const unit = (own || String(stated)).toLowerCase();
  const metres = Number(amount.replace(',', '.')) * (METRES_IN.find(([names]) => names.test(unit))?.[1] ?? Number.NaN);
  if (metres > 0 && metres <= LARGEST_RADIUS_M) return metres;
  const found = written === undefined ? 'no radius' : `the radius ${JSON.stringify(written)}`;
  throw new TypeError(
    `${where} is a Point with ${found}; give it a property such as "radius": 200, in metres, up to 1,000 km`,
  );
}

function readPosition(position: unknown, where: string): [lon: number, lat: number] {
  const [lon, lat] = Array.isArray(position) ? position : [];
  if (!Number.isFinite(lon) || !Number.isFinite(lat)) {
    const found = JSON.stringify(position)?.slice(0, 60);
    const misnested = !Array.isArray(position) || Array.isArray(lon);
    const hint = misnested ? 'check the depth of its brackets' : 'both must be numbers, with no quotes';
    throw new TypeError(`${where} has ${found} where [longitude, latitude] belongs; ${hint}`);
  }
  if (Math.abs(lon) <= 360 && Math.abs(lat) <= 90) return [lon, lat];
  const looksSwapped = Math.abs(lat) <= 180 && Math.abs(lon) <= 90;
  const hint = looksSwapped ? 'the two look swapped, and longitude comes first' : 'export it as WGS 84 (EPSG:4326)';
  throw new TypeError(`${where} has the position [${lon}, ${lat}], which is not on the globe; ${hint}`);
}

function readRing(written: unknown, where: string): Ring {
  const positions = listOf(written, where, 'positions');
  const ring = Float64Array.from(positions.flatMap((position) => readPosition(position, where)));
  const closed = ring[0] === ring.at(-2) && ring[1] === ring.at(-1);
  if (positions.length < (closed ? 4 : 3)) throw new TypeError(`${where} has a ring with fewer than 3 corners`);
  return unwrapped(ring);
}

/** An edge goes the short way round. A ring that then fails to close, or has no width, is a cap or a belt as written. */
function unwrapped(ring: Ring): Ring {
  const short = ring.slice();
  for (let at = 2; at < ring.length; at += 2) short[at] += turnsTo(short[at - 2], short[at]);
  const closes = turnsTo(short[0], short[ring.length - 2]) === 0;
  return closes && short.some((lon, at) => at % 2 === 0 && lon !== short[0]) ? short : ring;
}

function beside(outline: Ring, hole: Ring): Ring {
  const [west, , east] = boxOf(outline);
  const shift = turnsTo((west + east) / 2, hole[0]);
  return hole.map((value, at) => (at % 2 === 0 ? value + shift : value));
}

/** What to add to a longitude to bring it within 180 degrees of another. */
function turnsTo(near: number, lon: number): number {
  return Math.abs(near - lon) <= 180 ? 0 : 360 * Math.round((near - lon) / 360);
}

function boxOf(ring: Ring): [west: number, south: number, east: number, north: number] {
  let [west, south, east, north] = [Infinity, Infinity, -Infinity, -Infinity];
  for (let at = 0; at < ring.length; at += 2) {
    west = Math.min(west, ring[at]);
    east = Math.max(east, ring[at]);
    south = Math.min(south, ring[at + 1]);
    north = Math.max(north, ring[at + 1]);
  }
  return [west, south, east, north];
}

function listOf(value: unknown, where: string, items: string): unknown[] {
  if (Array.isArray(value)) return value;
  throw new TypeError(`${where} needs a list of ${items}, not ${JSON.stringify(value)?.slice(0, 60) ?? 'nothing'}`);
}

function fieldsOf(value: unknown): Fields {
  return typeof value === 'object' && value !== null ? (value as Fields) : {};
}

function anyCase(properties: Fields, key: string): unknown {
  return properties[key] ?? Object.entries(properties).find(([name]) => name.toLowerCase() === key)?.[1];
}

function isName(value: unknown): boolean {
  return typeof value === 'number' || (typeof value === 'string' && value !== '');
}
