// Turns each pair of a vehicle's detections into distance travelled and time spent, by cell, direction and speed band.
import { bearing, defineService, distance, h3Cell, h3EdgeM, keyedProcess, param, paramSchema } from 'contraflow';
import { clamp } from './traffic/numbers.js';
import type { Detection, Direction, Movement, SpeedBand } from './traffic/records.js';
import { directionOf, requireDetection, resolutionOf } from './traffic/records.js';

const settings = paramSchema({
  follow: param.oneOf(['probe', 'camera'], 'probe'),
  stoppedBelow: param.number({ default: 0.5, min: 0 }),
  slowBelow: param.number({ default: 5, min: 0 }),
  fastFrom: param.number({ default: 20, min: 0 }),
  maxSpeed: param.number({ default: 70, min: 1 }),
  maxGap: param.duration('2m'),
});
type Settings = ReturnType<typeof settings>;

/** Over longer steps, the speeds at both ends say little about what lay between. */
const TRUST_SPEEDS_FOR_S = 5;
/** How far the position of a standing vehicle wanders. */
const DRIFT_M = 15;
const SHORTEST_BEARING_M = 3;

type Place = Pick<Detection, 'lat' | 'lon' | 'cell'>;

interface Track extends Place {
  time: number;
  speed: number | undefined;
  direction: Direction | undefined;
  stop: { since: number; lat: number; lon: number } | undefined;
}

function trackAt(seen: Detection, direction: Track['direction'], stop?: Track['stop']): Track {
  return { time: seen.time, lat: seen.lat, lon: seen.lon, cell: seen.cell, speed: seen.speed, direction, stop };
}

function statedDirection({ heading }: Detection): Direction | undefined {
  return heading === undefined ? undefined : directionOf(heading);
}

/** Reported speeds come first, because the noise of positions only ever adds distance. */
function travelled(last: Track, seen: Detection, straight: number, seconds: number): number {
  if (last.speed !== undefined && seen.speed !== undefined && seconds <= TRUST_SPEEDS_FOR_S) {
    return ((last.speed + seen.speed) / 2) * seconds;
  }
  if (!last.stop || seen.speed) return straight;
  // What was taken for drift counts after all, once the vehicle has clearly left.
  const away = distance(last.stop, seen);
  return away < DRIFT_M ? 0 : away;
}

function bandOf(speed: number, { stoppedBelow, slowBelow, fastFrom }: Settings): SpeedBand {
  if (speed < stoppedBelow) return 'stopped';
  if (speed < slowBelow) return 'slow';
  return speed < fastFrom ? 'moving' : 'fast';
}

export default defineService({
  version: '1',
  params: settings,
  key: requireDetection,
  pipeline: (detections$, { params }) =>
    detections$.pipe(
      keyedProcess<Detection, Track, Movement>('track', {
        ttl: params.maxGap,
        onRecord(seen, context) {
          // One kind only: a probe that a camera also sees would otherwise travel twice.
          if ((seen.source ?? 'probe') !== params.follow) return context.skip('not-followed');
          const last = context.state;
          if (last && seen.time <= last.time) return context.skip('out-of-order');
          if (!last || seen.time - last.time > params.maxGap) {
            context.state = trackAt(seen, statedDirection(seen));
            return;
          }

          const seconds = (seen.time - last.time) / 1000;
          const straight = distance(last, seen);
          const metres = travelled(last, seen, straight, seconds);
          if (Math.max(straight - DRIFT_M, (seen.speed ?? 0) * seconds) > params.maxSpeed * seconds) {
            context.state = trackAt(seen, statedDirection(seen));
            return context.skip('jump');
          }

          const band = bandOf(metres / seconds, params);
          const stopped = band === 'stopped';
          const measured = (): Direction | undefined =>
            !stopped && straight >= SHORTEST_BEARING_M ? directionOf(bearing(last, seen)) : undefined;
          // A standing vehicle's heading is noise.
          const direction =
            (stopped ? last.direction : undefined) ?? statedDirection(seen) ?? measured() ?? last.direction;
          const stop = stopped ? (last.stop ?? { since: last.time, lat: last.lat, lon: last.lon }) : undefined;
          context.state = trackAt(seen, direction, stop);
          if (!direction) return context.skip('no-direction');

          const { vehicle, time, lat, lon, cell } = seen;
          const stoppedFor = stop ? (time - stop.since) / 1000 : 0;
          const whole: Movement = {
            type: 'movement',
            vehicle,
            time,
            lat,
            lon,
            cell,
            direction,
            metres,
            seconds,
            band,
            stoppedFor,
          };
          if (cell === last.cell) return context.emit(whole);
          for (const [crossed, share] of cellsAlong(last, seen, straight)) {
            context.emit({ ...whole, cell: crossed, metres: metres * share, seconds: seconds * share });
          }
        },
      }),
    ),
});

const MOST_STEPS = 64;

/** Shares a straight line of `metres` among the cells that it crosses. The shares add up to 1. */
function cellsAlong(from: Place, to: Place, metres: number): Map<string, number> {
  const resolution = resolutionOf(to.cell);
  const steps = clamp(Math.ceil((4 * metres) / h3EdgeM(resolution)), 2, MOST_STEPS);
  const east = ((to.lon - from.lon + 540) % 360) - 180;
  const cellOf = (step: number): string => {
    if (step === 0) return from.cell;
    if (step === steps - 1) return to.cell;
    const along = (step + 0.5) / steps;
    const lon = ((from.lon + east * along + 540) % 360) - 180;
    return h3Cell({ lat: from.lat + (to.lat - from.lat) * along, lon }, resolution);
  };
  const shares = new Map<string, number>();
  for (let step = 0; step < steps; step++) {
    const cell = cellOf(step);
    shares.set(cell, (shares.get(cell) ?? 0) + 1 / steps);
  }
  return shares;
}
