import { testService } from '../../src/testing/index.js';

export const T0 = Date.UTC(2026, 0, 1, 12);
export const at = (seconds: number) => T0 + seconds * 1000;

/** Along a meridian, distance is a plain multiple of latitude. */
export const latAt = (metres: number) => 60 + metres / 111_195;

export const fix = (seconds: number, metres: number, speed?: number, more: object = {}) => ({
  vehicle: 'van',
  time: at(seconds),
  lat: latAt(metres),
  lon: 25,
  ...(speed !== undefined && { speed }),
  ...more,
});

/** One fix a second, at the positions that these speeds give. */
export function atSpeeds(speeds: number[], interval = 1) {
  let metres = 0;
  return speeds.map((speed, index) => {
    if (index > 0) metres += ((speeds[index - 1] + speed) / 2) * interval;
    return fix(index * interval, metres, speed);
  });
}

/** Drives legs of [seconds, m/s] northwards, with a fix every `interval` seconds. */
export function drive(legs: [number, number][], interval = 1) {
  const speeds = legs.flatMap(([seconds, speed]) => Array(seconds).fill(speed));
  let metres = 0;
  return speeds.flatMap((speed, second) => {
    const here = fix(second, metres, speed);
    metres += speed;
    return second % interval === 0 ? [here] : [];
  });
}

/** A zone across the road, between two distances along it. */
export const band = (id: string, from: number, to: number, properties: object = {}) => ({
  type: 'Feature',
  id,
  properties,
  geometry: {
    type: 'Polygon',
    coordinates: [
      [
        [24, latAt(from)],
        [26, latAt(from)],
        [26, latAt(to)],
        [24, latAt(to)],
        [24, latAt(from)],
      ],
    ],
  },
});

export const collection = (...features: object[]) => ({ type: 'FeatureCollection', features });

/** Runs fixes through a service to the end, with a restart half way. */
export async function run(service, fixes: object[], params = {}) {
  const driver = testService<object, Record<string, unknown>, unknown>(service, { params });
  await driver.send(fixes.slice(0, fixes.length >> 1));
  driver.restart();
  await driver.send(fixes.slice(fixes.length >> 1));
  await driver.end();
  return driver;
}
