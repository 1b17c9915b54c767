/** Stay-point detection: a stop is `minStop` spent within a radius, and a trip is what lies between two stops. */
import { distance } from 'contraflow';
import { type Placed, STANDING_SPEED, seconds, toKmh } from './fix.js';
import type { Follower, Report } from './follow-vehicle.js';

interface Settings {
  minStop: number;
  stopRadiusM: number;
  minDistanceM: number;
  maxGap: number;
  forgetAfter: number;
}

interface Mark {
  time: number;
  lat: number;
  lon: number;
}

type Ending = 'stop' | 'ignition off' | 'signal lost' | 'end of input';

interface Span {
  start: number;
  durationS: number;
}

export type JourneyEvent = { vehicle: string } & Mark &
  (
    | { type: 'trip-start' }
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

/** Metres a second. A faster leg is a wrong position being put right, and adds no distance. */
const TELEPORT_SPEED = 150;

const markOf = ({ time, lat, lon }: Mark): Mark => ({ time, lat, lon });
const measuredSpeed = (fix: Placed): number | undefined => (fix.speedDerived ? undefined : fix.speed);
const stands = (fix: Placed): boolean => fix.ignition === false || (measuredSpeed(fix) ?? Infinity) < STANDING_SPEED;
const parkedAt = (arrival: Mark, last: Mark = arrival): Parked => ({
  phase: 'parked',
  arrival: markOf(arrival),
  from: markOf(last),
  metres: 0,
  topSpeed: 0,
});
const foundAt = (fix: Placed): Parked => ({ ...parkedAt(fix), rolling: (measuredSpeed(fix) ?? 0) >= STANDING_SPEED });

export function journeys(settings: Settings): Follower<Placed, Journey, JourneyEvent> {
  const { minStop, stopRadiusM, minDistanceM, maxGap, forgetAfter } = settings;

  function reportStop({ arrival, from }: Parked, vehicle: string, report: Out): void {
    if (from.time - arrival.time < minStop) return;
    const durationS = seconds(arrival.time, from.time);
    report.emit({ type: 'stop', vehicle, ...arrival, time: from.time, start: arrival.time, durationS });
  }

  function endTrip(trip: Driving, end: Driving['rest'], last: Placed, endedBy: Ending, report: Out): Parked {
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

  function cutTrip(trip: Driving, last: Placed, endedBy: Ending, report: Out): Parked {
    const end = trip.rest.standing ? trip.rest : { ...markOf(last), metres: trip.metres, standing: false };
    return endTrip(trip, end, last, endedBy, report);
  }

  function wait(stop: Parked, fix: Placed, report: Out): Journey {
    const away = distance(stop.arrival, fix);
    if (away < Math.max(minDistanceM, stopRadiusM)) {
      const stays = stands(fix) || (measuredSpeed(fix) === undefined && away <= stopRadiusM);
      return stays ? parkedAt(stop.rolling ? fix : stop.arrival, fix) : stop;
    }
    const { from, metres, topSpeed } = stop;
    reportStop(stop, fix.vehicle, report);
    // Carried there, as on a tow truck or a ferry.
    if (fix.ignition === false) return parkedAt(fix);
    report.emit({ type: 'trip-start', vehicle: fix.vehicle, ...from });
    return { phase: 'driving', from, metres, topSpeed, rest: { ...markOf(fix), metres, standing: stands(fix) } };
  }

  function drive(trip: Driving, fix: Placed, report: Out): Journey {
    const { rest, metres } = trip;
    const arrives = !rest.standing && stands(fix);
    const moved = arrives || distance(rest, fix) > stopRadiusM;
    const next = moved ? { ...trip, rest: { ...markOf(fix), metres, standing: stands(fix) } } : trip;
    if (fix.ignition === false) return cutTrip(next, fix, 'ignition off', report);
    return fix.time - next.rest.time >= minStop ? endTrip(next, next.rest, fix, 'stop', report) : next;
  }

  return {
    maxGap: (state) => (state?.phase === 'driving' ? maxGap : Math.max(forgetAfter, maxGap)),
    lost(state, last, report, ended) {
      if (state.phase === 'driving') return cutTrip(state, last, ended ? 'end of input' : 'signal lost', report);
      reportStop(state, last.vehicle, report);
      return undefined;
    },
    step(state, fix, previous, report) {
      if (!state || !previous) return foundAt(fix);
      const leg = distance(previous, fix);
      const teleported = leg > minDistanceM + TELEPORT_SPEED * seconds(previous.time, fix.time);
      if (state.phase === 'parked' && (teleported || fix.time - previous.time > maxGap)) {
        // Trackers sleep while parked. If it wakes elsewhere, nothing is known of the way there.
        if (distance(state.arrival, fix) < minDistanceM) return parkedAt(state.arrival, fix);
        reportStop(state, fix.vehicle, report);
        return foundAt(fix);
      }
      const jitter = stands(previous) && stands(fix) && leg <= stopRadiusM;
      const metres = state.metres + (teleported || jitter ? 0 : leg);
      const next = { ...state, metres, topSpeed: Math.max(state.topSpeed, measuredSpeed(fix) ?? 0) };
      return next.phase === 'parked' ? wait(next, fix, report) : drive(next, fix, report);
    },
  };
}
