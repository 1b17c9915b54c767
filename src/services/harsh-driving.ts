// Raises one alert for each spell of hard braking or acceleration.
import { defineService, param, paramSchema } from 'contraflow';
import { type FleetEvent, isPlaced, placeOf, round, seconds, toKmh, vehicleOf } from './fleet/fix.js';
import { type Follower, followVehicle, type Report } from './fleet/follow-vehicle.js';
import { type JudgedFix, judgeMotion } from './fleet/motion.js';

interface HarshEvent extends FleetEvent {
  type: 'harsh-braking' | 'harsh-acceleration';
  /** The peak in m/s², negative for braking. */
  acceleration: number;
  fromKmh: number;
  toKmh: number;
  durationS: number;
  /** `reported`: fixes were too far apart, so this is the device's own figure. */
  basis: 'speeds' | 'reported';
}

type Moving = JudgedFix & { speed: number };
type Sample = Pick<Moving, 'time' | 'speed'>;

interface Spell {
  from: Sample;
  to: Moving;
  peak: number;
}

interface Driving {
  /** Oldest first, reaching back one window. */
  recent: Sample[];
  /** The last fix that had a speed. */
  last: Moving;
  spell?: Spell;
}

const settings = paramSchema({
  braking: param.number({ default: 3, min: 0.1 }),
  acceleration: param.number({ default: 3, min: 0.1 }),
  window: param.duration('2s', { min: '100ms' }),
  maxGap: param.duration('5s', { min: '100ms' }),
  maxPlausible: param.number({ default: 12, min: 1 }),
  derivedSpeeds: param.boolean(false),
});

const MEMORY_MS = 600_000;
/** Timestamps jitter, so two intervals of a 1 Hz feed may fall just short of 2 s. */
const WINDOW_SLACK = 0.9;

const rate = (from: Sample, to: Sample): number => (to.speed - from.speed) / seconds(from.time, to.time);

function eventOf({ from, to, peak }: Spell, basis: HarshEvent['basis'] = 'speeds'): HarshEvent {
  return {
    type: peak < 0 ? 'harsh-braking' : 'harsh-acceleration',
    vehicle: to.vehicle,
    time: to.time,
    ...placeOf(to),
    acceleration: round(peak),
    fromKmh: toKmh(from.speed),
    toKmh: toKmh(to.speed),
    durationS: seconds(from.time, to.time),
    basis,
  };
}

/** A receiver that loses the sky repeats its last position with a speed of 0. A real stop covers ground. */
function isDropout(previous: Moving, fix: Moving): boolean {
  return fix.speed === 0 && previous.speed > 2 && isPlaced(fix) && fix.lat === previous.lat && fix.lon === previous.lon;
}

function follower(params: ReturnType<typeof settings>): Follower<JudgedFix, Driving, HarshEvent> {
  const isHarsh = (value: number): boolean => value <= -params.braking || value >= params.acceleration;

  const hasSpeed = (fix: JudgedFix): fix is Moving =>
    Number.isFinite(fix.speed) && (params.derivedSpeeds || !fix.speedDerived);

  function withoutSpeed(state: Driving | undefined, fix: JudgedFix, report: Report<HarshEvent>): Driving | undefined {
    report.skip('no measured speed');
    if (!state?.spell) return state;
    const { spell, last } = state;
    // A receiver's last word before it loses its position is often a speed of 0.
    const faded = last.speed === 0 && isPlaced(last) && !isPlaced(fix);
    if (!faded && fix.time - last.time <= params.maxGap) return state;
    if (!faded) report.emit(eventOf(spell));
    return { recent: [], last };
  }

  function reportSparse(fix: Moving, report: Report<HarshEvent>): void {
    const peak = fix.acceleration;
    if (peak === undefined) report.skip('fixes too far apart');
    else if (isHarsh(peak) && Math.abs(peak) <= params.maxPlausible) {
      report.emit(eventOf({ from: fix, to: fix, peak }, 'reported'));
    }
  }

  return {
    maxGap: (state) => (state?.spell ? params.maxGap : Math.max(MEMORY_MS, params.maxGap)),
    lost({ spell, last }, _last, report) {
      if (spell) report.emit(eventOf(spell));
      return spell && { recent: [], last };
    },
    step(state, fix, _previous, report) {
      if (!hasSpeed(fix)) return withoutSpeed(state, fix, report);
      const sample = { time: fix.time, speed: fix.speed };
      if (!state) return { recent: [sample], last: fix };
      const { last: previous, spell } = state;
      if (fix.time - previous.time > params.maxGap) {
        if (spell) report.emit(eventOf(spell));
        reportSparse(fix, report);
        return { recent: [sample], last: fix };
      }

      // Over a second at least, or the noise of a 10 Hz feed would pass for a glitch.
      const step = (fix.speed - previous.speed) / Math.max(1, seconds(previous.time, fix.time));
      const rebounds = spell !== undefined && isHarsh(step) && step * spell.peak < 0;
      if (rebounds || fix.speedResumed || Math.abs(step) > params.maxPlausible || isDropout(previous, fix)) {
        if (spell && !rebounds) report.emit(eventOf(spell));
        report.skip('speed glitch');
        return { recent: [], last: fix };
      }

      const base = state.recent.findLastIndex(({ time }) => fix.time - time >= params.window * WINDOW_SLACK);
      const recent = [...state.recent.slice(Math.max(base, 0)), sample];
      const value = base < 0 ? 0 : rate(recent[0], sample);
      if (spell && isHarsh(value) && value * spell.peak > 0) {
        const peak = Math.abs(value) > Math.abs(spell.peak) ? value : spell.peak;
        return { recent, last: fix, spell: { from: spell.from, to: fix, peak } };
      }
      if (spell) report.emit(eventOf(spell));
      if (!isHarsh(value)) return { recent, last: fix };
      return { recent, last: fix, spell: { from: recent[0], to: fix, peak: value } };
    },
  };
}

export default defineService({
  version: '1',
  key: vehicleOf,
  params: settings,
  pipeline: (fixes$, { params }) => fixes$.pipe(judgeMotion(), followVehicle('driving', follower(params))),
});
