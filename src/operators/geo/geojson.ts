export interface Zone {
  /** The feature's `id`, or else its `id` or `name` property, or else its position in the file, from 1. */
  id: string;
  properties: Record<string, unknown>;
}

/** Longitude and latitude in turn. */
export type Ring = Float64Array;

export interface Polygon {
  zone: Zone;
  outline: Ring;
  holes: Ring[];
}

type Fields = Record<string, unknown>;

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
    return ringLists(fieldsOf(geometry), where).map((rings) => {
      const [outline, ...holes] = listOf(rings, where, 'rings').map((ring) => readRing(ring, where));
      if (!outline) throw new TypeError(`${where} has a polygon with no ring`);
      return { zone, outline, holes };
    });
  });
}

function ringLists({ type, coordinates, geometries }: Fields, where: string): unknown[] {
  if (type === 'Polygon') return [coordinates];
  if (type === 'MultiPolygon') return listOf(coordinates, where, 'polygons');
  if (type === 'GeometryCollection') {
    return listOf(geometries, where, 'geometries').flatMap((part) => ringLists(fieldsOf(part), where));
  }
  const found = type === undefined ? 'has no geometry' : `is a ${type}`;
  throw new TypeError(`${where} ${found}; a zone is a Polygon or MultiPolygon`);
}

function readRing(written: unknown, where: string): Ring {
  const positions = listOf(written, where, 'positions');
  const ring = new Float64Array(positions.length * 2);
  for (const [index, position] of positions.entries()) {
    const [lon, lat] = Array.isArray(position) ? position : [];
    if (!Number.isFinite(lon) || !Number.isFinite(lat)) {
      const found = JSON.stringify(position)?.slice(0, 60);
      const misnested = !Array.isArray(position) || Array.isArray(lon);
      const hint = misnested ? 'check the depth of its brackets' : 'both must be numbers, with no quotes';
      throw new TypeError(`${where} has ${found} where [longitude, latitude] belongs; ${hint}`);
    }
    if (Math.abs(lon) > 360 || Math.abs(lat) > 90) {
      const hint =
        Math.abs(lat) <= 180 && Math.abs(lon) <= 90 ? 'longitude comes first' : 'export it as WGS 84 (EPSG:4326)';
      throw new TypeError(`${where} has the position [${lon}, ${lat}], which is not on the globe; ${hint}`);
    }
    ring[index * 2] = lon;
    ring[index * 2 + 1] = lat;
  }
  const closed = ring[0] === ring.at(-2) && ring[1] === ring.at(-1);
  if (positions.length < (closed ? 4 : 3)) throw new TypeError(`${where} has a ring with fewer than 3 corners`);
  return ring;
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
