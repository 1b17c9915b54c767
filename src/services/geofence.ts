// Reports vehicles entering, staying in and leaving zones, which may change while it runs.
import {
  defineService,
  distance,
  type Point,
  param,
  paramSchema,
  type Table,
  withBroadcast,
  type Zone,
  type ZoneIndex,
  zoneIndex,
} from 'contraflow';
import { LONG_GAP_S } from './fleet/cross-checks.js';
import {
  between,
  type FleetEvent,
  isPlaced,
  type Mark,
  markOf,
  NOISE_M,
  type Placed,
  seconds,
  swapWarning,
  vehicleOf,
} from './fleet/fix.js';
import { type Follower, followVehicle, HEARD, type Heard, type Report, usable } from './fleet/follow-vehicle.js';
import { type JudgedFix, judgeMotion } from './fleet/motion.js';
import { warnOfRows, zoneTableIn } from './fleet/tables.js';

const settings = paramSchema({
  zones: param.data(zoneIndex),
  zoneTable: param.text(),
  dwell: param.duration('5m', { min: '1s' }),
  exitAfter: param.duration('10s'),
  forgetAfter: param.duration('4d', { min: '1s' }),
});

const OUTLIER_M = 1000;

function locate(fix: JudgedFix & Mark, zones: ZonesInForce): Located {
  const { vehicle, cameFrom, moving } = fix;
  const here = { vehicle, ...markOf(fix), zones: zones.idsAt(fix), swapped: zones.swappedAt(fix) };
  if (!cameFrom) return here;
  const leg = distance(cameFrom, fix);
  const zonesBefore = zones.idsAt(cameFrom);
  const drives = moving && !fix.speedDerived;
  // After a long gap, a fix at rest may as well be an outlier as the end of a way.
  const showsWay = leg > NOISE_M && (drives || seconds(cameFrom.time, fix.time) <= LONG_GAP_S);
  const borders = showsWay ? bordersOnTheWay({ vehicle, ...cameFrom, zones: zonesBefore }, here, zones) : undefined;
  return { ...here, zonesBefore, borders, mayBeStray: !drives && leg <= OUTLIER_M };
}

function bordersOnTheWay(from: ZonedPoint, to: ZonedPoint, zones: ZonesInForce): ZonedPoint[] | undefined {
  const shares = zones.crossings(from, to);
  // A straight line may cut a corner of a zone that the vehicle never left.
  const stayed = from.zones.filter((zone) => to.zones.includes(zone));
  const borders = shares.map((share, at) => ({
    vehicle: to.vehicle,
    time: Math.round(from.time + share * (to.time - from.time)),
    ...between(from, to, share),
    zones: [...stayed, ...zones.idsAt(between(from, to, (share + (shares[at + 1] ?? 1)) / 2))],
  }));
  const isUnseen = (zone: string): boolean => !from.zones.includes(zone) && !to.zones.includes(zone);
  return borders.some((border) => border.zones.some(isUnseen)) ? borders : undefined;
}

/** Version 1 kept a list of visits, each with its first fix outside. */
function withWaitingFixes(followed: { state?: { left?: Located }[] }): unknown {
  const outside = new Map(followed.state?.flatMap(({ left }) => (left ? [[left.time, left] as const] : [])));
  const waiting = [...outside.values()].sort((a, b) => a.time - b.time);
  return {
    ...followed,
    state: followed.state && { visits: followed.state.map(({ left, ...visit }) => visit), waiting },
  };
}

export default defineService({
  version: '2',
  key: vehicleOf,
  params: settings,
  migrate: { visits: withWaitingFixes },
  revert: { visits: (followed: { state?: Visits }) => ({ ...followed, state: followed.state?.visits }) },
  broadcast: { zones: { seed: noUpdates, reduce: (updates, message) => applyUpdate(updates as ZoneUpdates, message) } },
  pipeline: (fixes$, { params, tables }) => {
    const table = zoneTableIn(tables, params.zoneTable);
    return fixes$.pipe(
      usable('no position', isPlaced),
      judgeMotion(),
      withBroadcast('zones', (fix, updates: ZoneUpdates): Located | Heard =>
        fix !== HEARD && isPlaced(fix) ? locate(fix, zonesInForce(params.zones, table, updates)) : HEARD,
      ),
      followVehicle('visits', zoneVisits(params, table)),
    );
  },
});

interface GeofenceEvent extends Placed<FleetEvent> {
  type: 'geofence-enter' | 'geofence-dwell' | 'geofence-exit';
  zone: string;
  start: number;
  durationS: number;
  /** On entering: it was already inside when first heard. */
  initial?: true;
}

