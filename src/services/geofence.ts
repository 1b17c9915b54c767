// Reports vehicles entering, staying in and leaving zones, which may change while it runs.
import { defineService, distance, param, paramSchema, withBroadcast, zoneIndex } from 'contraflow';
import { between, type CleanFix, isPlaced, type Mark, markOf, NOISE_M, seconds, vehicleOf } from './fleet/fix.js';
import { followVehicle, HEARD, type Heard, usable } from './fleet/follow-vehicle.js';
import { type JudgedFix, judgeMotion } from './fleet/motion.js';
import { type Located, type Point, type Visits, zoneVisits } from './fleet/visits.js';
import { LONG_GAP_S } from './fleet/witnesses.js';
import { applyUpdate, noUpdates, type ZonesInForce, type ZoneUpdates, zonesInForce } from './fleet/zone-updates.js';

const settings = paramSchema({
  zones: param.data(zoneIndex),
  dwell: param.duration('5m', { min: '1s' }),
  exitAfter: param.duration('10s'),
  forgetAfter: param.duration('4d', { min: '1s' }),
});

const STRAY_M = 1000;

function locate(fix: JudgedFix & Mark, zones: ZonesInForce): Located {
  const { vehicle, cameFrom, moving } = fix;
  const here = { vehicle, ...markOf(fix), zones: zones.idsAt(fix), swapped: zones.swappedAt(fix) };
  if (!cameFrom) return here;
  const leg = distance(cameFrom, fix);
  const zonesBefore = zones.idsAt(cameFrom);
  const drives = moving && !fix.speedDerived;
  // After a long gap, a fix at rest may as well be a stray as the end of a way.
  const showsWay = leg > NOISE_M && (drives || seconds(cameFrom.time, fix.time) <= LONG_GAP_S);
  const borders = showsWay ? bordersOnTheWay({ vehicle, ...cameFrom, zones: zonesBefore }, here, zones) : undefined;
  return { ...here, zonesBefore, borders, mayBeStray: !drives && leg <= STRAY_M };
}

function bordersOnTheWay(from: Point, to: Point, zones: ZonesInForce): Point[] | undefined {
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
  pipeline: (fixes$, { params }) =>
    fixes$.pipe(
      usable('no position', isPlaced<CleanFix>),
      judgeMotion(),
      withBroadcast('zones', (fix, updates: ZoneUpdates): Located | Heard =>
        fix !== HEARD && isPlaced(fix) ? locate(fix, zonesInForce(params.zones, updates)) : HEARD,
      ),
      followVehicle('visits', zoneVisits(params)),
    ),
});
