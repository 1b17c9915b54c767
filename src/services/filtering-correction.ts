import { defineService, h3Cell, keyedProcess, type ProcessContext, param, paramSchema } from 'contraflow';
import { begin, type Estimate, headingOf, predict, seePosition, seeVelocity, surprise } from './inserted/kalman.js';
import { resolutionOf } from './traffic/grid.js';
import { numberIn } from './traffic/numbers.js';
import type { CameraSighting, Detection } from './traffic/records.js';

export interface CorrectedDetection extends Detection {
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

/** Emits each detection at the position that a Kalman filter gives, with camera sightings as further evidence. */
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
