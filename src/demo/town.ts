/** The demo's town: a square grid of roads, with cameras, a weather station and traffic lights. It keeps no state. */

import type { VehicleFix } from '../operators/geo.js';
import type { CameraSighting, SignalStatus, WeatherReading } from '../services/traffic/records.js';

export const BLOCK_METRES = 250;
const BLOCKS = 12;
const SOUTH_WEST = { lat: 60.18, lon: 24.9 };
const METRES_PER_DEGREE = 111_320;

/** A rectangle of roads, in blocks from the town's south-west corner. */
export interface Round {
  west: number;
  south: number;
  width: number;
  height: number;
  clockwise: boolean;
}

interface Position {
  lat: number;
  lon: number;
  heading: number;
}

export function chooseRound(random: () => number): Round {
  const upTo = (most: number): number => Math.floor(random() * (most + 1));
  const width = 2 + upTo(5);
  const height = 2 + upTo(5);
  return { west: upTo(BLOCKS - width), south: upTo(BLOCKS - height), width, height, clockwise: random() < 0.5 };
}

export function positionOn({ west, south, width, height, clockwise }: Round, metres: number): Position {
  const [first, second] = clockwise ? [height, width] : [width, height];
  const blocks = (metres / BLOCK_METRES) % (2 * (first + second));
  const corners = [0, first, first + second, 2 * first + second];
  const side = corners.findLastIndex((corner) => blocks >= corner);
  const along = blocks - corners[side];
  const a = [along, first, first - along, 0][side];
  const b = [0, along, second, second - along][side];
  const [east, north] = clockwise ? [b, a] : [a, b];
  const heading = (clockwise ? [0, 90, 180, 270] : [90, 0, 270, 180])[side];
  return { ...junctionAt(west + east, south + north), heading };
}

/** The place that many blocks from the town's south-west corner. */
function junctionAt(east: number, north: number): { lat: number; lon: number } {
  const degrees = BLOCK_METRES / METRES_PER_DEGREE;
  return {
    lat: SOUTH_WEST.lat + north * degrees,
    lon: SOUTH_WEST.lon + (east * degrees) / Math.cos((SOUTH_WEST.lat * Math.PI) / 180),
  };
}

interface RoadsideReport {
  /** Of configs/traffic.yaml. */
  source: 'cameras' | 'weather' | 'traffic-lights';
  topic: string;
  record: CameraSighting | WeatherReading | SignalStatus;
}

/** Each has lights and a camera. */
const JUNCTIONS = [4, 8].flatMap((east) =>
  [4, 8].map((north) => ({ id: `j${east}-${north}`, ...junctionAt(east, north) })),
);
/** About 20 m north and south, and 10 m east and west. */
const CAMERA_RANGE_DEGREES = 0.0002;
const REPORT_EVERY_MS = 20_000;
const SHOWER = { from: 40_000, every: 100_000 };
const PHASES: SignalStatus['phases'] = [
  { name: 'north-south', directions: ['N', 'S'] },
  { name: 'east-west', directions: ['E', 'W'] },
];

function sightings({ vehicle, time, lat = 0, lon = 0, speed, heading }: VehicleFix): RoadsideReport[] {
  const near = (a: number, b: number): boolean => Math.abs(a - b) < CAMERA_RANGE_DEGREES;
  return JUNCTIONS.filter((junction) => near(junction.lat, lat) && near(junction.lon, lon)).map(({ id: camera }) => ({
    source: 'cameras',
    topic: `cameras/${camera}`,
    record: { camera, vehicle, time, lat, lon, speed, heading, length: vehicle.endsWith('0') ? 9.5 : 5.9 },
  }));
}

function statuses(start: number, time: number): RoadsideReport[] {
  const precipitation = (time - start) % SHOWER.every >= SHOWER.from ? 2 : 0;
  const weather = { station: 'centre', time, ...junctionAt(6, 6), temperature: 8, precipitation };
  const lights = JUNCTIONS.map(
    ({ id: junction, lat, lon }): RoadsideReport => ({
      source: 'traffic-lights',
      topic: `lights/${junction}`,
      record: { junction, time, lat, lon, phases: PHASES },
    }),
  );
  return [{ source: 'weather', topic: 'weather/centre', record: weather }, ...lights];
}

/** What is reported from `from` up to `to`, given the fixes of that time, in a simulation that began at `start`. */
export function roadsideReports(start: number, from: number, to: number, fixes: VehicleFix[]): RoadsideReport[] {
  const reports = fixes.flatMap(sightings);
  const first = start + Math.ceil((from - start) / REPORT_EVERY_MS) * REPORT_EVERY_MS;
  for (let time = first; time < to; time += REPORT_EVERY_MS) reports.push(...statuses(start, time));
  return reports;
}
