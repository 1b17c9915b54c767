import { defineService, h3Cell, keyedProcess, type ProcessContext, param, paramSchema } from 'contraflow';
import { begin, type Estimate, headingOf, predict, seePosition, seeVelocity, surprise } from './inserted/kalman.js';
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
  /** Positions refused in a row. */
  outliers: number;
  /** Sightings wait for the detections to reach their time, since the camera input may run ahead. */
  waiting: Measurement[];
}

type Input = Detection | CameraSighting;
type Context = ProcessContext<Track, Detection | CorrectedDetection>;
type Settings = ReturnType<typeof params>;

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
  // The second hex digit of a cell is its resolution.
  const cell = h3Cell(estimate, Number.parseInt(detection.cell[1], 16));
  const result: CorrectedDetection = { ...detection, lat, lon, cell, accuracy: Math.sqrt(pp) };
  if (moving) result.heading = headingOf(estimate);
  if (moving && fused) result.speed = speed;
  if (outlier) result.outlier = true;
  return result;
}

function onDetection(detection: Detection, track: Track, context: Context, settings: Settings): void {
  const { time, lat, lon, speed, heading, camera } = detection;
  if (track.estimate && time < track.estimate.time) {
    context.emit(detection);
    return;
  }
  const due = track.waiting.filter((sighting) => sighting.time <= time);
  // A detection made from a sighting is the same evidence, and must count once.
  if (!due.some((sighting) => sighting.time === time && sighting.camera === camera)) {
    const noise = detection.source === 'camera' ? settings.cameraNoise : settings.positionNoise;
    due.push({ time, lat, lon, speed, heading, noise });
  }
  const rest = { ...track, waiting: track.waiting.filter((sighting) => sighting.time > time) };
  const next = due.reduce((before, seen) => measure(before, seen, settings), rest);
  context.state = next;
  context.emit(corrected(detection, next.estimate as Estimate, next.outliers > 0, settings));
}

function onSighting(sighting: CameraSighting, track: Track, context: Context, settings: Settings): void {
  const { camera, lat, lon } = sighting;
  const { time } = context;
  const confidence = finite(sighting.confidence) ?? 1;
  const repeated = track.waiting.some((other) => other.time === time && other.camera === camera);
  if ((sighting.vehicle ?? sighting.track ?? undefined) === undefined) context.skip('no-identity');
  else if (!(Math.abs(finite(lat) ?? 91) <= 90 && Math.abs(finite(lon) ?? 181) <= 180)) context.skip('no-position');
  else if (confidence < settings.minConfidence) context.skip('low-confidence');
  else if (repeated || (track.estimate && time <= track.estimate.time)) context.skip('superseded');
  else if (track.waiting.length >= MOST_WAITING) context.skip('too-far-ahead');
  else {
    const noise = settings.cameraNoise / Math.min(1, confidence);
    const seen = { camera, time, lat, lon, noise, speed: finite(sighting.speed), heading: finite(sighting.heading) };
    context.state = { ...track, waiting: [...track.waiting, seen].sort((a, b) => a.time - b.time) };
  }
}

function finite(value: unknown): number | undefined {
  return Number.isFinite(value) ? (value as number) : undefined;
}

/** Emits each detection at the position that a Kalman filter gives, with camera sightings as further evidence. */
export default defineService<Input, Detection | CorrectedDetection, Settings>({
  params,
  key: (record) => record.vehicle ?? `${record.camera}/${(record as CameraSighting).track}`,
  pipeline: (records$, { params: settings }) =>
    records$.pipe(
      keyedProcess<Input, Track, Detection | CorrectedDetection>('track', {
        ttl: 2 * settings.maxGap,
        onRecord(record, context) {
          const track = context.state ?? { outliers: 0, waiting: [] };
          if (isDetection(record)) onDetection(record, track, context, settings);
          else onSighting(record, track, context, settings);
        },
      }),
    ),
});
