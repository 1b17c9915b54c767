// Cuts each vehicle's day into trips and the stops between them.
import { defineService, distance, param, paramSchema } from 'contraflow';
import {
  isPlaced,
  KMH_PER_MPS,
  type Mark,
  markOf,
  NOISE_M,
  type Placed,
  seconds,
  TELEPORT_SPEED,
  toKmh,
  vehicleOf,
} from './fleet/fix.js';
import { type Follower, followVehicle, type Report, usable } from './fleet/follow-vehicle.js';
import { type JudgedFix, judgeMotion } from './fleet/motion.js';

const settings = paramSchema({
  minStop: param.duration('5m', { min: '1s' }),
  stopRadiusM: param.number({ default: 50, min: 1 }),
  minDistanceM: param.number({ default: 200, min: 1 }),
  maxGap: param.duration('15m', { min: '1s' }),
  forgetAfter: param.duration('4d', { min: '1m' }),
});

export default defineService({
  version: '1',
  key: vehicleOf,
  params: settings,
  pipeline: (fixes$, { params }) =>
    fixes$.pipe(
      usable('no position', (fix) => isPlaced(fix) || fix.ignition !== undefined),
      judgeMotion(params.stopRadiusM),
      followVehicle('journey', journeys(params)),
    ),
});

type Settings = ReturnType<typeof settings>;

type Ending = 'stop' | 'ignition off' | 'signal lost' | 'end of input';

interface Span {
  start: number;
  durationS: number;
}

type JourneyEvent = { vehicle: string } & Mark &
  (
    | { type: 'trip-start'; start: number }
    | ({ type: 'stop' } & Span)
    | ({ type: 'trip'; startLat: number; startLon: number; distanceM: number; endedBy: Ending } & Span & Speeds)
  );

interface Speeds {
  meanKmh: number;
  maxKmh?: number;
}

/** What has been driven since `from`. */
interface Progress {
  from: Mark;
  metres: number;
  topSpeed: number;
  /** Where `metres` is measured up to. It moves in strides, since noise would lengthen every short leg. */
  stride?: Mark;
  /** The last position, while fixes come without one. */
  seen?: Mark;
}

interface Parked extends Progress {
  phase: 'parked';
  arrival: Mark;
  /** It was moving when first heard, so its arrival is still to come. */
  rolling?: boolean;
}

interface Driving extends Progress {
  phase: 'driving';
  /** Where the trip ends if the vehicle gets no further, with the distance up to there. */
  rest: Mark & { metres: number; standing: boolean };
}

type Journey = Parked | Driving;
type Out = Report<JourneyEvent>;
type Fix = Placed<JudgedFix>;
type Last = Mark & { vehicle: string };

/** Metres a second. It is cleaning's default limit, so a faster fix shows that the limit was raised. */
const ROAD_SPEED = 250 / KMH_PER_MPS;

const measuredSpeed = (fix: Fix): number | undefined => (fix.speedDerived ? undefined : fix.speed);
const lastSeen = (journey: Journey, last: JudgedFix): Mark => (isPlaced(last) ? last : (journey.seen as Mark));
const parkedAt = (arrival: Mark, last: Mark = arrival): Parked => ({
  phase: 'parked',
  arrival: markOf(arrival),
  from: markOf(last),
  metres: 0,
  topSpeed: 0,
});
const foundAt = (fix: Fix): Parked => ({ ...parkedAt(fix), rolling: fix.moving });

/** The farthest that the vehicle can have come since a mark. */
function reach(from: Mark, fix: Fix): number {
  return ((fix.speed ?? 0) > ROAD_SPEED ? TELEPORT_SPEED : ROAD_SPEED) * seconds(from.time, fix.time);
}