interface ZonedPoint extends Mark {
  vehicle: string;
  zones: string[];
}

interface Located extends ZonedPoint {
  /** The zones that hold the position before, as they are drawn now. */
  zonesBefore?: string[];
  /** Each border on the way here, if a zone was crossed in which no fix lies. */
  borders?: ZonedPoint[];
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

interface Visits {
  visits: Visit[];
  waiting: Located[];
  /** The last fix was passed over, so the way from it means nothing. */
  strayed?: boolean;
}

type Settings = ReturnType<typeof settings>;
type Out = Report<GeofenceEvent>;

const SHORTEST_WAIT_MS = 300_000;

function eventOf(type: GeofenceEvent['type'], { zone, start }: Visit, point: ZonedPoint): GeofenceEvent {
  const { vehicle, time, lat, lon } = point;
  return { type, vehicle, time, lat, lon, zone, start, durationS: seconds(start, time) };
}

/** One fix outside a zone is no exit. It waits, with all that follow it, until the exit is sure. */
function zoneVisits(
  { dwell, exitAfter, forgetAfter }: Settings,
  table: Table | undefined,
): Follower<Located, Visits, GeofenceEvent> {
  function moveTo(before: Visit[], point: ZonedPoint, report: Out, initial = false): Visit[] {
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
      if (table) warnOfRows(table, zoneIndex(table).faults, report);
      if (fix.swapped !== undefined) report.warn(swapWarning(fix.swapped));
      if (!state) return { visits: moveTo([], fix, report, true), waiting: [] };
      return settle({ ...state, waiting: [...state.waiting, fix] }, false, report);
    },
  };
}

interface Feature {
  type: 'Feature';
  id?: unknown;
  properties?: Record<string, unknown> | null;
  geometry?: unknown;
}

/** Only the updates are stored, so that a change to the zones in `params` still takes effect under them. */
interface ZoneUpdates {
  /** The last whole set received. It stands in for the zones in `params`. */
  all?: unknown;
  /** Single zones received since. */
  changed: { type: 'FeatureCollection'; features: Feature[] };
  /** The ids of those changed or removed. */
  overridden: Set<string>;
}

function noUpdates(): ZoneUpdates {
  return { changed: { type: 'FeatureCollection', features: [] }, overridden: new Set() };
}

/** It throws for an update that is not valid, which then becomes a dead letter and changes nothing. */
function applyUpdate(updates: ZoneUpdates, message: unknown): ZoneUpdates {
  const type = (message as { type?: unknown } | null)?.type;
  if (type === 'FeatureCollection') {
    zoneIndex(message);
    return { ...noUpdates(), all: message };
  }
  if (type !== 'Feature') throw new TypeError('a zone update must be a GeoJSON Feature or FeatureCollection');
  const feature = message as Feature;
  const name = feature.id ?? feature.properties?.id ?? feature.properties?.name;
  if (name == null || name === '') throw new TypeError('a Feature that updates a zone needs an "id"');
  const id = String(name);
  const features = updates.changed.features.filter((other) => other.id !== id);
  if (feature.geometry !== null) {
    zoneIndex(feature);
    features.push({ ...feature, id });
  }
  return { ...updates, changed: { ...updates.changed, features }, overridden: new Set(updates.overridden).add(id) };
}

interface ZonesInForce extends Pick<ZoneIndex, 'crossings'> {
  idsAt(point: Point): string[];
  swappedAt(point: Point): string | undefined;
}

function zonesInForce(
  given: ZoneIndex | undefined,
  table: Table | undefined,
  { all, changed, overridden }: ZoneUpdates,
): ZonesInForce {
  const base = all ? zoneIndex(all) : given;
  const rows = table && zoneIndex(table);
  const added = overridden.size > 0 ? zoneIndex(changed) : undefined;
  const standing = (index: ZoneIndex | undefined, find: (index: ZoneIndex) => Zone[]): Zone[] =>
    index ? find(index).filter(({ id }) => !overridden.has(id)) : [];
  const ids = (find: (index: ZoneIndex) => Zone[]): string[] =>
    [...standing(base, find), ...standing(rows, find), ...(added ? find(added) : [])].map(({ id }) => id);
  return {
    idsAt: (point) => ids((index) => index.at(point)),
    swappedAt: (point) => ids((index) => index.swappedAt(point))[0],
    crossings: (from, to) =>
      [base, rows, added].flatMap((index) => index?.crossings(from, to) ?? []).sort((a, b) => a - b),
  };
}
