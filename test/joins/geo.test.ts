import { bearing, distance, h3AreaM2, h3Cell, h3Centre, h3EdgeM, h3Parent, zoneIndex } from 'contraflow';
import fc from 'fast-check';
import { expect, test } from 'vitest';

const box = (w, s, e, n) => [
  [w, s],
  [e, s],
  [e, n],
  [w, n],
  [w, s],
];
const polygon = (...coordinates) => ({ type: 'Polygon', coordinates });
const feature = (geometry, properties = {}) => ({ type: 'Feature', geometry, properties });
const collection = (...features) => ({ type: 'FeatureCollection', features });
const idsAt = (index, lon, lat) => index.at({ lat, lon }).map(({ id }) => id);

test('distances and bearings agree with published figures', () => {
  // The geodesic test line of Geoscience Australia, from Flinders Peak to Buninyong: 54,972.271 m at 306.868 degrees.
  const [peak, buninyong] = [
    { lat: -37.9510334, lon: 144.4248679 },
    { lat: -37.6528211, lon: 143.9264955 },
  ];
  expect(Math.abs(distance(peak, buninyong) / 54_972.271 - 1)).toBeLessThan(0.002);
  expect(bearing(peak, buninyong)).toBeCloseTo(306.868, 0);
  expect(distance({ lat: 0, lon: 179.5 }, { lat: 0, lon: -179.5 })).toBeCloseTo(111_195, 0);
  expect(distance({ lat: 10, lon: 20 }, { lat: -10, lon: -160 })).toBeCloseTo(20_015_114, -1);
  expect(distance(peak, peak)).toBe(0);
  const around = [
    [1, 0],
    [0, 1],
    [-1, 0],
    [0, -1],
  ];
  expect(around.map(([lat, lon]) => bearing({ lat: 0, lon: 0 }, { lat, lon }))).toEqual([0, 90, 180, 270]);
});

test("cells agree with the example in H3's manual", () => {
  const point = { lat: 37.3615593, lon: -122.0553238 };
  expect(h3Cell(point, 7)).toBe('87283472bffffff');
  expect(h3Parent('87283472bffffff', 5)).toBe('85283473fffffff');
  expect(h3Centre('85283473fffffff')).toEqual({
    lat: expect.closeTo(37.345793, 5),
    lon: expect.closeTo(-121.976376, 5),
  });
  expect(h3AreaM2('85283473fffffff') / 1e6).toBeCloseTo(265.09, 1);
  expect(h3EdgeM(9)).toBeCloseTo(200.79, 1);
  expect(() => h3Cell({ lat: 60 }, 9)).toThrow('lon undefined');
  expect(() => h3Cell(point, 16)).toThrow('from 0 to 15');
  expect(() => h3Centre('depot')).toThrow('not an H3 cell');
});

/** By the angle that the ring turns around the point, which shares nothing with counting crossings. */
function winds(ring, x, y) {
  let angle = 0;
  for (const [index, [ax, ay]] of ring.entries()) {
    const [bx, by] = ring[(index + 1) % ring.length];
    angle += Math.atan2((ax - x) * (by - y) - (ay - y) * (bx - x), (ax - x) * (bx - x) + (ay - y) * (by - y));
  }
  return Math.abs(angle) > Math.PI;
}

test('zones hold the points that their winding numbers say', () => {
  const radii = fc.array(fc.integer({ min: 1, max: 9 }), { minLength: 3, maxLength: 12 });
  const star = fc.tuple(fc.nat(20), fc.nat(20), radii, fc.boolean()).map(([x, y, lengths, hole]) => {
    const ring = (scale) =>
      lengths.map((radius, index) => {
        const angle = (2 * Math.PI * index) / lengths.length;
        return [x + scale * radius * Math.cos(angle), y + scale * radius * Math.sin(angle)];
      });
    return hole ? [ring(1), ring(0.5).reverse()] : [ring(1)];
  });
  let hits = 0;
  const zones = fc.array(fc.array(star, { minLength: 1, maxLength: 3 }), { maxLength: 25 });
  const property = fc.property(zones, (parts) => {
    const index = zoneIndex(collection(...parts.map((coordinates) => feature({ type: 'MultiPolygon', coordinates }))));
    for (let step = 0; step < 200; step++) {
      // Whole latitudes pass through corners, where a ray is most easily miscounted.
      const [x, y] = [(0.123 + step * Math.SQRT2) % 20, step % 2 ? step % 20 : (step * Math.E) % 20];
      const inside = ([outline, hole]) => winds(outline, x, y) && !(hole && winds(hole, x, y));
      const expected = parts.flatMap((polygons, at) => (polygons.some(inside) ? [String(at + 1)] : []));
      hits += expected.length;
      expect(idsAt(index, x, y)).toEqual(expected);
    }
  });
  fc.assert(property, { seed: 3, numRuns: 40 });
  expect(hits).toBeGreaterThan(1000);
});

test('zones come from any wrapper, are named, and share no border', () => {
  const square = polygon(box(0, 0, 1, 1));
  expect(idsAt(zoneIndex(square), 0.5, 0.5)).toEqual(['1']);
  expect(idsAt(zoneIndex({ ...feature(square, { name: 'x' }), id: 0 }), 0.5, 0.5)).toEqual(['0']);
  const index = zoneIndex(collection(feature(square, { Name: 'west' }), feature(polygon(box(1, 0, 2, 1)), null)));
  expect([0.5, 1, 3, undefined].map((lon) => idsAt(index, lon, 0.5))).toEqual([['west'], ['2'], [], []]);
});

test.each([
  ['./zones.geojson', '$file'],
  [collection(feature({ type: 'Point', coordinates: [1, 2] }, { name: 'depot' })), 'feature 1 ("depot") is a Point'],
  [polygon(box('0', 0, 1, 1)), 'must be numbers'],
  [feature(null), 'has no geometry'],
  [{ type: 'FeatureCollection' }, 'needs a list of features'],
  [{ type: 'Polygon', coordinates: box(0, 0, 1, 1) }, 'depth of its brackets'],
  [polygon(box(385_000, 6_672_000, 386_000, 6_673_000)), 'EPSG:4326'],
  [polygon(box(30, -98, 31, -97)), 'longitude comes first'],
  [
    polygon([
      [0, 0],
      [1, 1],
      [0, 0],
    ]),
    'fewer than 3 corners',
  ],
])('bad GeoJSON %# is explained', (geojson, message) => {
  expect(() => zoneIndex(geojson)).toThrow(message);
});
