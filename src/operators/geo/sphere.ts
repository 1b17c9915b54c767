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
