// Reports when a vehicle goes over the limit of the zone that it is in, and when it is back under it.
import { defineService, type Point, param, paramSchema, type Zone, type ZoneIndex, zoneIndex } from 'contraflow';
import { type FleetEvent, isPlaced, placeOf, round, seconds, swapWarning, toKmh, vehicleOf } from './fleet/fix.js';
import { type Follower, followVehicle, type Report, usable } from './fleet/follow-vehicle.js';
import { type JudgedFix, judgeMotion } from './fleet/motion.js';

interface SpeedingEvent extends FleetEvent, Limit {
  type: 'speeding-start' | 'speeding-end';
  start: number;
  durationS: number;
  maxKmh: number;
}

interface Spell {
  limit: Limit;
  /** The time of the fix before the spell. */
  after: number;
  start: number;
  maxKmh: number;
  reported: boolean;
}

const settings = paramSchema({
  limitKmh: param.number({ default: 100, min: 1 }),
  toleranceKmh: param.number({ default: 5, min: 0 }),
  for: param.duration('5s'),
  maxGap: param.duration('5m', { min: '1s' }),
  zones: param.data(readSpeedZones),
});

function eventOf(type: SpeedingEvent['type'], { limit, start, maxKmh }: Spell, fix: JudgedFix): SpeedingEvent {
  const { vehicle, time } = fix;
  return { type, vehicle, time, ...placeOf(fix), ...limit, start, durationS: seconds(start, time), maxKmh };
}

function end(spell: Spell, last: JudgedFix, report: Report<SpeedingEvent>): undefined {
  if (spell.reported) report.emit(eventOf('speeding-end', spell, last));
}

function follower(params: ReturnType<typeof settings>): Follower<JudgedFix, Spell, SpeedingEvent> {
  const elsewhere: Limit = { limitKmh: params.limitKmh };
  return {
    maxGap: () => params.maxGap,
    lost: end,
    step(state, fix, previous, report) {
      if (fix.speed === undefined) return state;
      const swapped = isPlaced(fix) ? params.zones?.swappedAt(fix)[0] : undefined;
      if (swapped) report.warn(swapWarning(swapped.id));
      // In a tunnel, the limit that was last known holds.
      const limit = (isPlaced(fix) ? params.zones?.limitAt(fix) : state?.limit) ?? elsewhere;
      const kmh = toKmh(fix.speed);
      let spell = state;
      if (spell && previous) {
        const floor = limit.limitKmh + (spell.reported ? 0 : params.toleranceKmh);
        if (kmh <= floor || limit.limitKmh !== spell.limit.limitKmh) spell = end(spell, previous, report);
      }
      if (!spell && kmh <= limit.limitKmh + params.toleranceKmh) return undefined;
      spell ??= { limit, after: (previous ?? fix).time, start: fix.time, maxKmh: kmh, reported: false };
      // Timed from the fix before, so that on a sparse feed one fix is enough.
      const next = { ...spell, maxKmh: Math.max(spell.maxKmh, kmh), reported: fix.time - spell.after >= params.for };
      if (next.reported && !spell.reported) report.emit(eventOf('speeding-start', next, fix));
      return next;
    },
  };
}

export default defineService({
  version: '1',
  key: vehicleOf,
  params: settings,
  pipeline: (fixes$, { params }) =>
    fixes$.pipe(
      usable('no speed', (fix) => Number.isFinite(fix.speed)),
      judgeMotion(),
      followVehicle('speeding', follower(params)),
    ),
});

interface Limit {
  limitKmh: number;
  zone?: string;
}

const KMH_PER_MPH = 1.609344;
const LIMIT_NAME = /^(limit_?kmh|max_?speed|speed_?limit|limit)$/i;
const LIMIT_TEXT = /^\s*(\d+(?:[.,]\d+)?)\s*(mph|km\/?h|kph)?\s*$/i;

function limitOf({ id, properties }: Zone): Limit {
  const written = Object.entries(properties).find(([name, value]) => LIMIT_NAME.test(name) && value !== null)?.[1];
  const [, amount = '', unit = ''] = LIMIT_TEXT.exec(String(written)) ?? [];
  const limitKmh = round(Number(amount.replace(',', '.')) * (unit.toLowerCase() === 'mph' ? KMH_PER_MPH : 1));
  if (limitKmh > 0) return { limitKmh, zone: id };
  const found = written === undefined ? 'has no limit' : `has the limit ${JSON.stringify(written)}`;
  throw new TypeError(`zone "${id}" ${found}; give it a property such as "limitKmh": 50 or "maxspeed": "30 mph"`);
}

interface SpeedZones extends Pick<ZoneIndex, 'swappedAt'> {
  /** Where zones overlap, the lowest holds. */
  limitAt(point: Point): Limit | undefined;
}

function readSpeedZones(geojson: unknown): SpeedZones {
  const { zones, at, swappedAt } = zoneIndex(geojson);
  const limits = new Map(zones.map((zone) => [zone, limitOf(zone)]));
  const limitAt = (point: Point): Limit | undefined =>
    at(point)
      .map((zone) => limits.get(zone) as Limit)
      .sort((a, b) => a.limitKmh - b.limitKmh)[0];
  return { limitAt, swappedAt };
}
