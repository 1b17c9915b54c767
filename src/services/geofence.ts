// Reports vehicles entering, staying in and leaving zones, which may change while it runs.
import { defineService, param, paramSchema, withBroadcast, zoneIndex } from 'contraflow';
import { type CleanFix, isPlaced, type Placed, seconds, vehicleOf } from './fleet/fix.js';
import { type Follower, followVehicle, usable } from './fleet/follow-vehicle.js';
import { applyUpdate, noUpdates, type ZoneUpdates, zonesAt } from './fleet/zone-updates.js';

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

interface Visit {
  zone: string;
  start: number;
  lastInside: number;
  dwelt: boolean;
  /** The first fix outside, while the exit is not yet sure. */
  left?: Located;
}

type Located = Pick<Placed, 'vehicle' | 'time' | 'lat' | 'lon'> & { zones: string[] };

const settings = paramSchema({
  zones: param.data(zoneIndex),
  dwell: param.duration('5m', { min: '1s' }),
  exitAfter: param.duration('10s'),
  forgetAfter: param.duration('4d', { min: '1s' }),
});

function eventOf(type: GeofenceEvent['type'], { zone, start }: Visit, fix: Located): GeofenceEvent {
  const { vehicle, time, lat, lon } = fix;
  return { type, vehicle, time, lat, lon, zone, start, durationS: seconds(start, time) };
}

function follower(params: ReturnType<typeof settings>): Follower<Located, Visit[], GeofenceEvent> {
  return {
    maxGap: (visits) => (visits?.some(({ left }) => left) ? params.exitAfter : params.forgetAfter),
    lost(visits, _last, report) {
      const leaving = visits.filter(({ left }) => left);
      for (const visit of leaving) report.emit(eventOf('geofence-exit', visit, visit.left as Located));
      return leaving.length > 0 ? visits.filter(({ left }) => !left) : undefined;
    },
    step(before, fix, previous, report) {
      const visits: Visit[] = [];
      for (const visit of before ?? []) {
        const { zone, start, dwelt, left = fix } = visit;
        if (fix.zones.includes(zone)) {
          const dwells = !dwelt && fix.time - start >= params.dwell;
          if (dwells) report.emit(eventOf('geofence-dwell', visit, fix));
          visits.push({ zone, start, lastInside: fix.time, dwelt: dwelt || dwells });
        } else if (fix.time - visit.lastInside < params.exitAfter) visits.push({ ...visit, left });
        else report.emit(eventOf('geofence-exit', visit, left));
      }
      for (const zone of fix.zones) {
        if (visits.some((visit) => visit.zone === zone)) continue;
        const visit = { zone, start: fix.time, lastInside: fix.time, dwelt: false };
        visits.push(visit);
        report.emit({ ...eventOf('geofence-enter', visit, fix), ...(!previous && { initial: true }) });
      }
      return visits;
    },
  };
}

export default defineService({
  version: '1',
  key: vehicleOf,
  params: settings,
  broadcast: { zones: { seed: noUpdates, reduce: (updates, message) => applyUpdate(updates as ZoneUpdates, message) } },
  pipeline: (fixes$, { params }) =>
    fixes$.pipe(
      usable('no position', isPlaced<CleanFix>),
      withBroadcast('zones', ({ vehicle, time, lat, lon }, updates: ZoneUpdates): Located => {
        const zones = zonesAt({ lat, lon }, params.zones, updates).map(({ id }) => id);
        return { vehicle, time, lat, lon, zones };
      }),
      followVehicle('visits', follower(params)),
    ),
});