/** Stay-point detection: a stop is `minStop` spent within a radius, and a trip is what lies between two stops. */
function journeys({
  minStop,
  stopRadiusM,
  minDistanceM,
  maxGap,
  forgetAfter,
}: Settings): Follower<JudgedFix, Journey, JourneyEvent> {
  function reportStop({ arrival, from }: Parked, vehicle: string, report: Out): void {
    if (from.time - arrival.time < minStop) return;
    const durationS = seconds(arrival.time, from.time);
    report.emit({ type: 'stop', vehicle, ...arrival, time: from.time, start: arrival.time, durationS });
  }

  function endTrip(trip: Driving, end: Driving['rest'], last: Last, endedBy: Ending, report: Out): Parked {
    const { from, topSpeed } = trip;
    const durationS = seconds(from.time, end.time);
    report.emit({
      type: 'trip',
      vehicle: last.vehicle,
      ...markOf(end),
      start: from.time,
      startLat: from.lat,
      startLon: from.lon,
      durationS,
      distanceM: Math.round(end.metres),
      meanKmh: toKmh(end.metres / durationS),
      ...(topSpeed > 0 && { maxKmh: toKmh(topSpeed) }),
      endedBy,
    });
    return parkedAt(end, last);
  }

  function isTeleport(from: Mark, fix: Fix): boolean {
    return distance(from, fix) > reach(from, fix) + minDistanceM;
  }

  function metresUpTo({ metres, stride }: Progress, last: Mark): number {
    return metres + (stride ? distance(stride, last) : 0);
  }

  function cutTrip(trip: Driving, last: Last, endedBy: Ending, report: Out): Parked {
    const end = trip.rest.standing ? trip.rest : { ...markOf(last), metres: metresUpTo(trip, last), standing: false };
    return endTrip(trip, end, last, endedBy, report);
  }

  function advanced<Phase extends Journey>(journey: Phase, from: Mark, fix: Fix): Phase {
    const topSpeed = Math.max(journey.topSpeed, measuredSpeed(fix) ?? 0);
    const leg = distance(from, fix);
    if (leg <= (fix.moving ? NOISE_M : stopRadiusM)) return { ...journey, topSpeed, stride: from };
    const metres = journey.metres + (isTeleport(from, fix) ? 0 : Math.min(leg * (fix.winding ?? 1), reach(from, fix)));
    return { ...journey, topSpeed, metres, stride: markOf(fix) };
  }

  function wait(stop: Parked, fix: Fix, previous: JudgedFix, report: Out): Journey {
    if (distance(stop.arrival, fix) < Math.max(minDistanceM, stopRadiusM)) {
      if (fix.moving) return stop;
      // If only positions can show a departure, its first metres look like drift, and must not be lost.
      const stride = previous.moving ? fix : (stop.stride ?? fix);
      return { ...parkedAt(stop.rolling ? fix : stop.arrival, fix), stride: { ...markOf(stride), time: fix.time } };
    }
    const { from, metres, topSpeed, stride } = stop;
    reportStop(stop, fix.vehicle, report);
    // Carried there, as on a ferry.
    if (fix.ignition === false && !fix.switchedOff && !fix.moving && !previous.moving) return parkedAt(fix);
    report.emit({ type: 'trip-start', vehicle: fix.vehicle, ...from, start: from.time });
    const rest = { ...markOf(fix), metres: metresUpTo(stop, fix), standing: !fix.moving };
    return drive({ phase: 'driving', from, metres, topSpeed, stride, rest }, fix, report);
  }

  function drive(trip: Driving, fix: Fix, report: Out): Journey {
    let { rest } = trip;
    const hasMoved = distance(rest, fix) > stopRadiusM;
    if (hasMoved || (!rest.standing && !fix.moving)) {
      // Positions alone show a halt only some time after it.
      const time = hasMoved || measuredSpeed(fix) !== undefined ? fix.time : rest.time;
      rest = { ...markOf(fix), time, metres: metresUpTo(trip, fix), standing: !fix.moving };
    }
    const next = { ...trip, rest };
    if (fix.switchedOff) return cutTrip(next, fix, 'ignition off', report);
    return fix.time - rest.time >= minStop ? endTrip(next, rest, fix, 'stop', report) : next;
  }

  /** In a garage, the ignition alone ends a trip and a stop. */
  function withoutPosition(journey: Journey, fix: JudgedFix, previous: JudgedFix, report: Out): Journey {
    const seen = markOf(lastSeen(journey, previous));
    const there = { vehicle: fix.vehicle, ...seen };
    const now = { ...there, time: fix.time };
    if (journey.phase === 'parked') {
      const wasOff = fix.ignition === false || previous.ignition === false;
      return { ...(wasOff ? parkedAt(journey.arrival, now) : journey), seen };
    }
    if (fix.time - seen.time > maxGap) return { ...cutTrip(journey, there, 'signal lost', report), seen };
    return { ...(fix.switchedOff ? cutTrip(journey, now, 'ignition off', report) : journey), seen };
  }

  return {
    maxGap: (state) => (state?.phase === 'driving' ? maxGap : Math.max(forgetAfter, maxGap)),
    lost(state, last, report, ended) {
      if (state.phase === 'parked') return void reportStop(state, last.vehicle, report);
      const seen = markOf(lastSeen(state, last));
      return {
        ...cutTrip(state, { vehicle: last.vehicle, ...seen }, ended ? 'end of input' : 'signal lost', report),
        seen,
      };
    },
    step(state, fix, previous, report) {
      if (!isPlaced(fix)) return state && previous && withoutPosition(state, fix, previous, report);
      if (!state || !previous) return foundAt(fix);
      const seen = lastSeen(state, previous);
      const known = { ...markOf(seen), time: Math.max(seen.time, state.from.time) };
      const from = state.stride ?? known;
      if (state.phase === 'driving') return drive(advanced(state, from, fix), fix, report);
      if (fix.jumped || isTeleport(from, fix) || fix.time - known.time > maxGap) {
        // Trackers sleep while parked. If it wakes elsewhere, nothing is known of the way there.
        if (distance(state.arrival, fix) < minDistanceM) return parkedAt(state.arrival, fix);
        reportStop(state, fix.vehicle, report);
        return foundAt(fix);
      }
      return wait(advanced(state, from, fix), fix, previous, report);
    },
  };
}
