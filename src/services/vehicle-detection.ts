// Turns probe fixes and camera sightings into one kind of record, and finds each one's H3 cell for all that follows.
import { defineService, h3Cell, keyedProcess, param, paramSchema, type VehicleFix } from 'contraflow';
import { numberIn } from './traffic/numbers.js';
import type { CameraSighting, Detection } from './traffic/records.js';
import { DEFAULT_RESOLUTION } from './traffic/records.js';

type Sighting = Partial<VehicleFix & CameraSighting>;

function identify({ vehicle, camera, track, time }: Sighting): string {
  if (vehicle !== undefined && vehicle !== null && vehicle !== '') return String(vehicle);
  if (camera === undefined) throw new Error("the record has neither 'vehicle' nor 'camera'");
  return `${camera}/${track ?? time}`;
}

/** What a detection sets itself, or has no use for. */
const NO_SENSORS = new Set([
  ...['type', 'source', 'vehicle', 'time', 'lat', 'lon', 'cell', 'speed', 'heading', 'length', 'kind', 'camera'],
  ...['anonymous', 'track', 'confidence', 'accuracy', 'acceleration', 'odometer', 'route', 'ignition', 'speedDerived'],
]);

/** A probe's own sensors, such as its fuel level, stay with it. */
function withSensors(detection: Detection, seen: Sighting): Detection {
  for (const name in seen) {
    if (NO_SENSORS.has(name) || name in Object.prototype) continue;
    (detection as unknown as Record<string, unknown>)[name] = seen[name as keyof Sighting];
  }
  return detection;
}

function describe(detection: Detection, seen: Sighting): Detection {
  const speed = numberIn(seen.speed);
  const heading = numberIn(seen.heading);
  const length = numberIn(seen.length);
  if (speed !== undefined && speed >= 0) detection.speed = speed;
  if (heading !== undefined && heading >= 0 && heading <= 360) detection.heading = heading;
  if (length !== undefined && length > 0) detection.length = length;
  if (typeof seen.kind === 'string') detection.kind = seen.kind;
  if (seen.camera === undefined) return withSensors(detection, seen);
  detection.camera = String(seen.camera);
  if (detection.vehicle !== String(seen.vehicle)) detection.anonymous = true;
  return detection;
}

const settings = paramSchema({
  resolution: param.number({ default: DEFAULT_RESOLUTION, min: 5, max: 13, integer: true }),
  minConfidence: param.number({ default: 0.5, min: 0, max: 1 }),
});

export default defineService({
  version: '1',
  params: settings,
  key: identify,
  pipeline: (sightings$, { params }) =>
    sightings$.pipe(
      keyedProcess<Sighting, never, Detection>('detect', {
        onRecord(seen, context) {
          const lat = numberIn(seen.lat);
          const lon = numberIn(seen.lon);
          if (lat === undefined || lon === undefined) return context.skip('no-position');
          if (Math.abs(lat) > 90 || Math.abs(lon) > 180 || (lat === 0 && lon === 0))
            return context.skip('bad-position');
          if (seen.ignition === false) return context.skip('parked');
          if ((numberIn(seen.confidence) ?? 1) < params.minConfidence) return context.skip('low-confidence');
          const source = seen.camera === undefined ? 'probe' : 'camera';
          const cell = h3Cell({ lat, lon }, params.resolution);
          const { key: vehicle, time } = context;
          context.emit(describe({ type: 'detection', source, vehicle, time, lat, lon, cell }, seen));
        },
      }),
    ),
});
