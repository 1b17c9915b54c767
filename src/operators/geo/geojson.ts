import { circle } from './sphere.js';

export interface Zone {
  /** The feature's `id`, or else its `id` or `name` property, or else its position in the file, from 1. */
  id: string;
  properties: Record<string, unknown>;
}

/** Longitude and latitude in turn. Across longitude 180, the longitudes run on past it. */
export type Ring = Float64Array;

export interface Polygon {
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
export function readPolygons(geojson: unknown): Polygon[] {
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
    const zone = { id, properties };
    const geometry = feature.type === 'Feature' || 'geometry' in feature ? feature.geometry : feature;
    return ringLists(fieldsOf(geometry), properties, where).map((rings) => {
      const [outline, ...holes] = listOf(rings, where, 'rings').map((ring) => readRing(ring, where));
      if (!outline) throw new TypeError(`${where} has a polygon with no ring`);
      return { zone, outline, holes: holes.map((hole) => beside(outline, hole)) };
    });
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
export function turnsTo(near: number, lon: number): number {
  return Math.abs(near - lon) <= 180 ? 0 : 360 * Math.round((near - lon) / 360);
}

export function boxOf(ring: Ring): [west: number, south: number, east: number, north: number] {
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
