/** Finds the shape in a row of a table: GeoJSON in some column, or the centre of a circle. */

type Fields = Record<string, unknown>;

interface RowFeature {
  properties: Fields;
  geometry: unknown;
}

const GEOMETRY_NAME = /^(geom(etry)?|geog(raphy)?|the_geom|(st_as)?geo_?json|shape|polygon)$/i;
const [LAT_NAME, LON_NAME] = [/^lat(itude)?$/i, /^(lon|lng|long|longitude)$/i];
/** Well-known text, and the hexadecimal that PostGIS gives for a bare geometry. */
const NOT_GEOJSON = /^\s*(SRID=|[a-z ]*(POLYGON|POINT)[ ZM]*\(|(\\x)?0[01][\da-f]{40})/i;

/** A row may also be a Feature or a geometry itself. Throws, with words that start with `where`, if it has no shape. */
export function featureOfRow(row: Fields, where: string): RowFeature {
  if (row.type === 'Feature') return opened(row, row);
  if (isShape(row as unknown)) return { properties: row, geometry: row };
  const filled = Object.keys(row).filter((name) => row[name] !== null && row[name] !== '');
  const shapes = filled.flatMap((name) => {
    const shape = parsed(row[name]);
    return isShape(shape) ? [{ name, shape }] : [];
  });
  const found = shapes.find(({ name }) => GEOMETRY_NAME.test(name)) ?? shapes[0];
  if (found) {
    const properties = Object.fromEntries(Object.entries(row).filter(([name]) => name !== found.name));
    return found.shape.type === 'Feature' ? opened(found.shape, properties) : { properties, geometry: found.shape };
  }
  const unread = filled.find((name) => typeof row[name] === 'string' && NOT_GEOJSON.test(row[name]));
  if (unread) throw new TypeError(`${where} has no GeoJSON in "${unread}"; in PostGIS, select ST_AsGeoJSON(${unread})`);
  const broken = filled.find((name) => GEOMETRY_NAME.test(name) && /^\s*[{[]/.test(String(row[name])));
  if (broken) throw new TypeError(`${where} has no valid GeoJSON geometry in "${broken}"`);
  const [lat, lon] = [LAT_NAME, LON_NAME].map((names) => filled.find((name) => names.test(name)));
  if (!lat || !lon) throw new TypeError(`${where} has no shape; give it a column of GeoJSON, or lat, lon and radius`);
  return { properties: row, geometry: { type: 'Point', coordinates: [degrees(row[lon]), degrees(row[lat])] } };
}

function opened(feature: Fields, { geometry: _geometry, properties: _properties, ...columns }: Fields): RowFeature {
  return { properties: { ...(feature.properties as Fields), ...columns }, geometry: feature.geometry };
}

function isShape(value: unknown): value is Fields {
  const { type, coordinates, geometries, geometry } = Object(value) as Fields;
  return typeof type === 'string' && (type === 'Feature' ? geometry : (coordinates ?? geometries)) !== undefined;
}

function parsed(value: unknown): unknown {
  try {
    return typeof value === 'string' && /^\s*\{/.test(value) ? JSON.parse(value) : value;
  } catch {
    return undefined;
  }
}

/** A database gives a long decimal as text. */
function degrees(value: unknown): unknown {
  const isNumeral = typeof value === 'string' && /^\s*[-+]?\d+([.,]\d+)?\s*$/.test(value);
  return isNumeral ? Number(value.replace(',', '.')) : value;
}
