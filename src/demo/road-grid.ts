/** A square town of straight roads, and the rounds that vehicles drive in it. */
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

export interface Position {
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
export function junctionAt(east: number, north: number): { lat: number; lon: number } {
  const degrees = BLOCK_METRES / METRES_PER_DEGREE;
  return {
    lat: SOUTH_WEST.lat + north * degrees,
    lon: SOUTH_WEST.lon + (east * degrees) / Math.cos((SOUTH_WEST.lat * Math.PI) / 180),
  };
}
