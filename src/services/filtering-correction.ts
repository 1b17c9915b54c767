// Emits each detection at the position that a Kalman filter gives, with camera sightings as further evidence.
import { defineService, h3Cell, keyedProcess, type Point, type ProcessContext, param, paramSchema } from 'contraflow';
import { clamp, numberIn } from './traffic/numbers.js';
import { type CameraSighting, type Detection, resolutionOf } from './traffic/records.js';

interface CorrectedDetection extends Detection {
  /** The standard deviation of the position along each axis, in metres. */
  accuracy: number;
  /** The reported position was not believed, and this one is dead reckoning. */
  outlier?: true;
}

interface Measurement extends Pick<Detection, 'time' | 'lat' | 'lon' | 'speed' | 'heading' | 'camera'> {
  noise: number;
}

interface Track {
  estimate?: Estimate;
  /** The vehicle reports for itself, so only its own fixes move the filter's clock. */
  probe: boolean;
  /** Positions refused in a row. */
  outliers: number;
  /** Sightings wait for the detections to reach their time, since the camera input may run ahead. */
  waiting: Measurement[];
}

type Input = Detection | CameraSighting;
type Context = ProcessContext<Track, Detection | CorrectedDetection>;
type Settings = ReturnType<typeof params>;

const NO_TRACK: Track = { probe: false, outliers: 0, waiting: [] };
const NUMBERS = ['lat', 'lon', 'speed', 'heading', 'confidence'] as const;
const MOST_WAITING = 32;
const MOST_OUTLIERS = 2;
/** Below this many m/s a vehicle stands, and its heading means nothing. */
const STANDING = 0.5;

const params = paramSchema({
  positionNoise: param.number({ default: 5, min: 0.01 }),
  cameraNoise: param.number({ default: 2, min: 0.01 }),
  speedNoise: param.number({ default: 0.5, min: 0.01 }),
  acceleration: param.number({ default: 2, min: 0.01 }),
  gate: param.number({ default: 5, min: 1 }),
  minConfidence: param.number({ default: 0.5, min: 0.01, max: 1 }),
  maxGap: param.duration('1m', { min: '1s' }),
});

const isDetection = (record: Input): record is Detection => 'type' in record && record.type === 'detection';

function measure(track: Track, seen: Measurement, settings: Settings): Track {
  const { time, noise, speed, heading } = seen;
  const recent = track.estimate && time - track.estimate.time <= settings.maxGap ? track.estimate : undefined;
  const expected = recent && predict(recent, time, settings.acceleration);
  const believed = expected && surprise(expected, seen, noise) <= settings.gate;
  if (expected && !believed && track.outliers < MOST_OUTLIERS) {
    return { ...track, estimate: expected, outliers: track.outliers + 1 };
  }
  let estimate = believed ? seePosition(expected, seen, noise) : begin(seen, time, noise);
  if (speed !== undefined && (heading !== undefined || speed < STANDING)) {
    estimate = seeVelocity(estimate, heading === undefined ? 0 : speed, heading ?? 0, settings.speedNoise);
  }
  return { ...track, estimate, outliers: 0 };
}

function corrected(detection: Detection, estimate: Estimate, outlier: boolean, settings: Settings): CorrectedDetection {
  const { lat, lon, east, north, pp, vv } = estimate;
  const speed = Math.hypot(east, north);
  // Noise alone gives a standing vehicle a speed and a heading; nor does one position give either.
  const moving = speed >= Math.max(STANDING, 2 * Math.sqrt(vv));
  const fused = detection.speed === undefined || vv <= settings.speedNoise ** 2;
  const cell = h3Cell(estimate, resolutionOf(detection.cell));
  const result: CorrectedDetection = { ...detection, lat, lon, cell, accuracy: Math.sqrt(pp) };
  if (moving) result.heading = headingOf(estimate);
  if (moving && fused) result.speed = speed;
  if (outlier) result.outlier = true;
  return result;
}

function onDetection(detection: Detection, known: Track, context: Context, settings: Settings): void {
  const { time, lat, lon, speed, heading, camera } = detection;
  const probe = detection.source !== 'camera';
  const seen = { time, lat, lon, speed, heading, camera, noise: probe ? settings.positionNoise : settings.cameraNoise };
  if (known.probe && !probe) {
    if (!whyUnwanted(known, seen)) context.state = withWaiting(known, seen);
    context.emit(detection);
    return;
  }
  const old = known.estimate !== undefined && time < known.estimate.time;
  if (old && known.probe === probe) {
    context.emit(detection);
    return;
  }
  const due = known.waiting.filter((sighting) => sighting.time <= time);
  // A detection made from a sighting is the same evidence, and must count once.
  if (probe || !due.some((sighting) => isSame(sighting, seen))) due.push(seen);
  const waiting = known.waiting.filter((sighting) => sighting.time > time);
  const track: Track = { ...(old ? NO_TRACK : known), probe, waiting };
  const next = due.reduce((before, measurement) => measure(before, measurement, settings), track);
  context.state = next;
  context.emit(corrected(detection, next.estimate as Estimate, next.outliers > 0, settings));
}

