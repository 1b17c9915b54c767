/** The rule: one fix outside a zone is no exit. It waits, with all that follows it, until the exit is sure. */
import { type Mark, seconds, swapWarning } from './fix.js';
import type { Follower, Report } from './follow-vehicle.js';

export interface GeofenceEvent {
  type: 'geofence-enter' | 'geofence-dwell' | 'geofence-exit';
  vehicle: string;
  time: number;
  lat: number;
  lon: number;
  zone: string;
  start: number;
  durationS: number;
  /** On entering: it was already inside when first heard. */
  initial?: true;
}

export interface Point extends Mark {
  vehicle: string;
  zones: string[];
}

export interface Located extends Point {
  /** The zones that hold the position before, as they are drawn now. */
  zonesBefore?: string[];
  /** Each border on the way here, if a zone was crossed in which no fix lies. */
  borders?: Point[];
  /** No speed bears out its short way from the position before, so a silence after it proves nothing. */
  mayBeStray?: boolean;
  /** The id of a zone that would be near, were its coordinates the other way round. */
  swapped?: string;
}

interface Visit {
  zone: string;
  start: number;
  lastInside: number;
  dwelt: boolean;
}

export interface Visits {
  visits: Visit[];
  waiting: Located[];
  /** The last fix was passed over, so the way from it means nothing. */
  strayed?: boolean;
}

interface Settings {
  dwell: number;
  exitAfter: number;
  forgetAfter: number;
}

type Out = Report<GeofenceEvent>;

const SHORTEST_WAIT_MS = 300_000;

function eventOf(type: GeofenceEvent['type'], { zone, start }: Visit, point: Point): GeofenceEvent {
  const { vehicle, time, lat, lon } = point;
  return { type, vehicle, time, lat, lon, zone, start, durationS: seconds(start, time) };
}

export function zoneVisits({ dwell, exitAfter, forgetAfter }: Settings): Follower<Located, Visits, GeofenceEvent> {
  function moveTo(before: Visit[], point: Point, report: Out, initial = false): Visit[] {
    const visits: Visit[] = [];
    for (const visit of before) {
      if (point.zones.includes(visit.zone)) {
        const dwells = !visit.dwelt && point.time - visit.start >= dwell;
        if (dwells) report.emit(eventOf('geofence-dwell', visit, point));
        visits.push({ ...visit, lastInside: point.time, dwelt: visit.dwelt || dwells });
      } else report.emit(eventOf('geofence-exit', visit, point));
    }
    for (const zone of point.zones) {
      if (visits.some((visit) => visit.zone === zone)) continue;
      const visit = { zone, start: point.time, lastInside: point.time, dwelt: false };
      visits.push(visit);
      report.emit({ ...eventOf('geofence-enter', visit, point), ...(initial && { initial }) });
    }
    return visits;
  }

  /** For a zone that the first waiting fix is outside of. `undefined`: that takes another fix. */
  function hasLeft({ zone, lastInside }: Visit, { waiting, strayed }: Visits, final: boolean): boolean | undefined {
    const [first, ...later] = waiting;
    const isRedrawn = !strayed && first.zonesBefore?.includes(zone) === false;
    if (isRedrawn || exitAfter === 0) return true;
    const proof = later.find(({ zones, time }) => zones.includes(zone) || time - lastInside >= exitAfter);
    return proof ? !proof.zones.includes(zone) : final || undefined;
  }

  function settle(before: Visits, final: boolean, report: Out): Visits {
    let state = before;
    while (state.waiting.length > 0) {
      const [fix, ...waiting] = state.waiting;
      const outside = state.visits.filter(({ zone }) => !fix.zones.includes(zone));
      const left = outside.map((visit) => hasLeft(visit, state, final));
      if (left.includes(undefined)) break;
      const kept = outside.filter((_, at) => !left[at]).map(({ zone }) => zone);
      const strayed = kept.length > 0 && kept.length === outside.length;
      const way = strayed ? [] : [...((!state.strayed && fix.borders) || []), fix];
      const visits = way.reduce(
        (sofar, point) => moveTo(sofar, { ...point, zones: [...point.zones, ...kept] }, report),
        state.visits,
      );
      state = { visits, waiting, strayed: kept.length > 0 };
    }
    return state;
  }

  const isLeaving = ({ waiting }: Visits): boolean => waiting.length > (waiting[0]?.mayBeStray ? 1 : 0);

  return {
    maxGap(state) {
      if (!state || !isLeaving(state)) return forgetAfter;
      if (state.waiting.length > 1) return exitAfter;
      const interval = state.waiting[0].time - Math.max(...state.visits.map(({ lastInside }) => lastInside));
      return Math.min(Math.max(3 * interval, SHORTEST_WAIT_MS, exitAfter), forgetAfter);
    },
    lost: (state, _last, report) => (isLeaving(state) ? settle(state, true, report) : undefined),
    step(state, fix, _previous, report) {
      if (fix.swapped !== undefined) report.warn(swapWarning(fix.swapped));
      if (!state) return { visits: moveTo([], fix, report, true), waiting: [] };
      return settle({ ...state, waiting: [...state.waiting, fix] }, false, report);
    },
  };
}
