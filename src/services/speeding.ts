// Reports when a vehicle goes over the limit of the zone that it is in, and when it is back under it.
import { defineService, param, paramSchema, type Tables } from 'contraflow';
import { type FleetEvent, isPlaced, placeOf, seconds, toKmh, vehicleOf } from './fleet/fix.js';
import { type Follower, followVehicle, type Report, usable } from './fleet/follow-vehicle.js';
import { type JudgedFix, judgeMotion } from './fleet/motion.js';
import { type Limit, readSpeedZones, speedLimits } from './fleet/speed-limits.js';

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
  zoneTable: param.text(),
  vehicleTable: param.text(),
});

function eventOf(type: SpeedingEvent['type'], { limit, start, maxKmh }: Spell, fix: JudgedFix): SpeedingEvent {
  const { vehicle, time } = fix;
  return { type, vehicle, time, ...placeOf(fix), ...limit, start, durationS: seconds(start, time), maxKmh };
}

function end(spell: Spell, last: JudgedFix, report: Report<SpeedingEvent>): undefined {
  if (spell.reported) report.emit(eventOf('speeding-end', spell, last));
}

function follower(params: ReturnType<typeof settings>, tables: Tables): Follower<JudgedFix, Spell, SpeedingEvent> {
  const limitFor = speedLimits(params, tables);
  return {
    maxGap: () => params.maxGap,
    lost: end,
    step(state, fix, previous, report) {
      if (fix.speed === undefined) return state;
      // In a tunnel, the limit that was last known holds.
      const limit = (isPlaced(fix) ? undefined : state?.limit) ?? limitFor(fix, report);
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
  pipeline: (fixes$, { params, tables }) =>
    fixes$.pipe(
      usable('no speed', (fix) => Number.isFinite(fix.speed)),
      judgeMotion(),
      followVehicle('speeding', follower(params, tables)),
    ),
});