function onSighting(sighting: CameraSighting, track: Track, context: Context, settings: Settings): void {
  const [lat = Infinity, lon = Infinity, speed, heading, confidence = 1] = NUMBERS.map((field) =>
    numberIn(sighting[field]),
  );
  const noise = settings.cameraNoise / Math.min(1, confidence);
  const seen = { camera: String(sighting.camera), time: context.time, lat, lon, speed, heading, noise };
  const unwanted = whyUnwanted(track, seen);
  if (context.key === '') context.skip('no-identity');
  else if (Math.abs(lat) > 90 || Math.abs(lon) > 180 || (lat === 0 && lon === 0)) context.skip('no-position');
  else if (confidence < settings.minConfidence) context.skip('low-confidence');
  else if (unwanted) context.skip(unwanted);
  else context.state = withWaiting(track, seen);
}

function isSame(a: Measurement, b: Measurement): boolean {
  return a.time === b.time && a.camera === b.camera;
}

function whyUnwanted({ estimate, waiting }: Track, seen: Measurement): string | undefined {
  if ((estimate && seen.time <= estimate.time) || waiting.some((other) => isSame(other, seen))) return 'superseded';
  return waiting.length < MOST_WAITING ? undefined : 'too-far-ahead';
}

function withWaiting(track: Track, seen: Measurement): Track {
  return { ...track, waiting: [...track.waiting, seen].sort((a, b) => a.time - b.time) };
}

/** The id that vehicle-detection gives. */
function trackOf({ vehicle, camera, track }: Partial<CameraSighting>): string {
  if (String(vehicle ?? '') !== '') return String(vehicle);
  return String(track ?? '') === '' ? '' : `${camera}/${track}`;
}

export default defineService<Input, Detection | CorrectedDetection, Settings>({
  params,
  key: trackOf,
  pipeline: (records$, { params: settings }) =>
    records$.pipe(
      keyedProcess<Input, Track, Detection | CorrectedDetection>('track', {
        ttl: 2 * settings.maxGap,
        onRecord(record, context) {
          const track = context.state ?? NO_TRACK;
          if (isDetection(record)) onDetection(record, track, context, settings);
          else onSighting(record, track, context, settings);
        },
      }),
    ),
});

/**
 * A constant-velocity Kalman filter on the plane that touches the earth at the estimate. Noise is taken to be the same
 * eastwards and northwards, so both axes share one covariance.
 */
interface Estimate extends Point {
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
    lat: clamp(lat + north / METRES_A_DEGREE, -90, 90),
    lon: wrapped(lon + east / (METRES_A_DEGREE * Math.cos(lat * RADIANS))),
  };
}

function offset(from: Point, to: Point): [east: number, north: number] {
  return [
    wrapped(to.lon - from.lon) * METRES_A_DEGREE * Math.cos(from.lat * RADIANS),
    (to.lat - from.lat) * METRES_A_DEGREE,
  ];
}

function begin({ lat, lon }: Point, time: number, noise: number): Estimate {
  return { lat, lon, time, east: 0, north: 0, pp: noise ** 2, pv: 0, vv: UNKNOWN_VELOCITY };
}

/** `acceleration` is the standard deviation of the change of velocity over one second. */
function predict(estimate: Estimate, time: number, acceleration: number): Estimate {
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
function surprise(estimate: Estimate, position: Point, noise: number): number {
  return Math.hypot(...offset(estimate, position)) / Math.sqrt(estimate.pp + noise ** 2);
}

function seePosition(estimate: Estimate, position: Point, noise: number): Estimate {
  return update(estimate, offset(estimate, position), estimate.pp, estimate.pv, estimate.pp + noise ** 2);
}

function seeVelocity(estimate: Estimate, speed: number, heading: number, noise: number): Estimate {
  const [east, north] = [speed * Math.sin(heading * RADIANS), speed * Math.cos(heading * RADIANS)];
  const { pv, vv } = estimate;
  return update(estimate, [east - estimate.east, north - estimate.north], pv, vv, vv + noise ** 2);
}

function headingOf({ east, north }: Estimate): number {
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
