// Reports a vehicle that stands for long with its engine on.
import { defineService, distance, param, paramSchema } from 'contraflow';
import { type CleanFix, type FleetEvent, isPlaced, placeOf, seconds, vehicleOf } from './fleet/fix.js';
import { type Follower, followVehicle, type Report, usable } from './fleet/follow-vehicle.js';
import { type JudgedFix, judgeMotion } from './fleet/motion.js';

interface IdlingEvent extends FleetEvent {
  type: 'idling-start' | 'idling-end';
  start: number;
  durationS: number;
  /** `unknown`: the feed does not say, so the vehicle may be parked with its tracker awake. */
  ignition: 'on' | 'unknown';
}

interface Spell {
  first: CleanFix;
  ignition: IdlingEvent['ignition'];
  reported: boolean;
}

/** Trackers often send the ignition only when it changes, so the last word on it is kept. */
interface Engine {
  ignition?: boolean;
  spell?: Spell;
}

const settings = paramSchema({
  for: param.duration('5m', { min: '1s' }),
  radiusM: param.number({ default: 50, min: 1 }),
  requireIgnition: param.boolean(false),
  maxGap: param.duration('5m', { min: '1s' }),
});

const IGNITION_MEMORY_MS = 86_400_000;

function eventOf(type: IdlingEvent['type'], { first, ignition }: Spell, { vehicle, time }: CleanFix): IdlingEvent {
  return { type, vehicle, time, ...placeOf(first), start: first.time, durationS: seconds(first.time, time), ignition };
}

function end(spell: Spell | undefined, last: CleanFix | undefined, report: Report<IdlingEvent>): undefined {
  if (spell?.reported && last) report.emit(eventOf('idling-end', spell, last));
}

function follower(params: ReturnType<typeof settings>): Follower<JudgedFix, Engine, IdlingEvent> {
  const strayed = ({ first }: Spell, fix: CleanFix): boolean =>
    isPlaced(first) && isPlaced(fix) && distance(first, fix) > params.radiusM;

  return {
    maxGap: (state) => (state?.spell || state?.ignition === undefined ? params.maxGap : IGNITION_MEMORY_MS),
    lost({ ignition, spell }, last, report) {
      end(spell, last, report);
      return spell && { ignition };
    },
    step(state, fix, previous, report) {
      const ignition = fix.ignition ?? state?.ignition;
      const idles = !fix.moving && (ignition ?? !params.requireIgnition);
      let spell = state?.spell;
      if (spell && (!idles || strayed(spell, fix))) spell = end(spell, previous, report);
      if (!idles) return { ignition };
      const first = spell?.first ?? fix;
      const next: Spell = {
        first,
        ignition: ignition ? 'on' : 'unknown',
        reported: fix.time - first.time >= params.for,
      };
      if (next.reported && !spell?.reported) report.emit(eventOf('idling-start', next, fix));
      return { ignition, spell: next };
    },
  };
}

export default defineService({
  version: '1',
  key: vehicleOf,
  params: settings,
  pipeline: (fixes$, { params }) =>
    fixes$.pipe(
      usable('no position or speed', (fix) => isPlaced(fix) || fix.speed !== undefined || fix.ignition !== undefined),
      judgeMotion(params.radiusM),
      followVehicle('idling', follower(params)),
    ),
});
