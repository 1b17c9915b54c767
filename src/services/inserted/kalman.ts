import type { Point } from 'contraflow';

/**
 * A constant-velocity Kalman filter on the plane that touches the earth at the estimate. Noise is taken to be the same
 * eastwards and northwards, so both axes share one covariance.
 */
export interface Estimate extends Point {
  time: number;
  /** Metres a second. */
  east: number;
  north: number;
  /** The variance of position, its covariance with velocity, and the variance of velocity. */
  pp: number;
  pv: number;
  vv: number;
}

const RADIANS = Math.PI / 180;
const METRES_A_DEGREE = 6_371_008.8 * RADIANS;
const UNKNOWN_VELOCITY = 30 ** 2;

const wrapped = (degrees: number): number => degrees - 360 * Math.round(degrees / 360);

function moved({ lat, lon }: Point, east: number, north: number): Point {
  return {
    lat: Math.min(90, Math.max(-90, lat + north / METRES_A_DEGREE)),
    lon: wrapped(lon + east / (METRES_A_DEGREE * Math.cos(lat * RADIANS))),
  };
}

function offset(from: Point, to: Point): [east: number, north: number] {
  return [
    wrapped(to.lon - from.lon) * METRES_A_DEGREE * Math.cos(from.lat * RADIANS),
    (to.lat - from.lat) * METRES_A_DEGREE,
  ];
}

export function begin({ lat, lon }: Point, time: number, noise: number): Estimate {
  return { lat, lon, time, east: 0, north: 0, pp: noise ** 2, pv: 0, vv: UNKNOWN_VELOCITY };
}

/** `acceleration` is the standard deviation of the change of velocity over one second. */
export function predict(estimate: Estimate, time: number, acceleration: number): Estimate {
  const { east, north, pp, pv, vv } = estimate;
  const [dt, q] = [(time - estimate.time) / 1000, acceleration ** 2];
  const { lat, lon } = moved(estimate, east * dt, north * dt);
  return {
    lat,
    lon,
    time,
    east,
    north,
    pp: pp + 2 * dt * pv + dt ** 2 * vv + (q * dt ** 3) / 3,
    pv: pv + dt * vv + (q * dt ** 2) / 2,
    vv: vv + q * dt,
  };
}

/** How many standard deviations lie between the estimate and a measured position. */
export function surprise(estimate: Estimate, position: Point, noise: number): number {
  return Math.hypot(...offset(estimate, position)) / Math.sqrt(estimate.pp + noise ** 2);
}

export function seePosition(estimate: Estimate, position: Point, noise: number): Estimate {
  return update(estimate, offset(estimate, position), estimate.pp, estimate.pv, estimate.pp + noise ** 2);
}

export function seeVelocity(estimate: Estimate, speed: number, heading: number, noise: number): Estimate {
  const [east, north] = [speed * Math.sin(heading * RADIANS), speed * Math.cos(heading * RADIANS)];
  return update(
    estimate,
    [east - estimate.east, north - estimate.north],
    estimate.pv,
    estimate.vv,
    estimate.vv + noise ** 2,
  );
}

export function headingOf({ east, north }: Estimate): number {
  return (Math.atan2(east, north) / RADIANS + 360) % 360;
}

/** `p` and `v` are the covariances of position and velocity with what was measured, and `s` the error's variance. */
function update(estimate: Estimate, [east, north]: [number, number], p: number, v: number, s: number): Estimate {
  const { lat, lon } = moved(estimate, (east * p) / s, (north * p) / s);
  return {
    lat,
    lon,
    time: estimate.time,
    east: estimate.east + (east * v) / s,
    north: estimate.north + (north * v) / s,
    pp: estimate.pp - (p * p) / s,
    pv: estimate.pv - (p * v) / s,
    vv: estimate.vv - (v * v) / s,
  };
}
